"""After a restore, closes the SQLite connections whose locks went with the dead kernel.

SQLite also counts locks within the process, so until then it refuses every new connection to the same file.
"""

import gc
import os
import sys
from contextlib import suppress


def close_connections(locked: set[str]) -> list[str]:
    """Runs while the descriptors are still dead, so that closing can write nothing. Returns what it closed."""
    sqlite = sys.modules.get("_sqlite3")
    if sqlite is None or not locked:
        return []
    found = [value for value in gc.get_objects() if issubclass(type(value), (sqlite.Connection, sqlite.Cursor))]
    cursors = [value for value in found if isinstance(value, sqlite.Cursor)]
    closed = []
    for connection in (value for value in found if isinstance(value, sqlite.Connection)):
        with suppress(sqlite.Error, OSError):  # closed already, or another thread's
            # A cursor made this way ignores the connection's row factory.
            files = {os.fsdecode(row[2]) for row in sqlite.Cursor(connection).execute("pragma database_list")} & locked
            if not files:
                continue
            # It would delete the journal, without which the dead kernel's last writes cannot be undone.
            journals = [f"{file}-journal" for file in files if os.path.exists(f"{file}-journal")]
            try:
                for journal in journals:
                    os.rename(journal, f"{journal}.aside")
                for cursor in cursors:
                    if cursor.connection is connection:
                        cursor.close()
                connection.close()
            finally:
                for journal in journals:
                    os.rename(f"{journal}.aside", journal)
            closed += [f"the SQLite connection to {file}, with what it had not committed" for file in sorted(files)]
    return closed
