"""NumPy helpers shared by all layers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

# Untouched pages use no physical memory, so a large growth factor only saves copies.
_GROWTH_FACTOR = 4


def copy_records(records: Array) -> Array:
    """Copy a contiguous structured array as bytes, ten times as fast as NumPy copies by field."""
    return records.view(np.uint8).copy().view(records.dtype)


def sort_unique(values: Array) -> Array:
    """Return the distinct `values`, sorted. `np.unique` hashes, and takes a second per million."""
    ordered, is_first = np.sort(values), np.ones(len(values), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def drop_duplicates(values: Array) -> Array:
    """Return the distinct `values` in order of first occurrence."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


class GrowableArray:
    """An array with amortised appends.

    Growing never invalidates an earlier view of `values`. A view of elements that are no longer
    written is therefore an immutable snapshot, which costs nothing to take.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self._buffer: Array = np.zeros(64, dtype)
        self.values = self._buffer[:0]

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def from_array(cls, values: Array) -> GrowableArray:
        """Copy `values` into a new array with spare capacity."""
        array = cls(values.dtype)
        array._reallocate(_GROWTH_FACTOR * len(values))
        array.extend(values)
        return array

    def has_capacity(self, size: int) -> bool:
        return size <= len(self._buffer)

    def reserve_capacity(self, size: int) -> None:
        """Ensure that growing to `size` copies nothing. Other threads may read meanwhile."""
        if not self.has_capacity(size):
            self._reallocate(max(2 * size, _GROWTH_FACTOR * len(self)))

    def grow_to(self, size: int) -> None:
        """Append elements until the length is at least `size`. They are zero unless staged."""
        self.reserve_capacity(size)
        if size > len(self.values):
            self.values = self._buffer[:size]

    def stage_values(self, values: Array) -> Array:
        """Write `values` past the end, and return a view that includes them. The length stays."""
        start, stop = len(self.values), len(self.values) + len(values)
        self.reserve_capacity(stop)
        self._buffer[start:stop].view(np.uint8)[:] = values.view(np.uint8)
        return self._buffer[:stop]

    def extend(self, values: Array) -> None:
        self.values = self.stage_values(values)

    def _reallocate(self, capacity: int) -> None:
        buffer = np.zeros(capacity, self._buffer.dtype)
        buffer[: len(self)].view(np.uint8)[:] = self.values.view(np.uint8)
        self._buffer, self.values = buffer, buffer[: len(self)]
