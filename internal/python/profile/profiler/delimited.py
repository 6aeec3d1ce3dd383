"""CSV and TSV, with the standard library alone."""

from . import table
from .dialect import DECLARED, SEPARATORS, Dialect, sniff
from .layout import Layout
from .report import Report, UnreadableError
from .sample import Sample, read_sample

END = "\x1eend"


def read(path: str) -> Report:
    sample = read_sample(path)
    if sample.text.lstrip()[:9].lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise UnreadableError("it is HTML or XML, not delimited text: save it as CSV")
    if not sample.text.strip(SEPARATORS + ' "\r\n'):
        raise UnreadableError("it holds only empty rows")
    report = Report("csv")
    report.doubts += sample.doubts()
    dialect = sniff(sample.text, report)
    if dialect.sep == "\t":
        report.format = "tsv"
    rows = split(sample, dialect)
    if stray := dialect.stray_quote(sample.text):
        report.doubts.append(f"row {stray} has a stray quote, which may have joined fields or rows.")
    if DECLARED.match(sample.text):
        rows[0] = []

    report.reader = "read_csv"
    arguments = report.arguments = dialect.arguments()
    if sample.encoding != "utf-8":
        arguments["encoding"] = sample.encoding
    layout = Layout(rows, sample.whole, report, is_text=True)
    if layout.comments:
        arguments["comment"] = "#"
        layout.gaps = sorted(set(layout.gaps).difference(layout.comments))
        layout.tail = sorted(set(layout.tail).difference(layout.comments))
    table.describe(layout, report, decimal="," if dialect.sep == ";" else ".")

    if (dialect.sep + str(arguments.get("thousands", ""))).isascii():
        # This engine passes over blank lines by itself.
        table.skip(layout.skipped + [index for index in layout.gaps if rows[index]], report)
        if any(rows[index] for index in layout.tail):
            arguments["nrows"] = len(layout.body)
        if ends_lines_with_cr(sample.text, rows):
            arguments["lineterminator"] = "\r"
    else:
        arguments["engine"] = "python"  # whose nrows would count skipped rows
        table.skip(layout.skipped + layout.gaps + layout.tail, report)
    if not sample.whole:
        report.notes.append("Only the first 4 MiB were read: the rest may hold a footer or odd rows.")
    read_rows = len(layout.body)
    report.count(read_rows, None if sample.whole else round(read_rows / sample.share))
    return report


def ends_lines_with_cr(text: str, rows: list[list[str]]) -> bool:
    if "\r" not in text or text.count("\r\n") >= len(rows):
        return False
    return text.count("\n") == sum(cell.count("\n") for row in rows for cell in row)


def split(sample: Sample, dialect: Dialect) -> list[list[str]]:
    """The sample's whole rows. A blank line is an empty list."""
    newline = "" if sample.text.endswith(("\n", "\r")) else "\n"
    rows = list(dialect.rows(sample.text + newline + END))
    closed = rows.pop() == [END]
    if not closed and (sample.whole or len(rows) < 2):
        raise UnreadableError(f"a quote that opens in row {len(rows) + 1} is never closed: close it, or remove it")
    if closed and not sample.whole:
        rows.pop()  # which the sample's end may have cut
        if not rows:
            raise UnreadableError("its first row is over 4 MiB, so it is not a table")
    return rows
