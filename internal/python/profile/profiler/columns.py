"""Works out each column's type, and the arguments that make pandas agree."""

import re
from collections import Counter

from . import dates
from .cells import AMOUNT, BOOLEANS, PANDAS_NULLS, Native, is_null, is_value
from .numerals import NOTATIONS, PLAIN, Notation, is_address, is_code, is_number, shapes
from .report import Column, Report, quote, quote_all

# Wider than all that pandas might turn into a number or a boolean.
CONVERTIBLE = re.compile(r"[-+.,'\u2019\s\deE]+|\s*[-+]?(inf|infinity|true|false)\s*", re.IGNORECASE)


class Field:
    """A column's distinct cells, and the ways in which they could be read."""

    def __init__(self, name: str, cells: list[str], notations: list[Notation]) -> None:
        self.name = name
        self.counts = Counter(cells)
        self.blanks = [cell for cell in self.counts if is_null(cell)]
        self.values = [cell for cell in self.counts if not is_null(cell)]
        self.native = {cell for cell in set(cells) if isinstance(cell, Native)}
        self.spelled = [cell for cell in self.values if cell not in self.native]
        self.shapes = shapes(self.spelled)
        self.code = is_code(self.shapes, bool(self.blanks)) or bool(self.spelled) and all(map(is_address, self.spelled))
        numeric = self.values and not self.code and PLAIN.reads(self.native)
        self.notations = [n for n in notations if numeric and n.reads(self.shapes)]
        self.formats = dates.formats(self.values)


