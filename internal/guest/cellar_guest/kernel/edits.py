"""Notices when a module of the user's own is edited after its import, and reloads it at the next one."""

import os
import sys
from importlib import machinery

from .. import late
from ..light import Any
from . import ipython

_GUEST = os.path.dirname(os.path.dirname(__file__))
# For each such module, its file, and that file's stamp and content when it was last loaded.
_loaded: dict[str, tuple[str, object, bytes]] = {}
# The content that a hint has already been given for.
_reported: dict[str, bytes] = {}


class _Loader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Any:
        """Python calls this at each import and reload, and is out of it before any of the module's code runs."""
        _loaded[self.name] = (path, _stamp(path), self.get_data(path))
        return super().path_stats(path)


def watch(workspace: str) -> None:
    def find_in(folder: str) -> machinery.FileFinder:
        given = tuple(f"{each}/" for each in (*late.PATH, sys.prefix, _GUEST) if each)
        is_own = f"{os.path.realpath(folder)}/".startswith(f"{workspace}/") or not f"{folder}/".startswith(given)
        is_own = is_own and "site-packages" not in folder
        if not is_own or not os.path.isdir(folder):
            raise ImportError  # which passes the folder on to Python's own hooks
        return machinery.FileFinder(
            folder,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_Loader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, find_in)


def is_watching() -> bool:
    return bool(_loaded)


def may_reload(code: str) -> bool:
    """A cell that imports twice may write a module, import it, edit it and import it again."""
    return is_watching() or ".py" in code


def _stamp(path: str) -> object:
    info = os.stat(path)
    return info.st_ctime_ns, info.st_size, info.st_ino


def _edited(trust_stamps: bool) -> dict[str, bytes]:
    edited = {}
    for name, (path, stamp, content) in list(_loaded.items()):
        try:
            if name in sys.modules and not (trust_stamps and _stamp(path) == stamp):
                with open(path, "rb") as file:
                    if (now := file.read()) != content:
                        edited[name] = now
        except OSError:
            continue  # it was removed, and there is nothing newer to load
    return edited


def reload_for(statement: str) -> None:
    """Reloads before a statement imports a module of the user's own."""
    import re

    words = set(re.findall(r"\w+", statement))
    if any(name.partition(".")[0] in words for name in _loaded):
        reload()


def reload() -> None:
    """Reloads the edited modules, and those that use them."""
    import re

    # Two writes in one tick of the clock leave the same stamp.
    edited = _edited(trust_stamps=False)
    reloaded: set[bytes] = set()
    for name in [name for name in list(sys.modules) if name in _loaded]:  # each comes after those that it imports
        before = _loaded[name]
        imports = b" ".join(re.findall(rb"(?m)^\s*(?:from|import)\s(?:[^(\n]*\([^)]*\)|.*)", before[2]))
        if name in edited or reloaded & set(re.findall(rb"[\w\x80-\xff]+", imports)):
            try:
                _load_afresh(sys.modules[name])
            except BaseException:
                _loaded[name] = (before[0], None, b"")  # so that the next import tries again
                raise
            reloaded.update(name.encode().split(b"."))


def _load_afresh(module: Any) -> None:
    """Python's own reload would keep the names that the edit has removed."""
    import importlib

    names = vars(module)
    before = dict(names)
    for name in before:
        if not name.startswith("__") and f"{module.__name__}.{name}" not in sys.modules or name == "__all__":
            del names[name]
    try:
        importlib.reload(module)
    except BaseException:
        names.update(before)
        raise


def adapt_pytest(pytest: Any) -> None:
    """Has each pytest.main() read the tests and the user's modules anew, as a new process would."""
    import functools

    run = pytest.main

    @functools.wraps(run)
    def main(*arguments: object, **options: object) -> object:
        reload()
        earlier = set(sys.modules)
        try:
            return run(*arguments, **options)
        finally:
            for name in set(sys.modules) - earlier:
                spec = getattr(sys.modules[name], "__spec__", None)
                if spec and type(spec.loader).__name__ == "AssertionRewritingHook" and "-packages/" not in spec.origin:
                    del sys.modules[name]

    pytest.main = main


def report() -> str:
    """Returns a hint about the edits that no hint has named yet."""
    edited = {name: content for name, content in _edited(trust_stamps=True).items() if _loaded[name][1] is not None}
    names = sorted(name for name, content in edited.items() if _reported.get(name) != content)
    _reported.update(edited)
    if not names or ipython.autoreloads():
        return ""
    return (
        f"The module {', '.join(names[:10])} was edited after its import, so this kernel still runs the old code. "
        "Run the import statement again, which reloads it."
    )
