"""What one cell's text looks like."""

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
