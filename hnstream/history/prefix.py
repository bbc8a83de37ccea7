"""The ledger's view of compacted games: the oldest games, which are no longer in memory."""

import math
from collections.abc import Collection
from typing import NamedTuple, Protocol

from hnstream.history.columns import History


class CompactedPrefix(NamedTuple):
    game_count: int = 0
    """This equals the number of the first game in memory."""
    active_game_count: int = 0
    latest_game_time: float = -math.inf


class CompactedGame(NamedTuple):
    latest_number: int
    """The game number of its highest compacted revision."""
    active_number: int | None
    """The game number of the revision that the priors include, if any."""


class CompactedGameSource(Protocol):
    def find_games(self, game_ids: Collection[str]) -> dict[str, CompactedGame]:
        """Return those of `game_ids` that have a compacted revision."""

    def read_game(self, game_number: int) -> History:
        """Return a history that contains only that game."""
