"""Detect player ids in an operation's free-text `reason`, so that an erasure can delete it.

An id matches only at token boundaries: 7 is in "player7" but not in "1734", and ann is in "ann's"
but not in "banned".
"""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from hnstream.arrays import Array
from hnstream.history.batch import OperationRecord, list_named_players
from hnstream.messages import limits

_TOKEN = re.compile("[A-Za-z]+|[0-9]+|.", re.DOTALL)
_ID_HASH_BITS = 22
_BUCKET_COUNT = 2**16


class ErasedIdFilter:
    """Finds the few substrings of a reason that may be erased ids, by a short keyed hash.

    A reason has up to 256 candidates per character, which is too many to compute digests for. The
    hash is the top bits of a weighted sum of code points, so one cumulative sum gives all those
    that share a start. The journal stores it, so the formula is part of the journal's format.
    """

    def __init__(self, secret: bytes) -> None:
        key_stream = hashlib.shake_256(secret).digest(4 * limits.MAX_ID_LENGTH)
        self._weights = np.frombuffer(key_stream, "<u4")
        self._id_hashes: dict[int, int | None] = {}
        self._unknown_hash_count = 0
        self._is_erased_hash: Array | None = None

    def compute_id_hash(self, player_id: str) -> int:
        return int(self._hash_prefixes(_encode_code_points(player_id))[-1])

    def get_id_hash(self, player: int) -> int | None:
        return self._id_hashes.get(player)

    def add_player(self, player: int, id_hash: int | None) -> None:
        """While any player has no `id_hash`, every substring is a candidate."""
        if self.get_id_hash(player) is not None:
            return
        self._unknown_hash_count += (id_hash is None) - (player in self._id_hashes)
        self._id_hashes[player] = id_hash
        if id_hash is not None:
            if self._is_erased_hash is None:
                self._is_erased_hash = np.zeros(2**_ID_HASH_BITS, bool)
            self._is_erased_hash[id_hash] = True

    def iterate_candidate_ids(self, reason: str) -> Iterator[str]:
        """Yield a superset of the erased ids that `reason` mentions."""
        if self._unknown_hash_count:
            yield from _iterate_token_spans(reason)
        elif self._is_erased_hash is not None:
            width = min(len(reason), limits.MAX_ID_LENGTH)
            boundaries = np.array(_find_token_boundaries(reason))
            starts = boundaries[:-1]
            code_points = _encode_code_points(reason.ljust(len(reason) + width))
            hashes = self._hash_prefixes(_take_windows(code_points, starts, width))
            is_match = self._is_erased_hash.take(hashes)
            if not is_match.any():
                return
            is_boundary = np.zeros(len(code_points), bool)
            is_boundary[boundaries] = True
            is_match &= _take_windows(is_boundary, starts + 1, width)
            for row, last_offset in np.argwhere(is_match).tolist():
                yield reason[starts[row] : starts[row] + last_offset + 1]

    def _hash_prefixes(self, code_points: Array) -> Array:
        terms = code_points * self._weights[: code_points.shape[-1]]
        hashes: Array = terms.cumsum(-1, np.uint32) >> (32 - _ID_HASH_BITS)
        return hashes


class ReasonIndex:
    """An inverted index of a growing list of operations. It is brought up to date by a search."""

    def __init__(self, operations: Sequence[OperationRecord]) -> None:
        self._operations, self._indexed_count = operations, 0
        self._buckets = defaultdict[int, array[int]](lambda: array("I"))

    def find_operations(self, player: int, player_id: str | None) -> set[int]:
        """Return the indexes of those with a reason that are about `player` or mention the id."""
        self._index_new_operations()
        operations = self._operations
        found = {
            index
            for index in self._find_candidates([player])
            if operations[index].reason and player in list_named_players(operations[index])
        }
        if player_id:
            candidates = self._find_candidates(_TOKEN.findall(player_id))
            found.update(i for i in candidates if _mentions_id(operations[i].reason, player_id))
        return found

    def _find_candidates(self, terms: Iterable[str | int]) -> Sequence[int]:
        return min((self._buckets.get(hash(term) % _BUCKET_COUNT, ()) for term in terms), key=len)

    def _index_new_operations(self) -> None:
        for index in range(self._indexed_count, len(self._operations)):
            if reason := (record := self._operations[index]).reason:
                terms = {*list_named_players(record), *_TOKEN.findall(reason)}
                for term in terms:
                    self._buckets[hash(term) % _BUCKET_COUNT].append(index)
        self._indexed_count = len(self._operations)


def _mentions_id(reason: str | None, player_id: str) -> bool:
    if reason is None or player_id not in reason:
        return False
    boundaries = set(_find_token_boundaries(reason))
    return any(
        reason.startswith(player_id, start) and start + len(player_id) in boundaries
        for start in boundaries
    )


def _iterate_token_spans(reason: str) -> Iterator[str]:
    boundaries = _find_token_boundaries(reason)
    for next_index, start in enumerate(boundaries, 1):
        for stop in boundaries[next_index:]:
            if stop - start > limits.MAX_ID_LENGTH:
                break
            yield reason[start:stop]


def _find_token_boundaries(reason: str) -> list[int]:
    return list(accumulate(map(len, _TOKEN.findall(reason)), initial=0))


def _take_windows(values: Array, starts: Array, width: int) -> Array:
    """`sliding_window_view` takes longer to check its arguments than a short reason to hash."""
    shape = len(values) - width + 1, width
    windows: Array = np.ndarray(shape, values.dtype, values, 0, values.strides * 2)[starts]
    return windows


def _encode_code_points(text: str) -> Array:
    """Each is offset by 1, so that a trailing NUL changes the hash."""
    code_points: Array = np.frombuffer(text.encode("utf-32-le"), "<u4") + 1
    return code_points
