"""Create a journal's SQLite file, or open it and migrate it to the current format."""

import logging
import secrets
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from hnstream.errors import FatalError
from hnstream.storage import format_1
from hnstream.storage.journal_format import (
    FORMAT_VERSION,
    TABLE_COLUMNS,
    MetadataKey,
    check_format_version,
    write_metadata_row,
)
from hnstream.storage.sqlite import encode_blob, list_database_files, write_row

_MIN_SQLITE_VERSION = 3, 38
# While a backup runs, `truncate_wal` blocks commits for this long and then gives up.
_BUSY_TIMEOUT_SECONDS = 0.1
_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16000000;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
"""

log = logging.getLogger(__name__)


def open_journal_file(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        raise FatalError(f"the daemon needs SQLite 3.38 or later, not {sqlite3.sqlite_version}")
    if not path.exists():
        _create_file(path)
    connection = sqlite3.connect(
        path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    with ExitStack() as cleanup:
        cleanup.callback(connection.close)
        version = check_format_version(connection, path)
        connection.executescript(_PRAGMAS)
        if version < FORMAT_VERSION:
            _migrate_format_1(connection)
            log.info("migrated %s from format %d to %d", path, version, FORMAT_VERSION)
        cleanup.pop_all()
    return connection


def _create_file(path: Path) -> None:
    """Create it by renaming, so that a journal truncated to nothing is never mistaken for new."""
    temporary_path = path.with_suffix(".new")
    for stale_path in *list_database_files(path), temporary_path:
        stale_path.unlink(missing_ok=True)
    with closing(sqlite3.connect(temporary_path)) as connection, connection:
        connection.execute("BEGIN")
        _create_missing_tables(connection)
        write_metadata_row(connection, MetadataKey.JOURNAL_ID, secrets.token_hex(8))
        write_metadata_row(connection, MetadataKey.DIGEST_SECRET, secrets.token_bytes(32))
    temporary_path.rename(path)


def _migrate_format_1(connection: sqlite3.Connection) -> None:
    """One transaction changes the rows and the version, so a crash leaves either format whole."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("ALTER TABLE batches ADD COLUMN size INTEGER")
        connection.execute("ALTER TABLE batches ADD COLUMN data BLOB")
        for table in format_1.CONVERTED_TABLES:
            connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        _create_missing_tables(connection)
        for table in format_1.CONVERTED_TABLES:
            for values in connection.execute(f"SELECT * FROM old_{table}"):
                write_row(connection, table, format_1.convert_row(table, values))
            connection.execute(f"DROP TABLE old_{table}")


def _create_missing_tables(connection: sqlite3.Connection) -> None:
    for table, columns in TABLE_COLUMNS.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    connection.execute("CREATE INDEX IF NOT EXISTS rejects_by_game ON rejects (game_id)")
    for number, layout in format_1.LAYOUTS.items():
        write_row(connection, "layouts", (number, encode_blob(layout)))
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
