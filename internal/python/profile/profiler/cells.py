"""What the text of a cell, or of a column's cells, looks like."""

import re

from .dates import is_date
from .numerals import is_number

# What pandas reads as missing by itself.
PANDAS_NULLS = {
    *("", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN"),
    *("<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
}
ALL_NULLS = {
    *(spelling.lower() for spelling in PANDAS_NULLS),
    *("-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "?", "\\n"),
    *("n.a.", "n.a", "n.d.", "k.a.", "nil", "nat", "(null)", "(blank)", "missing", "unknown"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv"),
}
BOOLEANS = frozenset(("True", "TRUE", "true", "False", "FALSE", "false"))
AMOUNT = re.compile(r"[-+(\u2212]?(?:[$€£¥₹] ?)?-?\d[\d.,'\u2019\s]*(?:[$€£¥₹%)-]|EUR|USD)?")


class Native(str):
    """A workbook's cell that is a number, a date or a boolean, and not text that spells one."""

    __slots__ = ()


def is_null(cell: str) -> bool:
    return cell.strip().lower() in ALL_NULLS


def is_value(cell: str) -> bool:
    """Whether a cell is unlike a column's name."""
    cell = cell.strip()
    return cell in BOOLEANS or is_number(cell) or bool(AMOUNT.fullmatch(cell)) or is_date(cell)


def filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def cell_at(row: list[str], position: int) -> str:
    return row[position] if position < len(row) else ""


def typed_positions(rows: list[list[str]]) -> list[int]:
    """The positions at which these rows hold mostly numbers, dates or booleans."""
    positions = []
    for position in range(min(max(map(len, rows), default=0), 200)):
        cells = [cell_at(row, position) for row in rows]
        cells = [cell for cell in cells if not is_null(cell)]
        if 2 * sum(map(is_value, cells)) > len(cells):
            positions.append(position)
    return positions
