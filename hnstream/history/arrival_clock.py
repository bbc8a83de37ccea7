"""Decide which of the times that messages state can be believed, and supply the others."""

import math

from hnstream.history.ledger import Ledger
from hnstream.messages import limits
from hnstream.messages.schema import BadMessage
from hnstream.messages.times import format_time

_MIN_STEP_SECONDS = 1e-6


class ArrivalClock:
    def __init__(self, ledger: Ledger) -> None:
        self.now = 0.0
        self.max_credible_time = 0.0
        """A later time is from a wrong clock. It would age every player, or start a season."""
        latest_time = max(ledger.latest_game_time, ledger.latest_seed_time)
        self.latest_time = latest_time if math.isfinite(latest_time) else 0.0
        """Of any game or seed so far."""
        self._season_starts = list(ledger.seasons.values())

    def set_wall_time(self, now: float) -> None:
        self.now = now
        next_start = min((start for start in self._season_starts if start > now), default=math.inf)
        self.max_credible_time = min(
            now + limits.MAX_CLOCK_SKEW_SECONDS, math.nextafter(next_start, 0)
        )

    def add_season_start(self, start_time: float) -> None:
        self._season_starts.append(start_time)
        if start_time > self.now:
            self.max_credible_time = min(self.max_credible_time, math.nextafter(start_time, 0))

    def compute_default_time(self, stated_time: object) -> float:
        """Return the arrival time of a message from a file or a library call."""
        if stated_time is None and self.latest_time + 1 <= self.now:
            return self.latest_time + 1
        return max(self.now, self.latest_time + _MIN_STEP_SECONDS)

    def check_future_time(self, time: float, game_id: str | None) -> None:
        """Raise BadMessage if `time` is further ahead than any time zone could explain."""
        if time > self.now + limits.MAX_FUTURE_SECONDS:
            reason = f"`time` {format_time(time)} is more than a day in the future"
            raise BadMessage("time", reason, game_id)
