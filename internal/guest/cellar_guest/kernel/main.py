"""Takes cells from the supervisor and runs them in __main__."""

import builtins
import ctypes
import os
import sys
import time
import types
from time import process_time as _cpu_time

from .. import late, wire
from ..light import NoReturn, from_json, signal, suppress
from ..recovery.descriptors import open_descriptors
from . import display, e2b, edits, figures, ipython, libraries, magics, packages, source, streams
from .awaiting import awaiter
from .channel import RESTART, WORKS_WHILE_IDLE, channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_PR_SET_DUMPABLE = 4
_IONBF = 2
_libc = ctypes.CDLL(None)


def set_oom_score(score: int, pid: int | str = "self") -> None:
    """Tells Linux whom to kill first when memory runs out. 1000 is first."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"%d" % score)


_FUNCTION_SETTINGS = ("functions", "functions_socket", "kernel")


class Kernel:
    def __init__(self, output: streams.Streams, watcher: packages.Watcher, descriptors: set[int]) -> None:
        module = types.ModuleType("__main__")
        module.__dict__["__builtins__"] = builtins
        self._previous_main = sys.modules["__main__"]  # the frames below us still use its globals
        sys.modules["__main__"] = module
        self._namespace = module.__dict__
        self._compiler = source.Compiler()
        self._packages = watcher
        edits.watch(self._packages.workspace)
        self._streams = output
        self._settings: wire.Json = {}
        self._host_functions: set[str] = set()
        # The running cell's payload, and the variables that its own hide.
        self._payload = b""
        self._shadowed: dict[str, str | None] | None = None
        self._libraries_own = descriptors
        # exit() and quit() would close stdin on their way out.
        vars(builtins).update(display=display.display, exit=sys.exit, quit=sys.exit)
        vars(builtins)[magics.NAME] = magics

    def serve(self) -> NoReturn:
        while True:
            try:
                self._get_ready()
                awaiter.run_while_idle()
                kind, number, payload = channel.receive()
            except BaseException as error:  # from a signal handler that a cell left behind
                with suppress(OSError):
                    os.write(2, _describe(error)["error"]["traceback"].encode(errors="replace"))
                continue
            if kind == wire.CELL:
                channel.send(self._run(number, payload))
                _load_late_modules()
            elif kind == wire.CONFIGURE:
                self._configure(from_json(payload))
            elif kind == wire.STANDBY:
                self._stand_by()
            elif kind == wire.RESTORE:
                self._wake(from_json(payload))
            elif kind == wire.PICKLE:
                self._pickle(from_json(payload))
            elif kind == wire.UNPICKLE:
                self._unpickle()

    def _get_ready(self) -> None:
        """Undoes what the last cell broke, while the host is still reading its result."""
        signal.signal(signal.SIGINT, channel.on_interrupt)
        libraries.hook_interrupt()
        try:
            self._streams.prepare()
        except Exception:
            return  # the next print says what is wrong

    def _configure(self, settings: wire.Json) -> None:
        before, self._settings = self._settings, settings
        if "TZ" in wire.change_env(before.get("env"), settings.get("env")):
            time.tzset()
        libraries.fit_memory(settings.get("memory", 0))
        display.limits.update(text=settings["output"], bundle=settings["displays"])
        if settings.get("functions") and any(settings[key] != before.get(key) for key in _FUNCTION_SETTINGS):
            from . import functions

            installed = functions.install(settings)
            self._host_functions = set(installed)
            self._namespace.update(installed)

    def _stand_by(self) -> None:
        ours = {channel.socket.fileno(), *self._streams.copies}
        unnamed = self._libraries_own | awaiter.descriptors()
        _load_late_modules()
        report: wire.Json = {"reason": "no copy could be made (the first cell broke imports)"}
        if late.loaded:
            from ..recovery import standby

            report = standby.fork(channel.passed_fd, ours, unnamed, set_oom_score)
        if "missing" in report:  # this is the copy, and the kernel has died
            channel.socket.close()
            channel.open(channel.passed_fd)
            report["missing"] += awaiter.abandon()
            channel.send(wire.frame(wire.RESTORE, 0, wire.encode(report)))
        else:
            os.close(channel.passed_fd)
            channel.send(wire.frame(wire.STANDBY, 0, wire.encode(report)))

    def _wake(self, news: wire.Json) -> None:
        """This is a copy, which the supervisor has just given the kernel's threads and descriptors."""
        libraries.keep_threads(old_pid=channel.pid)
        channel.pid = os.getpid()
        _load_late_modules()
        from ..recovery import waking

        missing = waking.mend(news, self._libraries_own | awaiter.descriptors())
        missing += awaiter.abandon() if news.get("calm") else awaiter.resume(set(map(int, news["lost"])))
        channel.send(wire.frame(wire.RESTORE, self._idle_flags(), wire.encode({"missing": missing})))

    def _variables(self) -> wire.Json:
        ours = {"__builtins__", "__warningregistry__", *ipython.own_names()}
        return {name: value for name, value in list(self._namespace.items()) if name not in ours}

    def _pickle(self, request: wire.Json) -> None:
        _load_late_modules()
        pid = 0
        with suppress(Exception):  # the supervisor sees that nothing comes
            from . import saving

            pid = saving.fork(channel.passed_fd, self._variables, request)
        os.close(channel.passed_fd)
        channel.send(wire.frame(wire.PICKLE, pid))

    def _unpickle(self) -> None:
        _load_late_modules()
        from . import saving

        missing = saving.unpickle(channel.passed_fd, self._namespace)
        self._streams.finish()
        channel.send(wire.frame(wire.RESTORE, self._idle_flags(), wire.encode({"missing": missing})))

    def _idle_flags(self) -> int:
        return WORKS_WHILE_IDLE if awaiter.has_loop or signal.getitimer(signal.ITIMER_REAL)[0] else 0

    def _run(self, number: int, payload: bytes, first_part: int = 0, notice: str = "") -> bytes:
        """Runs a cell, and returns the frames that end it."""
        self._payload = payload
        line, _, code = payload.partition(b"\n")
        options = _read_options(line) if line else None
        self._shadowed = shadowed = _set_env(options.get("env", {})) if options else None
        outcome: wire.Json = {}
        frames = b""
        try:
            try:
                channel.armed = True
                if channel.missed:
                    channel.missed = False
                    if channel.is_cancelled():
                        raise KeyboardInterrupt
                if options:
                    e2b.begin(options.get("dir"), options.get("json_forms", False))
                frames = self._execute(number, code.decode(), first_part)
            finally:
                channel.armed = False
        except BaseException as error:
            outcome = _describe(error)
            self._streams.undo_redirection()
        if os.getpid() != channel.pid:  # a child of os.fork() reached the end of the cell
            streams.flush()
            os.write(2, outcome.get("error", {}).get("traceback", "").encode(errors="replace"))
            os._exit(outcome.get("exit_code", 1 if outcome else 0))
        if figures.any_open():
            channel.send(frames)
            frames = b""
            outcome = self._show_figures(outcome)
        self._streams.finish()
        if shadowed is not None:
            _set_env(shadowed)
            e2b.active = False
        display.report(outcome)
        if hint := f"{notice} {self._packages.report()} {edits.report() if edits.is_watching() else ''}".strip():
            outcome.setdefault("hint" if "error" in outcome else "notice", hint)
        flags = self._idle_flags() | (RESTART if outcome.get("restart") else 0)
        _cpu_time()  # which has Linux bring it up to date, for the supervisor to read
        return frames + wire.frame(wire.DONE, flags, wire.encode(outcome) if outcome else b"")

    def _execute(self, number: int, code: str, first_part: int) -> bytes:
        # Cell 0 is a spare's rehearsal, which leaves no trace.
        namespace = self._namespace if number else {}
        namespace.pop("__warningregistry__", None)  # a warning is shown once in each cell
        if "get_ipython" in code and ipython.is_installed():
            ipython.shell()
        split = False
        if "import " in code:
            self._packages.scan()
            split = "pip" in code or bool(self._packages.replaced_preloads) or edits.may_reload(code)
        cell = self._compiler.compile(code, number, split or first_part > 0)
        parts = self._parts(cell, number, first_part) if cell.imports else iter(cell.parts)
        if not ipython.is_loaded() and not cell.timed:
            value = _evaluate(parts, cell.awaits, namespace)
        else:
            with ipython.Events(code, number), magics.Timer() if cell.timed else suppress():
                value = _evaluate(parts, cell.awaits, namespace)
        if value is None:
            return b""
        namespace["_"] = value
        return display.value_frame(value)

    def _parts(self, cell: source.Cell, number: int, first: int) -> "Iterator[types.CodeType]":
        """Yields a cell's parts, and before each import catches up with what pip and editors have done."""
        for index in range(first, len(cell.parts)):
            if statement := cell.imports.get(index):
                self._packages.scan()
                if self._packages.replaced_preloads:
                    self._hand_over(number, index)
                if edits.is_watching():
                    edits.reload_for(statement)
            yield cell.parts[index]

    def _hand_over(self, number: int, part: int) -> None:
        """Goes on with the cell in a fresh interpreter. Returns if that would lose something."""
        replaced = self._packages.replaced_preloads
        if not awaiter.has_loop:
            _load_late_modules()
            from . import handover

            ours = {"_", "__builtins__", "__warningregistry__", *self._host_functions, *ipython.own_names()}
            variables = {name: value for name, value in self._namespace.items() if name not in ours}
            env = {name: value for name, value in {**os.environ, **(self._shadowed or {})}.items() if value is not None}
            work = ({**self._settings, "env": None}, number, self._payload, part, sorted(replaced))
            streams.flush()
            handover.attempt(self._settings["kernel"], replaced, variables, work, self._packages.workspace, env)
        self._packages.keep_old_versions()

    def take_over(self, fd: int) -> None:
        """Finishes the cell that the last interpreter handed over."""
        from . import handover

        (settings, number, payload, part, replaced), state = handover.read(fd)
        self._configure(settings)
        handover.unpack(state, self._namespace)
        notice = (
            f"Python was started again, so that the new {', '.join(replaced)} is used. "
            "Variables were kept; libraries' options and random seeds were not."
        )
        channel.send(self._run(number, payload, part, notice))

    def _show_figures(self, outcome: wire.Json) -> wire.Json:
        """Shows the figures that a cell left open, as a notebook does even after an error."""
        try:
            try:
                channel.armed = True
                if outcome.get("error", {}).get("name") != "KeyboardInterrupt":
                    figures.show_open(display.display)
            finally:
                channel.armed = False
                figures.close_all()
        except BaseException as error:
            return outcome if "error" in outcome else _describe(error)
        return outcome


