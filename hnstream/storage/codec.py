"""Encode record arrays by column name, so that nothing stored depends on a memory layout.

A journal row is a list of **sections**, one for each array that is not empty. A section holds
packed records, and the number of their **layout**: the names and types of their columns, which the
journal stores once. docs/storage.md has the rules for adding a column.
"""

import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct, msgpack

from hnstream.arrays import Array
from hnstream.storage.sqlite import encode_blob, strip_checksum

type ColumnType = Literal["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
"""A NumPy kind and a size in bytes. Values are little-endian."""
type Columns = tuple[tuple[str, ColumnType], ...] | None
"""None for a list of strings."""

_CACHE_SIZE = 1024
_get_number, _get_length = attrgetter("layout_number"), attrgetter("length")


class UnknownFieldError(sqlite3.DatabaseError):
    """A later release stored something that this one would have to drop."""

    def __init__(self, description: str) -> None:
        super().__init__(f"it has {description}, which needs a newer hnstream")


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    table: str
    array: str
    columns: Columns


class Section(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    layout_number: int
    length: Annotated[int, Meta(gt=0, lt=2**31)]
    payload: bytes | list[str]


parse_sections: Callable[[Any], list[Section]] = msgpack.Decoder(list[Section]).decode
parse_layout: Callable[[Any], Layout] = msgpack.Decoder(Layout).decode


class _Packing(NamedTuple):
    columns: Columns
    byte_indexes: Array
    """The bytes of a record in memory that are stored."""


class StringsCodec:
    """A list of strings. It has no payload if all are empty."""

    def encode_values(self, values: Sequence[str]) -> tuple[Columns, list[str]]:
        return None, list(values) if any(values) else []

    def describe_unknown(self, columns: Columns) -> str | None:
        return None if columns is None else "records"

    def decode_sections(self, sections: list[Section], _: Mapping[int, Columns]) -> list[str]:
        chunks = [section.payload or [""] * section.length for section in sections]
        if list(map(len, chunks)) != list(map(_get_length, sections)) or bytes in map(type, chunks):
            raise ValueError("expected one string for each element")
        return [*chunk for chunk in chunks]  # type: ignore[misc]


class RecordsCodec:
    """A record array. A column is omitted if it has only its default, and integers are narrowed.

    `defaults` has those that are not 0. `ignored` columns are neither written nor read, because
    they are derived or no longer exist.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        defaults: Mapping[str, float] = frozendict(),
        ignored: Collection[str] = (),
    ) -> None:
        self._dtype, self._ignored = dtype, ignored
        default_record = np.zeros(1, dtype)
        for column, value in defaults.items():
            default_record[column] = value
        self._default_bytes = default_record.view(np.uint8)
        self._find_packing = lru_cache(_CACHE_SIZE)(self._build_packing)

    def encode_values(self, records: Array) -> tuple[Columns, bytes]:
        """Work on bytes, so that the number of NumPy calls does not grow with that of columns."""
        if records.dtype != self._dtype:
            raise TypeError(f"records must have dtype {self._dtype}, not {records.dtype}")
        matrix = np.ascontiguousarray(records).view(np.uint8).reshape(len(records), -1)
        # The transposed copy makes the reduction contiguous, which more than repays it.
        differs = (matrix.T.copy() != self._default_bytes[:, None]).any(axis=1)
        packing = self._find_packing(differs.tobytes())
        return packing.columns, matrix.take(packing.byte_indexes, axis=1).tobytes()

    def describe_unknown(self, columns: Columns) -> str | None:
        """Return None if all `columns` can be decoded without loss."""
        if columns is None:
            return "strings"
        for name, code in columns:
            is_readable = name in (self._dtype.names or ()) and np.can_cast(code, self._dtype[name])
            if not is_readable and name not in self._ignored:
                return f"the {code} column {name!r}"
        return None

    def decode_sections(self, sections: list[Section], layouts: Mapping[int, Columns]) -> Array:
        """Convert all sections of one layout together, and then restore their order."""
        lengths = list(map(_get_length, sections))
        default_bytes = bytearray(self._default_bytes.data)
        records, start = np.frombuffer(default_bytes * sum(lengths), self._dtype), 0
        for number, group in groupby(sorted(sections, key=_get_number), _get_number):
            start += self._unpack_sections(list(group), layouts[number], records[start:])
        if len(layouts) < 2:
            return records
        indexes = np.repeat(list(map(_get_number, sections)), lengths).argsort(kind="stable")
        ordered, opaque_dtype = np.empty_like(records), f"V{self._dtype.itemsize}"
        ordered.view(opaque_dtype)[indexes] = records.view(opaque_dtype)
        return ordered

    def _unpack_sections(self, sections: list[Section], columns: Columns, output: Array) -> int:
        """Fill the start of `output`, and return the number of records."""
        length, dtype = sum(map(_get_length, sections)), _build_stored_dtype(columns)
        payload = b"".join(map(attrgetter("payload"), sections))
        if len(payload) != length * dtype.itemsize:
            raise ValueError(f"{len(payload)} bytes are not {length} records of {dtype.itemsize}")
        stored = np.ndarray(length, dtype, payload)
        for column in dtype.names or ():
            if column not in self._ignored:
                output[column][:length] = stored[column]
        return length

    def _build_packing(self, differs_from_default: bytes) -> _Packing:
        """`differs_from_default` has a flag for each byte of a record."""
        columns: list[Any] = []
        byte_indexes: list[int] = []
        for column, (dtype, offset, *_) in (self._dtype.fields or {}).items():
            span = slice(offset, offset + dtype.itemsize)
            used_size = len(differs_from_default[span].rstrip(b"\0"))
            if not used_size or column in self._ignored:
                continue
            kind, size = dtype.kind, dtype.itemsize
            narrow_size = 1 << (used_size - 1).bit_length()
            if kind in "iu" and narrow_size < size and not self._default_bytes[span].any():
                kind, size = "u", narrow_size
            columns.append((column, f"{kind}{size}"))
            byte_indexes += range(offset, offset + size)
        return _Packing(tuple(columns), np.array(byte_indexes, np.intp))


class RowCodec:
    """The arrays in a row of `table`. Methods take and return them in the order of `codecs`."""

    def __init__(self, table: str, **codecs: RecordsCodec | StringsCodec) -> None:
        self.table, self._codecs = table, codecs

    def encode_row(self, connection: sqlite3.Connection, *arrays: Any) -> bytes:
        """Return a checksummed blob. New layouts are inserted in the current transaction."""
        sections = []
        for (name, codec), values in zip(self._codecs.items(), arrays, strict=True):
            if len(values):
                columns, payload = codec.encode_values(values)
                number = _intern_layout(connection, _encode_layout(self.table, name, columns))
                sections.append(Section(number, len(values), payload))
        return encode_blob(sections)

    def check_layout(self, layout: Layout) -> None:
        """Raise UnknownFieldError unless sections of this layout can be decoded without loss."""
        if layout.table != self.table or layout.array not in self._codecs:
            raise UnknownFieldError(f"the array {layout.table}.{layout.array}")
        if unknown := self._codecs[layout.array].describe_unknown(layout.columns):
            raise UnknownFieldError(f"{unknown} in {layout.table}.{layout.array}")

    def decode_sections(
        self, sections: Sequence[Section], read_layout: Callable[[int], Layout]
    ) -> list[Any]:
        """Return each array, concatenated over the rows that `sections` came from."""
        layouts: dict[str, dict[int, Columns]] = {name: {} for name in self._codecs}
        sections_by_name: dict[str, list[Section]] = {name: [] for name in self._codecs}
        sections_by_number = {}
        for number in set(map(_get_number, sections)):
            self.check_layout(layout := read_layout(number))
            layouts[layout.array][number] = layout.columns
            sections_by_number[number] = sections_by_name[layout.array]
        for section in sections:
            sections_by_number[section.layout_number].append(section)
        try:
            return [
                codec.decode_sections(sections_by_name[name], layouts[name])
                for name, codec in self._codecs.items()
            ]
        except (TypeError, ValueError) as error:
            raise sqlite3.DatabaseError(f"a row of {self.table} is damaged: {error}") from None


def measure_size(*arrays: Array | Sequence[str]) -> int:
    """Return roughly the bytes in memory. These, and not the stored bytes, bound a read's work."""
    return sum(
        values.nbytes if isinstance(values, np.ndarray) else len("".join(values))
        for values in arrays
    )


def _intern_layout(connection: sqlite3.Connection, layout_blob: bytes) -> int:
    """Return the layout's number. A cache would outlive a transaction that is rolled back."""
    select = "SELECT number FROM layouts WHERE layout = ?"
    insert = "INSERT INTO layouts VALUES (NULL, ?) RETURNING number"
    [[number]] = (
        connection.execute(select, [layout_blob]).fetchall()
        or connection.execute(insert, [layout_blob]).fetchall()
    )
    return int(number)


@lru_cache(_CACHE_SIZE)
def _encode_layout(table: str, array: str, columns: Columns) -> bytes:
    blob = encode_blob(Layout(table, array, columns))
    parse_layout(strip_checksum(blob))  # Raises if a column has a type that cannot be read back.
    return blob


@lru_cache(_CACHE_SIZE)
def _build_stored_dtype(columns: Columns) -> np.dtype[Any]:
    return np.dtype([(name, f"<{code}") for name, code in columns or ()])
