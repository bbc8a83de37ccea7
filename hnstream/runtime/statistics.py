"""What a pool has measured since it was opened, for the metrics and the status."""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from hnstream.arrays import Array
from hnstream.history.labels import LABEL_FIELDS
from hnstream.rating.baseline import BaselineComparison
from hnstream.rating.scoring import SCORE, PredictedGames, score_predictions
from hnstream.storage.journal import Reject

RECENT_GAME_COUNT = 5_000


class RingBuffer:
    """The last `RECENT_GAME_COUNT` values, in no particular order."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._buffer: Array = np.empty(RECENT_GAME_COUNT, dtype)
        self._total_count = 0

    @property
    def values(self) -> Array:
        return self._buffer[: self._total_count]

    def extend(self, values: Array) -> None:
        values = values[-RECENT_GAME_COUNT:]
        self._buffer[(self._total_count + np.arange(len(values))) % RECENT_GAME_COUNT] = values
        self._total_count += len(values)


class Histogram:
    """Accepts a whole batch of durations at once, which that of prometheus_client cannot."""

    BOUNDS_SECONDS = np.array(
        [round(step * 10.0**power, 4) for power in range(-3, 2) for step in (1, 1.5, 2, 3, 5, 7.5)]
        + [100, 300, 1000, np.inf]
    )

    def __init__(self) -> None:
        self.counts = np.zeros(len(self.BOUNDS_SECONDS), np.int64)
        self.total_seconds = 0.0

    def observe(self, seconds: float | Array) -> None:
        np.add.at(self.counts, self.BOUNDS_SECONDS.searchsorted(seconds), 1)
        self.total_seconds += float(np.add.reduce(seconds, axis=None))


class PoolStatistics:
    def __init__(self) -> None:
        self.game_count = 0
        self.duplicate_count = 0
        self.reject_counts = Counter[str]()
        self.ignored_field_counts = Counter(dict.fromkeys([*LABEL_FIELDS, "time"], 0))
        self.skipped_count = 0
        self.last_gap_time = 0.0
        self.solve_iteration_count = 0
        self.refit_count = 0
        self.freshness = Histogram()
        self.commit_durations = Histogram()
        self.publish_durations = Histogram()
        self.solve_durations = Histogram()
        self.recent_freshness = RingBuffer(float)
        self.recent_scores = RingBuffer(SCORE)
        self.baseline = BaselineComparison()

    def record_batch(
        self, predicted: PredictedGames, duplicate_count: int, rejects: Sequence[Reject]
    ) -> None:
        self.recent_scores.extend(score_predictions(predicted))
        self.baseline.add_games(predicted)
        self.game_count += len(predicted.game_indexes)
        self.duplicate_count += duplicate_count
        for reject in rejects:
            self.reject_counts[reject.kind] += 1
            if reject.kind == "gap":
                self.last_gap_time = max(self.last_gap_time, reject.time)

    def record_freshness(self, arrival_times: Array) -> None:
        """Record that the games which arrived at `arrival_times` have just become readable."""
        delays = np.maximum(time.time() - arrival_times, 0)  # A producer's clock may be ahead.
        self.freshness.observe(delays)
        self.recent_freshness.extend(delays)
