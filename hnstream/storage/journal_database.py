"""A journal's connection, which threads share: its transactions, queries and metadata."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

from hnstream.errors import FatalError
from hnstream.storage.codec import Layout, RowCodec, parse_layout, parse_sections
from hnstream.storage.journal_file import open_journal_file
from hnstream.storage.journal_format import (
    ROW_CODECS,
    MetadataKey,
    read_metadata_row,
    write_metadata_row,
)
from hnstream.storage.sqlite import strip_checksum


class JournalDatabase:
    def __init__(self, path: Path) -> None:
        """Open the journal at `path`, creating or migrating it if necessary."""
        self.path = path
        self._lock = threading.Lock()
        self._layouts: dict[int, Layout] = {}
        with self._convert_errors(), ExitStack() as cleanup:
            self._connection = open_journal_file(path)
            cleanup.callback(self._connection.close)
            self._check_layouts()
            self.id: str = self.read_metadata(MetadataKey.JOURNAL_ID)
            cleanup.pop_all()

    def read_metadata(self, key: str) -> Any:
        """Return None if `key` has no value."""
        with self._lock_connection():
            return read_metadata_row(self._connection, key)

    def write_metadata(self, key: str, value: object) -> None:
        with self._begin_transaction() as connection:
            write_metadata_row(connection, key, value)

    def truncate_wal(self) -> bool:
        """Empty the write-ahead log, which may hold erased ids. Return False if a reader blocks."""
        [[is_busy, _, _]] = self._fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")
        return not is_busy

    def close(self) -> None:
        with self._lock_connection():
            self._connection.close()

    def _check_layouts(self) -> None:
        """Refuse a journal with unknown columns now, before anything is added to it."""
        codecs = {codec.table: codec for codec in ROW_CODECS}
        with self._convert_errors():
            for [number] in self._fetch_rows("SELECT number FROM layouts"):
                if codec := codecs.get((layout := self._read_layout(number)).table):
                    codec.check_layout(layout)

    def _read_layout(self, number: int) -> Layout:
        """A committed layout never changes, and the lock hides those of an open transaction."""
        if number not in self._layouts:
            rows = self._fetch_rows("SELECT layout FROM layouts WHERE number = ?", number)
            if not rows:
                raise sqlite3.DatabaseError(f"a row is damaged: there is no layout {number}")
            self._layouts[number] = parse_layout(rows[0][0])
        return self._layouts[number]

    def _read_table(self, codec: RowCodec) -> list[Any]:
        rows = self._fetch_rows(f"SELECT data FROM {codec.table} ORDER BY number")
        return self._decode_rows(codec, (data for [data] in rows))

    def _decode_rows(self, codec: RowCodec, blobs: Iterable[memoryview]) -> list[Any]:
        with self._convert_errors():
            sections = [*parse_sections(blob) for blob in blobs]
            return codec.decode_sections(sections, self._read_layout)

    def _fetch_range(
        self, table: str, columns: str, first: int, max_count: int, max_bytes: float
    ) -> tuple[int, list[Any]]:
        """Return the index of item `first` in the rows that hold the range, and those rows.

        A row has the number of its first item and then `columns`, of which the first is its size.
        Checksums are not yet verified.
        """
        query = (
            f"SELECT first, {columns} FROM {table} WHERE first < ?1 + ?2 "
            f"AND first >= (SELECT max(first) FROM {table} WHERE first <= ?1) ORDER BY first"
        )
        rows, byte_count = [], 0
        with self._lock_connection(), closing(self._connection.cursor()) as cursor:
            for row in cursor.execute(query, (first, max_count)):
                rows.append(row)
                if (byte_count := byte_count + row[1]) >= max_bytes:
                    break
        return first - rows[0][0] if rows else 0, rows

    def _read_metadata_items[T](self, key: MetadataKey, item_type: type[T]) -> Iterator[T]:
        """Iterate over the lists that are stored under `key`, decoding one at a time."""
        query = "SELECT value FROM facts WHERE name GLOB ? ORDER BY name"
        decode = msgpack.Decoder(list[item_type]).decode  # type: ignore[valid-type]
        return (*decode(blob) for [blob] in self._fetch_rows(query, key.format(suffix="*")))

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock_connection():
            rows = self._connection.execute(query, parameters)
            return [tuple(map(strip_checksum, row)) for row in rows]

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock_connection(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    @contextmanager
    def _lock_connection(self) -> Iterator[None]:
        with self._convert_errors(), self._lock:
            yield

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, DecodeError, UnicodeDecodeError) as error:
            raise FatalError(f"the journal {self.path} failed: {error}") from None
