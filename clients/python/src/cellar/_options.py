"""The keyword arguments that sandboxes and adapters share."""

from __future__ import annotations

import math
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ._results import Display, File


class ServerOptions(TypedDict, total=False):
    """Which server to use. Without a URL, it is a private one that ends with this process."""

    url: str | None
    """Defaults to $CELLAR_URL."""
    token: str | None
    """Defaults to $CELLAR_TOKEN."""
    ssl_context: ssl.SSLContext | None
    """For a server whose certificate is not signed by a public authority."""
    packages: Sequence[str]
    """Requirements that a private server installs, such as "pandas"."""
    state_dir: str | os.PathLike[str] | None
    """A folder in which a private server's sandboxes and snapshots outlast their TTL and this process."""
    flags: Sequence[str]
    """More flags for a private server, such as ["--allow-net", "example.com"]."""


class Limits(TypedDict, total=False):
    """A sandbox's limits. On a shared server they can only be lowered."""

    timeout_seconds: float
    shell_timeout_seconds: float
    ttl_seconds: float
    max_life_seconds: float
    memory_bytes: int
    disk_bytes: int
    processes: int
    cpus: float
    code_bytes: int
    output_bytes: int
    displays_bytes: int
    file_contents_bytes: int


@dataclass(frozen=True)
class Secret:
    """A value that code can send to `hosts` in a header, and cannot see. The variable `name` holds a placeholder."""

    name: str
    value: str = field(repr=False)
    hosts: Sequence[str]
    header: str = ""
    """If set, every request to the hosts gets the value in this header, and there is no variable."""


class CommonOptions(ServerOptions, total=False):
    """What a sandbox and an adapter take alike."""

    ttl: float | None
    """How many seconds the sandbox may stay unused."""
    timeout: float | None
    """How many seconds a cell may run."""
    limits: Limits
    environment: str | None
    """One of the environments that the server's operator has named."""
    functions: Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
    """Functions that sandboxed code can call. They run in this process."""
    snapshot: str | None
    """The id or the name of a snapshot for a new sandbox to start from."""
    auto_pause: bool
    """Pauses the sandbox at its TTL instead of ending it."""
    no_recovery: bool
    fresh_interpreter: bool
    strict_memory: bool
    """Gives `out_of_memory` to code that goes over the memory limit, however briefly."""
    network: Mapping[str, Any]
    """The part of the server's network to keep, such as {"allow": ["example.com"]}. {} is none of it."""
    secrets: Sequence[Secret]


class Options(CommonOptions, total=False):
    """The server, and the sandbox to make on it."""

    env: Mapping[str, str]
    metadata: Mapping[str, str]


class AdapterOptions(CommonOptions, total=False):
    """The server, and each conversation's sandbox. A function here gets the conversation's id."""

    env: Mapping[str, str] | Callable[[Any], Mapping[str, str]]
    metadata: Mapping[str, str] | Callable[[Any], Mapping[str, str]]
    on_files: Callable[[Any, list[File]], object] | None
    """Gets the rich displays and the files of each call that made any. It may be a coroutine function."""
    save_artifacts: bool
    """Has the server keep each call's files and images after the sandbox has gone."""


class RunOptions(TypedDict, total=False):
    """How one cell or command runs. A callback may be a coroutine function."""

    timeout: float | None
    """In seconds."""
    env: Mapping[str, str]
    """Variables for this call alone."""
    file_contents: bool
    """Gives each of `Result.files` its content."""
    save_artifacts: bool
    """Has the server keep the files and images, and fills in `Result.artifacts`."""
    for_model: bool
    """Fills in `Result.model_text`."""
    on_stdout: Callable[[str], object] | None
    on_stderr: Callable[[str], object] | None
    on_result: Callable[[Display], object] | None
    on_clear: Callable[[], object] | None
    """Called when the cell takes back its output so far, with `clear_output`."""


def check_names(options: Mapping[str, Any], kind: Any, *parameters: str) -> None:
    """Refuses a misspelt option, as Python does a misspelt parameter."""
    if unknown := sorted(options.keys() - kind.__optional_keys__):
        known = ", ".join(sorted({*kind.__optional_keys__, *parameters}))
        raise TypeError(f"there is no option {unknown[0]!r}: the options are {known}")


def seconds(name: str, value: float | None) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ValueError(f"{name} is {value!r}: give a number of seconds above 0")
    return value


def check_key(key: object) -> None:
    # JSON would make half of a surrogate pair U+FFFD, and so two keys one.
    if not (isinstance(key, str) and key and key.encode(errors="ignore").decode() == key):
        raise ValueError(f"the key is {key!r}: give a string that names the conversation")


def snapshot_name(snapshot: object) -> str:
    if not (isinstance(snapshot, str) and snapshot):
        raise ValueError(f"the snapshot is {snapshot!r:.80}: give its id or its name, as a string")
    return snapshot


def sandbox_body(options: Options) -> dict[str, Any]:
    """Returns the options as `POST /v1/sandboxes` takes them, without the key and the functions."""
    limits: dict[str, Any] = dict(options.get("limits") or {})
    check_names(limits, Limits)
    if ttl := seconds("ttl", options.get("ttl")):
        limits["ttl_seconds"] = ttl
    if timeout := seconds("timeout", options.get("timeout")):
        limits["timeout_seconds"] = timeout
    network, snapshot = options.get("network"), options.get("snapshot")
    return ({} if network is None else {"network": dict(network)}) | _filled(
        limits=limits,
        environment=options.get("environment"),
        env=dict(options.get("env") or {}),
        metadata=dict(options.get("metadata") or {}),
        snapshot=None if snapshot is None else snapshot_name(snapshot),
        auto_pause=options.get("auto_pause"),
        secrets=secrets_body(options.get("secrets") or ()),
        no_recovery=options.get("no_recovery"),
        fresh_interpreter=options.get("fresh_interpreter"),
        strict_memory=options.get("strict_memory"),
    )


def secrets_body(secrets: Sequence[Secret]) -> list[dict[str, Any]]:
    if not all(isinstance(each, Secret) and not isinstance(each.hosts, str) for each in secrets):
        raise TypeError("the secrets are malformed: give a list like [Secret(name, value, ['api.example.com'])]")
    return [_filled(name=each.name, value=each.value, hosts=list(each.hosts), header=each.header) for each in secrets]


def run_body(options: RunOptions) -> dict[str, Any]:
    check_names(options, RunOptions)
    return _filled(
        timeout_seconds=seconds("timeout", options.get("timeout")),
        env=dict(options.get("env") or {}),
        file_contents=options.get("file_contents"),
        save_artifacts=options.get("save_artifacts"),
        for_model=options.get("for_model"),
    )


def _filled(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
