"""The reply that every format fills in."""

import json
import math
from collections.abc import Iterable, Sequence

SAMPLE_BYTES = 4 << 20  # of a text file
SAMPLE_CELLS = 200_000  # of a workbook or a Parquet file
MAX_COLUMNS = 1000
SAMPLES = 3


class UnreadableError(Exception):
    """The file is not what it should be. The message names the cause and the fix."""


class Column:
    def __init__(self, name: str, kind: str, nulls: int, values: Iterable[object]) -> None:
        self.name = name
        self.type = kind
        self.nulls = nulls
        self.samples: list[object] = []
        for value in map(plain, values):
            if value not in self.samples:
                self.samples.append(value)
            if len(self.samples) == SAMPLES:
                break


class Report:
    def __init__(self, file_format: str) -> None:
        self.format = file_format
        self.reader = ""
        self.arguments: dict[str, object] = {}
        self.rows: int | None = None
        self.exact = False
        self.sampled = 0
        self.columns: list[Column] = []
        self.notes: list[str] = []
        self.doubts: list[str] = []

    def count(self, read: int, total: int | None = None, exact: bool = False) -> None:
        """Sets the row count. Only a sample has a total."""
        if total is None:
            self.rows, self.exact = read, True
        else:
            self.rows, self.exact, self.sampled = max(total, read), exact, read

    def reply(self) -> dict[str, object]:
        return {
            "format": self.format,
            "rows": self.rows,
            "rows_exact": self.exact,
            "sampled_rows": self.sampled,
            "columns": [vars(column) for column in self.columns[:MAX_COLUMNS]],
            "omitted_columns": len(self.columns[MAX_COLUMNS:]),
            "reader": self.reader,
            "arguments": self.arguments if self.reader else None,
            "notes": [f"Ambiguous: {doubt}" for doubt in self.doubts] + self.notes,
        }


def plain(value: object) -> object:
    """A value as JSON can hold it."""
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)[:100]


def quote(text: str) -> str:
    """Content of the file, as it may stand in a note."""
    return json.dumps(text if len(text) <= 40 else text[:40] + "…", ensure_ascii=False)


def listing(items: Sequence[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if len(items) > 4 else "")


def quote_all(texts: Iterable[str]) -> str:
    return listing([quote(text) for text in texts])
