"""Private servers: `cellar serve --private`, started on first use and ended with this process."""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from . import _binary
from ._errors import UnreachableError

_START_SECONDS = 900  # a first start may install packages
_STOP_SECONDS = 30
_SAVE_SECONDS = 900  # with a state folder, stopping saves every sandbox


class PrivateServer:
    def __init__(self, command: Sequence[str]) -> None:
        self._saves = bool(os.environ.get("CELLAR_STATE_DIR")) or any(arg.startswith("--state-dir") for arg in command)
        try:
            # A session of its own keeps Ctrl-C from it, which should stop a cell and no more.
            self._process = subprocess.Popen(
                command,
                env=_binary.environment(),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise UnreachableError(f"cannot start {command[0]}: {error}; check CELLAR_BIN") from error
        self._last_lines: collections.deque[str] = collections.deque(maxlen=20)
        self._relay = threading.Thread(target=self._relay_stderr, name="cellar-stderr", daemon=True)
        self._relay.start()
        try:
            self.url, self.token = self._await_address()
        except BaseException:
            self._process.terminate()
            self.stop()
            raise

    def _relay_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                text = line.decode(errors="replace")
                self._last_lines.append(text)
                with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr is closed or None
                    sys.stderr.write(text)

    def _await_address(self) -> tuple[str, str]:
        assert self._process.stdout
        watchdog = threading.Timer(_START_SECONDS, self._process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            with self._process.stdout as stdout:
                address = json.loads(stdout.readline(4096))
            return address["url"], address["token"]
        except (ValueError, KeyError, TypeError):
            self._relay.join(5)
            reason = "".join(self._last_lines).strip() or "it gave no address; check CELLAR_BIN"
            if watchdog.finished.is_set():
                reason = f"it took over {_START_SECONDS} s"
            raise UnreachableError(f"the private server did not start: {reason}") from None
        finally:
            watchdog.cancel()

    def running(self) -> bool:
        return self._process.poll() is None

    def release(self) -> None:
        """Closes the pipe that keeps the server alive."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        self.release()
        try:
            self._process.wait(_SAVE_SECONDS if self._saves else _STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


_servers: dict[tuple[str, ...], PrivateServer] = {}
_starting: dict[tuple[str, ...], threading.Lock] = {}
_inherited: list[PrivateServer] = []


def find(flags: tuple[str, ...]) -> PrivateServer | None:
    """Returns the running server with these flags, without waiting."""
    server = _servers.get(flags)
    return server if server and server.running() else None


def running() -> list[PrivateServer]:
    return [server for server in list(_servers.values()) if server.running()]


def start(flags: tuple[str, ...]) -> PrivateServer:
    """Returns the server with these flags, and starts it if it is not running."""
    with _starting.setdefault(flags, threading.Lock()):
        if server := find(flags):
            return server
        if dead := _servers.pop(flags, None):
            dead.stop()
        server = _servers[flags] = PrivateServer([_binary.find(), "serve", "--private", *flags])
        return server


@atexit.register
def _stop_all() -> None:
    while _servers:
        _servers.popitem()[1].stop()


def _leave_to_parent() -> None:
    for server in _servers.values():
        server.release()
        _inherited.append(server)  # a Popen that is collected warns that its process still runs
    _servers.clear()
    _starting.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
