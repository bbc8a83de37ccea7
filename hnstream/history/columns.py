"""Games as flat record arrays, which kernels read directly.

The journal stores these columns by name, so a name never changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, copy_records, sort_unique

_PARTICIPANTS_PER_SCAN = 1_000_000  # `np.isin` makes several temporary copies.

GAME = np.dtype(
    [
        ("time", "<f8"),
        ("revision", "<i8"),
        ("weight", "<f4"),
        ("first_team", "<i4"),
        ("team_count", "<i4"),
        ("mode", "u1"),  # 0 means none, as for `side` and `party`.
        ("has_time", "?"),  # False if the message had no time, and admission assigned one.
        ("is_first_revision", "?"),  # On arrival it was neither a correction nor already voided.
    ]
)
TEAM = np.dtype(
    [
        ("score", "<f8"),  # NaN when absent, as are `rank` and `baseline_win`.
        ("rank", "<f4"),
        ("baseline_win", "<f4"),
        ("first_participant", "<i4"),
        ("participant_count", "<i4"),
        ("side", "u1"),
        ("statistic_mask", "<i8"),  # Bit n is set if it has the statistic with number n.
        ("first_value", "<u4"),
        ("first_bot", "<i4"),
        ("bot_count", "<u2"),
    ]
)
PARTICIPANT = np.dtype(
    [("player", "<i4"), ("weight", "<f4"), ("party", "u1"), ("has_quit", "?"), ("role", "<u2")]
)
"""One player in one game."""
VALUE = np.dtype([("value", "<f4")])
"""One statistic of one participant, or NaN. A team has one for each of its participants in turn,
for each of its statistics in order of number."""
BOT = np.dtype([("number", "u1")])
HISTORY_DTYPES = GAME, TEAM, PARTICIPANT, VALUE, BOT
TEAM_OFFSET_FIELDS = "first_participant", "first_value", "first_bot"

SEED = np.dtype(
    [
        ("time", "<f8"),
        ("rating", "<f8"),
        ("sigma", "<f8"),
        ("next_game_number", "<i8"),  # Its position in the order of arrival.
        ("player", "<i4"),
        ("game_count", "<i4"),
        ("has_time", "?"),
        ("sent_at", "<f8"),
        ("is_repeat", "?"),  # It equals the player's previous seed, and only advances `sent_at`.
        ("points", "<i4"),
        ("has_points", "?"),
        ("reason_number", "<i4"),  # The 1-based position of its `SeedReasonRecord`, or 0.
    ]
)


class SeedRecord(NamedTuple):
    """One `SEED` record as Python values."""

    time: float
    rating: float
    sigma: float
    next_game_number: int
    player: int
    game_count: int
    has_time: bool
    sent_at: float
    is_repeat: bool
    points: int
    has_points: bool
    reason_number: int


class HistoryPosition(NamedTuple):
    """An index into each array of a `History`."""

    game: int
    team: int
    participant: int
    value: int = 0
    bot: int = 0


class History(NamedTuple):
    """Games in order of arrival. A game owns a range of teams, and a team one of each other."""

    games: Array
    teams: Array
    participants: Array
    values: Array
    bots: Array

    @classmethod
    def create_empty(cls) -> History:
        return cls._make(np.empty(0, dtype) for dtype in HISTORY_DTYPES)

    @property
    def end(self) -> HistoryPosition:
        return HistoryPosition._make(map(len, self))

    def mask_teams(self, game_indexes: Array) -> Array:
        """Return for each team whether it is in one of those games."""
        mask = np.zeros(len(self.games), bool)
        mask[game_indexes] = True
        return mask.repeat(self.games["team_count"])

    def locate_game(self, game_index: int) -> HistoryPosition:
        """Return the position at which a game starts, or `end` if there is no such game."""
        if game_index >= len(self.games):
            return self.end
        team = int(self.games["first_team"][game_index])
        offsets = (int(self.teams[field][team]) for field in TEAM_OFFSET_FIELDS)
        return HistoryPosition(game_index, team, *offsets)

    def slice_games(self, start: int, stop: int) -> History:
        """Return the games with indexes from `start` up to `stop` as a separate history."""
        first, end = self.locate_game(start), self.locate_game(stop)
        sliced = History(
            copy_records(self.games[first.game : end.game]),
            copy_records(self.teams[first.team : end.team]),
            self.participants[first.participant : end.participant],
            self.values[first.value : end.value],
            self.bots[first.bot : end.bot],
        )
        sliced.recompute_offsets()
        return sliced

    def recompute_offsets(self) -> None:
        """Derive `first_team` and the `TEAM_OFFSET_FIELDS` from the counts, in place."""
        team_counts, participant_counts = self.games["team_count"], self.teams["participant_count"]
        self.games["first_team"] = team_counts.cumsum() - team_counts
        self.teams["first_participant"] = participant_counts.cumsum() - participant_counts
        value_counts = np.bitwise_count(self.teams["statistic_mask"]) * participant_counts
        self.teams["first_value"] = value_counts.cumsum() - value_counts
        self.teams["first_bot"] = self.teams["bot_count"].cumsum() - self.teams["bot_count"]

    def find_games(self, players: Sequence[int]) -> Array:
        """Return the index of each game that any of `players` is in, in ascending order."""
        named = self.participants["player"]
        indexes = [
            start + np.flatnonzero(np.isin(named[start : start + _PARTICIPANTS_PER_SCAN], players))
            for start in range(0, len(named) + 1, _PARTICIPANTS_PER_SCAN)
        ]
        return sort_unique(self._find_owners(np.concatenate(indexes))[0])

    def find_participations(self, player: int) -> Array:
        """Return a `PARTICIPATION` record for each game of `player`, in order of arrival."""
        indexes = np.flatnonzero(self.participants["player"] == player)
        games, teams = self._find_owners(indexes)
        found = np.empty(len(indexes), PARTICIPATION)
        found["game"], found["team"], found["participant"] = games, teams, indexes
        found["time"] = self.games["time"][games]
        return found

    def _find_owners(self, indexes: Array) -> tuple[Array, Array]:
        """Return the game and the team of the participant at each of `indexes`."""
        # The keys have the dtype of the searched column, or NumPy would convert the whole column.
        teams = self.teams["first_participant"].searchsorted(indexes.astype(np.int32), "right") - 1
        return self.games["first_team"].searchsorted(teams.astype(np.int32), "right") - 1, teams


PARTICIPATION = np.dtype([("time", "f8"), ("game", "i8"), ("team", "i8"), ("participant", "i8")])
"""The time of a game, and the indexes of that game, a team in it and a participant in that."""
