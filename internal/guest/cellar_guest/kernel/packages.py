"""Keeps imports in step with the workspace and with what pip installs in the layer."""

import importlib
import importlib.machinery
import os
import site
import sys

from .. import layer
from ..light import suppress
from .channel import copy_high


class Watcher:
    def __init__(self) -> None:
        self.workspace = os.getcwd()
        self._site = layer.site_packages(sys.prefix)
        self._changed = os.stat(self._site).st_mtime_ns
        # Under a broker, asking by path would take as long as a small cell.
        self._held = copy_high(folder := os.open(self._site, os.O_RDONLY))
        os.close(folder)
        self._entries = self._list()
        self._pth_files = {name for name, _ in self._entries}
        self._module_count = 0
        self._preloaded_count = len(sys.modules)
        # The packages that pip has replaced since their import, and that nothing has been said of yet.
        self._stale: set[str] = set()
        # Those of them that only the preload imported. The next import statement brings in the new version.
        self.replaced_preloads: set[str] = set()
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

    def report(self) -> str:
        """Runs after each cell. Returns a hint if pip replaced a package that stays imported."""
        sys.path_importer_cache.pop(self.workspace, None)  # its listing may be from this very clock tick
        if self._seems_unchanged():
            self._module_count = len(sys.modules)
        else:
            self.scan()
        if not self._stale:
            return ""
        stale, self._stale = self._stale, set()
        return (
            f"pip replaced {', '.join(sorted(stale))}, but this kernel has the old version imported. "
            "The new one is used by !python and the shell, and here after %restart, which clears the variables."
        )

    def _seems_unchanged(self) -> bool:
        try:
            return os.fstat(self._held).st_mtime_ns == self._changed
        except OSError:  # a cell has closed it
            return False

    def keep_old_versions(self) -> None:
        self._stale |= self.replaced_preloads
        self.replaced_preloads = set()

    def scan(self) -> None:
        """Takes in what pip has done since the last scan."""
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
        modules = list(sys.modules)  # in the order of their import
        earlier, preloaded = set(modules[:count_before]), set(modules[: self._preloaded_count])
        stale = {name for name in names if self._is_stale(name, name in earlier)}
        variables = list(vars(sys.modules["__main__"]).values())
        in_use = {value.__name__.partition(".")[0] for value in variables if type(value) is type(sys)}
        self.replaced_preloads |= stale
        if not stale <= preloaded - in_use:
            self.keep_old_versions()

    def _is_stale(self, name: str, imported_earlier: bool) -> bool:
        path = getattr(sys.modules.get(name), "__file__", None)
        return isinstance(path, str) and (imported_earlier or not path.startswith(self._site))
