"""Picks the reader for a file, by its first bytes and then by its name."""

import os
from importlib.util import find_spec

from . import delimited, excel, parquet, records
from .report import Report, UnreadableError

REFUSED = {
    b"\xd0\xcf\x11\xe0": "it is an old or encrypted Office file: save it as xlsx with no password",
    b"\x1f\x8b": "it is compressed: unpack it first",
    b"%PDF-": "it is a PDF document, not a table",
}


def describe(path: str) -> dict[str, object]:
    try:
        return read(path).reply()
    except UnreadableError as error:
        return {"error": str(error)}
    except OSError as error:
        return {"error": error.strerror or str(error)}


def read(path: str) -> Report:
    with open(path, "rb") as file:
        start = file.read(8)
    extension = os.path.splitext(path)[1].lower()
    for magic, reason in REFUSED.items():
        if start.startswith(magic):
            raise UnreadableError(reason)
    if not start:
        raise UnreadableError("it is empty")
    if start.startswith(b"PK\x03\x04"):
        report = excel.read(path) if find_spec("openpyxl") else unread("xlsx", "openpyxl")
    elif start.startswith(b"PAR1\x15") or extension == ".parquet":
        report = parquet.read(path) if find_spec("pyarrow") else unread("parquet", "pyarrow")
    elif extension in (".json", ".jsonl", ".ndjson"):
        report = records.read(path, lines=extension != ".json")
    else:
        report = delimited.read(path)
        if extension in (".xlsx", ".xlsm"):
            report.notes.insert(0, "Despite its name, the file is text, not a workbook.")
    if report.reader and not find_spec("pandas"):
        report.notes.append("pandas is not installed in this sandbox.")
    return report


def unread(file_format: str, package: str) -> Report:
    report = Report(file_format)
    report.notes.append(
        f"Reading {file_format} needs {package}, which is not installed in this sandbox:"
        " add it to the environment's packages (Environment.Packages)."
    )
    return report
