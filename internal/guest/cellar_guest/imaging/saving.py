"""Freezes a kernel, which takes one fork, and then writes its image at leisure."""

import os
import resource
import time

from .. import read_stat
from ..light import Callable, signal, suppress
from ..wire import Json
from . import Unable, machine, regions, vdso
from . import calls as linux
from .base import Base
from .calls import Calls
from .copies import Copy, Source
from .key import PAGE
from .pages import Area, Pages, Parts, Store, reusable_parts
from .regions import Region
from .runs import MAX_PART
from .tracee import RIP, Tracee, read_file, tracing

# A fork does not copy these, so they are read while the kernel stands still.
_MAX_NAMELESS = 256 << 20
# The fields of /proc/PID/stat that PR_SET_MM_MAP wants, counted from the one after the name. The break goes at None.
_LAYOUT = (23, 24, 42, 43, 44, None, 25, 45, 46, 47, 48)
_ARCH_GET_XCOMP_PERM = 0x1022


class Frozen:
    def __init__(self, copy: Copy, source: Source, channel: int, surroundings: Json, base: int) -> None:
        """Leaves the kernel stopped, so that its files can be read as its memory knows them.

        `surroundings` goes into the description as it is, and has the "places" whose files are saved with it.
        """
        self._copy, self._source, self._base = copy, source, base
        self._nameless: dict[str, tuple[str, bytearray]] = {}
        self._children: dict[str, str] = {}
        copy.take(channel, self._while_stopped)
        self._holds_kernel = True
        self.pid = copy.process.pid
        self.descriptors = [copy.process.memory, *([base] if base >= 0 else [])]
        self.on_close: Callable[[], None] = lambda: None
        try:
            self._description = surroundings | self._describe_process()
        except (OSError, Unable) as error:
            copy.close()
            self.let_kernel_go()
            raise Unable(f"no copy could be made ({error})") from None
        losses = [each["loss"] for each in copy.descriptors if each["kind"] == "lost"]
        self.missing = [*losses, *self._children.values(), *copy.facts["missing"]]

    def let_kernel_go(self) -> None:
        if self._holds_kernel:
            self._holds_kernel = False
            with suppress(OSError):
                os.kill(self._source.pid, signal.SIGCONT)

    def _while_stopped(self, kernel: Tracee) -> None:
        room = _MAX_NAMELESS

        def reserve(identity: str, path: str, size: int) -> bytearray:
            nonlocal room
            content = self._nameless.setdefault(identity, (path, bytearray()))[1]
            if (more := size - len(content)) > room:
                raise Unable(f"it has over {_MAX_NAMELESS >> 20} MiB in shared memory and in files without a name")
            room -= max(more, 0)
            content += bytes(max(more, 0))
            return content

        for each in self._copy.descriptors:
            if each["kind"] == "nameless" and each["identity"] not in self._nameless:
                with open(f"/proc/self/fd/{self._copy.nameless[each['identity']]}", "rb") as file:
                    file.readinto(reserve(each["identity"], each["path"], each["stamp"][0]))
        for region in regions.shared(self._copy.maps):
            identity, size = f"{region.device}:{region.inode}", region.end - region.start
            if identity not in self._copy.nameless and not region.has_its_file():
                content = reserve(identity, region.path, region.offset + size)
                os.preadv(kernel.memory, [memoryview(content)[region.offset : region.offset + size]], region.start)
        for tid in kernel.stopped if self._copy.facts["children"] else ():
            with suppress(OSError):
                for pid in read_file(f"/proc/{kernel.pid}/task/{tid}/children").decode().split():
                    line = read_file(f"/proc/{pid}/cmdline")
                    command = line.replace(b"\0", b" ").decode(errors="replace").strip()
                    is_fork = line == read_file(f"/proc/{kernel.pid}/cmdline")
                    self._children[pid] = (
                        "the forked processes" if is_fork else f"the child process {command[:80] or pid}"
                    )

    def _describe_process(self) -> Json:
        copy, folder = self._copy, f"/proc/{self.pid}"
        calls = Calls()
        actions, features = calls.put(bytes(64 * 32)), calls.put(bytes(8))
        for number in range(1, 65):
            calls.add(linux.SIGACTION, number, 0, actions + 32 * (number - 1), 8)
        calls.add(linux.ARCH_PRCTL, _ARCH_GET_XCOMP_PERM, features, may_fail=True)
        heap_end, umask = calls.add(linux.BRK, 0), calls.add(linux.UMASK, 0)
        with tracing():
            copy.process.run(calls)
        fields = read_stat(f"{folder}/stat")
        limits = {kind: resource.prlimit(self.pid, kind) for kind in range(16)}
        pieces = regions.vdso(copy.maps)
        return {
            "threads": [thread.to_json() for thread in copy.threads],
            "descriptors": copy.descriptors,
            "facts": {**copy.facts, "child_names": self._children},
            "date": time.time_ns() - (time.monotonic_ns() - copy.facts["clock"]),
            "actions": calls.read(actions, 64 * 32).hex(),
            "features": calls.word(features),
            "layout": [calls.result(heap_end) if field is None else int(fields[field]) for field in _LAYOUT],
            "umask": calls.result(umask),
            "folder": os.readlink(f"{folder}/cwd"),
            # Only those that a cell has set. The rest are the next sandbox's own.
            "limits": [[kind, *limit] for kind, limit in limits.items() if limit != resource.getrlimit(kind)],
            "vdso": vdso.describe(copy.process.memory, pieces),
            "in_vdso": any(pieces[-1].start <= thread.registers[RIP] < pieces[-1].end for thread in copy.threads),
        }

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._copy.process.memory, size, address)

    def build_only_on(self, available: set[str]) -> None:
        """Has the image written whole if the store no longer has the last one."""
        if not available.issuperset(self._source.image.get("parts", ())):
            self._source.image = {}

    def write(self, store: Store) -> Json:
        """Returns the image's description. It traces nothing, so a fork of the supervisor can do it."""
        earlier = self._source.image
        parts, files = Parts(store, earlier), _Files(self._description, earlier)
        nameless = {}
        for identity, (path, content) in self._nameless.items():
            pieces = [memoryview(content)[at : at + MAX_PART] for at in range(0, len(content), MAX_PART)]
            nameless[identity] = {"path": path, "parts": [parts.add(piece) for piece in pieces]}
        missing = list(self._copy.facts["missing"])
        areas = self._areas(parts, files, missing)
        with open(f"/proc/{self.pid}/pagemap", "rb", buffering=0) as pagemap:
            base = Base(-1 if self._source.was_loaded else self._base)  # which may be another template's
            pages = Pages(self._copy.process.memory, pagemap.fileno(), parts, earlier, base)
            described = [
                [a.start, a.end, a.protection, a.file, a.offset, a.shared, sorted(a.flags), pages.write(a)]
                for a in areas
            ]
        parts.flush()
        if not self.read(linux.AREA, 1):
            raise Unable("the copy was killed while it was saved")
        return self._description | {
            "facts": self._description["facts"] | {"missing": missing},
            "parts": parts.names,
            "sizes": parts.sizes,
            "files": files.listed,
            "nameless": nameless,
            "areas": described,
            "runs": pages.runs,
            "spans": pages.spans,
            "digests": pages.digests(),
            "base": pages.base_parts(),
        }

    def _areas(self, parts: Parts, files: "_Files", missing: list[str]) -> list[Area]:
        reusable = {parts.earlier[part]: part for part in reusable_parts(self._source.image)}
        areas: list[Area] = []
        for region in regions.detailed(self.pid):
            area, identity = Area(region, -1), f"{region.device}:{region.inode}"
            part = self._source.mapped.get((region.inode, region.path))
            if region.shared and identity in self._nameless:
                area.file = files.add_nameless(identity)
            elif part in reusable:
                area.mapped.append([region.start, region.end - region.start, reusable[part], region.offset])
            elif region.inode and part is None and region.has_its_file():
                area.file = files.add(region, parts)
            elif region.inode and (region.protection or part):
                area.orphans.append((region.start, region.end))
            elif "wf" in area.flags and "dp" not in area.flags and region.end - region.start > PAGE:
                missing.append("the contents of memory that is marked to be wiped in a fork")
            if not (areas and areas[-1].absorb(area)):
                areas.append(area)
        return areas

    def close(self, description: Json | None = None) -> None:
        """With no description the save has failed, and the next counts on no earlier part."""
        self._source.image = description or {}
        self._nameless = {}
        self.let_kernel_go()
        self.on_close()
        self._copy.close()


