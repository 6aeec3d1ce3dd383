"""Keeps imports in step with the workspace and with what pip installs in the layer."""

import importlib
import importlib.machinery
import os
import site
import sys
from contextlib import suppress

from .. import layer
from ..wire import Json


class Watcher:
    def __init__(self) -> None:
        self._workspace = os.getcwd()
        self._site = layer.site_packages(sys.prefix)
        self._changed = os.stat(self._site).st_mtime_ns
        self._entries = set(os.listdir(self._site))
        self._pth_files = set(self._entries)
        # As in a notebook, the user's modules come after the standard library and before other packages.
        sys.path.insert(sys.path.index(self._site), "")
        sys.path_importer_cache.pop(self._site, None)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        """Gives an import that is about to fail another try, in case it was installed a moment ago."""
        if path is None and self._read_pth_files():
            return importlib.machinery.PathFinder.find_spec(name)
        return None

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
        try:
            changed = os.stat(self._site).st_mtime_ns
            if changed == self._changed:
                return
            entries = set(os.listdir(self._site))
        except OSError:
            return
        added, self._entries, self._changed = entries - self._entries, entries, changed
        importlib.invalidate_caches()
        self._read_pth_files()
        names = {entry.removesuffix(".py") for entry in added}
        if stale := sorted(name for name in names if self._is_from_elsewhere(name)):
            outcome["notice"] = (
                f"pip replaced {', '.join(stale)}, but this kernel has the old version imported. "
                "The new one is used by !python and the shell, and here once the kernel is restarted."
            )

    def _is_from_elsewhere(self, name: str) -> bool:
        path = getattr(sys.modules.get(name), "__file__", None)
        return isinstance(path, str) and not path.startswith(self._site)
