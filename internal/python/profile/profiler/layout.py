"""Finds the table among a sheet's titles, empty rows and footers."""

import re

from .cells import cell_at, filled, is_null, is_value, typed_positions
from .dates import is_date
from .remarks import COMMENT, COMPARED_ROWS, HEADING, TOTAL, Remarks, first_cell, is_caption, is_marked
from .report import Report, UnreadableError, listing, quote, quote_all

HEADER_WITHIN = 50  # rows with content
MAX_GAPS = 200  # each is a number in skiprows

UNIT = re.compile(r"[(\[].{1,20}[)\]]|[-$€£¥%]|[°µ]?[A-Za-z]{1,4}[²³23]?(/[A-Za-z]{1,3}[²³23]?)?")
YEAR = re.compile(r"(19|20)\d\d")


class Layout:
    """Sorts rows, by index, into those above the table, its header, body, gaps and tail."""

    def __init__(self, rows: list[list[str]], whole: bool, report: Report, is_text: bool = False) -> None:
        self.rows = rows
        self.report = report
        used = [index for index, row in enumerate(rows) if "".join(row).strip()]
        if not used:
            raise UnreadableError("it holds only empty rows")
        start = self.count_comments(used)
        start += self.count_preamble(used[start:])
        start += self.find_start(used[start : start + HEADER_WITHIN + COMPARED_ROWS])
        self.leave_out("above the table", used[:start])
        self.first, *below = used[start:]
        self.width = len(filled(rows[self.first]))
        remarks = Remarks(rows, self.first, below)
        records = [index for index in below[: 2 * COMPARED_ROWS] if not remarks.is_remark(rows[index])]
        self.has_header = self.is_header(records[:COMPARED_ROWS], remarks.typed)
        self.body = below if self.has_header else used[start:]
        if not self.has_header:
            remarks = Remarks(rows, self.first, self.body)
        self.skipped = list(range(self.first))
        self.comments: list[int] = []  # those that the reader passes over by itself
        if whole:
            self.drop_footer(remarks)
        self.drop_interruptions(remarks, whole, is_text)
        if self.has_header:
            self.drop_units()
        end = self.body[-1] if self.body else self.first
        self.tail = list(range(end + 1, len(rows))) if whole else []
        self.gaps = sorted(set(range(self.first + 1, end)).difference(self.body))
        self.keep_many_gaps()

    def leave_out(self, where: str, indexes: list[int]) -> None:
        if indexes:
            rows = [f"row {i + 1} {quote(' '.join(' '.join(self.rows[i]).split()))}" for i in indexes]
            self.report.notes.append(f"Left out, {where}: {listing(rows)}.")

    def count_comments(self, used: list[int]) -> int:
        """How many rows at the top are comments. The last of them may be the header, as NumPy writes it."""
        rows = [self.rows[index] for index in used]
        count = next((place for place, row in enumerate(rows) if not COMMENT.match(first_cell(row)[1])), 0)
        below = rows[count : count + COMPARED_ROWS]
        for place, row in enumerate(rows[:count]):
            if place and len(filled(row)) > 1 and any(map(is_value, row[1:])) and not is_remark_like(row):
                if len(row) == len(below[0]) and any(map(is_value, below[0])):
                    return place - 1  # records that start with the mark, below their header
        if not count or 2 * len(filled(rows[count - 1])) <= len(filled(below[0])):
            return count
        last, typed = rows[count - 1], typed_positions(below[1:])
        if typed and not any(is_value(cell_at(below[0], position)) for position in typed):
            return count
        fits = len(last) == len(below[0]) and not (is_remark_like(last) and any(map(is_value, last)))
        return count - 1 if fits and (any(map(is_value, below[0])) or not is_remark_like(last)) else count

    def count_preamble(self, used: list[int]) -> int:
        """How many rows come before an empty row, a header and a table that is longer than they are."""
        for place in range(min(HEADER_WITHIN, (len(used) - 1) // 2), 0, -1):
            row, table = self.rows[used[place]], used[place : 2 * place + 2]
            if used[place] == used[place - 1] + 1 or table != list(range(table[0], table[0] + place + 2)):
                continue
            if any(row == self.rows[index] for index in used[:place]) or is_marked(row) or any(map(is_value, row)):
                continue
            is_units = place == 1 and all(UNIT.fullmatch(cell.strip()) for cell in filled(row))
            typed = self.typed(used[place + 1 : place + 1 + COMPARED_ROWS])
            if typed and not is_units and not any(is_null(cell_at(row, position)) for position in typed):
                return place
        return 0

    def find_start(self, used: list[int]) -> int:
        rows = [self.rows[index] for index in used]
        counts = [len(filled(row)) for row in rows]
        usual = sorted(counts)[len(counts) * 3 // 4]
        wide = [
            place
            for place, count in enumerate(counts[:HEADER_WITHIN])
            if 2 * count > usual
            and not is_caption(rows[place])
            and not (is_heading(rows[place]) and len(rows) > place + 1)
        ]
        start = wide[0] if wide else 0
        # A fuller row of names, with values below it, outranks what only looked wide enough.
        for place in wide[1:]:
            names = not any(is_value(cell) or is_null(cell) for cell in filled(rows[place]))
            if names and not is_marked(rows[place]) and counts[place] > max(counts[:place]):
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
        return typed_positions([self.rows[index] for index in indexes[:COMPARED_ROWS]])

    def is_header(self, below: list[int], typed: list[int]) -> bool:
        row = self.rows[self.first]
        # With no column of values to compare it with, a row speaks for itself.
        alone = not below or (not typed and all(map(is_value, filled(row))))
        heads = {position: cell_at(row, position).strip() for position in (range(len(row)) if alone else typed)}
        heads = {position: head for position, head in heads.items() if not is_null(head)}
        values = [head for head in heads.values() if is_value(head)]
        where = f"row {self.first + 1}"
        if not values:
            if not heads and below:
                self.report.doubts.append(f"{where} is taken as the header, but is text like the rows below it.")
            return True
        years = len(values) > 1 and has_years(row) and not (below and has_years(self.rows[below[0]]))
        if years or any(
            not alone and stands_out(head, [cell_at(self.rows[index], position).strip() for index in below])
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

    def drop_footer(self, remarks: Remarks) -> None:
        footer = remarks.footer(self.body)
        del self.body[len(self.body) - len(footer) :]
        self.leave_out("below the table", footer)
        distinct = {cell for index in self.body for cell in self.rows[index]}
        labels = {cell for cell in distinct if TOTAL.fullmatch(cell.strip())}
        totals = [index for index in self.body if not labels.isdisjoint(self.rows[index])]
        if self.body and self.body[-1] not in totals and remarks.is_sum(self.body[-1], self.body):
            totals.append(self.body[-1])
        if totals:
            rows = listing([str(index + 1) for index in totals])
            self.report.doubts.append(f"rows that may be totals are kept as data: {rows}.")

    def drop_interruptions(self, remarks: Remarks, whole: bool, is_text: bool) -> None:
        rows = self.rows
        header = rows[self.first] if self.has_header and self.width > 1 else None
        odd = [i for i in self.body if i != self.first and (rows[i] == header or not remarks.is_plain(rows[i]))]
        dropped = {i for i in odd if rows[i] == header or remarks.interrupts(rows[i])}
        comments = [index for index in sorted(dropped) if rows[index][0].startswith("#")]
        if is_text and comments and (len(dropped) > MAX_GAPS or not whole):
            # pandas takes the mark for a comment anywhere in a line, so no record may hold one.
            kept = [self.first, *set(self.body).difference(comments)]
            if not any("#" in cell for index in kept for cell in rows[index]):
                self.comments = comments
        if len(dropped) - len(self.comments) > MAX_GAPS:
            many = listing([str(index + 1) for index in sorted(dropped.difference(self.comments))])
            self.report.doubts.append(f"comments or repeats of the header, too many to skip, are kept as data: {many}.")
            dropped = set(self.comments)
        else:
            unsure = [str(i + 1) for i in odd if i not in dropped and remarks.is_unsure(rows[i])]
            if unsure:
                self.report.doubts.append(f"rows that may be remarks are kept as data: {listing(unsure)}.")
        self.leave_out("as remarks or repeats of the header", sorted(dropped))
        self.body = [index for index in self.body if index not in dropped]

    def keep_many_gaps(self) -> None:
        empty = [i for i in self.gaps if len(self.rows[i]) > 1 and not filled(self.rows[i])]
        if len(empty) > MAX_GAPS:
            self.body = sorted(self.body + empty)
            self.gaps = sorted(set(self.gaps).difference(empty))
            self.report.notes.append(f'{len(empty)} empty rows are counted: df.dropna(how="all") removes them.')
        elif empty:
            self.report.notes.append(f"Empty rows left out: {listing([str(i + 1) for i in empty])}.")


def is_heading(row: list[str]) -> bool:
    label = first_cell(row)[1]
    return bool(HEADING.match(label)) and not COMMENT.match(label)


def is_remark_like(row: list[str]) -> bool:
    """Whether a row that starts with a comment's mark has words after it, and not just a name."""
    return len(first_cell(row)[1].lstrip("#/").split()) > 1 or any(cell.startswith(" ") for cell in row[1:])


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
