"""Finds how a text file separates and quotes its fields."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from .numerals import is_number
from .report import SAMPLE_BYTES, Report, quote

SEPARATORS = "\t;|,"  # the rarer in ordinary text, the earlier
DECLARED = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
COMMENT_LINE = re.compile(r"^(#+|//)[ \t][^\r\n]*", re.MULTILINE)
SNIFFED_ROWS = 200
SNIFFED_CHARACTERS = 256 << 10


class Dialect(NamedTuple):
    sep: str = ","
    quotechar: str = '"'
    escapechar: str | None = None
    skipinitialspace: bool = False

    def rows(self, text: str, strict: bool = False) -> Iterator[list[str]]:
        csv.field_size_limit(2 * SAMPLE_BYTES)
        return csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.sep,
            quotechar=self.quotechar,
            escapechar=self.escapechar,
            skipinitialspace=self.skipinitialspace,
            strict=strict,
        )

    def head(self, text: str) -> list[list[str]]:
        rows = (row for row in self.rows(text[:SNIFFED_CHARACTERS]) if "".join(row).strip())
        return list(islice(rows, SNIFFED_ROWS))

    def stray_quote(self, text: str) -> int | None:
        """The number of the first row in which text follows a closing quote."""
        sound = 0
        try:
            for _ in self.rows(text, strict=True):
                sound += 1
        except csv.Error as error:
            return None if "end of data" in str(error) else sound + 1  # a sample may end in quotes
        return None

    def arguments(self) -> dict[str, object]:
        given = zip(self._fields, self, Dialect(), strict=True)
        return {name: value for name, value, default in given if value != default}


def sniff(text: str, report: Report) -> Dialect:
    declared = DECLARED.match(text)
    if declared:
        return with_quoting(declared[1], text[declared.end() :])
    # A comment may hold any separator.
    if (bare := COMMENT_LINE.sub("", text)).strip():
        text = bare
    dialects = [with_quoting(sep, text) for sep in SEPARATORS if sep in text]
    scores = {dialect: score(dialect, text) for dialect in dialects}
    ranked = sorted((d for d in dialects if scores[d] > 0), key=lambda d: -scores[d])
    if not ranked:
        return one_column(text, report)
    if len(ranked) > 1 and scores[ranked[0]] - scores[ranked[1]] < 0.05:
        first, second = (quote(dialect.sep) for dialect in ranked[:2])
        report.doubts.append(f"both {first} and {second} split the rows evenly; {first} is used.")
    return ranked[0]


def with_quoting(sep: str, text: str) -> Dialect:
    start, mark = text[:SNIFFED_CHARACTERS], re.escape(sep)
    dialect = Dialect(sep)
    bare = re.sub(r'"[^"]*"', '""', start)
    if sep != " " and 2 * bare.count(sep + " ") > bare.count(sep):
        dialect = dialect._replace(skipinitialspace=True)
    singles, doubles = (
        len(re.findall(rf"(?:^|{mark}) ?{q}[^{q}\r\n]{{0,999}}{q}(?={mark}|\r|$)", start, re.MULTILINE)) for q in "'\""
    )
    if singles > doubles and not dialect._replace(quotechar="'").stray_quote(text):
        dialect = dialect._replace(quotechar="'")
    if "\\" + dialect.quotechar in text and dialect.stray_quote(text):
        escaped = dialect._replace(escapechar="\\")
        return dialect if escaped.stray_quote(text) else escaped
    return dialect


def score(dialect: Dialect, text: str) -> float:
    """How evenly and cleanly a dialect splits the rows: 0 if it does not."""
    rows = dialect.head(text)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (len(rows[0]) == 1 and is_list(rows, dialect.sep)):
        return 0
    fields = [field.strip() for row in rows if len(row) > 1 for field in row]
    others = re.escape(SEPARATORS.replace(dialect.sep, ""))
    unsplit = re.compile(rf'[{others}](?! )|^[^"]*"$')
    dirty = sum(1 for field in fields if unsplit.search(field) and not is_number(field))
    even = (max(widths.values()) + widths.total()) / 2 / len(rows)
    return even * (1 - dirty / len(fields) / 2)


def is_list(rows: list[list[str]], sep: str) -> bool:
    """Whether rows under a lone first cell are one column that happens to hold the separator."""
    split = [row for row in rows if len(row) > 1]
    if sep == "," and all(is_number(",".join(row)) for row in split):
        return True
    return 3 * len(split) < len(rows) or (len(split) == 1 and len(rows) > 2)


def one_column(text: str, report: Report) -> Dialect:
    for sep in ",;\t|\x1f":
        if all(len(row) <= 1 for row in Dialect(sep).rows(text)):
            break
    if sep != ",":
        report.doubts.append("only some rows hold a separator, so the file is read as one column.")
    else:
        report.notes.append("No comma, semicolon, tab or bar separates fields: there is one column.")
    return Dialect(sep)
