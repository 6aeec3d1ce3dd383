"""Workbooks, read with openpyxl as pandas reads them."""

import warnings
import zipfile
from importlib import import_module
from typing import Any

from . import table
from .cells import Native
from .layout import Layout
from .report import SAMPLE_CELLS, Report, UnreadableError, quote, quote_all


def read(path: str) -> Report:
    report = Report("xlsx")
    openpyxl = import_module("openpyxl")
    warnings.simplefilter("ignore")
    try:
        with open(path, "rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet, rows, total = first_table(book.worksheets)
            parts = zipfile.ZipFile(file).namelist()
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise UnreadableError(
            f"it is a zip archive but not a sound workbook ({quote(str(error))}): save it as xlsx"
        ) from error

    report.reader = "read_excel"
    report.arguments["sheet_name"] = sheet.title
    if "xl/workbook.xml" not in parts:  # by which name alone pandas knows a workbook
        report.arguments["engine"] = "openpyxl"
    others = [other.title for other in book.worksheets if other is not sheet]
    if others:
        report.notes.append(f"This is sheet {quote(sheet.title)}. The others: {quote_all(others)}.")
    layout = Layout(rows, total is None, report)
    table.describe(layout, report, decimal=".")
    table.skip(layout.skipped + layout.gaps + layout.tail, report)
    count = len(layout.body)
    report.count(count, None if total is None else total - (len(rows) - count))
    if total is not None and total <= len(rows):
        report.notes.append("The sheet does not state its size: it has at least this many rows.")
    if count and any(column.type == "empty" for column in report.columns):
        report.notes.append("An empty column may hold formulas that were never calculated.")
    return report


def first_table(sheets: list[Any]) -> tuple[Any, list[list[str]], int | None]:
    """The first visible sheet with two rows of two cells or, failing that, with anything."""
    fallback = None
    for sheet in sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible"):
        rows, total = read_rows(sheet)
        if sum(1 for row in rows if sum(map(bool, row)) > 1) > 1:
            return sheet, rows, total
        if rows and not fallback:
            fallback = sheet, rows, total
    if not fallback:
        raise UnreadableError("all its sheets are empty")
    return fallback


def read_rows(sheet: Any) -> tuple[list[list[str]], int | None]:
    """A sheet's rows at one width and, if they are a sample, how many it claims to have."""
    claimed, total = sheet.max_row or 0, None
    sheet.reset_dimensions()
    rows: list[list[str]] = []
    width = end = 0
    for cells in sheet.rows:
        row = [text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        if row and len(rows) * width > SAMPLE_CELLS:
            total = claimed
            break
        rows.append(row)
        if row:
            width, end = max(width, len(row)), len(rows)
    return [row + [""] * (width - len(row)) for row in rows[:end]], total


def text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        return "#N/A"
    if value is None or isinstance(value, str):
        return value or ""
    return Native(int(value) if isinstance(value, float) and value.is_integer() else value)
