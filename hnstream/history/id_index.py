"""An open-addressing hash table from ids to numbers, queried a batch at a time.

A lookup in a dict of a million ids costs four cache misses, which was a third of the cost of a
game. This table prefetches across the batch and needs no Python object per id: a key is the id's
JSON encoding without quotes, so 7 and "7" are the same key.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import json

from hnstream.arrays import Array, GrowableArray
from hnstream.jit import inline_kernel, kernel, prefetch

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_SPAN = np.dtype([("start", "i8"), ("stop", "i8")])

Key = str | int | bytes


class _EncodedKeys(NamedTuple):
    text: Array
    spans: Array
    """The byte range of each key in `text`."""


class IdIndex:
    """Numbers keys from 0 in order of insertion. It is not thread-safe.

    A slot holds a number plus 1, or 0 if it is empty.
    """

    def __init__(self) -> None:
        self._text, self._spans = GrowableArray(np.uint8), GrowableArray(_SPAN)
        self._keys = _EncodedKeys(self._text.values, self._spans.values)
        self._slots = np.zeros(64, np.int32)
        # A secret seed prevents ids from being chosen to collide.
        self._seed = np.uint64(secrets.randbits(64))

    def find_numbers(self, keys: Sequence[Key]) -> Array:
        """Return the number of each key, or -1 for an absent key."""
        numbers = np.empty(len(keys), np.int32)
        _find_numbers(self._slots, self._keys, self._seed, _encode_keys(keys), numbers)
        return numbers

    def extend(self, keys: Sequence[Key]) -> None:
        first_number = len(self._spans)
        self._spans.grow_to(first_number + len(keys))
        self._store_keys(first_number, keys)

    def replace_key(self, number: int, key: Key) -> None:
        """Give `number` a new key. The old key's slot stays occupied, but no longer matches."""
        self._store_keys(number, [key])

    def _store_keys(self, first_number: int, keys: Sequence[Key]) -> None:
        encoded = _encode_keys(keys)
        _compute_spans(encoded)
        encoded.spans.view(np.int64)[:] += len(self._text)
        self._text.extend(encoded.text)
        self._keys = _EncodedKeys(self._text.values, self._spans.values)
        start, stop = first_number, first_number + len(keys)
        self._spans.values[start:stop] = encoded.spans
        # A replaced number occupies two slots, and a third of all slots must stay empty.
        if 3 * len(self._spans) > len(self._slots):
            start, stop = 0, len(self._spans)
            self._slots = np.zeros(1 << (4 * stop).bit_length(), np.int32)
        _insert_numbers(self._slots, self._keys, self._seed, start, stop)


def _encode_keys(keys: Sequence[Key]) -> _EncodedKeys:
    """Encode `keys` as one JSON array. `_compute_spans` fills in the spans."""
    text = np.frombuffer(bytearray(json.encode(keys)), np.uint8)
    return _EncodedKeys(text, np.empty(len(keys), _SPAN))


@kernel
def _compute_spans(keys: _EncodedKeys) -> None:
    text, offset = keys.text, 1
    for span in keys.spans:
        if text[offset] == _QUOTE:
            span.start = offset = offset + 1
            while text[offset] != _QUOTE:
                offset += 1 + (text[offset] == _BACKSLASH)
            span.stop, offset = offset, offset + 2
        else:
            span.start = offset
            while text[offset] != _COMMA and offset < len(text) - 1:
                offset += 1
            span.stop, offset = offset, offset + 1


@inline_kernel
def _hash_to_slot(slots: Array, keys: _EncodedKeys, index: int, seed: np.uint64) -> int:
    bits = seed
    for offset in range(keys.spans[index].start, keys.spans[index].stop):
        bits = (bits ^ keys.text[offset]) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return int(np.int64(bits >> np.uint64(1)) & (len(slots) - 1))


@kernel
def _insert_numbers(
    slots: Array, keys: _EncodedKeys, seed: np.uint64, start: int, stop: int
) -> None:
    for number in range(start, stop):
        slot = _hash_to_slot(slots, keys, number, seed)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number + 1


@kernel
def _find_numbers(
    slots: Array, keys: _EncodedKeys, seed: np.uint64, queries: _EncodedKeys, numbers: Array
) -> None:
    _compute_spans(queries)
    # Until its lookup is done, each element of `numbers` holds the query's first slot.
    for index in range(len(numbers)):
        numbers[index] = _hash_to_slot(slots, queries, index, seed)
    last = len(numbers) - 1
    for index in range(len(numbers)):
        # A lookup is three dependent loads: slot, span, text. Prefetch each for a later query.
        prefetch(slots, numbers[min(index + 24, last)])
        prefetch(keys.spans, slots[numbers[min(index + 16, last)]] - 1)
        upcoming = slots[numbers[min(index + 8, last)]] - 1
        if upcoming >= 0:
            prefetch(keys.text, keys.spans[upcoming].start)
        slot = numbers[index]
        while slots[slot] and not _is_equal(keys, slots[slot] - 1, queries, index):
            slot = (slot + 1) & (len(slots) - 1)
        numbers[index] = slots[slot] - 1


@inline_kernel
def _is_equal(keys: _EncodedKeys, number: int, queries: _EncodedKeys, index: int) -> bool:
    key, query = keys.spans[number], queries.spans[index]
    if key.stop - key.start != query.stop - query.start:
        return False
    differences = 0
    for offset in range(key.stop - key.start):
        differences |= keys.text[key.start + offset] ^ queries.text[query.start + offset]
    return not differences