def _evaluate(parts: "Iterator[types.CodeType]", awaits: bool, namespace: wire.Json) -> object:
    if awaits:
        return awaiter.run(parts, namespace)
    value = None
    for part in parts:
        value = eval(part, namespace)
    return value


def _load_late_modules() -> None:
    if not late.loaded:
        with suppress(BaseException):  # each is tried again where it is needed
            late.load()


def _describe(error: BaseException) -> wire.Json:
    _load_late_modules()
    try:
        from . import errors
    except Exception:  # a first cell has left nothing to import with
        name, message = type(error).__name__, str(error)
        described = {"name": name, "message": message, "traceback": f"{name}: {message}\n"}
        return {"error": described, "out_of_memory": isinstance(error, MemoryError)}
    return errors.describe(error)


def _read_options(line: bytes) -> wire.Json:
    """A host of protocol 1, which may share a cluster with later ones for a while, sends only variables."""
    options: wire.Json = from_json(line)
    return options if isinstance(options.get("env"), dict) else {"env": options}


def _set_env(values: dict[str, str | None]) -> dict[str, str | None]:
    """Sets and unsets variables, and returns what undoes that."""
    previous = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return previous


def become_ordinary() -> None:
    """Makes a fork of the supervisor an ordinary process, and the first to go when memory runs out."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
        set_oom_score(1000)


def serve(fd: int, handed_over: int | None = None) -> NoReturn:
    channel.open(fd)
    become_ordinary()
    c_stdout = ctypes.c_void_p.in_dll(_libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    _libc.setvbuf(c_stdout, None, _IONBF, 0)
    sys.argv = [""]
    libraries.install()
    libraries.reseed()
    kernel = Kernel(streams.Streams(), packages.Watcher(), set(open_descriptors()))
    late.reserve()
    signal.signal(signal.SIGINT, channel.on_interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if handed_over is not None:
        kernel.take_over(handed_over)
    kernel.serve()


def main() -> None:
    """Starts a kernel in a fresh interpreter."""
    late.load()
    serve(*map(int, sys.argv[1:]))
