"""Finds the table among a sheet's titles, empty rows and footers."""

import re

from .cells import is_null, is_value
from .dates import is_date
from .report import Report, UnreadableError, listing, quote, quote_all

HEADER_WITHIN = 50  # rows with content
COMPARED_ROWS = 100
MAX_FOOTER = 20
MAX_GAPS = 200  # each is a number in skiprows

TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|totalt|sum|summe|gesamt|gesamtsumme|somme|suma|合計|合计|итого)"
    r"( général| general)?\s*:?",
    re.IGNORECASE,
)
UNIT = re.compile(r"[(\[].{1,20}[)\]]|[-$€£¥%]|[°µ]?[A-Za-z]{1,4}[²³23]?(/[A-Za-z]{1,3}[²³23]?)?")
REMARK = re.compile(r"[#*©(\x1a]|--|```|(sources?|notes?|quelle|generated|exported|end of)\b", re.IGNORECASE)
YEAR = re.compile(r"(19|20)\d\d")


def filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def cell_at(row: list[str], position: int) -> str:
    return row[position] if position < len(row) else ""


class Layout:
    """Sorts rows, by index, into those above the table, its header, body, gaps and tail."""

    def __init__(self, rows: list[list[str]], whole: bool, report: Report) -> None:
        self.rows = rows
        self.report = report
        used = [index for index, row in enumerate(rows) if "".join(row).strip()]
        if not used:
            raise UnreadableError("it holds only empty rows")
        start = self.find_start(used[: HEADER_WITHIN + COMPARED_ROWS])
        self.leave_out("above the table", used[:start])
        self.first, *below = used[start:]
        self.width = len(filled(rows[self.first]))
        self.has_header = self.is_header(below[:COMPARED_ROWS])
        self.body = below if self.has_header else used[start:]
        if self.has_header:
            self.drop_units()
        self.skipped = list(range(self.first))
        if whole:
            self.drop_footer()
        self.drop_interruptions()
        end = self.body[-1] if self.body else self.first
        self.tail = list(range(end + 1, len(rows))) if whole else []
        self.gaps = sorted(set(range(self.first + 1, end)).difference(self.body))
        self.keep_many_gaps()

    def leave_out(self, where: str, indexes: list[int]) -> None:
        if indexes:
            rows = [f"row {i + 1} {quote(' '.join(' '.join(self.rows[i]).split()))}" for i in indexes]
            self.report.notes.append(f"Left out, {where}: {listing(rows)}.")

    def find_start(self, used: list[int]) -> int:
        rows = [self.rows[index] for index in used]
        counts = [len(filled(row)) for row in rows]
        usual = sorted(counts)[len(counts) * 3 // 4]
        wide = [
            place
            for place, count in enumerate(counts[:HEADER_WITHIN])
            if 2 * count > usual and not is_comment(rows[place], rows[-1]) and not is_caption(rows[place])
        ]
        start = wide[0] if wide else 0
        # A fuller row of names, with values below it, outranks what only looked wide enough.
        for place in wide[1:]:
            names = not any(is_value(cell) or is_null(cell) for cell in filled(rows[place]))
            if names and counts[place] > max(counts[:place]):
                longer = len(rows[place]) > max(map(len, rows[:place])) and counts[place] == usual
                if longer or self.typed(used[place + 1 :]):
                    start = place
        if usual == 1 and len(used) > 2 and used[1] > used[0] + 1 and used[2] == used[1] + 1:
            return int(counts[0] == 1 and not is_value(filled(rows[1])[0]))
        # A sparse first row is still the header if nothing like one follows.
        if start and counts[0] > 1 and any(map(is_value, rows[start])) and not has_years(rows[start]):
            return 0 if len(rows[0]) == len(rows[start]) and not is_caption(rows[0]) else start
        return start

    def typed(self, indexes: list[int]) -> list[int]:
        """The positions at which these rows hold mostly numbers, dates or booleans."""
        rows = [self.rows[index] for index in indexes[:COMPARED_ROWS]]
        positions = []
        for position in range(min(max(map(len, rows), default=0), 200)):
            cells = [cell_at(row, position) for row in rows]
            cells = [cell for cell in cells if not is_null(cell)]
            if 2 * sum(map(is_value, cells)) > len(cells):
                positions.append(position)
        return positions

    def is_header(self, below: list[int]) -> bool:
        row = self.rows[self.first]
        heads = {position: cell_at(row, position).strip() for position in self.typed(below)}
        heads = {position: head for position, head in heads.items() if not is_null(head)}
        values = [head for head in heads.values() if is_value(head)]
        where = f"row {self.first + 1}"
        if not values:
            if not heads and below:
                self.report.doubts.append(f"{where} is taken as the header, but is text like the rows below it.")
            return True
        if (len(values) > 1 and has_years(row) and not has_years(self.rows[below[0]])) or any(
            stands_out(head, [cell_at(self.rows[index], position).strip() for index in below])
            for position, head in heads.items()
        ):
            self.report.doubts.append(f"{where} is taken as the header, though it holds {quote_all(values)}.")
            return True
        self.report.doubts.append(
            f"{where} holds values such as {quote(values[0])}, so it is taken as data,"
            " and the columns' names are made up."
        )
        return False

    def drop_units(self) -> None:
        """Leaves out a second header row: one with a label above every column of values."""
        typed = self.typed(self.body[1:])
        if not typed or len(self.body) < 3:
            return
        row = self.rows[self.body[0]]
        labels = [c for c in (cell_at(row, position) for position in typed) if not is_null(c)]
        if not labels or any(map(is_value, labels)):
            return
        if all(UNIT.fullmatch(cell.strip()) for cell in filled(row)) and not any(
            cell_at(self.rows[index], position) in labels for index in self.body[1:COMPARED_ROWS] for position in typed
        ):
            verdict = "give units, so it is left out"
            number = self.body.pop(0) + 1
        elif len(labels) == len(typed):
            verdict, number = "be a second header, but is kept as data", self.body[0] + 1
        else:
            return
        self.report.doubts.append(f"row {number} ({quote_all(filled(row))}) may {verdict}.")

    def drop_footer(self) -> None:
        typed = self.typed(self.body)
        footer: list[int] = []
        while len(self.body) > 1 and len(footer) < MAX_FOOTER and self.ends_in_footer(typed):
            footer.insert(0, self.body.pop())
        self.leave_out("below the table", footer)
        distinct = {cell for index in self.body for cell in self.rows[index]}
        labels = {cell for cell in distinct if TOTAL.fullmatch(cell.strip())}
        totals = [index for index in self.body if not labels.isdisjoint(self.rows[index])]
        if totals:
            rows = listing([str(index + 1) for index in totals])
            self.report.doubts.append(f"rows that may be totals are kept as data: {rows}.")

    def ends_in_footer(self, typed: list[int]) -> bool:
        row = self.rows[self.body[-1]]
        cells = filled(row)
        label, position = cells[0].strip(), row.index(cells[0])
        words = [cell for cell in cells if not (is_value(cell) or is_null(cell))]
        if len(words) == 1 and TOTAL.fullmatch(words[0].strip()):
            unique = all(words[0] not in self.rows[index] for index in self.body[:-1])
            return unique and (words[0] == cells[0] or len(cells) < self.width)
        if self.width == 1 or is_null(label) or is_value(label):
            return False
        margin = self.rows[self.first].index(filled(self.rows[self.first])[0])
        if position > margin or not (len(cells) == 1 or is_caption(row)):
            return False
        if REMARK.match(label) and not REMARK.match(cell_at(self.rows[self.body[0]], position)):
            return True
        if position in typed or (len(row) == 1 and " " in label):
            return True
        recent = self.body[-MAX_FOOTER:]
        for before, index in zip(recent[-2::-1], recent[::-1], strict=False):
            if len(filled(self.rows[index])) > 1 and not is_caption(self.rows[index]):
                break
            if index > before + 1:  # an empty row sets it apart, unless they all have one
                return recent[0] + 1 == recent[1]
        return False

    def drop_interruptions(self) -> None:
        header = self.rows[self.first] if self.has_header and self.width > 1 else None
        dropped = [
            index
            for index in self.body
            if self.rows[index] == header
            or (self.width > 1 and len(self.rows[index]) == 1 and self.rows[index][0][0] == "#")
        ]
        if 0 < len(dropped) <= MAX_GAPS:
            self.leave_out("as comments or repeats of the header", dropped)
            self.body = sorted(set(self.body).difference(dropped))

    def keep_many_gaps(self) -> None:
        empty = [i for i in self.gaps if len(self.rows[i]) > 1 and not filled(self.rows[i])]
        if len(empty) > MAX_GAPS:
            self.body = sorted(self.body + empty)
            self.gaps = sorted(set(self.gaps).difference(empty))
            self.report.notes.append(f'{len(empty)} empty rows are counted: df.dropna(how="all") removes them.')
        elif empty:
            self.report.notes.append(f"Empty rows left out: {listing([str(i + 1) for i in empty])}.")


def is_comment(row: list[str], last: list[str]) -> bool:
    return row[0].startswith("# ") and len(row) != len(last)


def is_caption(row: list[str]) -> bool:
    """Whether a row is a label and its value, such as "Date:" and a date."""
    return [cell.rstrip().endswith(":") for cell in filled(row)] == [True, False]


def has_years(row: list[str]) -> bool:
    """Whether a row's values are a run of years, as in the header of a wide table."""
    values = [cell.strip() for cell in row if is_value(cell)]
    if not values or not all(map(YEAR.fullmatch, values)):
        return False
    return len(set(values)) == len(values) and values in (sorted(values), sorted(values)[::-1])


def stands_out(head: str, cells: list[str]) -> bool:
    """Whether the first cell of a column of values is of another kind than all the rest."""
    if not is_value(head):
        return all(is_value(cell) or is_null(cell) for cell in cells)
    if YEAR.fullmatch(head):
        return not any(len(cell) == 4 and cell.isdigit() for cell in cells)
    return is_date(head) and not any(is_date(cell.strip()) for cell in cells)
