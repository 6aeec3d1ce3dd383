"""Writes the tests' workbooks and Parquet files."""

import datetime
import decimal
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ORDERS = [
    ["name", "zip", "day", "amount"],
    ["Zoë", "01234", datetime.date(2024, 1, 31), 1234.5],
    ["Bo", "90210", datetime.date(2024, 2, 3), None],
    ["Ann", "00501", datetime.date(2024, 3, 4), -5.25],
]


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)


workbook("plain.xlsx", Orders=ORDERS)
report = [["Orders"], [], *ORDERS[:2], [], *ORDERS[2:], ["Total", None, None, 1229.25]]
workbook("report.xlsx", Cover=[["Read me"]], Orders=[[None, *row] for row in report])
workbook(
    "typed-in.xlsx",
    Orders=[
        ORDERS[0],
        ["Zoë", "01234", "31.01.2024", "1.234,5"],
        ["Bo", "90210", "03.02.2024", "#DIV/0!"],
        ["Ann", "00501", "04.03.2024", -5.25],
    ],
)
workbook("years.xlsx", Years=[["land", 2023, 2024], ["Peru", 1, 2], ["Mali", 3, 4]])
workbook("empty.xlsx", Empty=[])
workbook(
    "remarks.xlsx",
    Orders=[*ORDERS[:2], ["# checked"], *ORDERS[2:], [], ["Source:", "head office"], [None, "checked by", "audit"]],
)
workbook("one-row.xlsx", Row=[[17, 4.5]])
with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("renamed.xlsx", "w") as renamed:
    for part in plain.namelist():
        renamed.writestr(part.replace("workbook.", "book2."), plain.read(part).replace(b"/workbook.", b"/book2."))

frame = pd.DataFrame(ORDERS[1:], columns=ORDERS[0])
frame.to_parquet("plain.parquet")
frame.assign(n=pd.array([1, None, 3], "Int64"), kind=pd.Categorical(["a", "b", "a"])).set_index("name")[
    ["n", "kind"]
].to_parquet("indexed.parquet")
odd = {"n": [1, None], "list": [[1], []], "price": [decimal.Decimal("1.5"), None]}
pq.write_table(pa.table(odd), "odd.parquet")
pq.write_table(pa.table({"n": range(300_000)}), "large.parquet")
pq.write_table(pa.table({"n": [1]}).replace_schema_metadata({"pandas": "damaged"}), "metadata.parquet")
