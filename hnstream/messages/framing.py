"""Find the messages in a request body, without creating an object for each or holding the GIL."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import msgspec
import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.messages import limits

_QUOTE, _BACKSLASH, _COMMA, _NEWLINE, _SPACE = b'"\\,\n '
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_BOM_BYTES = tuple(BOM_UTF8)
_PEEK_BYTES = 64
_MALFORMED = -1

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


class TooManyMessagesError(ValueError):
    """A body has more than `MAX_REQUEST_MESSAGES`."""


class FramedBody:
    """One JSON message, a JSON array or JSON Lines. The constructor may run in any thread."""

    def __init__(self, body: bytearray) -> None:
        """Raises TooManyMessagesError, or ValueError for a malformed array."""
        self._body = body
        start = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
        is_array = body[start : start + _PEEK_BYTES].lstrip().startswith(b"[")
        if not is_array and self._is_single_message(start):
            self._spans = np.array([[start, len(body)]], np.int32)
            return
        spans = np.empty((min(len(body), limits.MAX_REQUEST_MESSAGES) + 1, 2), np.int32)
        span_count = _find_spans(np.frombuffer(body, np.uint8), start, is_array, spans)
        if span_count > limits.MAX_REQUEST_MESSAGES:
            limit = limits.MAX_REQUEST_MESSAGES
            raise TooManyMessagesError(f"the body has over {limit:,} messages")
        if span_count == _MALFORMED:
            raise ValueError("the JSON array is malformed: it is not closed, or text follows it")
        self._spans = spans[:span_count]
        if is_array:
            self._check_elements()

    def __len__(self) -> int:
        return len(self._spans)

    def read_records(self, first_index: int, max_count: int, max_bytes: int) -> list[bytearray]:
        """Return up to `max_count` records, ending with the one that reaches `max_bytes`.

        An oversized record is truncated to a size that decoding still rejects.
        """
        spans = self._spans[first_index : first_index + max_count]
        spans = spans[: spans[:, 1].searchsorted(spans[0, 0] + max_bytes) + 1].copy()
        np.minimum(spans[:, 1], spans[:, 0] + limits.MAX_MESSAGE_BYTES + 1, out=spans[:, 1])
        body = self._body
        return [body[start:stop] for start, stop in spans.tolist()]

    def _is_single_message(self, start: int) -> bool:
        if len(self._body) - start > limits.MAX_MESSAGE_BYTES:
            return False
        try:
            _check_syntax(self._body[start:])
        except msgspec.DecodeError, RecursionError:
            return False
        return True

    def _check_elements(self) -> None:
        for index, record in enumerate(self._iterate_records()):
            try:
                if len(record) <= limits.MAX_MESSAGE_BYTES:
                    _check_syntax(record)
            except (msgspec.DecodeError, RecursionError) as error:
                raise ValueError(f"the JSON array is malformed at index {index}: {error}") from None

    def _iterate_records(self) -> Iterator[bytearray]:
        index = 0
        while index < len(self):
            yield from (records := self.read_records(index, 10_000, limits.MAX_MESSAGE_BYTES))
            index += len(records)


@kernel
def _find_spans(text: Array, start: int, is_array: bool, spans: Array) -> int:
    """Fill `spans` with byte ranges until it is full. Return their count, or `_MALFORMED`."""
    return _find_elements(text, start, spans) if is_array else _find_lines(text, start, spans)


@inline_kernel
def _find_lines(text: Array, start: int, spans: Array) -> int:
    span_count, offset = 0, _skip_whitespace(text, start)
    while span_count < len(spans) and offset < len(text):
        if _has_byte_order_mark(text, offset):  # Concatenated files may each begin with one.
            offset += len(_BOM_BYTES)
        else:
            spans[span_count, 0] = offset
            while offset < len(text) and text[offset] != _NEWLINE:
                offset += 1
            spans[span_count, 1] = offset
            span_count += 1
        offset = _skip_whitespace(text, offset)
    return span_count


@inline_kernel
def _find_elements(text: Array, start: int, spans: Array) -> int:
    """This follows only strings and brackets, so each element's syntax remains to be checked."""
    offset = start = _skip_whitespace(text, _skip_whitespace(text, start) + 1)
    span_count = depth = 0
    while offset < len(text):
        byte = text[offset]
        if byte == _QUOTE:
            offset += 1
            while offset < len(text) and text[offset] != _QUOTE:
                offset += 1 + (text[offset] == _BACKSLASH)
        elif depth == 0 and (byte == _COMMA or byte == _CLOSE_ARRAY):  # noqa: SIM109
            if span_count or offset > start or byte == _COMMA:
                spans[span_count, 0], spans[span_count, 1] = start, offset
                span_count, start = span_count + 1, offset + 1
            if span_count == len(spans):
                return span_count
            if byte == _CLOSE_ARRAY:
                return span_count if _skip_whitespace(text, offset + 1) == len(text) else _MALFORMED
        else:
            depth += int(byte == _OPEN_ARRAY) + int(byte == _OPEN_OBJECT)
            depth -= int(byte == _CLOSE_ARRAY) + int(byte == _CLOSE_OBJECT)
        offset += 1
    return _MALFORMED


@inline_kernel
def _has_byte_order_mark(text: Array, offset: int) -> bool:
    if offset + len(_BOM_BYTES) > len(text):
        return False
    return (text[offset], text[offset + 1], text[offset + 2]) == _BOM_BYTES


@inline_kernel
def _skip_whitespace(text: Array, offset: int) -> int:
    while offset < len(text) and (text[offset] == _SPACE or 9 <= text[offset] <= 13):
        offset += 1
    return offset
