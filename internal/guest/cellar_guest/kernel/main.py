"""Takes cells from the supervisor and runs them in __main__."""

import builtins
import ctypes
import os
import sys
import time
import types

from .. import late, wire
from ..light import NoReturn, from_json, signal, suppress
from ..recovery.descriptors import open_descriptors
from . import display, e2b, figures, libraries, packages, source, streams
from .awaiting import Awaiter
from .channel import WORKS_WHILE_IDLE, channel
from .shell import Shell

_PR_SET_DUMPABLE = 4
_IONBF = 2
_libc = ctypes.CDLL(None)


def set_oom_score(score: int, pid: int | str = "self") -> None:
    """Tells Linux whom to kill first when memory runs out. 1000 is first."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"%d" % score)


class Kernel:
    def __init__(self) -> None:
        module = types.ModuleType("__main__")
        module.__dict__["__builtins__"] = builtins
        self._previous_main = sys.modules["__main__"]  # the frames below us still use its globals
        sys.modules["__main__"] = module
        self._namespace = module.__dict__
        self._compiler = source.Compiler()
        self._awaiter = Awaiter()
        self._packages = packages.Watcher()
        self._streams = streams.Streams()
        self._libraries_own = set(open_descriptors())
        # exit() and quit() would close stdin on their way out.
        vars(builtins).update(display=display.display, exit=sys.exit, quit=sys.exit)
        vars(builtins)[source.SHELL] = Shell()

    def serve(self) -> NoReturn:
        while True:
            try:
                self._get_ready()
                self._awaiter.run_while_idle()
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

    def _get_ready(self) -> None:
        """Undoes what the last cell broke, while the host is still reading its result."""
        signal.signal(signal.SIGINT, channel.on_interrupt)
        libraries.hook_interrupt()
        try:
            self._streams.prepare()
        except Exception:
            return  # the next print says what is wrong

    def _configure(self, settings: wire.Json) -> None:
        if env := settings.get("env"):
            os.environ.update(env)
            if "TZ" in env:
                time.tzset()
        libraries.fit_memory(settings.get("memory", 0))
        display.limits.update(text=settings["output"], bundle=settings["displays"])
        if settings.get("functions"):
            from . import functions

            self._namespace.update(functions.install(settings))

    def _stand_by(self) -> None:
        ours = {channel.socket.fileno(), *self._streams.copies}
        unnamed = self._libraries_own | self._awaiter.descriptors()
        _load_late_modules()
        report: wire.Json = {"reason": "no copy could be made (the first cell broke imports)"}
        if late.loaded:
            from ..recovery import standby

            report = standby.fork(channel.passed_fd, ours, unnamed, set_oom_score)
        if "missing" in report:  # this is the copy, and the kernel has died
            channel.socket.close()
            channel.open(channel.passed_fd)
            report["missing"] += self._awaiter.abandon()
            channel.send(wire.frame(wire.RESTORE, 0, wire.encode(report)))
        else:
            os.close(channel.passed_fd)
            channel.send(wire.frame(wire.STANDBY, 0, wire.encode(report)))

    def _wake(self, news: wire.Json) -> None:
        """This is a copy, which the supervisor has just given the kernel's threads and descriptors."""
        channel.pid = os.getpid()
        _load_late_modules()
        from ..recovery import waking

        missing = waking.mend(news, self._libraries_own | self._awaiter.descriptors())
        missing += self._awaiter.abandon() if news.get("calm") else self._awaiter.resume(set(map(int, news["lost"])))
        channel.send(wire.frame(wire.RESTORE, self._idle_flags(), wire.encode({"missing": missing})))

    def _idle_flags(self) -> int:
        return WORKS_WHILE_IDLE if self._awaiter.has_loop or signal.getitimer(signal.ITIMER_REAL)[0] else 0

    def _run(self, number: int, payload: bytes) -> bytes:
        """Runs a cell, and returns the frames that end it."""
        line, _, code = payload.partition(b"\n")
        options = _read_options(line) if line else None
        shadowed = _set_env(options.get("env", {})) if options else None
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
                frames = self._execute(number, code.decode())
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
        self._packages.report(outcome)
        flags = self._idle_flags()
        return frames + wire.frame(wire.DONE, flags, wire.encode(outcome) if outcome else b"")

    def _execute(self, number: int, code: str) -> bytes:
        # Cell 0 is a spare's rehearsal, which leaves no trace.
        namespace = self._namespace if number else {}
        namespace.pop("__warningregistry__", None)  # a warning is shown once in each cell
        value = None
        parts = self._compiler.compile(code, number)
        if (parts[0].co_flags | parts[-1].co_flags) & source.AWAITS:
            value = self._awaiter.run(parts, namespace)
        else:
            for part in parts:
                value = eval(part, namespace)
        if value is None:
            return b""
        namespace["_"] = value
        return display.frame(wire.VALUE, value)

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


def serve(fd: int) -> NoReturn:
    channel.open(fd)
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
        set_oom_score(1000)
    c_stdout = ctypes.c_void_p.in_dll(_libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    _libc.setvbuf(c_stdout, None, _IONBF, 0)
    sys.argv = [""]
    libraries.install()
    libraries.reseed()
    kernel = Kernel()
    late.reserve()
    signal.signal(signal.SIGINT, channel.on_interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    kernel.serve()


def main() -> None:
    """Starts a kernel in a fresh interpreter."""
    late.load()
    serve(int(sys.argv[1]))
