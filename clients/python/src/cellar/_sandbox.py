"""The async client. The blocking one runs these same methods."""

from __future__ import annotations

import contextlib
import copy
import io
import math
import os
import posixpath
import secrets
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from typing_extensions import Self, Unpack

from . import _folders
from ._commands import AsyncCommand
from ._errors import CellarError, SandboxGoneError, from_problem
from ._execution import execute
from ._functions import HostFunctions
from ._options import (
    Options,
    RunOptions,
    Secret,
    ServerOptions,
    check_key,
    check_names,
    sandbox_body,
    seconds,
    secrets_body,
    snapshot_name,
)
from ._previews import Preview, parse_preview
from ._results import (
    Artifact,
    FileInfo,
    Result,
    SandboxInfo,
    Snapshot,
    parse_artifacts,
    parse_file_info,
    parse_sandbox_info,
    parse_snapshot,
)
from ._server import Server, file_route, guest_path, segment
from ._transport import ASYNC, Transport
from ._watches import AsyncWatch

StrPath = str | os.PathLike[str]

_ARCHIVE_HEADERS = 1 << 30  # room for 100,000 entries with the longest names
_SAVING_SECONDS = 900  # for which a server lets a save wait for running cells


class AsyncSandbox:
    """An isolated Python with a workspace and a shell, for asyncio.

    `async with AsyncSandbox() as sandbox` makes it and kills it; `await AsyncSandbox.create()` only
    makes it. With a `key`, such as a conversation's id, it is the key's live sandbox if there is one.
    """

    _transport: Transport = ASYNC

    def __init__(self, key: str | None = None, **options: Unpack[Options]) -> None:
        check_names(options, Options)
        if key is not None:
            check_key(key)
        self._options = options
        self._functions = HostFunctions(options.get("functions") or ())
        self._body = sandbox_body(options)
        if key:
            self._body["key"] = key
        if self._functions.declarations:
            self._body["functions"] = self._functions.declarations
        self._opened: tuple[Server, SandboxInfo] | None = None
        self._resets = 0

    @classmethod
    async def create(cls, key: str | None = None, **options: Unpack[Options]) -> Self:
        """Makes a sandbox that lasts until `kill` or its TTL."""
        return await cls(key, **options)._make()

    @classmethod
    async def connect(cls, id: str, **options: Unpack[Options]) -> Self:
        """Returns the live sandbox with this id. Only the server's options and `functions` count."""
        sandbox, path = cls(**options), "/v1/sandboxes/" + segment(id)
        *others, last = await Server.find_all(cls._transport, options)
        for server in others:
            try:
                return sandbox._adopt(server, await server.json("GET", path))
            except SandboxGoneError as error:
                if error.code != "not_found":
                    raise
        return sandbox._adopt(last, await last.json("GET", path))

    @classmethod
    async def list_all(cls, key: str | None = None, **options: Unpack[ServerOptions]) -> list[SandboxInfo]:
        """Describes the live sandboxes, oldest first, or only the one with this key."""
        check_names(options, ServerOptions)
        infos: list[SandboxInfo] = []
        for server in await Server.find_all(cls._transport, options):
            answer = await server.json("GET", "/v1/sandboxes", query={"key": key} if key else None)
            infos += map(parse_sandbox_info, answer.get("sandboxes") or ())
        return sorted((info for info in infos if key is None or info.key == key), key=lambda info: info.created)

    @classmethod
    async def list_snapshots(cls, key: str | None = None, **options: Unpack[ServerOptions]) -> list[Snapshot]:
        """Describes the snapshots, oldest first, or only those of this key's sandboxes."""
        check_names(options, ServerOptions)
        found: list[Snapshot] = []
        for server in await Server.find_all(cls._transport, options):
            found += map(parse_snapshot, (await server.json("GET", "/v1/snapshots")).get("snapshots") or ())
        unique = {each.id: each for each in found if key is None or each.key == key}  # servers can share a folder
        return sorted(unique.values(), key=lambda each: each.created)

    @classmethod
    async def delete_snapshot(cls, snapshot: str, **options: Unpack[ServerOptions]) -> None:
        """Deletes the snapshot with this id, or the newest with this name. Sandboxes that were made from it stay."""
        check_names(options, ServerOptions)
        path = "/v1/snapshots/" + segment(snapshot_name(snapshot))
        *others, last = await Server.find_all(cls._transport, options)
        for server in others:
            try:
                await server.json("DELETE", path)
                return
            except CellarError as error:
                if error.code != "snapshot_not_found":
                    raise
        await last.json("DELETE", path)

    @classmethod
    async def erase(cls, key: str, **options: Unpack[ServerOptions]) -> None:
        """Deletes a key's sandbox, snapshots, lasting workspace and artifacts."""
        check_names(options, ServerOptions)
        check_key(key)
        for server in await Server.find_all(cls._transport, options):
            await server.json("DELETE", "/v1/stored", query={"key": key})

    async def _make(self) -> Self:
        server = await Server.find(self._transport, self._options)
        return self._adopt(server, await server.json("POST", "/v1/sandboxes", self._body))

    def _adopt(self, server: Server, answer: Any) -> Self:
        try:
            self._opened = server, parse_sandbox_info(answer)
        except (KeyError, TypeError):
            raise CellarError("the answer is not from a Cellar server: check the URL") from None
        return self

    async def __aenter__(self) -> Self:
        return self if self._opened else await self._make()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            await self.kill()
        except CellarError:
            if kind is None:  # otherwise it would hide the first failure
                raise

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.id if self._opened else '(not made yet)'}>"

    @property
    def id(self) -> str:
        return self._live[1].id

    @property
    def _live(self) -> tuple[Server, SandboxInfo]:
        if self._opened is None:
            raise CellarError("the sandbox is not made yet: use `async with`, or `await AsyncSandbox.create()`")
        return self._opened

    @property
    def _server(self) -> Server:
        return self._live[0]

    @property
    def _path(self) -> str:
        return "/v1/sandboxes/" + segment(self.id)

    async def _request(self, method: str, route: str, body: Mapping[str, Any] | None = None) -> Any:
        return await self._server.json(method, self._path + route, body)

    async def _execute(self, route: str, body: Mapping[str, Any], options: RunOptions, limit: str) -> Result:
        server, info = self._live
        return await execute(server, self._path + route, body, options, self._functions, info.limits.get(limit, 0))

    async def run_code(
        self,
        code: str,
        *,
        language: str = "",
        checkpoint: bool = False,
        charts: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs a cell in the default kernel. An exception in the code is a result, and is not raised.

        `language` is python (the default), javascript, typescript, bash or r. Each has its own kernel.
        With `checkpoint`, a crash in the next cell goes back to this one, however soon it follows.
        With `charts`, the display of a matplotlib figure has its series in `chart`.
        """
        return await self.kernel().run_code(code, language=language, checkpoint=checkpoint, charts=charts, **options)

    async def exec(
        self, command: str, *, cwd: StrPath = "", stdin: str = "", session: str = "", **options: Unpack[RunOptions]
    ) -> Result:
        """Runs a shell command, in the workspace unless `cwd` names another folder.

        Commands that name the same `session` keep their folder, variables and functions from one to the next.
        """
        check_names(options, RunOptions, "cwd", "stdin", "session")
        body = {"command": command, "dir": guest_path(cwd), "stdin": stdin}
        if session:
            body["session"] = session
        return await self._execute("/shell", body, options, "shell_timeout_seconds")

    async def start(
        self,
        command: str,
        *,
        cwd: StrPath = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        stdin: str = "",
        keep_stdin: bool = False,
        session: str = "",
        terminal: tuple[int, int] | None = None,
    ) -> AsyncCommand:
        """Starts a shell command in the background. It is killed after `timeout` seconds, if that is given.

        Running does not keep the sandbox from going idle; waiting for the command does.
        With `terminal`, its columns and rows, it runs in one, and an empty command is an interactive shell.
        """
        body: dict[str, Any] = {
            "command": command,
            "dir": guest_path(cwd),
            "env": dict(env or {}),
            "timeout_seconds": seconds("timeout", timeout) or 0,
            "stdin": stdin,
            "keep_stdin": keep_stdin,
        }
        if session:
            body["session"] = session
        if terminal:
            body["terminal"] = {"cols": terminal[0], "rows": terminal[1]}
        return self._command(await self._request("POST", "/commands", body))

    async def command(self, pid: int) -> AsyncCommand:
        """Returns the background command with this pid, which is running or has lately ended."""
        return self._command(await self._request("GET", f"/commands/{pid:d}"))

    async def list_commands(self) -> list[AsyncCommand]:
        """Returns the background commands that are running, oldest first."""
        answer = await self._request("GET", "/commands")
        return [self._command(described) for described in answer["commands"]]

    async def preview(self, port: int, *, command: str = "", ttl: float | None = None) -> Preview:
        """Makes a link to a port, which lasts a day or `ttl` seconds. `command` is run whenever the port is closed."""
        body = {"port": port, "command": command, "ttl_seconds": seconds("ttl", ttl) or 0}
        return parse_preview(await self._server.json("POST", self._path + "/previews", body, running_time=60))

    async def list_previews(self) -> list[Preview]:
        """Returns the links that hold, oldest first."""
        return [parse_preview(described) for described in (await self._request("GET", "/previews"))["previews"]]

    async def revoke_preview(self, id: str) -> None:
        """Ends a link, and the connections through it."""
        await self._request("DELETE", f"/previews/{segment(id)}")

    async def set_secrets(self, secrets: Sequence[Secret]) -> None:
        """Replaces the sandbox's own secrets."""
        await self._request("PUT", "/secrets", {"secrets": secrets_body(secrets)})

    async def set_network(self, network: Mapping[str, Any]) -> None:
        """Replaces the part of the server's network that the sandbox reaches, and cuts its open connections."""
        await self._request("PUT", "/network", dict(network))

    def _command(self, described: Mapping[str, Any]) -> AsyncCommand:
        return AsyncCommand(self._server, self._path, described, lambda: self._resets)

    def kernel(self, name: str = "default") -> AsyncKernel:
        """Returns the kernel with this name, which starts with its first cell."""
        return AsyncKernel(self, name)

    async def list_kernels(self) -> list[str]:
        """Names the kernels that have started."""
        return list((await self._request("GET", "/kernels")).get("kernels") or ())

    async def interrupt(self) -> None:
        """Stops the default kernel's running cell, which ends as "cancelled"."""
        await self.kernel().interrupt()

    async def write_file(self, path: StrPath, content: str | bytes | BinaryIO) -> None:
        """Writes text, bytes or the rest of a binary file to a path in the sandbox, making its folders."""
        if isinstance(content, str):
            content = content.encode()
        if isinstance(content, bytes | bytearray | memoryview):
            content = io.BytesIO(content)
        if isinstance(content, io.TextIOBase) or not hasattr(content, "read"):
            raise TypeError('content must be text, bytes or a file opened with "rb"; for a path, use upload')
        await self._server.bytes("PUT", self._path + file_route(path), upload=content)

    async def read_file(self, path: StrPath) -> bytes:
        """Returns the content of a file in the sandbox, of up to its disk limit."""
        content = io.BytesIO()
        await self._read(path, content.write)
        return content.getvalue()

    async def _read(self, path: StrPath, write: Callable[[bytes], object], kind: str = "files") -> None:
        # A sparse file of any size costs the sandbox nothing.
        limit, size = self._live[1].limits.get("disk_bytes") or math.inf, 0
        room = limit + (_ARCHIVE_HEADERS if kind == "folders" else 0)

        async def receive(chunk: bytes) -> None:
            nonlocal size
            if (size := size + len(chunk)) > room:
                detail = f"{guest_path(path)!r} is over the disk limit of {limit:.0f} bytes: split it, or raise that"
                raise from_problem({"code": "too_large", "detail": detail})
            write(chunk)

        await self._server.stream("GET", self._path + file_route(path, kind), receive)

    async def upload(self, local: StrPath, path: StrPath | None = None) -> None:
        """Copies a file or a folder into the sandbox, by default into the workspace under its own name.

        A folder keeps its modes and links, and is merged with one that is there.
        """
        if os.path.isdir(local):
            route = file_route(os.path.basename(os.path.abspath(local)) if path is None else path, "folders")
            with tempfile.TemporaryFile() as archive:
                await self._transport.call(lambda: _folders.pack(Path(local), archive))
                await self._server.bytes("PUT", self._path + route, upload=archive)
            return
        with open(local, "rb") as file:
            await self.write_file(Path(local).name if path is None else path, file)

    async def download(self, path: StrPath, local: StrPath = ".") -> Path:
        """Copies a file or a folder out, to a new name or into a folder. If that fails, older files are left whole.

        A folder keeps its modes. Its links that lead out of it are left out, with a warning.
        """
        target = Path(local)
        if target.is_dir() or os.fspath(local).endswith(("/", os.sep)):
            name = PurePosixPath(posixpath.normpath(guest_path(path))).name
            target /= Path(name).name  # again, as a backslash separates on Windows
        if (await self.stat_file(path)).type == "directory":
            return await self._download_folder(path, target)
        if target.exists() and not target.is_file():  # such as /dev/null, which it would replace
            raise ValueError(f"{str(target)!r} is not a regular file: name another, or use read_file")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.parent / f".cellar-{secrets.token_hex(8)}"
        try:
            with open(partial, "xb") as file:
                await self._read(path, file.write)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        return target

    async def _download_folder(self, path: StrPath, target: Path) -> Path:
        with tempfile.TemporaryFile() as archive:
            await self._read(path, archive.write, "folders")
            left_out = await self._transport.call(lambda: _folders.unpack(archive, target))
        if left_out:
            warnings.warn(
                f"{len(left_out)} links lead out of the folder, and are left out: {left_out[:10]}", stacklevel=2
            )
        return target

    async def list_artifacts(self) -> list[Artifact]:
        """Describes what `save_artifacts` has kept for this sandbox's key. The sandbox may have gone."""
        return parse_artifacts(await self._server.json("GET", "/v1/artifacts", query=self._artifacts))

    async def read_artifact(self, name: str, version: int = 0) -> bytes:
        """Returns an artifact's content, by default of its latest version."""
        query = {**self._artifacts, "version": version}
        return bytes(await self._server.bytes("GET", "/v1" + file_route(name, "artifacts"), query=query))

    async def delete_artifact(self, name: str) -> None:
        """Deletes every version of an artifact."""
        await self._server.json("DELETE", "/v1" + file_route(name, "artifacts"), query=self._artifacts)

    @property
    def _artifacts(self) -> dict[str, str | int]:
        return {"key": self._live[1].key or self.id}

    async def list_files(self, path: StrPath = ".", *, depth: int = 1) -> list[FileInfo]:
        """Describes what is in a folder, down to `depth` levels; 0 is all."""
        query: dict[str, str | int] = {"path": guest_path(path), "depth": depth}
        answer = await self._server.json("GET", self._path + "/files", query=query)
        return [parse_file_info(entry) for entry in answer.get("files") or ()]

    async def stat_file(self, path: StrPath) -> FileInfo:
        """Describes a file, a folder or a link itself."""
        return parse_file_info(await self._server.json("GET", self._path + "/stat", query={"path": guest_path(path)}))

    async def make_dir(self, path: StrPath) -> None:
        """Makes a folder and those above it. Raises FileExistsError if the path is taken."""
        await self._request("POST", "/mkdir", {"path": guest_path(path)})

    async def move_file(self, path: StrPath, new_path: StrPath) -> None:
        """Gives a file, a folder or a link a new path, making the folders above that."""
        await self._request("POST", "/move", {"from": guest_path(path), "to": guest_path(new_path)})

    async def remove_file(self, path: StrPath) -> None:
        """Removes a file, or a folder with all that is in it."""
        await self._request("DELETE", file_route(path))

    async def watch(self, path: StrPath = ".", *, recursive: bool = False) -> AsyncWatch:
        """Begins to gather the changes in a folder, and with `recursive` in those below it."""
        answer = await self._request("POST", "/watches", {"path": guest_path(path), "recursive": recursive})
        return AsyncWatch(self._server, f"{self._path}/watches/{segment(answer['id'])}")

    async def snapshot(self, name: str = "") -> Snapshot:
        """Saves the variables, files and packages, once no cell or foreground command is running."""
        return parse_snapshot(await self._saving("/snapshots", {"name": name}))

    async def rollback(self, snapshot: str) -> None:
        """Goes back to the snapshot with this id or name. Running cells and commands are cancelled."""
        await self._saving("/rollback", {"snapshot": snapshot_name(snapshot)})
        self._resets += 1

    async def fork(self, count: int = 1) -> list[Self]:
        """Makes up to 1,000 copies, which have this sandbox's host functions and no key, and outlive it."""
        answer = await self._saving("/fork", {"count": count})
        return [copy.copy(self)._adopt(self._server, described) for described in answer["sandboxes"]]

    async def pause(self) -> None:
        """Saves the sandbox and frees its memory. Its next use resumes it."""
        await self._saving("/pause")

    async def _saving(self, route: str, body: Mapping[str, Any] | None = None) -> Any:
        return await self._server.json("POST", self._path + route, body, running_time=_SAVING_SECONDS)

    async def info(self) -> SandboxInfo:
        """Describes the sandbox, without counting as use."""
        return parse_sandbox_info(await self._request("GET", ""))

    async def renew(self, ttl: float | None = None) -> SandboxInfo:
        """Restarts the idle TTL, as any use does, and changes it to `ttl` seconds if that is given."""
        body = {"ttl_seconds": ttl} if seconds("ttl", ttl) else {}
        return parse_sandbox_info(await self._request("POST", "/renew", body))

    async def reset(self) -> None:
        """Drops all variables, processes and files. The id stays."""
        await self._request("POST", "/reset")
        self._resets += 1

    async def kill(self) -> None:
        """Destroys the sandbox, unless it has gone already."""
        with contextlib.suppress(SandboxGoneError):
            await self._request("DELETE", "")


class AsyncKernel:
    """A Python interpreter whose variables last. Kernels share their sandbox's files, and run at once."""

    def __init__(self, sandbox: AsyncSandbox, name: str) -> None:
        self.name = name
        self._sandbox = sandbox
        self._route = "/kernels/" + segment(name)

    async def run_code(
        self,
        code: str,
        *,
        language: str = "",
        checkpoint: bool = False,
        charts: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs a cell, after those that this kernel was given before it."""
        body = {"code": code, "kernel": self.name, "checkpoint": checkpoint}
        if language:  # an older server does not know the field
            body["language"] = language
        if charts:
            body["json_forms"] = True
        return await self._sandbox._execute("/run", body, options, "timeout_seconds")

    async def interrupt(self) -> None:
        """Stops the running cell, which ends as "cancelled"."""
        await self._sandbox._request("POST", self._route + "/interrupt")

    async def checkpoint(self) -> None:
        """Makes the present variables the ones that a crash goes back to."""
        await self._sandbox._request("POST", self._route + "/checkpoint")

    async def restart(self) -> None:
        """Drops the kernel's variables. Files stay."""
        await self._sandbox._request("POST", self._route + "/restart")

    async def close(self) -> None:
        """Ends the kernel."""
        await self._sandbox._request("DELETE", self._route)
