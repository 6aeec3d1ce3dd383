"""Imports the guest from memory, since the service may have nowhere to write it. The host appends the call."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location

_ROOT = "/<cellar>/"
_PACKAGE = "cellar_guest"


def load(alias: str, sources: dict[str, str]) -> None:
    class Loader(SourceFileLoader):
        def get_data(self, path: str) -> bytes:
            return sources[path.removeprefix(_ROOT)].encode()

        def path_stats(self, path: str) -> dict[str, int]:
            raise OSError  # so that no bytecode is looked for

    class Finder:
        is_cellars = True

        @staticmethod
        def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
            stem = name.replace(".", "/")
            for file in (f"{stem}.py", f"{stem}/__init__.py"):
                if file in sources:
                    return spec_from_file_location(name, _ROOT + file, loader=Loader(name, _ROOT + file))
            return None

    if sys.hexversion < 0x030A0000:
        raise RuntimeError("Cellar needs CPython 3.10 or later, and the service has " + sys.version.split()[0])
    # Another version of Cellar may have used this interpreter.
    for name in [name for name in sys.modules if name.startswith((_PACKAGE, "cellar_hosted_"))]:
        del sys.modules[name]
    sys.meta_path[:] = [Finder, *(finder for finder in sys.meta_path if not hasattr(finder, "is_cellars"))]
    sys.modules[alias] = import_module(f"{_PACKAGE}.hosted.relay")
