"""What remains to be published. It holds players and not updates, so a backlog coalesces."""

import asyncio
from collections import deque
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray, sort_unique

NO_PLAYERS = np.empty(0, np.int64)

_MAX_TIMED_BATCHES = 10_000


class ChangeSet(NamedTuple):
    players: Array
    erased_ids: list[str]
    arrival_times: list[Array]
    """Of the games that caused the changes, by batch."""


class PlayerSet:
    """A set of player numbers, whose costs do not depend on the size of the pool."""

    def __init__(self) -> None:
        self._member_mask = GrowableArray(np.bool_)
        self._chunks: list[Array] = []

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def add_players(self, players: Array) -> None:
        self._member_mask.grow_to(int(players.max(initial=-1)) + 1)
        if len(new_players := players[~self._member_mask.values[players]]):
            self._member_mask.values[new_players] = True
            self._chunks.append(new_players)

    def drain_players(self) -> Array:
        """Remove and return all members, sorted."""
        players, self._chunks = sort_unique(np.concatenate([NO_PLAYERS, *self._chunks])), []
        self._member_mask.values[players] = False
        return players


class Outbox:
    """Ingestion adds changed players. A solve may change anyone, so it requests a
    **reconciliation**: a comparison of every rating with its published value."""

    def __init__(self) -> None:
        self.has_changes = asyncio.Event()
        self.is_reconciled = False
        """Whether Redis reflects the last solve."""
        self._requested_tolerance: float | None = None
        self._players = PlayerSet()
        self._erased_ids: list[str] = []
        self._arrival_times = deque[Array](maxlen=_MAX_TIMED_BATCHES)

    def add_changes(self, players: Array, erased_ids: list[str], arrival_times: Array) -> None:
        self._players.add_players(players)
        self._erased_ids += erased_ids
        self._arrival_times.append(arrival_times)
        self.has_changes.set()

    def drain_changes(self) -> ChangeSet:
        changes = ChangeSet(self._players.drain_players(), self._erased_ids, [*self._arrival_times])
        self._erased_ids = []
        self._arrival_times.clear()
        self.has_changes.clear()
        return changes

    def request_reconciliation(self, tolerance_points: float) -> None:
        """Have every rating republished that differs by more than `tolerance_points`."""
        self._requested_tolerance, self.is_reconciled = tolerance_points, False
        self.has_changes.set()

    def pop_reconciliation_request(self) -> float | None:
        """Return the requested tolerance, or None if there is no request."""
        tolerance, self._requested_tolerance = self._requested_tolerance, None
        return tolerance

    def mark_reconciled(self) -> None:
        """This has no effect if another request has arrived."""
        self.is_reconciled = self._requested_tolerance is None
