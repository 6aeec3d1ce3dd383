"""Tells a table's records from the comments, remarks and totals among and below them."""

import re
from itertools import pairwise

from .cells import cell_at, filled, is_null, is_value, typed_positions
from .numerals import adds_up, is_number

COMPARED_ROWS = 100
MAX_FOOTER = 100

TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|totalt|sum|summe|gesamt|gesamtsumme|insgesamt|gesamtergebnis|somme|suma"
    r"|razem|toplam|合計|合计|総計|总计|합계|итого|всего)"
    r"( général| general)?\s*:?",
    re.IGNORECASE,
)
STATISTIC = re.compile(r"(average|avg|mean|median|min|minimum|max|maximum|count)\s*:?", re.IGNORECASE)
COMMENT = re.compile(r"\s*(#|//)")
# These open a remark even where its commas leave a number in a column of numbers.
HEADING = re.compile(
    r"((data )?sources?|(foot)?notes?|remarks?|n\.?b\.?|quellen?|hinweise?|anmerkung(en)?|fuentes?|fonte|notas?"
    r"|remarques?|bron|注|出典|来源)( \d+)?\s*[:\uff1a]|(#+|//)\s(?!of\b)|©",
    re.IGNORECASE,
)
MARK = re.compile(
    r"[#*©(†‡§¹²³⁴⁵⁶⁷⁸⁹※\x1a]|--|==|__|//|```|\[\w{1,2}\]|\w{1,2}[)/]\s|(?-i:[a-z\d] [A-Z].*\.$)"
    r"|(sources?|notes?|footnotes?|remarks?|legend|page \d+|quelle"
    r"|generated|exported|printed|copyright|last updated|end of)\b",
    re.IGNORECASE,
)
# A date's comma can make a record of these.
STAMP = re.compile(r"(generated|exported|printed|created|downloaded|retrieved|(last )?updated) (on|at|by|from) ", re.I)
LABEL = re.compile(r"[^\W\d][\w .]{0,24}(:(\s|$)|\uff1a)")


def first_cell(row: list[str]) -> tuple[int, str]:
    return next((position, cell.strip()) for position, cell in enumerate(row) if cell.strip())


def is_caption(row: list[str]) -> bool:
    """Whether a row is a label and its value, such as "Date:" and a date."""
    return [cell.rstrip().endswith(":") for cell in filled(row)] == [True, False]


def is_marked(row: list[str]) -> bool:
    """Whether a row starts as remarks do. Whether it is one depends on the rows around it."""
    label = first_cell(row)[1]
    return bool(MARK.match(label) or HEADING.match(label)) and not (is_null(label) or is_value(label))


