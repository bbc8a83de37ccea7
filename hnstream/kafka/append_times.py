"""Estimate when records reached the broker, for the freshness metric and to correct fast clocks.

A record's timestamp is usually set by its producer, whose clock may be wrong, or who may be sending
old games. The end offsets that the daemon has observed bound the true time from both sides.
"""

import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from aiokafka import ConsumerRecord

_MAX_OBSERVATIONS = 600
_get_end_offset = attrgetter("end_offset")


@dataclass(slots=True)
class _Observation:
    end_offset: int
    first_time: float
    last_time: float


class AppendTimeEstimator:
    """A record that is older than this object counts from when its offset was first observed."""

    def __init__(self) -> None:
        self._creation_time = time.time()
        self._observations = defaultdict[int, deque[_Observation]](deque)

    def discard_observations(self) -> None:
        self._observations.clear()

    def record_end_offsets(self, end_offsets: Mapping[int, int], now: float) -> None:
        for partition, end_offset in end_offsets.items():
            observations = self._observations[partition]
            if observations and end_offset == observations[-1].end_offset:
                observations[-1].last_time = now
                continue
            if len(observations) >= _MAX_OBSERVATIONS:
                # Halve the resolution, because a long backlog still needs the oldest ones.
                observations = self._observations[partition] = deque(list(observations)[::2])
            observations.append(_Observation(end_offset, now, now))

    def estimate_times(self, records: Iterable[ConsumerRecord], fetch_time: float) -> list[float]:
        """Return each record's timestamp if it is within the bounds, otherwise the upper bound."""
        estimates = []
        for partition, group in groupby(records, attrgetter("partition")):
            run = list(group)
            earliest, latest = self._find_bounds(partition, run[0].offset, run[-1].offset)
            latest = min(latest, fetch_time)
            estimates += [
                seconds if earliest <= (seconds := record.timestamp / 1000) <= latest else latest
                for record in run
            ]
        return estimates

    def _find_bounds(self, partition: int, first: int, last: int) -> tuple[float, float]:
        """Return when offset `first` was last absent, and when offset `last` was first present."""
        observations = self._observations[partition]
        while len(observations) > 1 and observations[1].end_offset <= first:
            observations.popleft()
        was_absent = observations and observations[0].end_offset <= first
        index = bisect_right(observations, last, key=_get_end_offset)
        return (
            observations[0].last_time if was_absent else self._creation_time,
            observations[index].first_time if index < len(observations) else time.time(),
        )
