"""Names and describes the columns of a laid-out table, for read_csv and read_excel alike."""

from .cells import Native
from .columns import Field, Typist
from .layout import Layout
from .numerals import NOTATIONS
from .report import Report, UnreadableError, listing, quote_all

MAX_CELLS = 8_000_000  # once short rows are filled up


def describe(layout: Layout, report: Report, decimal: str) -> None:
    header = layout.rows[layout.first] if layout.has_header else []
    body = [layout.rows[index] for index in layout.body]
    width = max(map(len, [header, *body]))
    if width * len(body) > MAX_CELLS:
        raise UnreadableError(f"a few rows have up to {width} fields, so it is not a table")
    note_uneven_rows(layout, report)
    heads, *padded = (row + [""] * (width - len(row)) for row in [header, *body])
    cells = [[row[position] for row in padded] for position in range(width)]
    kept = [p for p in range(width) if heads[p].strip() or any(map(str.strip, cells[p]))]
    # Columns that are left out are named too: pandas muddles positions otherwise.
    names = unique_names(heads)

    if len(kept) < width:
        report.arguments["usecols"] = kept
        dropped = [str(position + 1) for position in sorted(set(range(width)).difference(kept))]
        report.notes.append(f"Empty columns with no name left out: {listing(dropped)}.")
    renamed = [names[position] for position in kept if heads[position] != names[position]]
    if header and renamed:
        report.notes.append(f"Blank, repeated or padded headers became {quote_all(renamed)}.")
    if len(header) < width:
        report.arguments.update(header=None, names=names)
        if header:
            layout.skipped.append(layout.first)
    elif renamed or any(isinstance(head, Native) for head in heads):
        report.arguments.update(header=0, names=names)
    # Only pandas's Python parser takes a mark beyond ASCII, and it misreads uneven rows.
    even = all(len(row) == width for row in [header or body[0], *body])
    notations = [notation for notation in NOTATIONS if even or notation.thousands.isascii()]
    Typist([Field(names[p], cells[p], notations) for p in kept], decimal, report)


def note_uneven_rows(layout: Layout, report: Report) -> None:
    first = layout.rows[layout.first]
    named = max(position for position, cell in enumerate(first) if cell.strip()) + 1
    long = [str(i + 1) for i in layout.body if "".join(layout.rows[i][len(first) :]).strip()]
    short = [str(i + 1) for i in layout.body if len(layout.rows[i]) < named]
    if long:
        report.doubts.append(
            f"rows with more fields than row {layout.first + 1}: {listing(long)}. The extra ones get"
            " columns of their own, but an unquoted separator may have shifted the values."
        )
    if short:
        report.doubts.append(f"rows with too few fields, filled up with nulls: {listing(short)}.")


def unique_names(heads: list[str]) -> list[str]:
    cleaned = [" ".join(head.replace("\ufeff", "").split()) for head in heads]
    given = set(cleaned)
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for number, head in enumerate(cleaned, 1):
        name = base = head or f"column_{number}"
        while name in names or (name != head and name in given):
            repeats[base] = repeats.get(base, 1) + 1
            name = f"{base}_{repeats[base]}"
        names[name] = None
    return list(names)


def skip(indexes: list[int], report: Report) -> None:
    if indexes:
        leading = sorted(indexes) == list(range(len(indexes)))
        report.arguments["skiprows"] = len(indexes) if leading else sorted(indexes)
