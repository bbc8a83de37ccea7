"""SQLite helpers for the journal and the archive: checksummed blobs, and a database's files."""

import sqlite3
import zlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import msgpack


def list_database_files(path: Path) -> list[Path]:
    """Delete these together: a leftover write-ahead log would be replayed over a new database."""
    return [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm")]


def write_row(connection: sqlite3.Connection, table: str, values: Sequence[Any]) -> None:
    """Insert the row, or overwrite the one with the same primary key."""
    connection.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", values)


def append_checksum(blob: bytes | memoryview) -> bytes:
    """Append a CRC-32, because SQLite does not detect corruption inside a value."""
    return b"".join([blob, zlib.crc32(blob).to_bytes(4)])


def encode_blob(value: object) -> bytes:
    """Encode `value` as MessagePack with a checksum."""
    return append_checksum(msgpack.encode(value))


def strip_checksum(value: Any) -> Any:
    """Verify and remove the checksum of a blob. Other values are returned unchanged."""
    if not isinstance(value, bytes):
        return value
    if zlib.crc32(blob := memoryview(value)[:-4]).to_bytes(4) != value[-4:]:
        raise sqlite3.DatabaseError("a row is damaged: its checksum does not match")
    return blob


def verify_checksums(connection: sqlite3.Connection) -> None:
    """Raise `sqlite3.DatabaseError` if any blob in the database is corrupt."""
    for [table] in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'"):
        for value in chain.from_iterable(connection.execute(f"SELECT * FROM {table}")):
            strip_checksum(value)
