"""Runs one shell command. One in the background does not keep the sandbox busy, and leaves changed files to others."""

import os
import signal
from contextlib import ExitStack, suppress

from .. import wire
from ..kernel.shell import find_shell
from .context import GRACE_SECONDS, Context, kill_remains, signal_group
from .link import Call
from .memory import Watch
from .output import Outputs
from .paths import split_root
from .spawn import spawn
from .streams import Input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sessions import Session
    from .terminals import Terminal

# Linux takes no single argument over 128 KiB.
_LONGEST_ARGUMENT = 100_000
_TERMINAL_ENV = {"TERM": "xterm-256color"}


class Command:
    # Those in the background, by pid.
    running: dict[int, "Command"] = {}

    def __init__(self, context: Context, call: Call, request: wire.Json, line: bytes) -> None:
        self._context = context
        self._call = call
        self._reply: wire.Json = {}
        self._script = ""
        self._input: Input | None = None
        self._terminal: Terminal | None = None
        self._session: Session | None = None
        self._kills = context.watchdog.kills
        self._background = bool(request.get("background"))
        context.enter_workspace()
        if folder := request.get("dir"):
            try:
                os.chdir(os.path.join(*split_root(context, folder)))
            except OSError as error:
                raise OSError(error.errno, f"cannot enter {folder} ({error.strerror}): name another folder") from None
        context.changes.await_tick()
        env = request.get("env") or {}
        if request.get("terminal"):
            env, line = {**_TERMINAL_ENV, **env}, line or b"exec %s -i" % find_shell().encode()
        if name := request.get("session"):
            from . import sessions

            self._session = sessions.Session(context, name)
            line = self._session.wrap(line, env, own_folder=bool(folder), keep=not self._background)
        try:
            self._pid = self._spawn(self._arguments(line), {**os.environ, **env}, request)
        except Exception:
            self._release()
            raise
        self._outputs.attach(call)
        call.on_credit, call.on_cancel = self._outputs.resume, self._interrupt
        context.on_exit[self._pid] = self._on_exit
        self._watch = context.watchdog.watches[self._pid] = Watch(self._interrupt)
        context.watchdog.begin()
        if self._background:
            context.watchdog.busy -= 1  # the watch goes on for as long as it finds a process
            self.running[self._pid] = self
            call.emit(wire.DATA, b"%d" % self._pid)

    def _spawn(self, arguments: list[str], env: dict[str, str], request: wire.Json) -> int:
        loop = self._context.loop
        with ExitStack() as theirs:
            if size := request.get("terminal"):
                from . import terminals

                self._terminal = terminals.Terminal(loop, size)
                self._outputs = self._terminal.outputs
                theirs.callback(self._outputs.close_writers)
                self._input = Input(loop, os.dup(self._terminal.master), self._call)
                return self._terminal.spawn(arguments, env)
            self._outputs = Outputs(loop)
            theirs.callback(self._outputs.close_writers)
            stdin = 0
            if request.get("stdin"):
                stdin, ours = os.pipe()
                theirs.callback(os.close, stdin)
                self._input = Input(loop, ours, self._call)
            return spawn(arguments, env, [stdin, *self._outputs.writers])

    @classmethod
    def resize(cls, request: wire.Json) -> None:
        if (command := cls.running.get(request["pid"])) and command._terminal:
            command._terminal.resize(request)

    @classmethod
    def send_signal(cls, pid: int, name: str) -> None:
        if pid in cls.running:  # otherwise it has just ended, and its number may be another's
            signal_group(pid, signal.Signals[name])

    def _arguments(self, line: bytes) -> list[str]:
        if len(line) <= _LONGEST_ARGUMENT:
            return [find_shell(), "-c", "--", os.fsdecode(line)]
        path = f"{self._context.layer}/command-{os.urandom(8).hex()}"
        with open(path, "xb") as script:
            self._script = path
            script.write(line)
        return [find_shell(), path]

    def _interrupt(self) -> None:
        if "interrupted" not in self._reply:
            self._reply["interrupted"] = True
            signal_group(self._pid, signal.SIGKILL if self._background else signal.SIGINT)
            self._context.loop.after(GRACE_SECONDS, self._kill)

    def _kill(self) -> None:
        signal_group(self._pid, signal.SIGKILL)

    def _release(self) -> None:
        if self._input:
            self._input.close()
        if self._terminal:
            self._terminal.close(kill_jobs="interrupted" in self._reply)
        if self._session:
            self._session.keep()
        if self._script:
            with suppress(OSError):
                os.unlink(self._script)

    def _on_exit(self, exit_code: int) -> None:
        context, reply = self._context, self._reply
        context.loop.timers.pop(self._kill, None)
        self.running.pop(self._pid, None)
        if "interrupted" in reply:
            kill_remains(self._pid)
        self._release()
        # The pipes stay open and are read away for as long as a background process holds them.
        self._outputs.detach()
        if self._session and self._session.is_overfull:
            self._call.emit(wire.STDERR, b"The session kept nothing of this command: its variables are over 1 MiB.\n")
        out_of_memory = context.watchdog.kills != self._kills
        if self._background:  # in a long life, most kills are of other code
            out_of_memory &= exit_code == 128 + signal.SIGKILL
        else:
            context.changes.report(reply)
            context.watchdog.busy -= 1
        cpu, peak = context.last_reaped
        reply["cpu"], reply["peak"] = int(cpu * 1e6), max(peak, self._watch.peak)
        reply["ended_for_memory"] = self._watch.ended_for_memory or context.watchdog.went_over(self._watch, peak)
        context.watchdog.forget(self._pid)
        self._call.finish({**reply, "exit_code": exit_code, "out_of_memory": out_of_memory})
