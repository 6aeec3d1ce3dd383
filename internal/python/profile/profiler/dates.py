"""The ways in which dates are written, as formats that pandas takes."""

import re
from collections.abc import Collection
from datetime import date, datetime
from functools import cache

ISO = "ISO8601"
ISO_PATTERN = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)\.\d{1,9})?(Z|[-+]\d\d:?\d\d)?)?",
    re.ASCII,
)
DAYS = (
    *(f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
LOOKS_LIKE = re.compile(
    r"(?:\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
    r"(?:[T ]\d\d?:\d\d.{0,22})?",
    re.ASCII,
)
MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS.split(), 1)}
FIELDS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "b": f"(?P<month>{'|'.join(MONTH_NUMBERS)})",
    "B": f"(?P<month>{MONTHS.replace(' ', '|')})",
    "d": r"(?P<day>\d\d?)",
    "H": r"(?:[01]?\d|2[0-3])",
    "I": r"(?:0?[1-9]|1[0-2])",
    "M": r"[0-5]\d",
    "S": r"[0-5]\d",
    "f": r"\d{1,6}",
    "p": "[AP]M",
}
YEARS = range(1678, 2262)  # what every version of pandas can hold


def is_date(cell: str) -> bool:
    return LOOKS_LIKE.fullmatch(cell) is not None


def formats(cells: Collection[str]) -> list[str]:
    """The formats that read every cell: two where day and month could be swapped."""
    if not cells or not all(map(is_date, cells)):
        return []
    if is_iso(cells):
        return [ISO]
    timed = ":" in next(iter(cells))
    forms = [day + time for day in DAYS for time in (TIMES[1:] if timed else TIMES[:1])]
    found = [form for form in forms if all(reads(form, cell) for cell in cells)]
    return found[:1] if any("%b" in form for form in found) else found


def is_iso(cells: Collection[str]) -> bool:
    zones = set()
    for cell in cells:
        match = ISO_PATTERN.fullmatch(cell)
        try:
            if not match or datetime.fromisoformat(f"{match[1]} {match[2] or '00'}").year not in YEARS:
                return False
        except ValueError:
            return False
        zones.add(match[3])
    return len(zones) == 1


@cache
def pattern(form: str) -> re.Pattern[str]:
    source = re.sub("%(.)", lambda field: FIELDS[field[1]], form.replace(".", r"\."))
    return re.compile(source, re.ASCII | re.IGNORECASE)


def reads(form: str, cell: str) -> bool:
    """As strptime would say, several times faster."""
    match = pattern(form).fullmatch(cell)
    if not match:
        return False
    year = int(match["year"]) + (2000 if "%y" in form else 0)
    try:
        month = MONTH_NUMBERS.get(match["month"][:3].lower()) or int(match["month"])
        return date(year, month, int(match["day"])).year in YEARS
    except ValueError:
        return False


def kind(cells: Collection[str]) -> str:
    timed = any(":" in cell and not cell.endswith((" 00:00:00", " 00:00")) for cell in cells)
    return "datetime" if timed else "date"


def as_iso(form: str, cell: str, with_time: bool) -> str:
    if form != ISO:
        cell = datetime.strptime(cell, form).isoformat(" ")  # noqa: DTZ007
    return cell if with_time else cell[:10]
