"""What rewritten `!command` and `%magic` lines call. syntax.py says which of them IPython serves instead."""

import os
import sys
import time

from ..light import NoReturn
from . import display, shell

# The built-in name of this module.
NAME = "__cellar_magics__"
# The functions for the magics that act on the sandbox. They are ours even beside IPython.
OWN = {"pip": "pip", "pip3": "pip", "matplotlib": "matplotlib", "restart": "restart", "restart_python": "restart"}

_previous_folder = "."


class UsageError(Exception):
    """A cell used notebook syntax that this kernel does not have, or used it wrongly."""


class Restart(BaseException):
    """Ends the cell, and then the kernel."""


class Timer:
    def __enter__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def __exit__(self, *_: object) -> None:
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        print(f"CPU times: total: {_duration(cpu)}\nWall time: {_duration(wall)}")


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def show(value: object) -> None:
    if value is not None:
        display.display(value)


def run(command: str) -> None:
    shell.call(shell.expand(command))


def capture(command: str) -> list[str]:
    return shell.call(shell.expand(command), capture=True).splitlines()


def script(body: str) -> None:
    import subprocess

    # The shell reads all of it first, or a command that reads its input would swallow the rest.
    command = [shell.find_shell(), "-c", 'eval "$(PATH=$PATH:/bin:/usr/bin cat || echo exit 127)"']
    if code := subprocess.run(command, input=body.encode(), check=False).returncode:
        raise subprocess.CalledProcessError(code, "%%bash")


def pip(arguments: str) -> None:
    shell.pip(shell.expand(arguments))


def matplotlib(_arguments: str) -> None:
    """Figures are always shown inline."""


def restart(_arguments: str) -> NoReturn:
    raise Restart


def timed(code: str) -> object:
    caller = sys._getframe(1)
    try:
        compiled = compile(code.strip(), "<timed>", "eval")
    except SyntaxError:
        compiled = compile(code.strip(), "<timed>", "exec")
    with Timer():
        return eval(compiled, caller.f_globals, caller.f_locals)


def cd(arguments: str) -> None:
    global _previous_folder
    folder = shell.expand(arguments).strip().removeprefix("-q ").strip().strip("'\"") or "~"
    here = os.getcwd()
    os.chdir(_previous_folder if folder == "-" else os.path.expanduser(folder))
    _previous_folder = here
    print(os.getcwd())


def env(arguments: str) -> object:
    words = shell.expand(arguments).strip()
    name, separator, value = words.partition("=" if "=" in words.partition(" ")[0] or " = " in words else " ")
    if not name:
        return dict(os.environ)
    if separator:
        os.environ[name.strip()] = value.strip()
        print(f"env: {name.strip()}={value.strip()}")
        return None
    if name not in os.environ:
        raise UsageError(f"The environment has no variable {name}: set it with %env {name}=VALUE.")
    return os.environ[name]


def writefile(arguments: str, body: str) -> None:
    import shlex

    words = shlex.split(shell.expand(arguments))
    names = [os.path.expanduser(word) for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError("%%writefile takes one file name, and -a to append.")
    append = len(words) > 1
    verb = "Writing" if not os.path.exists(names[0]) else "Appending to" if append else "Overwriting"
    with open(names[0], "a" if append else "w", encoding="utf-8") as file:
        file.write(body)
    print(verb, names[0])
