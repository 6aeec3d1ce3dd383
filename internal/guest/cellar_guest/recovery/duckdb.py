"""Lets a copy keep DuckDB's in-memory databases, whose threads end and start again on a SET."""

import functools
import os
import sys
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from . import threads
from .descriptors import open_descriptors

# The value of each setting at which a database has no thread of its own.
_THREADLESS = {"threads": 1, "async_threads": 0}
_MAGIC, _MAGIC_OFFSET = b"DUCK", 8

# Those that cells have made. The threads of a database that none leads to stay, and forbid a copy.
_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()


def remember_connections(duckdb: Any) -> None:
    connect = duckdb.connect

    @functools.wraps(connect)
    def remembering(*args: object, **options: object) -> object:
        connection = connect(*args, **options)
        _connections.add(connection)
        return connection

    duckdb.connect = remembering


def end_queries() -> None:
    """Before 2.0, the threads of an interrupted query go on until its connection is used again."""
    duckdb = sys.modules["duckdb"]
    if not threads.any_busy():
        for connection in (duckdb.default_connection(), *_connections):
            with suppress(duckdb.ConnectionException):
                connection.interrupt()


def pause(resumptions: ExitStack) -> str:
    """Returns the reason why no copy can be made, or ""."""
    if name := _database_file():
        return f"duckdb has {name} open, and a copy would write to it from an outdated state"
    if threads.any_busy():
        return "a background thread may be inside duckdb"
    duckdb = sys.modules["duckdb"]
    try:
        for connection in (duckdb.default_connection(), *_connections):
            try:
                # A cursor is a connection of its own, so the cell's transaction and unread rows are left alone.
                cursor = resumptions.enter_context(connection.cursor())
            except duckdb.ConnectionException:
                continue  # closed
            if cursor.execute("from duckdb_temporary_files() limit 1").fetchall():
                return "duckdb keeps a part of its data in temporary files, which are not rolled back"
            _stop_threads(cursor, resumptions)
    except Exception as error:
        return f"duckdb's threads could not be paused ({error})"
    return ""


def _stop_threads(cursor: Any, resumptions: ExitStack) -> None:
    for name, none in _THREADLESS.items():
        for (value,) in cursor.execute(f"select value from duckdb_settings() where name = '{name}'").fetchall():
            if int(value) != none:
                resumptions.callback(_resume, cursor, f"set {name} = {value}")
                cursor.execute(f"set {name} = {none}").fetchall()


def _resume(cursor: Any, statement: str) -> None:
    with suppress(Exception):  # at the limit on processes, it goes on with one thread
        cursor.execute(statement).fetchall()


def _database_file() -> str:
    for fd in open_descriptors():
        with suppress(OSError):  # a pipe or socket has no offsets
            if os.pread(fd, len(_MAGIC), _MAGIC_OFFSET) == _MAGIC:
                return os.readlink(f"/proc/self/fd/{fd}")
    return ""
