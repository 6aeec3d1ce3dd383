"""Fits IPython's shell to this kernel. The kernel still runs the cells, and describes their errors."""

import builtins
import os
import sys
from typing import Any

import IPython.display  # noqa: F401 (display.py calls it)
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter, PlainTextFormatter
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from . import display, edits, magics, shell


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: object, transient: Any = None, update: bool = False, **__: object) -> None:
        display.publish(data, (transient or {}).get("display_id"), update)

    def clear_output(self, wait: bool = False) -> None:
        display.clear_output(wait)


class _ValueHook(DisplayHook):
    """Shows the value of code that a magic runs as a cell."""

    def __call__(self, result: object = None) -> None:
        magics.show(result)


class _PlainText(PlainTextFormatter):
    def __call__(self, value: object) -> object:
        """Keeps to repr unless the value or %precision asks, so that text does not change once IPython is loaded."""
        if hasattr(type(value), "_repr_pretty_") or self.float_precision:
            return super().__call__(value)
        return repr(value)


class _Formatter(DisplayFormatter):
    def format(self, value: object, include: object = None, exclude: object = None) -> tuple[Any, Any]:
        find_forms = super().format
        return display.bundle_by(lambda value: find_forms(value, include, exclude)[0], value), {}


class Shell(InteractiveShell):
    _pid = os.getpid()

    def init_virtualenv(self) -> None:
        """The kernel runs in it already."""

    def init_prompts(self) -> None:
        """Libraries take sys.ps1 to mean that someone is at a terminal."""

    def init_user_ns(self) -> None:
        """Leaves alone what earlier cells defined, and the built-in names."""
        defined = dict(self.user_ns)
        super().init_user_ns()
        for name in ("open", "exit", "quit"):
            self.user_ns.pop(name, None)
            self.user_ns_hidden.pop(name, None)
        self.user_ns.update(defined)

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self)
        self.display_formatter.formatters["text/plain"] = _PlainText(parent=self.display_formatter)
        self.configurables.append(self.display_formatter)

    def enable_gui(self, gui: object = None) -> None:
        """There is no screen."""

    def enable_matplotlib(self, gui: object = None) -> tuple[str, str]:
        return "inline", "inline"

    def system(self, command: str) -> None:
        shell.call(shell.expand(command))

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> object:
        # %sx passes a depth, and has filled in the variables itself.
        output = shell.call(command if depth else shell.expand(command), capture=True)
        return SList(output.splitlines()) if split else output

    def safe_execfile(self, *arguments: object, **options: object) -> None:
        """Lets a script under %run import the edited modules."""
        edits.reload()
        super().safe_execfile(*arguments, **options)

    def set_next_input(self, text: str, replace: bool = False) -> None:
        """There is no next cell for %load to fill in."""
        print(text)

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        """IPython would print an error in code that a magic runs, and the cell would pass for a success."""
        error = exc_tuple[1] if exc_tuple else sys.exc_info()[1]
        if error is not None and not exc_tuple:
            raise error
        if error is not None:  # in one of a value's forms, which is shown without it
            print(f"{type(error).__name__}: {error}", file=sys.stderr)

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def run_cell(self, *arguments: object, **options: object) -> object:
        result = super().run_cell(*arguments, **options)
        result.raise_error()
        return result

    def begin_cell(self, code: str, number: int) -> None:
        # The event loop of %%script and its like does not work in a restored kernel.
        if self._pid != os.getpid() and (scripts := self.magics_manager.registry.get("ScriptMagics")):
            scripts.event_loop = None
        self._pid = os.getpid()
        self.execution_count = number
        self._info = ExecutionInfo(code, False, False, True, None)
        self._announce("pre_execute")
        self._announce("pre_run_cell", self._info)

    def end_cell(self) -> None:
        self._announce("post_execute")
        self._announce("post_run_cell", ExecutionResult(getattr(self, "_info", None)))

    def _announce(self, event: str, *arguments: object) -> None:
        """Calls extensions such as autoreload. One that fails must not fail every later cell."""
        try:
            self.events.trigger(event, *arguments)
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)


def start() -> Shell:
    config = Config()
    config.HistoryManager.enabled = False  # it would start a thread, and hold a database open
    if InteractiveShell.initialized():  # a library made a plain one, which shows nothing
        InteractiveShell.clear_instance()
    started: Shell = Shell.instance(
        config=config,
        user_module=sys.modules["__main__"],
        colors="nocolor",
        cache_size=0,
        display_pub_class=_Publisher,
        displayhook_class=_ValueHook,
    )
    vars(builtins)["display"] = display.display
    started.set_hook("show_in_pager", _page)
    own = {"pip": shell.pip, "matplotlib": magics.matplotlib, "restart": magics.restart}
    for name, function in magics.OWN.items():
        started.register_magic_function(own[function], "line", name)
    return started


def _page(_shell: Shell, data: Any, *_: object, **__: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
