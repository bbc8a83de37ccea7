"""Every player's current points: the last values in the results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.results.block import ResultBlock

_STORED_FIELDS = [
    ("last_sequence", "i8"),  # Of the player's latest result. Only a main track has it.
    ("player", "i4"),
    ("mode", "i4"),  # An index into `PointsTable.labels`.
    ("points", "i4"),
    ("is_placed", "?"),
    ("is_from_seed", "?"),  # Nothing has changed `points` since a seed set them.
]
STORED_TRACK = np.dtype(_STORED_FIELDS)
_TRACK = np.dtype([*_STORED_FIELDS, ("next_track", "i4")], align=True)
"""One player's points in one mode. The **main track**, of mode 0, follows all their games."""

_PREFETCH_DISTANCE = 16


class Tracks(NamedTuple):
    """A table as kernels see it. Index 0 of `records` is an empty track, which means none."""

    records: Array
    main_indexes: Array
    """By player. `next_track` links the main track to those of the player's modes."""
    size: Array
    """Its one element is the number of `records` in use."""


_NO_TRACKS = Tracks(np.zeros(1, _TRACK), np.zeros(0, np.int32), np.ones(1, np.int64))


class PointsTable:
    def __init__(self, source: PointsTable | None = None) -> None:
        """Start as a copy of `source`, or empty."""
        self.labels: list[str] = list(source.labels) if source else [""]
        """Unlike the ledger's mode numbers, an index here is never given to another label."""
        self.next_sequence: int = source.next_sequence if source else 1
        self._label_indexes = {label: index for index, label in enumerate(self.labels)}
        records, main_indexes, size = source.tracks if source else _NO_TRACKS
        self._records = GrowableArray.from_array(records[: size[0]])
        self._main_indexes = GrowableArray.from_array(main_indexes)
        self._size = size.copy()

    @property
    def tracks(self) -> Tracks:
        return Tracks(self._records.values, self._main_indexes.values, self._size)

    def reserve_tracks(self, players: Array) -> Tracks:
        """Return `tracks`, with capacity for a main track and one other for each of `players`."""
        self._main_indexes.grow_to(int(players.max(initial=-1)) + 1)
        self._records.grow_to(int(self._size[0]) + 2 * len(players))
        return self.tracks

    def assign_modes(self, labels: Sequence[str]) -> Array:
        """Return the index of each label, adding those that are new."""
        indexes = self._label_indexes
        if not indexes.keys() >= set(labels):
            for label in labels:
                indexes.setdefault(label, len(indexes))
            self.labels = list(indexes)
        return np.fromiter(map(indexes.__getitem__, labels), np.int32, len(labels))

    def find_modes(self, labels: Sequence[str]) -> Array:
        """Return the index of each label, or -1 if it has no tracks."""
        return np.array([self._label_indexes.get(label, -1) for label in labels], np.int32)

    def read_tracks(self, players: Array, label: str = "") -> Array:
        """Return a copy of each player's track in one mode. A missing one is all zeros."""
        indexes, [mode] = np.empty(len(players), np.int64), self.find_modes([label]).tolist()
        _find_tracks(self.tracks, players.astype(np.int64), mode, indexes)
        return self._records.values.take(indexes)

    def list_tracks(self, players: range) -> Array:
        """Return a copy of every track of `players`."""
        records, chunks = self._records.values, [np.zeros(0, _TRACK)]
        indexes = self._main_indexes.values[players.start : players.stop]
        while len(indexes := indexes[indexes > 0]):
            chunks.append(records.take(indexes))
            indexes = chunks[-1]["next_track"]
        return np.concatenate(chunks)

    def apply_results(self, block: ResultBlock) -> None:
        """Take the values that `block` stores. Applying earlier results again is harmless,
        provided that all those after them follow."""
        tracks = self.reserve_tracks(block.entries["player"])
        _apply_results(tracks, self.assign_modes(block.modes), block.first_sequence, *block.arrays)
        self.next_sequence = block.next_sequence

    def export_tracks(self) -> Array:
        """Return `STORED_TRACK` records. A track keeps its position in every later export."""
        return self._records.values[1 : self._size[0]][list(STORED_TRACK.names or ())].astype(
            STORED_TRACK
        )

    def import_tracks(self, labels: Sequence[str], stored: Array) -> None:
        """The `mode` of each `STORED_TRACK` record is an index into `labels`."""
        _import_tracks(self.reserve_tracks(stored["player"]), self.assign_modes(labels), stored)


@inline_kernel
def find_track(tracks: Tracks, player: int, mode: int) -> int:
    """Return the track's index, or 0 if there is none."""
    index: int = tracks.main_indexes[player] if player < len(tracks.main_indexes) else 0
    while index and tracks.records[index].mode != mode:
        index = tracks.records[index].next_track
    return index


@inline_kernel
def ensure_track(tracks: Tracks, player: int, mode: int) -> int:
    """Return the track's index, creating it and the player's main track if necessary."""
    if not tracks.main_indexes[player]:
        tracks.main_indexes[player] = _append_track(tracks, player, 0)
    index = find_track(tracks, player, mode)
    if not index:
        index, main = (
            _append_track(tracks, player, mode),
            tracks.records[tracks.main_indexes[player]],
        )
        tracks.records[index].next_track, main.next_track = main.next_track, index
    return index


@inline_kernel
def prefetch_track(tracks: Tracks, entries: Array, index: int) -> None:
    """Start loading the main track of a later entry than `index`."""
    player = entries[min(index + _PREFETCH_DISTANCE, len(entries) - 1)].player
    prefetch(tracks.records, tracks.main_indexes[player])


@inline_kernel
def _append_track(tracks: Tracks, player: int, mode: int) -> int:
    index: int = tracks.size[0]
    tracks.size[0] += 1
    tracks.records[index].player, tracks.records[index].mode = player, mode
    return index


@kernel
def _find_tracks(tracks: Tracks, players: Array, mode: int, indexes: Array) -> None:
    for position in range(len(players)):
        indexes[position] = find_track(tracks, players[position], mode)


@kernel
def _import_tracks(tracks: Tracks, modes: Array, stored: Array) -> None:
    for source in stored:
        track = tracks.records[ensure_track(tracks, source.player, modes[source.mode])]
        track.points, track.is_placed = source.points, source.is_placed
        track.last_sequence, track.is_from_seed = source.last_sequence, source.is_from_seed


@kernel
def _apply_results(
    tracks: Tracks,
    modes: Array,
    first_sequence: int,
    results: Array,
    teams: Array,
    entries: Array,
    main_changes: Array,
    mode_changes: Array,
) -> None:
    first_team = start = 0
    for position in range(len(results)):
        result, stop = results[position], start
        for team in teams[first_team : first_team + result.team_count]:
            stop += team.entry_count
        for index in range(start, stop):
            prefetch_track(tracks, entries, index)
            if entries[index].is_anonymous:
                continue
            main = tracks.records[ensure_track(tracks, entries[index].player, 0)]
            main.last_sequence = first_sequence + position
            main.is_from_seed = result.is_seed or (
                main.is_from_seed and not main_changes[index].change
            )
            _copy_points(main_changes[index], main)
            if modes[position]:
                track = tracks.records[ensure_track(tracks, main.player, modes[position])]
                _copy_points(mode_changes[index], track)
        first_team, start = first_team + result.team_count, stop


@inline_kernel
def _copy_points(source: Any, target: Any) -> None:
    target.points, target.is_placed = source.points, source.is_placed
