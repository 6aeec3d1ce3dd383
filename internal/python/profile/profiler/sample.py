"""The start of a text file, decoded."""

import codecs
import os
from typing import NamedTuple

from .report import SAMPLE_BYTES, UnreadableError

MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Sample(NamedTuple):
    text: str
    encoding: str
    share: float  # of the file's bytes

    @property
    def whole(self) -> bool:
        return self.share >= 1

    def doubts(self) -> list[str]:
        if self.encoding not in ("cp1252", "latin-1"):
            return []
        advice = "If letters look wrong, give another encoding."
        return [f"the file is not UTF-8, so it is read as {self.encoding}. {advice}"]


def read_sample(path: str, limit: int = SAMPLE_BYTES) -> Sample:
    with open(path, "rb") as file:
        data = file.read(limit)
        share = len(data) / max(os.fstat(file.fileno()).st_size, 1)
    for encoding in encodings(data):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data, final=share >= 1)
        except UnicodeError:
            continue
        if "\0" in text:
            raise UnreadableError("it holds NUL bytes, so it is binary or damaged, not text")
        return Sample(text, encoding, share)
    raise UnreadableError(f"it starts as {encodings(data)[0]} but is not: save it again as UTF-8")


def encodings(data: bytes) -> list[str]:
    for mark, encoding in MARKS:
        if data.startswith(mark):
            return [encoding]
    even, odd = data[0:1000:2], data[1:1000:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return [encoding]
    return ["utf-8", "cp1252", "latin-1"]
