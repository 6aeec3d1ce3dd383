"""Keeps imports in step with the workspace and with what pip installs in the layer."""

import importlib
import importlib.machinery
import os
import site
import sys

from .. import layer
from ..light import suppress
from ..wire import Json


class Watcher:
    def __init__(self) -> None:
        self._workspace = os.getcwd()
        self._site = layer.site_packages(sys.prefix)
        self._changed = os.stat(self._site).st_mtime_ns
        self._entries = self._list()
        self._pth_files = {name for name, _ in self._entries}
        self._module_count = 0
        # As in a notebook, the user's modules come after the standard library and before other packages.
        sys.path.insert(sys.path.index(self._site), "")
        sys.path_importer_cache.pop(self._site, None)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        """Gives an import that is about to fail another try, in case it was installed a moment ago."""
        if path is None and self._read_pth_files():
            return importlib.machinery.PathFinder.find_spec(name)
        return None

    def _list(self) -> set[tuple[str, int]]:
        """The inode tells a package from the one that it replaced."""
        with os.scandir(self._site) as entries:
            return {(entry.name, entry.inode()) for entry in entries}

    def _read_pth_files(self) -> bool:
        names = []
        with suppress(OSError):
            names = sorted({name for name in os.listdir(self._site) if name.endswith(".pth")} - self._pth_files)
        self._pth_files.update(names)
        for name in names:
            site.addpackage(self._site, name, set(sys.path))
        return bool(names)

    def report(self, outcome: Json) -> None:
        """Runs after each cell. It adds a hint if pip replaced a package that is already imported."""
        sys.path_importer_cache.pop(self._workspace, None)  # its listing may be from this very clock tick
        count_before, self._module_count = self._module_count, len(sys.modules)
        try:
            changed = os.stat(self._site).st_mtime_ns
            if changed == self._changed:
                return
            entries = self._list()
        except OSError:
            return
        added, self._entries, self._changed = entries - self._entries, entries, changed
        importlib.invalidate_caches()
        self._read_pth_files()
        names = {entry.removesuffix(".py") for entry, _ in added}
        earlier = set(list(sys.modules)[:count_before])  # in the order of their import
        if stale := sorted(name for name in names if self._is_stale(name, name in earlier)):
            outcome["hint" if "error" in outcome else "notice"] = (
                f"pip replaced {', '.join(stale)}, but this kernel has the old version imported. "
                "The new one is used by !python and the shell, and here once the kernel is restarted."
            )

    def _is_stale(self, name: str, imported_earlier: bool) -> bool:
        path = getattr(sys.modules.get(name), "__file__", None)
        return isinstance(path, str) and (imported_earlier or not path.startswith(self._site))
