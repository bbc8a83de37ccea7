"""Decide which of two operations with the same conflict key is the later one.

Within a Kafka partition the offset decides. A record that reached Kafka after an HTTP request
follows that request. Otherwise the timestamp decides. An accepted operation's `sent_at` is raised
above that of the one it replaces, so the stored times are always in order.
"""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from hnstream.arrays import GrowableArray
from hnstream.messages.times import SECONDS_PER_DAY

SEED_KEY_PREFIX = "seed "
"""With a player's number, this is the conflict key of their seeds."""

# Kafka's timestamps are whole milliseconds. Within one, the order of reading decides.
_TIE_SECONDS = 0.0005
# An older record is history that is being copied to the topic, and not from a slow clock.
_MAX_SLOW_CLOCK_SECONDS = 2 * SECONDS_PER_DAY
_MAX_SUPERSEDED_POSITIONS = 20_000  # Several fetches' worth.
_SEED_POSITION = np.dtype([("partition_id", "i4"), ("offset", "i8"), ("sent_at", "f8")])


class RecordOrigin(NamedTuple):
    """The Kafka record that a message came from."""

    topic: str
    partition: int
    offset: int
    is_replayed: bool = False
    """If false, the record follows its partition's committed offset."""

    @classmethod
    def for_http_request(cls, caught_up_time: float) -> RecordOrigin:
        """HTTP is a partition with no topic. Its offset is a time in milliseconds, before which
        no record that the pool has yet to read reached Kafka."""
        return cls("", 0, int(1000 * caught_up_time))


_HTTP_ORIGIN = RecordOrigin.for_http_request(0)


class Arrival(NamedTuple):
    time: float
    origin: RecordOrigin | None

    @property
    def is_replayed(self) -> bool:
        return self.origin is not None and self.origin.is_replayed


class OperationPosition(Struct, frozen=True, array_like=True, gc=False):
    """Where an accepted operation was read. The journal stores these fields in this order."""

    topic: str
    partition: int
    conflict_key: str
    offset: int
    sent_at: float


class PositionTable:
    """The position of the last accepted operation of each conflict key, in each partition."""

    def __init__(self) -> None:
        self._partition_ids: dict[tuple[str, int], int] = {}
        self._by_partition = defaultdict[int, dict[str, tuple[int, float]]](dict)
        self._seed_positions = GrowableArray(_SEED_POSITION)
        """By player, in the first partition that seeded them. An import has millions of these."""
        self._superseded = OrderedDict[tuple[int, str, int], float]()
        """The `sent_at` of recently replaced positions, by partition, conflict key and offset."""

    def extend(self, positions: Iterable[OperationPosition]) -> None:
        ids = self._partition_ids
        for topic, partition, conflict_key, offset, sent_at in map(astuple, positions):
            partition_id = ids.setdefault((topic, partition), len(ids) + 1)
            previous = self._replace_position(partition_id, conflict_key, offset, sent_at)
            if previous and topic:
                self._superseded[partition_id, conflict_key, previous[0]] = previous[1]
                if len(self._superseded) > _MAX_SUPERSEDED_POSITIONS:
                    self._superseded.popitem(last=False)

    def find_sent_time(self, origin: RecordOrigin, conflict_key: str) -> float:
        """Return the `sent_at` of a recent operation at that very offset, or minus infinity."""
        offset, sent_at = self.find_position(origin, conflict_key) or (-1, -math.inf)
        partition_id = self._partition_ids.get((origin.topic, origin.partition), 0)
        key = partition_id, conflict_key, origin.offset
        return sent_at if offset == origin.offset else self._superseded.get(key, -math.inf)

    def find_position(self, origin: RecordOrigin, conflict_key: str) -> tuple[int, float] | None:
        """Return the offset and `sent_at`."""
        if not (partition_id := self._partition_ids.get((origin.topic, origin.partition))):
            return None
        player = _parse_seed_key(conflict_key)
        if player is not None and player < len(self._seed_positions):
            stored_id, offset, sent_at = self._seed_positions.values.item(player)
            if stored_id == partition_id:
                return offset, sent_at
        return self._by_partition[partition_id].get(conflict_key)

    def _replace_position(
        self, partition_id: int, conflict_key: str, offset: int, sent_at: float
    ) -> tuple[int, float] | None:
        """Return the previous offset and `sent_at`."""
        if (player := _parse_seed_key(conflict_key)) is not None:
            self._seed_positions.grow_to(player + 1)
            stored = self._seed_positions.values.item(player)
            if stored[0] in (0, partition_id):
                self._seed_positions.values[player] = partition_id, offset, sent_at
                return stored[1:] if stored[0] else None
        positions = self._by_partition[partition_id]
        previous, positions[conflict_key] = positions.get(conflict_key), (offset, sent_at)
        return previous


