"""Parquet, read with pyarrow as pandas reads it."""

from importlib import import_module
from typing import Any

from .report import SAMPLE_CELLS, Column, Report, UnreadableError, quote, quote_all

KINDS = {
    "integer": ("integer",),
    "float": ("floating",),
    "boolean": ("boolean",),
    "date": ("date",),
    "datetime": ("timestamp",),
    "text": ("string", "large_string", "string_view"),
    "empty": ("null",),
}


def read(path: str) -> Report:
    arrow, compute, parquet = (import_module(f"pyarrow{m}") for m in ("", ".compute", ".parquet"))
    try:
        file = parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        schema, total = file.schema_arrow, file.metadata.num_rows
        size = max(SAMPLE_CELLS // max(len(schema), 1), 1)
        first = next(file.iter_batches(size, use_threads=False), None)
        saved = schema.pandas_metadata or {}
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise UnreadableError(f"it is not sound Parquet ({quote(str(error))}): write it again") from error
    sample = schema.empty_table() if first is None else first

    report = Report("parquet")
    report.reader = "read_parquet"
    report.count(sample.num_rows, total if total > sample.num_rows else None, exact=True)
    index = [name for name in saved.get("index_columns", []) if isinstance(name, str)]
    dtypes = {c.get("field_name"): str(c.get("numpy_type")) for c in saved.get("columns", [])}
    others = []
    for name, values in zip(schema.names, sample.columns, strict=True):
        if name in index:
            continue
        if arrow.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        kind = kind_of(arrow.types, values.type)
        present = values.filter(compute.invert(values.is_null(nan_is_null=True)))
        nulls = len(values) - len(present)
        dtype = dtypes.get(name, "")
        nullable = dtype.startswith(("Int", "UInt")) or dtype.endswith("[pyarrow]")
        if kind == "integer" and nulls and not nullable:
            kind = "float"
        if kind == "other":
            others.append(f"{name}: {values.type}")
        report.columns.append(Column(name, kind, nulls, examples(present)))
    if index:
        report.notes.append(f"Loaded as the index, not as columns: {quote_all(index)}.")
    if others:
        report.notes.append(f"Other types: {quote_all(others)}.")
    return report


def kind_of(types: Any, arrow_type: Any) -> str:
    for kind, names in KINDS.items():
        if any(getattr(types, f"is_{name}", lambda _: False)(arrow_type) for name in names):
            return kind
    return "other"


def examples(values: Any) -> list[object]:
    try:
        return list(values[:100].to_pylist())
    except (ValueError, OverflowError):  # beyond what Python's own types hold
        return []
