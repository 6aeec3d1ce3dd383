"""After a restore, closes the connections to databases whose files have moved on.

Both engines also keep track of their files within the process, so until then no new connection would work.
"""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..kernel import queries


def close_connections(files: set[str]) -> list[str]:
    """Runs while the descriptors are dead, so that closing can write nothing. Returns what it closed."""
    return [*_close_sqlite(files), *_close_duckdb(files)] if files else []


@contextmanager
def _journals_aside(files: set[str]) -> Iterator[None]:
    """Closing would delete a journal, which has the dead kernel's last writes or the way to undo them."""
    journals = [file + ending for file in files for ending in ("-journal", ".wal") if os.path.exists(file + ending)]
    try:
        for journal in journals:
            os.rename(journal, f"{journal}.aside")
        yield
    finally:
        for journal in journals:
            os.rename(f"{journal}.aside", journal)


def _close_sqlite(outdated: set[str]) -> list[str]:
    sqlite = sys.modules.get("_sqlite3")
    if sqlite is None:
        return []
    found = [value for value in gc.get_objects() if issubclass(type(value), (sqlite.Connection, sqlite.Cursor))]
    cursors = [value for value in found if isinstance(value, sqlite.Cursor)]
    closed = []
    for connection in (value for value in found if isinstance(value, sqlite.Connection)):
        with suppress(sqlite.Error, OSError):  # closed already, or another thread's
            # A cursor made this way ignores the connection's row factory.
            rows = sqlite.Cursor(connection).execute("pragma database_list")
            if files := {os.fsdecode(row[2]) for row in rows} & outdated:
                with _journals_aside(files):
                    for cursor in cursors:
                        if cursor.connection is connection:
                            cursor.close()
                    connection.close()
                closed += [f"the SQLite connection to {file}, with what it had not committed" for file in sorted(files)]
    return closed


def _close_duckdb(outdated: set[str]) -> list[str]:
    closed = []
    for connection in queries.connections():
        with suppress(Exception):  # closed already
            with connection.cursor() as cursor:
                rows = cursor.execute("select path from duckdb_databases() where path is not null").fetchall()
            if files := {os.path.realpath(path) for (path,) in rows} & outdated:
                with _journals_aside(files):
                    connection.close()
                closed += [f"the DuckDB connection to {file}" for file in sorted(files)]
    return closed