class _Files:
    """The files that an image maps. Those of the system are stored too, as an update may replace them."""

    def __init__(self, description: Json, earlier: Json) -> None:
        self.listed: list[Json] = []
        self._places: dict[str, int] = {}
        self._sandboxs = tuple(f"{folder}/" for folder in (*description["places"], *description["mounts"], "/dev/shm"))
        self._mounts = description["mounts"]
        self._pythons = machine.pythons_paths()
        self._earlier = {each["path"]: each for each in earlier.get("files", ()) if "part" in each}

    def _list(self, name: str, file: Json) -> int:
        self._places[name] = len(self.listed)
        self.listed.append(file)
        return self._places[name]

    def add_nameless(self, identity: str) -> int:
        return self._places[identity] if identity in self._places else self._list(identity, {"nameless": identity})

    def add(self, region: Region, parts: Parts) -> int:
        path = region.path
        if path not in self._places:
            info = os.stat(path)
            file: Json = {"path": path, "size": info.st_size}
            if not path.startswith(self._sandboxs) and path not in self._mounts:
                file |= {"time": info.st_mtime_ns, "sample": machine.sample(path)}
                is_pythons = path.startswith(self._pythons) or "/libpython" in path
                if not is_pythons and 0 < info.st_size <= MAX_PART:
                    file["part"] = self._store(file, parts)
            self._list(path, file)
        if region.shared and "mw" in region.flags:  # it may be made writable
            self.listed[self._places[path]]["writable"] = True
        return self._places[path]

    def _store(self, file: Json, parts: Parts) -> int:
        known = self._earlier.get(file["path"], {})
        if file.items() <= known.items():
            return parts.keep(known["part"])
        with open(file["path"], "rb") as content:
            return parts.add(content.read())
