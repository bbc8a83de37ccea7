"""Select the eligible players from rating rows, and rank them by points or by rating.

A player is **eligible** if they meet the `EligibilityRules`, and **listed** if they are also not
hidden by a ban, an erasure or a merge, and have points if those are the score.
"""

import math
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.ledger import Ledger
from hnstream.messages.schema import PRESEASON_NAME
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.rating.options import EligibilityRules, LeaderboardScore, PoolOptions

LEADERBOARD_ROW = np.dtype(
    [
        ("rating", "<f8"),
        ("sigma", "<f8"),
        ("player", "<i4"),
        ("season_game_count", "<i4"),
        ("mode", "u1"),
    ]
)
"""The journal stores these records byte for byte, for ended seasons."""
ENTRY_ROW = np.dtype([*LEADERBOARD_ROW.descr, ("points", "<i4"), ("is_placed", "?")])

_LOWER_BOUND_SIGMAS = 2


class SeasonSpan(NamedTuple):
    name: str
    start_time: float
    end_time: float


class FinalLeaderboard(NamedTuple):
    """The unranked rows of all modes, as of the end of a season."""

    fingerprint: str
    """It changes if a late game or a void changes the season."""
    rows: Array


class Leaderboard(NamedTuple):
    """`ENTRY_ROW` records by descending score. `select_page` orders those with equal points."""

    rows: Array
    scores: Array
    mode: str | None = None
    is_final: bool = False
    scored_by: LeaderboardScore = "rating"

    def drop_hidden_players(self, hidden_mask: Array) -> Leaderboard:
        is_visible = ~hidden_mask[self.rows["player"]]
        return self._replace(rows=self.rows[is_visible], scores=self.scores[is_visible])


EMPTY_LEADERBOARD = Leaderboard(np.empty(0, ENTRY_ROW), np.empty(0))


class LeaderboardBuilder:
    """A snapshot of who may be ranked. Any thread may use it, on rows read before it was made."""

    def __init__(self, ledger: Ledger, options: PoolOptions, now: float) -> None:
        self.mode_numbers, self.scored_by = dict(ledger.modes.numbers), options.leaderboard_by
        self._hidden_mask = ledger.hidden_mask.copy()
        self._options, self._season = options, list_season_spans(ledger, now)[-1]

    def compute_listed_mask(self, rating_rows: Array) -> Array:
        """Return which of `rating_rows` belong on the current leaderboard of their mode."""
        return compute_listed_mask(rating_rows, self._options, self._season, self._hidden_mask)

    def select_listed_rows(self, rating_rows: Array) -> Array:
        """Return the entry rows of the current season, for all modes."""
        return convert_rows(rating_rows[self.compute_listed_mask(rating_rows)], ENTRY_ROW)

    def rank_rows(self, rows: Array, mode: str | None) -> Leaderboard:
        """Rank the entry `rows` of one mode in the current season, omitting hidden players."""
        return self._rank_rows(rows, mode, self.scored_by)

    def rank_final_rows(
        self, rows: Array, mode: str | None, scored_by: LeaderboardScore
    ) -> Leaderboard:
        """Like `rank_rows`, for an ended season."""
        return self._rank_rows(rows, mode, scored_by)._replace(is_final=True)

    def _rank_rows(self, rows: Array, mode: str | None, scored_by: LeaderboardScore) -> Leaderboard:
        is_in_mode = rows["mode"] == self.mode_numbers.get(mode or "")
        rows = rows[is_in_mode & ~self._hidden_mask[rows["player"]]]
        scores = compute_scores(rows, scored_by)
        order = np.argsort(-scores, kind="stable")
        return Leaderboard(np.take(rows, order), scores[order], mode, scored_by=scored_by)


def list_season_spans(ledger: Ledger, now: float) -> list[SeasonSpan]:
    """Return the ended seasons and then the current one, which ends at the latest game."""
    starts = {PRESEASON_NAME: -math.inf} | ledger.get_started_seasons(now)
    end_times = [*list(starts.values())[1:], ledger.compute_pool_clock(now)]
    return [SeasonSpan(*item, end) for item, end in zip(starts.items(), end_times, strict=True)]


def compute_scores(rows: Array, scored_by: LeaderboardScore) -> Array:
    """Return the points, or else a lower bound on the rating."""
    if scored_by == "points":
        return rows["points"].astype(float)
    lower_bounds: Array = rows["rating"] - _LOWER_BOUND_SIGMAS * rows["sigma"]
    return lower_bounds


def compute_eligible_mask(rating_rows: Array, rules: EligibilityRules, season: SeasonSpan) -> Array:
    active_since = max(season.start_time, season.end_time - rules.active_days * SECONDS_PER_DAY)
    has_enough_games = rating_rows["season_game_count"] >= max(rules.placement_games, 1)
    is_eligible: Array = has_enough_games & (rating_rows["last_played"] >= active_since)
    return is_eligible


def compute_listed_mask(
    rating_rows: Array, options: PoolOptions, season: SeasonSpan, hidden_mask: Array
) -> Array:
    is_listed = compute_eligible_mask(rating_rows, options.eligibility, season)
    is_listed &= ~hidden_mask[rating_rows["player"]]
    if options.leaderboard_by == "points":
        is_listed &= rating_rows["is_placed"]
    return is_listed


def convert_rows(rows: Array, dtype: np.dtype[np.void]) -> Array:
    """Copy the fields of `rows` that `dtype` has."""
    return rows[list(dtype.names or ())].astype(dtype)
