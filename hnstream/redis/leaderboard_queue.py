"""Players whose leaderboard entries are waiting to be written, released in rounds.

A leaderboard update costs Redis ten times as much as a rating. After each round, the next one waits
for about ten times that round's cost. At low load the wait is negligible. At high load, more
players repeat within a round and coalesce, and most games never wait behind a leaderboard write.
"""

from collections.abc import Callable

import numpy as np

from hnstream.arrays import Array
from hnstream.runtime.clock import Clock
from hnstream.runtime.outbox import NO_PLAYERS, PlayerSet

_DELAY_SECONDS_PER_PLAYER = 0.0001
_MAX_DELAY_SECONDS = 5.0


class LeaderboardQueue:
    def __init__(self, sort_players: Callable[[Array], Array], clock: Clock) -> None:
        self._sort_players, self._clock = sort_players, clock
        self._next_round = PlayerSet()
        self._current_round: Array = NO_PLAYERS
        self._next_round_time = clock.get_time()

    def add_players(self, players: Array) -> None:
        self._next_round.add_players(players)

    def pop_players(self, max_count: int) -> Array:
        """Return players of the current round, first starting the next round if it is due."""
        now = self._clock.get_time()
        if self._next_round and not len(self._current_round) and now >= self._next_round_time:
            self._current_round = self._sort_players(self._next_round.drain_players())
            delay = len(self._current_round) * _DELAY_SECONDS_PER_PLAYER
            self._next_round_time = now + min(delay, _MAX_DELAY_SECONDS)
        if not len(self._current_round):
            return NO_PLAYERS
        players, self._current_round = np.split(self._current_round, [max_count])
        return players

    def compute_time_to_next_round(self) -> float | None:
        """Return None if no player is waiting for one."""
        return self._next_round_time - self._clock.get_time() if self._next_round else None
