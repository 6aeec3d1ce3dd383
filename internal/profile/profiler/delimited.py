"""CSV and TSV, with the standard library alone."""

from . import table
from .dialect import DECLARED, Dialect, sniff
from .layout import Layout
from .report import Report, UnreadableError
from .sample import Sample, read_sample

END = "\x1eend"


def read(path: str) -> Report:
    sample = read_sample(path)
    if sample.text.lstrip()[:9].lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise UnreadableError("it is HTML or XML, not delimited text: save it as CSV")
    report = Report("csv")
    report.doubts += sample.doubts()
    dialect = sniff(sample.text, report)
    if dialect.sep == "\t":
        report.format = "tsv"
    rows = split(sample, dialect)
    if DECLARED.match(sample.text):
        rows[0] = []

    report.reader = "read_csv"
    arguments = report.arguments = dialect.arguments()
    if sample.encoding != "utf-8":
        arguments["encoding"] = sample.encoding
    layout = Layout(rows, sample.whole, report)
    table.describe(layout, report, decimal="," if dialect.sep == ";" else ".")

    # pandas passes over blank lines by itself.
    skipped = layout.skipped + [index for index in layout.gaps if rows[index]]
    tail = [index for index in layout.tail if rows[index]]
    if not (dialect.sep + str(arguments.get("thousands", ""))).isascii():
        arguments["engine"] = "python"  # whose nrows would count skipped rows
        skipped += tail
    else:
        if tail:
            arguments["nrows"] = len(layout.body)
        if "\r" in sample.text and "\r\n" not in sample.text and len(rows) > sample.text.count("\n") + 1:
            arguments["lineterminator"] = "\r"
    table.skip(skipped, report)
    read_rows = len(layout.body)
    report.count(read_rows, None if sample.whole else round(read_rows / sample.share))
    return report


def split(sample: Sample, dialect: Dialect) -> list[list[str]]:
    """The sample's whole rows. A blank line is an empty list."""
    newline = "" if sample.text.endswith(("\n", "\r")) else "\n"
    rows = list(dialect.rows(sample.text + newline + END))
    closed = rows.pop() == [END]
    if not closed and (sample.whole or len(rows) < 2):
        raise UnreadableError(
            f"a quote that opens in row {len(rows) + 1} is never closed: close it, or remove it"
        )
    if closed and not sample.whole:
        rows.pop()  # which the sample's end may have cut
        if not rows:
            raise UnreadableError("its first row is over 4 MiB, so it is not a table")
    return rows
