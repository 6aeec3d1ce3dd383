"""Loads files with real pandas, and prints where it disagrees with their profiles.

Reads a JSON list of profiles from standard input, in the files' folder.
"""

import json
import sys
import warnings

import pandas as pd

TYPES = {
    "integer": "integer",
    "floating": "float",
    "boolean": "boolean",
    "string": "text",
    "date": "date",
    "datetime64": "datetime",
}


def disagreements(profile):
    scope = {"pd": pd}
    exec(profile["code"], scope)  # noqa: S102
    frame = scope["df"]
    if profile["reader"] != "json_normalize":
        direct = getattr(pd, profile["reader"])("./" + profile["path"], **profile["arguments"])
        if not direct.equals(frame):
            yield "the arguments and the code load different frames"
    allowed = 0 if profile["rows_exact"] else len(frame) // 5
    if abs(len(frame) - profile["rows"]) > allowed:
        yield f"{len(frame)} rows, not {profile['rows']}"
    if profile["reader"] in ("read_csv", "read_excel") and not isinstance(frame.index, pd.RangeIndex):
        yield "a column became the index"
    names = [column["name"] for column in profile["columns"]]
    if list(frame.columns[:1000]) != names:
        yield f"columns {list(frame.columns)}, not {names}"
        return
    frame = frame.head(profile.get("sampled_rows") or len(frame))
    for column in profile["columns"]:
        series = frame[column["name"]]
        values = series.dropna()
        found = {"type": kind(values, column["type"]), "nulls": int(series.isna().sum())}
        if column["type"] != "other":
            found["samples"] = [v for v in column["samples"] if holds(values, v, column["type"])]
        for key, value in found.items():
            if value != column[key]:
                yield f"{column['name']}: {key} {value}, not {column[key]}"


def kind(values, claimed):
    if values.empty:
        return "empty"
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    found = TYPES.get(pd.api.types.infer_dtype(values), "other")
    if (found, claimed) == ("datetime", "date") and (values == values.dt.normalize()).all():
        return "date"
    return found


def holds(values, sample, claimed):
    if claimed in ("date", "datetime"):
        return (pd.to_datetime(values) == pd.Timestamp(sample)).any()
    if claimed == "float" and pd.api.types.is_float_dtype(values):
        sample = float(sample)
        return ((values == sample) | ((values - sample).abs() <= abs(sample) * 1e-12)).any()
    if claimed == "text" and sample.endswith("…"):
        return values.str.startswith(sample[:-1]).any()
    return (values == sample).any()


def main():
    warnings.simplefilter("error", pd.errors.ParserWarning)
    for profile in json.load(sys.stdin):
        try:
            found = list(disagreements(profile))
        except Exception as error:  # noqa: BLE001
            found = [repr(error)]
        for disagreement in found:
            print(f"{profile['path']}: {disagreement}\n    {profile['code']}")


if __name__ == "__main__":
    main()
