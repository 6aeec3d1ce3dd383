"""JSON and JSON Lines, with the standard library alone."""

import json
import math
import re
from importlib import metadata
from typing import Any

from . import dates
from .report import MAX_COLUMNS, SAMPLE_BYTES, Column, Report, UnreadableError, quote, quote_all
from .sample import Sample, read_sample

MAX_DOCUMENT = 32 << 20  # an object cannot be read in part
BETWEEN = re.compile(r"[\s,]*")


def read(path: str, lines: bool) -> Report:
    sample = read_sample(path)
    report = Report("json")
    report.doubts += sample.doubts()
    try:
        if is_lines(sample.text, lines):
            return read_lines(sample, report)
        if sample.whole:
            return read_document(json.loads(sample.text), sample, report)
        if sample.text.lstrip().startswith("["):
            return read_start_of_array(sample, report)
        sample = read_sample(path, MAX_DOCUMENT)
        if sample.whole:
            return read_document(json.loads(sample.text), sample, report)
    except json.JSONDecodeError as error:
        raise UnreadableError(
            f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from error
    except (RecursionError, ValueError) as error:
        raise UnreadableError("it is nested too deeply, or has a number too long to read") from error
    report.notes.append("It is one JSON value of over 32 MiB, too large to profile.")
    return report


def is_lines(text: str, named_so: bool) -> bool:
    first, _, rest = text.lstrip().partition("\n")
    try:
        value = json.loads(first)
    except json.JSONDecodeError:
        return False
    return bool(rest.strip()) or (named_so and isinstance(value, dict))


def read_lines(sample: Sample, report: Report) -> Report:
    report.format = "jsonl"
    lines = sample.text.split("\n")
    records = []
    for number, line in enumerate(lines if sample.whole else lines[:-1], 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except json.JSONDecodeError as error:
            error.lineno = number
            raise
    return describe(records, sample, report, {"lines": True})


def read_start_of_array(sample: Sample, report: Report) -> Report:
    text, decoder, records = sample.text, json.JSONDecoder(), []
    position = text.index("[") + 1
    while gap := BETWEEN.match(text, position):
        try:
            record, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError:
            break
        records.append(record)
    if not records:
        raise UnreadableError(f"its first {SAMPLE_BYTES >> 20} MiB hold no whole JSON value")
    return describe(records, sample._replace(share=sample.share * position / len(text)), report, {})


def read_document(document: Any, sample: Sample, report: Report) -> Report:
    if isinstance(document, list):
        return describe(document, sample, report, {})
    if not isinstance(document, dict):
        report.notes.append("It is a single JSON value.")
        return report
    tables = dict(find_tables(document, []))
    if tables:
        path = max(tables, key=lambda path: len(tables[path]))
        others = [".".join(other) for other in tables if other != path]
        if others:
            report.doubts.append(f"the longest list of records is used, not {quote_all(others)}.")
        if sample.encoding not in ("cp1252", "latin-1"):  # which json.loads does not detect
            report.reader = "json_normalize"
            report.arguments = {"record_path": list(path), "max_level": 0}
        describe_columns(tables[path], report)
        report.count(len(tables[path]))
        return report
    if is_split(document):
        rows = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        return describe(rows, sample, report, {"orient": "split"})
    columns = list(document.values())
    if columns and all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        rows = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
        return describe(rows, sample, report, {})
    if columns and all(isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns):
        if all(key.isdigit() for key in columns[0]):  # as DataFrame.to_json writes by default
            rows = [{name: c[key] for name, c in document.items()} for key in columns[0]]
            return describe(rows, sample, report, {})
        report.doubts.append("the object's keys are taken as the rows' index, not as columns.")
        return describe(columns, sample, report, {"orient": "index"})
    report.notes.append(f"It is a JSON object with no list of records. Keys: {quote_all(document) or 'none'}.")
    return report


def is_split(document: dict[str, Any]) -> bool:
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    return (
        document.keys() <= {"columns", "index", "data"}
        and all(isinstance(name, str) for name in names)
        and len(set(names)) == len(names)
        and all(isinstance(row, list) and len(row) == len(names) for row in rows)
    )


def find_tables(node: dict[str, Any], path: list[str]) -> list[tuple[tuple[str, ...], list[Any]]]:
    tables = []
    for key, value in node.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            tables.append(((*path, key), value))
        elif isinstance(value, dict) and len(path) < 3:
            tables += find_tables(value, [*path, key])
    return tables


def describe(records: list[Any], sample: Sample, report: Report, how: dict[str, object]) -> Report:
    if not all(isinstance(record, dict) for record in records):
        start = quote(json.dumps(records[:3], ensure_ascii=False))
        report.notes.append(f"It is a list whose items are not all objects. It starts: {start}.")
        return report
    report.reader = "read_json"
    # Left to itself, pandas turns "007" into 7, and numbers into dates by their column's name.
    report.arguments = {**how, "dtype": False, "precise_float": True}
    if pandas_version() < (3, 1):  # from then on, dtype says it all and this is deprecated
        report.arguments["convert_dates"] = False
    if sample.encoding != "utf-8":
        report.arguments["encoding"] = sample.encoding
    describe_columns(records, report)
    if "orient" in how or any(re.search(r"\d", column.name) for column in report.columns):
        report.arguments["convert_axes"] = False
    report.count(len(records), None if sample.whole else round(len(records) / sample.share))
    return report


def pandas_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, re.findall(r"\d+", metadata.version("pandas"))[:2]))
    except metadata.PackageNotFoundError:
        return ()


def describe_columns(records: list[dict[str, Any]], report: Report) -> None:
    found: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            values = found.setdefault(name, [])
            if value is not None and not (isinstance(value, float) and math.isnan(value)):
                values.append(value)
    dated, nested = [], []
    for name, values in found.items():
        nulls = len(records) - len(values)
        kind = kind_of(values, nulls)
        if kind == "other":
            nested.append(name)
            values = [json.dumps(value, ensure_ascii=False) for value in values[:100]]
        if kind == "text" and len(report.columns) < MAX_COLUMNS and all(map(dates.is_date, values)):
            dated.append(name)
        report.columns.append(Column(name, kind, nulls, values))
    # Beside a null, pandas makes floats of them.
    bits = {name: 63 if len(values) == len(records) else 53 for name, values in found.items()}
    if any(type(v) is int and abs(v) >> bits[name] for name, values in found.items() for v in values):
        report.reader = ""
        report.notes.append("It holds integers too large for pandas: load it with the json module.")
    if dated:
        report.notes.append(f"Dates stay text in {quote_all(dated)}: use pd.to_datetime.")
    if nested:
        report.notes.append(f"Nested or mixed values: {quote_all(nested)}.")


def kind_of(values: list[Any], nulls: int) -> str:
    types = set(map(type, values))
    if types == {int} and not nulls:
        return "integer"
    if not types:
        return "empty"
    if types <= {int, float}:
        return "float"
    return "text" if types == {str} else "boolean" if types == {bool} else "other"
