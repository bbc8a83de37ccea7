"""Consecutive results as flat record arrays. They refer to players by number, and never by id."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array


class ResultKind(IntEnum):
    """The journal stores these values. The lower-case name is the `type` that users see."""

    RATED = 0
    CORRECTED = 1
    VOIDED = 2
    UNVOIDED = 3
    ADJUSTED = 4
    MERGED = 5
    UNMERGED = 6
    SEASON = 7

    @property
    def has_game(self) -> bool:
        return self <= ResultKind.UNVOIDED


RESULT = np.dtype(
    [
        ("time", "f8"),
        ("game_number", "i8"),  # Of the revision. Valid if the kind has a game.
        ("revision", "i8"),
        ("previous_sequence", "i8"),  # Of the same game's previous result, or 0.
        ("next_player", "i4"),  # Where an unfinished season reset continues, or 0.
        ("team_count", "i4"),
        ("kind", "u1"),
        ("is_seed", "?"),
        ("predates_results", "?"),  # The game was rated by a version that stored no results.
    ]
)
RESULT_TEAM = np.dtype(
    [
        ("rank", "f4"),  # NaN if these players are not a team of the game.
        ("win", "f4"),  # 0 if the game was not predicted.
        ("outcome", "f4"),
        ("entry_count", "i4"),
    ]
)
ENTRY = np.dtype(
    [
        ("previous_sequence", "i8"),  # Of the same player's previous result, or 0.
        ("player", "i4"),
        ("rating", "f4"),
        ("rating_change", "f4"),
        ("stats_change", "f4"),  # The part of `rating_change` that came from statistics.
        ("weight", "f4"),  # How much the game counted for the player.
        ("has_quit", "?"),
        ("is_anonymous", "?"),  # A merged id, in a game that its account also played.
    ]
)
"""One player in one result."""
POINTS_CHANGE = np.dtype(
    [
        ("points", "i4"),  # The value afterwards. Until `is_placed`, the sum of adjustments.
        ("change", "i4"),
        ("earlier_change", "i2"),  # The net change from the same game's earlier results.
        ("withheld_change", "i2"),  # What an unvoid would add.
        ("is_placed", "?"),
        ("is_placement", "?"),  # `points` and `is_placed` do not follow from the last ones.
    ]
)


class ResultBlock(NamedTuple):
    """A result owns the next `team_count` teams, and a team the next `entry_count` entries."""

    first_sequence: int
    subjects: list[str]
    """By result: the game's id, the adjustment's id, the season's name, or the empty string."""
    modes: list[str]
    """By result. The empty string means none."""
    results: Array
    teams: Array
    entries: Array
    main_changes: Array
    """By entry, for the points across all modes."""
    mode_changes: Array
    """By entry, for the points in the result's mode. All zero if it has none."""

    @classmethod
    def create_empty(cls, first_sequence: int) -> ResultBlock:
        dtypes = RESULT, RESULT_TEAM, ENTRY, POINTS_CHANGE, POINTS_CHANGE
        return cls(first_sequence, [], [], *(np.zeros(0, dtype) for dtype in dtypes))

    @classmethod
    def join_blocks(cls, blocks: Sequence[ResultBlock]) -> ResultBlock:
        """There must be at least one block, and their sequence numbers must be consecutive."""
        if len(blocks) == 1:
            return blocks[0]
        first_sequences, subjects, modes, *arrays = zip(*blocks, strict=True)
        return cls(
            first_sequences[0],
            [*chunk for chunk in subjects],
            [*chunk for chunk in modes],
            *(np.frombuffer(bytearray().join(chunks), chunks[0].dtype) for chunks in arrays),
        )

    @property
    def next_sequence(self) -> int:
        return self.first_sequence + len(self.subjects)

    @property
    def own_changes(self) -> Array:
        """For results that all have the same mode, the changes in that mode."""
        return self.mode_changes if self.modes[0] else self.main_changes

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.results, self.teams, self.entries, self.main_changes, self.mode_changes

    def count_entries(self) -> Array:
        """Return the number of entries of each result."""
        entry_ends = np.r_[0, self.teams["entry_count"].cumsum()]
        counts: Array = np.diff(entry_ends[self.results["team_count"].cumsum()], prepend=0)
        return counts

    def slice_results(self, start_sequence: int, stop_sequence: int) -> ResultBlock:
        """Return views of those results of the range that this block has."""
        start = min(max(start_sequence - self.first_sequence, 0), len(self.subjects))
        stop = max(stop_sequence - self.first_sequence, start)
        if start == 0 and stop >= len(self.subjects):
            return self
        teams = _slice_owned(self.results["team_count"], slice(start, stop))
        entries = _slice_owned(self.teams["entry_count"], teams)
        return ResultBlock(
            self.first_sequence + start,
            self.subjects[start:stop],
            self.modes[start:stop],
            self.results[start:stop],
            self.teams[teams],
            self.entries[entries],
            self.main_changes[entries],
            self.mode_changes[entries],
        )


def _slice_owned(counts: Array, owners: slice) -> slice:
    start = int(counts[: owners.start].sum())
    return slice(start, start + int(counts[owners].sum()))
