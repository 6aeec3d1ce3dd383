"""A process's mappings, as /proc lists them."""

import os

from .calls import AREA, AREA_SIZE
from .tracee import read_file

_DELETED = " (deleted)"


class Region:
    def __init__(self, line: bytes) -> None:
        span, access, offset, device, inode, *name = line.split(maxsplit=5)
        self.start, self.end = (int(address, 16) for address in span.split(b"-"))
        self.protection = (b"r" in access) | (b"w" in access) << 1 | (b"x" in access) << 2
        self.shared = b"s" in access
        self.offset, self.inode = int(offset, 16), int(inode)
        self.device = os.makedev(*(int(number, 16) for number in device.split(b":")))
        path = os.fsdecode(name[0]) if name else ""
        self.path, self.deleted = path.removesuffix(_DELETED), path.endswith(_DELETED)
        # Only detailed() fills these in.
        self.flags: list[str] = []
        self.has_own_pages = False

    @property
    def is_vdso(self) -> bool:
        """Says whether it is the code or the data with which Linux tells the time without a call."""
        return self.path.startswith(("[vdso", "[vvar"))

    def has_its_file(self) -> bool:
        try:
            return not self.deleted and os.stat(self.path).st_ino == self.inode
        except OSError:
            return False


def marked(maps: bytes, mark: bytes) -> list[Region]:
    """Picks lines out of /proc/PID/maps. Parsing them all would take longer than a fork."""
    found, end = [], 0
    while (at := maps.find(mark, end)) >= 0:
        end = maps.index(b"\n", at)
        found.append(Region(maps[maps.rfind(b"\n", 0, at) + 1 : end]))
    return found


def vdso(maps: bytes) -> list[Region]:
    """Returns its data and then its code."""
    return [region for region in marked(maps, b" [v") if region.is_vdso]


def shared(maps: bytes) -> list[Region]:
    return [region for mark in (b"-s ", b"xs ") for region in marked(maps, mark) if region.shared]


def detailed(pid: int | str) -> list[Region]:
    """Returns all that belong to the program itself."""
    regions: list[Region] = []
    for line in read_file(f"/proc/{pid}/smaps").split(b"\n")[:-1]:
        if not line[:1].isupper():
            regions.append(Region(line))
        elif line.startswith((b"Anonymous:", b"Swap:")):
            regions[-1].has_own_pages |= line.split()[1] != b"0"
        elif line.startswith(b"VmFlags:"):
            regions[-1].flags = line.decode().split()[1:]
    theirs = ("[vsyscall]", "[uprobes]")
    return [
        region
        for region in regions
        if not (region.is_vdso or region.path in theirs or AREA <= region.start < AREA + AREA_SIZE)
    ]
