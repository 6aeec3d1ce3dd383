"""Keeps the guest's source in memory, so that a kernel which wakes under a later Cellar goes on importing its own."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None


def _read_all() -> dict[str, bytes | None]:
    found: dict[str, bytes | None] = {}
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = [name for name in inner if name != "__pycache__"]
        found |= {f"{folder}/{name}": _read(f"{folder}/{name}") for name in names if name.endswith(".py")}
    return found


_sources = _read_all()


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        source = _sources.get(self.path)
        if source is None or source == _read(self.path):
            return super().get_code(fullname)
        return compile(source, self.path, "exec", dont_inherit=True)


def spec(name: str, path: str) -> ModuleSpec | None:
    from importlib.util import spec_from_file_location

    # A hosted service's guest is not on a disk, and has a loader of its own.
    loader: Any = _Loader if path in _sources else type(sys.modules[__name__].__loader__)
    return spec_from_file_location(name, path, loader=loader(name, path))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        stem = f"{_PACKAGE}/{rest.replace('.', '/')}"
        for file in (f"{stem}.py", f"{stem}/__init__.py") if package == "cellar_guest" else ():
            if file in _sources:
                return spec(name, file)
        return None


def use() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
