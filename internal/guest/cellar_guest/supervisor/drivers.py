"""Kernels of other languages. Their drivers speak a simpler protocol, which is turned into a Python kernel's here."""

import errno
import os
import shutil
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack, suppress

from .. import wire
from ..kernel.channel import WORKS_WHILE_IDLE, copy_high
from ..languages import LANGUAGES
from ..light import from_json, socket_pair
from .context import GRACE_SECONDS, Context
from .kernels import IDLE, RUNNING, Cell, Kernel
from .link import Link
from .processes import interrupt_cell
from .spawn import spawn

_LONGEST_ANSWER = 64 << 20
_LONGEST_ERROR = 32 << 10


class _DriverLink(Link):
    """Carries fields in place of frames."""

    on_cell: Callable[[int, bytes], bytes]
    on_answer: Callable[[list[bytes]], None]
    _ended_fields = 0

    def send(self, kind: int, call: int, payload: bytes = b"") -> None:
        if kind == wire.CELL:  # the kernel flushes it
            self._outgoing += self.on_cell(call, payload)

    def read(self, receive: Callable[[int, int], bytes] = os.read) -> None:
        if self.closed:
            return
        try:
            data = receive(self.reader, wire.CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._incoming += data
        self._ended_fields += data.count(0)
        while self._ended_fields >= 4 and not self.closed:
            *fields, self._incoming = self._incoming.split(b"\0", 4)
            self._ended_fields -= 4
            self.on_answer([bytes(field) for field in fields])
        if not self.closed and (not data or len(self._incoming) > _LONGEST_ANSWER):
            self.close()
            self.on_close()


class DrivenKernel(Kernel):
    """Its name is LANGUAGE:NAME. No copy is made of its process, so a crash or a restore loses its variables."""

    def __init__(self, context: Context, name: str) -> None:
        self._language = name.partition(":")[0]
        if self._language not in LANGUAGES:
            raise OSError(errno.ENOEXEC, f"its Cellar is too old for {self._language}: use a new sandbox")
        super().__init__(context, name)
        self._interrupts = -1
        self._has_begun = self._has_entered = False
        # The variables that the driver was told of, and whether a cell would now get the same.
        self._env: dict[str, str] = {}
        self._env_is_current = True

    def start(self) -> None:
        (name, *arguments), package = LANGUAGES[self._language]
        if not (program := shutil.which(name)):
            fix = f"install it on the host or in the image (Debian's package is {package}), or use Python"
            raise OSError(errno.ENOEXEC, f"{self._language} needs {name}, which is not on the sandbox's PATH: {fix}")
        self._context.enter_workspace()
        self._env, self._env_is_current, self._has_entered = dict(os.environ), True, False
        with ExitStack() as theirs, ExitStack() as ours:
            passed = [0, *self._outputs.writers]
            kept = []
            for connect in (socket_pair, os.pipe):
                their_end, our_end = connect()
                theirs.callback(os.close, their_end)
                ours.callback(os.close, our_end)
                passed.append(copy_high(their_end))  # out of the way of the numbers that they get
                theirs.callback(os.close, passed[-1])
                kept.append(our_end)
            self._pid = spawn([program, *arguments], self._env, passed)
            ours.pop_all()
        channel, self._interrupts = kept
        os.set_blocking(self._interrupts, False)
        link = self._link = _DriverLink(self._loop, channel, channel, self._on_frame, self._on_hangup)
        link.on_cell, link.on_answer = self._encode, self._on_answer
        self._context.on_exit[self._pid] = self._on_death
        self._move(IDLE)

    def configure(self) -> None:
        self._env_is_current = False

    def _encode(self, number: int, payload: bytes) -> bytes:
        line, _, code = payload.partition(b"\n")
        options = from_json(line) if line else {}
        changes = []
        if options.get("env") or not self._env_is_current:
            before, self._env = self._env, {**os.environ, **options.get("env", {})}
            self._env_is_current = not options.get("env")
            changes = [name for name in before if name not in self._env]
            changes += [f"{name}={value}" for name, value in self._env.items() if before.get(name) != value]
        folder = self._folder(options)
        self._has_entered |= bool(folder)
        self._has_begun = False
        fields = [b"%d" % number, os.fsencode(folder), code, b"%d" % len(changes), *map(os.fsencode, changes)]
        return b"\0".join(fields) + b"\0"

    def _folder(self, options: wire.Json) -> str:
        return "" if self._has_entered else os.path.expanduser(options.get("dir", ""))

    def _run(self, cell: Cell) -> None:
        line = cell.payload.partition(b"\n")[0]
        if line and (folder := self._folder(from_json(line))) and not os.path.isdir(folder):
            cell.call.fail(OSError(errno.ENOENT, f"there is no folder {folder}: make it, or name another"))
        else:
            super()._run(cell)

    def _on_answer(self, fields: list[bytes]) -> None:
        cell = self._cell
        if self.state != RUNNING or cell is None:
            return
        kind, first, message, traceback = (field.decode(errors="replace") for field in fields)
        if kind == "begun":
            self._has_begun = True
            if "interrupted" in cell.reply:
                self._signal()
        elif kind == "value":
            self._on_frame(wire.VALUE, 0, wire.encode({"text/plain": first}))
        elif kind == "png":
            with suppress(ValueError):
                picture = {"image/png": b64encode(bytes.fromhex(first)).decode(), "text/plain": "<plot>"}
                self._on_frame(wire.DISPLAY, 0, wire.encode(picture))
        else:
            outcome: wire.Json = {}
            if kind == "refused":
                cell.reply.update(errno="ENOEXEC", error=first[:_LONGEST_ERROR])
            elif kind == "error":
                outcome["error"] = _error(first, message, traceback)
            elif kind == "exit" and fields[1].isdigit() and len(first) < 10 and (status := int(first) % 256):
                message = f"the cell ended with status {status}"
                outcome = {"exit_code": status, "error": _error("ExitStatus", message, f"ExitStatus: {message}\n")}
            if "interrupted" in cell.reply:
                outcome = {}
            self._on_frame(wire.DONE, WORKS_WHILE_IDLE, wire.encode(outcome) if outcome else b"")

    def interrupt(self) -> None:
        cell = self._cell
        if self.state == RUNNING and cell is not None and "interrupted" not in cell.reply:
            cell.reply["interrupted"] = True
            self._loop.after(GRACE_SECONDS, self._kill)
            if self._has_begun:
                self._signal()

    def _signal(self) -> None:
        with suppress(OSError):  # most drivers never read it
            os.write(self._interrupts, b"!")
        interrupt_cell(self._pid, *self._last_cell_ended)

    def _wake(self) -> None:
        """Only Python needs that."""

    def _on_death(self, exit_code: int) -> None:
        if self._link is not None:
            self._link.close()  # a last answer must not end the cell as if all were well
        super()._on_death(exit_code)

    def _forget_process(self) -> None:
        super()._forget_process()
        if self._interrupts >= 0:
            os.close(self._interrupts)
            self._interrupts = -1

    def _make_standby(self) -> None:
        self._answer_checkpoints()

    def _why_lost(self) -> str:
        return "only Python's variables survive a crash"

    @property
    def has_variables(self) -> bool:
        return False

    def history(self) -> wire.Json:
        history = super().history()
        if self._link is not None and self._count:
            history["news"] = {"state": "lost", "recovery": {"reason": "only Python's variables are saved"}}
            history["unsaved"] = ["all the variables"]
        return history


def _error(name: str, message: str, traceback: str) -> wire.Json:
    return {"name": name[:200], "message": message[:_LONGEST_ERROR], "traceback": traceback[:_LONGEST_ERROR]}
