"""Keeps track of DuckDB's connections, which the garbage collector cannot list."""

import functools
import sys
import weakref
from contextlib import suppress
from typing import Any

from ..recovery import threads

_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()


def remember_connections(duckdb: Any) -> None:
    connect = duckdb.connect

    @functools.wraps(connect)
    def remembering(*args: object, **options: object) -> object:
        connection = connect(*args, **options)
        _connections.add(connection)
        return connection

    duckdb.connect = remembering


def connections() -> list[Any]:
    duckdb = sys.modules.get("duckdb")
    return [duckdb.default_connection(), *_connections] if duckdb else []


def end_queries() -> None:
    """Before 2.0, the threads of an interrupted query go on until its connection is used again."""
    if not threads.any_busy():
        for connection in connections():
            with suppress(sys.modules["duckdb"].ConnectionException):
                connection.interrupt()
