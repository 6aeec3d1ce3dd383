"""The blocking client: the async one's methods, over a transport that blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Self, Unpack

from ._commands import AsyncCommand
from ._options import Options, ServerOptions
from ._results import SandboxInfo, Snapshot
from ._sandbox import AsyncKernel, AsyncSandbox, StrPath
from ._transport import BLOCKING, finish
from ._watches import AsyncWatch

P = ParamSpec("P")
T = TypeVar("T")


class BlockingCore(AsyncSandbox):
    """A sandbox whose coroutines never suspend."""

    _transport = BLOCKING


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._core, *args, **kwargs))

    return call


def _blocking_command(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncCommand]],
) -> Callable[Concatenate[Any, P], Command]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Command:
        return Command(finish(method(self._core, *args, **kwargs)))

    return call


class Sandbox:
    """An isolated Python with a workspace and a shell. Threads may share it.

    It lasts until the end of its `with` block, `kill` or its TTL. With a `key`, such as a
    conversation's id, it is the key's live sandbox if there is one.
    """

    def __init__(self, key: str | None = None, **options: Unpack[Options]) -> None:
        self._core = finish(BlockingCore.create(key, **options))

    @classmethod
    def connect(cls, id: str, **options: Unpack[Options]) -> Self:
        """Returns the live sandbox with this id. Only the server's options and `functions` count."""
        return cls._around(finish(BlockingCore.connect(id, **options)))

    @classmethod
    def _around(cls, core: BlockingCore) -> Self:
        sandbox = cls.__new__(cls)
        sandbox._core = core
        return sandbox

    @staticmethod
    def list_all(key: str | None = None, **options: Unpack[ServerOptions]) -> list[SandboxInfo]:
        """Describes the live sandboxes, oldest first, or only the one with this key."""
        return finish(BlockingCore.list_all(key, **options))

    @staticmethod
    def list_snapshots(key: str | None = None, **options: Unpack[ServerOptions]) -> list[Snapshot]:
        """Describes the snapshots, oldest first, or only those of this key's sandboxes."""
        return finish(BlockingCore.list_snapshots(key, **options))

    @staticmethod
    def delete_snapshot(snapshot: str, **options: Unpack[ServerOptions]) -> None:
        """Deletes the snapshot with this id, or the newest with this name. Sandboxes that were made from it stay."""
        finish(BlockingCore.delete_snapshot(snapshot, **options))

    @staticmethod
    def erase(key: str, **options: Unpack[ServerOptions]) -> None:
        """Deletes a key's sandbox, snapshots, lasting workspace and artifacts."""
        finish(BlockingCore.erase(key, **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        finish(self._core.__aexit__(kind))

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"

    @property
    def id(self) -> str:
        return self._core.id

    def kernel(self, name: str = "default") -> Kernel:
        """Returns the kernel with this name, which starts with its first cell."""
        return Kernel(self._core.kernel(name))

    def list_commands(self) -> list[Command]:
        """Returns the background commands that are running, oldest first."""
        return [Command(core) for core in finish(self._core.list_commands())]

    def watch(self, path: StrPath = ".", *, recursive: bool = False) -> Watch:
        """Begins to gather the changes in a folder, and with `recursive` in those below it."""
        return Watch(finish(self._core.watch(path, recursive=recursive)))

    def fork(self, count: int = 1) -> list[Self]:
        """Makes up to 1,000 copies, which have this sandbox's host functions and no key, and outlive it."""
        return [self._around(core) for core in finish(self._core.fork(count))]

    start = _blocking_command(AsyncSandbox.start)
    command = _blocking_command(AsyncSandbox.command)
    run_code = _blocking(AsyncSandbox.run_code)
    exec = _blocking(AsyncSandbox.exec)
    preview = _blocking(AsyncSandbox.preview)
    list_previews = _blocking(AsyncSandbox.list_previews)
    revoke_preview = _blocking(AsyncSandbox.revoke_preview)
    set_secrets = _blocking(AsyncSandbox.set_secrets)
    set_network = _blocking(AsyncSandbox.set_network)
    list_kernels = _blocking(AsyncSandbox.list_kernels)
    interrupt = _blocking(AsyncSandbox.interrupt)
    write_file = _blocking(AsyncSandbox.write_file)
    read_file = _blocking(AsyncSandbox.read_file)
    upload = _blocking(AsyncSandbox.upload)
    download = _blocking(AsyncSandbox.download)
    list_artifacts = _blocking(AsyncSandbox.list_artifacts)
    read_artifact = _blocking(AsyncSandbox.read_artifact)
    delete_artifact = _blocking(AsyncSandbox.delete_artifact)
    list_files = _blocking(AsyncSandbox.list_files)
    stat_file = _blocking(AsyncSandbox.stat_file)
    make_dir = _blocking(AsyncSandbox.make_dir)
    move_file = _blocking(AsyncSandbox.move_file)
    remove_file = _blocking(AsyncSandbox.remove_file)
    snapshot = _blocking(AsyncSandbox.snapshot)
    rollback = _blocking(AsyncSandbox.rollback)
    pause = _blocking(AsyncSandbox.pause)
    info = _blocking(AsyncSandbox.info)
    renew = _blocking(AsyncSandbox.renew)
    reset = _blocking(AsyncSandbox.reset)
    kill = _blocking(AsyncSandbox.kill)


class Kernel:
    """A Python interpreter whose variables last. Kernels share their sandbox's files, and run at once."""

    def __init__(self, core: AsyncKernel) -> None:
        self.name = core.name
        self._core = core

    run_code = _blocking(AsyncKernel.run_code)
    interrupt = _blocking(AsyncKernel.interrupt)
    checkpoint = _blocking(AsyncKernel.checkpoint)
    restart = _blocking(AsyncKernel.restart)
    close = _blocking(AsyncKernel.close)


class Watch:
    """Gathers a folder's changes until `close`, or the end of its `with` block."""

    def __init__(self, core: AsyncWatch) -> None:
        self._core = core

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._core.close())

    changes = _blocking(AsyncWatch.changes)
    close = _blocking(AsyncWatch.close)


class Command:
    """A shell command in the background. It runs until it ends, is killed, or its sandbox ends."""

    def __init__(self, core: AsyncCommand) -> None:
        self.pid = core.pid
        self.line = core.line
        self._core = core

    def __repr__(self) -> str:
        return f"<Command {self.pid}: {self.line!r}>"

    is_running = _blocking(AsyncCommand.is_running)
    wait = _blocking(AsyncCommand.wait)
    write = _blocking(AsyncCommand.write)
    resize = _blocking(AsyncCommand.resize)
    close_stdin = _blocking(AsyncCommand.close_stdin)
    kill = _blocking(AsyncCommand.kill)
