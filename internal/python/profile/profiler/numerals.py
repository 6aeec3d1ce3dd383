"""The ways in which numbers are written."""

import math
import re
from collections.abc import Iterable

# Numbers of one shape parse alike, and a column has few shapes.
SHAPE = str.maketrans("12345678", "99999999")


class Notation:
    def __init__(self, decimal: str, thousands: str = "") -> None:
        self.decimal = decimal
        self.thousands = thousands
        point, mark = re.escape(decimal), re.escape(thousands)
        whole = r"\d+"
        if thousands:
            whole += rf"|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
        if thousands == ",":
            whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
        number = rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d\d?\d?)?"
        self.pattern = re.compile(rf" *[-+]?{number} *|[-+]?(?i:inf|infinity)", re.ASCII)

    def reads(self, cells: Iterable[str]) -> bool:
        return all(map(self.pattern.fullmatch, cells))

    def plain(self, cell: str) -> str:
        """The number as Python writes it."""
        return cell.replace(self.thousands, "").replace(self.decimal, ".").strip()


PLAIN = Notation(".")
NOTATIONS = [PLAIN, Notation(","), Notation(".", ","), Notation(",", ".")] + [
    Notation(decimal, thousands) for thousands in " '\u2019\xa0\u202f" for decimal in ".,"
]
ANY_NUMBER = re.compile("|".join(notation.pattern.pattern for notation in NOTATIONS), re.ASCII)
CODE = re.compile(r" *(?:0\d|\+\d{9,} *$|[-+]?\d{19})")


def is_number(cell: str) -> bool:
    return ANY_NUMBER.fullmatch(cell) is not None


def adds_up(cells: list[str], total: str) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    forms = shapes([*numbers, total])
    for notation in (each for each in NOTATIONS if each.reads(forms)):
        values = [float(notation.plain(cell)) for cell in numbers]
        if sum(map(bool, values)) > 1 and math.isclose(sum(values), float(notation.plain(total))):
            return True
    return False


def is_address(cell: str) -> bool:
    """Whether it is one of IPv4, which can look like a number with points between its thousands."""
    parts = cell.strip().split(".")
    return len(parts) == 4 and all(part.isdecimal() and len(part) < 4 and int(part) < 256 for part in parts)


def shapes(cells: Iterable[str]) -> set[str]:
    return {cell.translate(SHAPE) for cell in cells}


def is_code(forms: set[str], has_nulls: bool) -> bool:
    """Whether digits would lose something as numbers: zeros, a plus sign or precision."""
    if any(map(CODE.match, forms)):
        return True
    return has_nulls and any(len(form) > 15 and form.isdigit() for form in forms)