class Remarks:
    """Judges rows against the first records of a table."""

    def __init__(self, rows: list[list[str]], head: int, body: list[int]) -> None:
        self.rows = rows
        self.width = len(filled(rows[head]))
        self.margin = first_cell(rows[head])[0]
        first = body[: 2 * COMPARED_ROWS]
        # Gaps set a footer apart only in a table that does not have them throughout.
        self.spaced = len(first) > 2 and all(b > a + 1 for a, b in pairwise(first[:3]))
        plain = [index for index in first if not is_marked(rows[index])]
        full = [index for index in plain if 2 * len(filled(rows[index])) > self.width] or plain or first
        valued = [index for index in full if any(map(is_value, rows[index]))]
        self.typed = typed_positions([rows[index] for index in (valued if 3 * len(valued) >= len(full) else full)])
        self.records = [rows[index] for index in first if self.is_record(rows[index])]

    def values_in(self, row: list[str]) -> int:
        return sum(is_value(cell_at(row, position)) for position in self.typed)

    def has_misplaced_text(self, row: list[str]) -> bool:
        cells = (cell_at(row, position) for position in self.typed)
        return any(not is_null(cell) and not is_value(cell) for cell in cells)

    def is_record(self, row: list[str]) -> bool:
        return self.values_in(row) > 0 if self.typed else len(filled(row)) >= self.width

    def is_usual(self, pattern: re.Pattern[str], row: list[str]) -> bool:
        """Whether other records start so in this column, as with colours or hashtags."""
        position = first_cell(row)[0]
        others = [cell_at(other, position).strip() for other in self.records if other is not row]
        if pattern is HEADING:
            return 2 * sum(1 for cell in others if pattern.match(cell)) > len(others) > 1
        return any(pattern.match(cell) and not HEADING.match(cell) and not is_null(cell) for cell in others)

    def is_remark(self, row: list[str]) -> bool:
        """Whether a row is surely no record, wherever it stands."""
        position, label = first_cell(row)
        if HEADING.match(label):
            return not self.is_usual(HEADING, row)
        if not is_marked(row) or self.values_in(row) > (1 if self.has_misplaced_text(row) else 0):
            return False
        if len(row) == 1 < self.width and COMMENT.match(label):
            return True
        odd = self.has_misplaced_text(row) or len(filled(row)) == 1 < self.width or len(row) < self.width
        return (
            (odd or (not self.typed and self.is_prose(row)))
            and position <= self.margin
            and not self.is_usual(MARK, row)
        )

    def is_wordy(self, row: list[str]) -> bool:
        """Whether a row with no values starts with more words than any record does."""
        position, label = first_cell(row)
        if self.values_in(row) or len(label.split()) < 3 or position > self.margin:
            return False
        others = (cell_at(other, position) for other in self.records if other is not row)
        return len(label.split()) > max((len(cell.split()) for cell in others), default=0)

    def is_prose(self, row: list[str]) -> bool:
        """A long name has capitals, and a sentence does not."""
        words = first_cell(row)[1].split()
        return self.is_wordy(row) and (2 * sum(word[0].islower() for word in words) >= len(words) or is_sentence(row))

    def is_plain(self, row: list[str]) -> bool:
        """A quick test that clears most records."""
        start = cell_at(row, self.margin).lstrip()
        if not start[:1].isalnum() or ":" in start[:20].rstrip("0123456789:") or "\uff1a" in start:
            return False
        return cell_at(row, self.typed[0]).replace(".", "").isdigit() if self.typed else len(row) > 1 and all(row)

    def interrupts(self, row: list[str]) -> bool:
        """Whether a row among the records is a remark."""
        if self.is_remark(row):
            return True
        if self.is_record(row) or not (self.typed or len(filled(row)) == 1):
            return False
        return (len(filled(row)) == 1 or is_sentence(row)) and self.is_prose(row)

    def is_unsure(self, row: list[str]) -> bool:
        """Whether a row that is kept may still be a remark, or a record that was commented out."""
        label = first_cell(row)[1]
        if COMMENT.match(label) and not is_null(label):
            return not self.is_usual(COMMENT, row)
        if self.is_record(row) or len(filled(row)) >= self.width:
            return False
        return self.is_wordy(row) or self.has_misplaced_text(row)

    def is_total(self, index: int, body: list[int]) -> bool:
        cells = filled(self.rows[index])
        words = [cell for cell in cells if not (is_value(cell) or is_null(cell))]
        if len(words) != 1 or not TOTAL.fullmatch(words[0].strip()):
            return False
        unique = all(words[0] not in self.rows[other] for other in body if other < index)
        return unique and (words[0] == cells[0] or len(cells) < self.width)

    def is_sum(self, index: int, body: list[int]) -> bool:
        """Whether each number in a row is the sum of its column above."""
        above = [self.rows[other] for other in body if other < index]
        cells = {position: cell for position in self.typed if is_number(cell := cell_at(self.rows[index], position))}
        columns = (([cell_at(row, position) for row in above], cell) for position, cell in cells.items())
        return bool(cells) and len(above) > 2 and all(adds_up(*column) for column in columns)

    def lacks_label(self, row: list[str]) -> bool:
        """Whether a row has only numbers, where every record has a name or a date too."""
        others = [other for other in self.records if other is not row]
        return all(map(is_number, filled(row))) and not any(all(map(is_number, filled(other))) for other in others)

    def opens_footer(self, row: list[str], apart: bool) -> bool:
        position, label = first_cell(row)
        lone = len(filled(row)) == 1
        if self.is_remark(row) or STAMP.match(label) and not self.is_usual(STAMP, row):
            return True
        if apart and is_value(label) and len(filled(row)) == 2 < self.width and self.may_be_footer(row):
            # A footnote's number, if a record has it too.
            return sum(cell_at(other, position).strip() == label for other in self.records) > 1
        if is_null(label) or is_value(label) or (self.width == 1 and not self.typed):
            return False
        if is_caption(row) and (self.width > 2 or not self.is_usual(LABEL, row)):
            return True
        if (
            apart
            and self.may_be_footer(row)
            and (lone or not self.is_record(row) or self.has_misplaced_text(row) or is_marked(row))
        ):
            return True
        if self.is_record(row):
            return False
        if position == self.margin and position in self.typed and len(filled(row)) < self.width:
            return True
        if lone and self.width > 1 and (position in self.typed or (len(row) == 1 and " " in label)):
            return position <= self.margin or " " in label
        marked = any(pattern.match(label) and not self.is_usual(pattern, row) for pattern in (MARK, LABEL))
        return (marked and (lone or position <= self.margin)) or self.is_prose(row)

    def may_be_footer(self, row: list[str]) -> bool:
        """Whether a row can belong to a footer that has begun."""
        label = first_cell(row)[1]
        if not self.is_record(row) or is_caption(row) or self.is_remark(row) or STATISTIC.fullmatch(label):
            return True
        if self.values_in(row) > 1:
            return False
        others = [
            len(filled(other)) for other in self.records if other is not row and not self.has_misplaced_text(other)
        ]
        sparse = 2 * sum(count > len(filled(row)) for count in others) > len(others)
        return (sparse and len(filled(row)) <= 2) or (self.has_misplaced_text(row) and len(self.typed) > 1)

    def footer(self, body: list[int]) -> list[int]:
        """The longest run of rows at the end that a remark or a total opens, and that holds no record."""
        start = len(body)
        for place in range(len(body) - 1, max(0, len(body) - 1 - MAX_FOOTER), -1):
            index = body[place]
            row = self.rows[index]
            apart = index > body[place - 1] + 1 and not self.spaced
            is_total = self.is_total(index, body) or self.lacks_label(row) and self.is_sum(index, body)
            if is_total or self.opens_footer(row, apart):
                # A comment says nothing of the rows that follow it.
                if start == place + 1 or not COMMENT.match(first_cell(row)[1]):
                    start = place
            elif not self.may_be_footer(row):
                break
        return body[start:]


def is_sentence(row: list[str]) -> bool:
    last = filled(row)[-1].split()[-1]
    return last.endswith((".", "!", "。")) and last[0].islower() and len(last) > 3
