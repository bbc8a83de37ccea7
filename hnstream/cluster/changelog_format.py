"""Encode journal rows as Kafka records. docs/groups.md describes the format."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord
from msgspec import msgpack

from hnstream.errors import OwnershipLostError
from hnstream.storage import format_1
from hnstream.storage.journal_format import FORMAT_VERSION, TABLE_COLUMNS

_CHUNK_BYTES = 900_000
_APPEND_ONLY_TABLES = "batches", "seeds", "results"


class ChangedRow(NamedTuple):
    table: str
    primary_key: list[Any]
    values: Sequence[Any] | None
    """None if the row was deleted."""

    @property
    def is_append_only(self) -> bool:
        return self.table in _APPEND_ONLY_TABLES


class EncodedRecord(NamedTuple):
    key: bytes
    value: bytes | None
    headers: list[tuple[str, bytes]]


def encode_row(row: ChangedRow, lineage: str) -> Iterator[EncodedRecord]:
    """Yield a record for each chunk of `row`, or one tombstone if it was deleted."""
    data = msgpack.encode(row.values)
    chunks = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
    header_values = {"format": FORMAT_VERSION, "lineage": lineage, "parts": len(chunks)}
    headers = [(name, str(value).encode()) for name, value in header_values.items()]
    for index, chunk in enumerate(chunks):
        key = msgpack.encode([row.table, row.primary_key, index])
        yield EncodedRecord(key, chunk if row.values else None, headers)


class RowAssembler:
    """Joins the chunks of one topic's rows, skipping stale chunks that log compaction left."""

    def __init__(self) -> None:
        self._chunks: list[ConsumerRecord] = []

    def add_record(self, record: ConsumerRecord) -> ChangedRow | None:
        """Return the row that `record` completes, if any, in the current format.

        Raises OwnershipLostError.
        """
        if (version := int(read_header(record, "format"))) > FORMAT_VERSION:
            message = f"{record.topic} has format {version}, which needs a newer hnstream"
            raise OwnershipLostError(message)
        chunks, (table, primary_key, index) = self._chunks, msgpack.decode(record.key)
        if table not in TABLE_COLUMNS:
            message = f"{record.topic} has the table {table!r}, which needs a newer hnstream"
            raise OwnershipLostError(message)
        is_other_row = chunks and msgpack.decode(chunks[0].key) != [table, primary_key, 0]
        if index != len(chunks) or is_other_row:
            chunks.clear()
        if index == len(chunks):
            chunks.append(record)
        if len(chunks) < int(read_header(record, "parts")):
            return None
        data = b"".join(chunk.value or b"" for chunk in chunks)
        chunks.clear()
        values = msgpack.decode(data) if data else None
        if values and version < FORMAT_VERSION:
            try:
                values = format_1.convert_row(table, values)
            except sqlite3.DatabaseError as error:
                message = f"cannot read offset {record.offset} of {record.topic}: {error}"
                raise OwnershipLostError(message) from None
        return ChangedRow(table, primary_key, values)


def read_header(record: ConsumerRecord, name: str) -> str:
    if (value := dict(record.headers).get(name)) is None:
        raise OwnershipLostError(
            f"the record at offset {record.offset} of {record.topic} was not written by hnstream: "
            f"it has no `{name}` header"
        )
    return str(value.decode())
