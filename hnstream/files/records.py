"""Split files and request bodies into records, each of which is the JSON of one message."""

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from hnstream.messages import limits

_GZIP_MAGIC = b"\x1f\x8b"
_PEEK_BYTES = 64
_MAX_LINE_BYTES = limits.MAX_MESSAGE_BYTES + len(BOM_UTF8) + len(b"\r\n")


class MalformedFileError(Exception):
    """An error that stops the reading of a whole file, as opposed to rejecting one record."""


class InputRecord(NamedTuple):
    line_number: int
    """Starts at 1. In a JSON array, it is the element's position."""
    value: bytes
    """The JSON of one message, not yet validated. Empty if `error` is set."""
    error: str | None = None
    """The reason why the input could not be converted to JSON."""

    @classmethod
    def from_error(cls, line_number: int, error: str) -> InputRecord:
        return cls(line_number, b"", error)


def read_records(
    stream: io.BufferedReader,
    fallback_reader: Callable[[io.BufferedReader], Iterable[InputRecord]] | None = None,
) -> Iterator[InputRecord]:
    """Yield the records of JSON Lines or of a JSON array, plain or gzipped.

    Any other content is passed to `fallback_reader`, or by default split into one record per line.
    Raises MalformedFileError.
    """
    with open_decompressed(stream) as content:
        first_byte = peek_first_byte(content)
        if first_byte == b"[":
            yield from _split_array(content.read())
        elif first_byte in (b"{", b"") or fallback_reader is None:
            yield from _split_lines(content)
        else:
            yield from fallback_reader(content)


@contextmanager
def open_decompressed(stream: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Decompress a gzipped `stream`, and convert I/O and gzip errors to MalformedFileError."""
    try:
        if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
        yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise MalformedFileError(str(error)) from None


def peek_first_byte(stream: io.BufferedReader) -> bytes:
    """Return the first buffered byte after any byte order mark and whitespace, or `b""`."""
    return stream.peek(_PEEK_BYTES).removeprefix(BOM_UTF8).lstrip()[:1]


def _split_array(content: bytes) -> Iterator[InputRecord]:
    try:
        values = msgspec.json.decode(content.removeprefix(BOM_UTF8), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise MalformedFileError(f"the JSON array is malformed: {error}") from None
    return (InputRecord(position, bytes(value)) for position, value in enumerate(values, 1))


def _split_lines(stream: io.BufferedIOBase) -> Iterator[InputRecord]:
    """Yield each non-blank line.

    To bound memory, an oversized line is truncated. It still exceeds `MAX_MESSAGE_BYTES`, so
    decoding rejects it.
    """
    lines = iter(lambda: stream.readline(_MAX_LINE_BYTES), b"")
    for line_number, line in enumerate(lines, 1):
        last_chunk = line
        while len(last_chunk) == _MAX_LINE_BYTES and not last_chunk.endswith(b"\n"):
            last_chunk = stream.readline(_MAX_LINE_BYTES)
        line = line.removeprefix(BOM_UTF8)
        if line and not line.isspace():
            yield InputRecord(line_number, line.rstrip(b"\r\n"))