class Typist:
    """Types the fields of one table, in which one notation holds for all numbers."""

    def __init__(self, fields: list[Field], decimal: str, report: Report) -> None:
        self.report = report
        self.notation = self.choose_notation(fields, decimal)
        self.orders = {field.formats[0][:2] for field in fields if len(field.formats) == 1}
        self.blanks = {cell for field in fields if field.notations or field.formats for cell in field.blanks}
        self.dtype: dict[str, str] = {}
        self.na_values: dict[str, list[str]] = {}
        self.date_format: dict[str, str] = {}
        self.remarks: dict[str, list[str]] = {}
        report.columns = [self.column(field) for field in fields]
        given = {
            "decimal": self.notation.decimal.strip("."),
            "thousands": self.notation.thousands,
            "dtype": self.dtype,
            "na_values": self.na_values,
            "parse_dates": list(self.date_format),
            "date_format": self.date_format,
        }
        report.arguments.update({name: value for name, value in given.items() if value})
        report.notes += [text.format(quote_all(names)) for text, names in self.remarks.items()]
        spellings = {cell.strip() for cells in self.na_values.values() for cell in cells} - {""}
        if spellings:
            report.notes.append(f"Counted as nulls: {quote_all(sorted(spellings))}.")

    def remark(self, field: Field, text: str) -> None:
        self.remarks.setdefault(text, []).append(field.name)

    def choose_notation(self, fields: list[Field], decimal: str) -> Notation:
        """The one that reads the most columns; among equals, one with the usual decimal mark."""
        votes = Counter(notation for field in fields for notation in field.notations)
        best = [n for n in NOTATIONS if votes[n] == max(votes.values(), default=0)]
        marked = [
            (field, cell)
            for field in fields
            if field.notations and any("." in shape or "," in shape for shape in field.shapes)
            for cell in [next(c for c in field.spelled if "." in c or "," in c)]
        ]
        if not marked:
            return best[0]
        chosen = next((notation for notation in best if notation.decimal == decimal), best[0])
        for field, cell in marked:
            rivals = [n for n in best if n.decimal != chosen.decimal and n in field.notations]
            if rivals and chosen in field.notations:
                self.report.doubts.append(
                    f"{quote(cell)} in {quote(field.name)} is read as {chosen.plain(cell)}, but may"
                    f" mean {rivals[0].plain(cell)}: then give decimal={quote(rivals[0].decimal)},"
                    f" thousands={quote(chosen.decimal)}."
                )
                break
        return chosen

    def column(self, field: Field) -> Column:
        name, values = field.name, field.values
        if self.notation in field.notations:
            nulls = self.nulls(field, field.blanks)
            numbers = [c if c in field.native else self.notation.plain(c) for c in values]
            if not nulls and all(number.lstrip("-+").isdigit() for number in numbers):
                return Column(name, "integer", 0, map(int, numbers))
            return Column(name, "float", nulls, map(float, numbers))
        # pandas's Python parser fails on booleans with nulls.
        in_python = self.report.format == "xlsx" or not self.notation.thousands.isascii()
        if values and BOOLEANS.issuperset(values) and not (in_python and field.blanks):
            if field.blanks:
                self.dtype[name] = "boolean"
            truths = (cell.lower() == "true" for cell in values)
            return Column(name, "boolean", self.nulls(field, field.blanks), truths)
        form = self.date_form(field)
        if form:
            if field.spelled or field.blanks:
                self.date_format[name] = form
            kind = dates.kind(values)
            moments = (dates.as_iso(form, cell, kind == "datetime") for cell in values)
            return Column(name, kind, self.nulls(field, field.blanks), moments)
        return self.text(field)

    def nulls(self, field: Field, blanks: list[str]) -> int:
        unusual = [cell for cell in blanks if cell not in PANDAS_NULLS]
        if unusual:
            self.na_values[field.name] = unusual
        return sum(field.counts[cell] for cell in blanks)

    def date_form(self, field: Field) -> str | None:
        forms = field.formats
        if len(forms) > 1:
            forms = [form for form in forms if form[:2] in self.orders]
            example = f"{quote(field.values[0])} in {quote(field.name)}"
            if len(forms) != 1:
                options = " or ".join(map(quote, field.formats))
                self.report.doubts.append(
                    f"{example} may have the day or the month first, so the column stays text."
                    f" Convert it with pd.to_datetime and format={options}."
                )
                return None
            self.report.doubts.append(
                f"{example} is read as {quote(forms[0])}, in the order of the file's other dates."
            )
        if forms and "%y" in forms[0]:
            self.report.doubts.append(
                f"{quote(field.values[0])} in {quote(field.name)} is read as {quote(forms[0])},"
                " with two-digit years from 1969 to 2068."
            )
        return forms[0] if forms else None

    def text(self, field: Field) -> Column:
        # Among words, a dash or "unknown" is a null only if the file's numbers use it as one.
        blanks = [c for c in field.blanks if c.strip() in PANDAS_NULLS or c in self.blanks]
        nulls = self.nulls(field, blanks)
        dropped = set(blanks)
        values = [cell for cell in field.counts if cell not in dropped]
        if not values:
            return Column(field.name, "empty", nulls, [])
        if field.native or any(map(CONVERTIBLE.fullmatch, field.shapes)):
            self.dtype[field.name] = "str"
        for word in ("NA", "None"):
            if word in dropped and word not in self.blanks:
                self.report.doubts.append(
                    f"{quote(word)} in {quote(field.name)} counts as null."
                    " If it is a value, give keep_default_na=False."
                )
        if field.values and not field.formats:
            self.explain_text(field)
        if any(cell != cell.strip() for cell in values):
            self.remark(field, "Values have spaces around them in {}: use .str.strip().")
        return Column(field.name, "text", nulls, values)

    def explain_text(self, field: Field) -> None:
        """Says why a column that looks like numbers or dates is neither."""
        values = [cell.strip() for cell in field.values]
        if 2 * sum(map(is_value, values[:100])) < len(values[:100]):
            return
        odd = next((cell for cell in values if not is_value(cell)), None)
        if odd is not None:
            self.report.notes.append(f"{quote(field.name)} is text because it holds {quote(odd)}.")
        elif field.code and all(map(is_number, values)):
            self.remark(field, "Kept as text, for leading zeros, a plus sign or many digits: {}.")
        elif all(map(dates.is_date, values)):
            self.remark(field, "Dates stay text in {}: no one format, zone or range fits them all.")
        elif all(map(is_number, values)):
            self.remark(field, "Numbers stay text in {}: no one decimal and thousands mark reads them.")
        elif all(map(AMOUNT.fullmatch, values)):
            self.remark(field, "Numbers stay text in {}: remove their symbols to convert them.")