class OperationSequencer:
    """Orders the operations of one batch, without changing the `committed` positions."""

    def __init__(self, committed: PositionTable) -> None:
        self.new_positions: list[OperationPosition] = []
        self._committed = committed
        self._staged_times: dict[tuple[str, int, str], float] = {}

    def is_already_read(self, conflict_key: str, arrival: Arrival) -> bool:
        """Return whether this record, or a later one of its partition, has been accepted."""
        origin = arrival.origin
        if not (origin and (position := self._committed.find_position(origin, conflict_key))):
            return False
        if origin.is_replayed:
            return origin.offset <= position[0]
        # The last offset is left out, because a decoder may have more messages from that record.
        return origin.offset != position[0] and self.is_redelivered(conflict_key, arrival)

    def is_redelivered(self, conflict_key: str, arrival: Arrival) -> bool:
        """Return whether this very record has been committed, but its offset had not.

        A fetch can take several commits, of which only the last one has the offsets.
        """
        origin = arrival.origin
        if not (origin and origin.topic):
            return False
        return arrival.time <= self._committed.find_sent_time(origin, conflict_key)

    def get_previous_time(self, conflict_key: str, origin: RecordOrigin | None) -> float:
        """Return the `sent_at` of the key's last operation in that partition, or minus infinity."""
        if not origin:
            return -math.inf
        _, sent_at = self._committed.find_position(origin, conflict_key) or (0, -math.inf)
        return self._staged_times.get((origin.topic, origin.partition, conflict_key), sent_at)

    def is_stale(self, conflict_key: str, arrival: Arrival, applied_at: float, now: float) -> bool:
        """Return whether an operation precedes the one that applies, sent at `applied_at`."""
        previous_time = self.get_previous_time(conflict_key, arrival.origin)
        if previous_time >= applied_at:
            return False
        if arrival.is_replayed:
            # A tie is the same operation, from a journal that has no position for it.
            return arrival.time < applied_at + _TIE_SECONDS
        is_redelivery = abs(arrival.time - previous_time) < _TIE_SECONDS
        if not is_redelivery and self._follows_http_request(conflict_key, arrival, applied_at):
            return False
        # An `applied_at` in the future means that the local clock has moved back.
        return arrival.time + _TIE_SECONDS < applied_at <= now

    def append_operation(self, conflict_key: str, arrival: Arrival, applied_at: float) -> float:
        """Record an accepted operation, and return its `sent_at`."""
        sent_at = max(arrival.time, math.nextafter(applied_at, math.inf))
        if origin := arrival.origin:
            position = OperationPosition(
                origin.topic, origin.partition, conflict_key, origin.offset, sent_at
            )
            self.new_positions.append(position)
            self._staged_times[origin.topic, origin.partition, conflict_key] = sent_at
        return sent_at

    def _follows_http_request(self, conflict_key: str, arrival: Arrival, applied_at: float) -> bool:
        """Return whether HTTP set `applied_at`, and only a slow clock makes the record earlier."""
        position = arrival.origin and self._committed.find_position(_HTTP_ORIGIN, conflict_key)
        if not position or position[1] != applied_at:
            return False
        return applied_at - _MAX_SLOW_CLOCK_SECONDS < arrival.time < position[0] / 1000


def _parse_seed_key(conflict_key: str) -> int | None:
    """Return the player's number, or None if the key is not a seed's."""
    is_seed = conflict_key.startswith(SEED_KEY_PREFIX)
    return int(conflict_key.removeprefix(SEED_KEY_PREFIX)) if is_seed else None
