"""Imports the profiler from standard input, so that nothing is written to disk."""

import json
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "cellar_profiler"


class Importer:
    def __init__(self, modules: dict[str, str]) -> None:
        self.sources = {f"{PACKAGE}.{name}": text for name, text in modules.items()}
        self.sources[PACKAGE] = modules["__init__"]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))  # noqa: S102


def run(workspace: str) -> None:
    request = json.loads(sys.stdin.buffer.readline())
    sys.path[:] = [entry for entry in sys.path if entry not in ("", workspace)]
    sys.meta_path.insert(0, Importer(request["modules"]))
    reply = import_module(f"{PACKAGE}.main").describe(os.path.join(workspace, request["path"]))
    print("\n" + json.dumps(reply))


if __name__ == "__main__":
    run(sys.argv[1])
