"""The overall leaderboard: the top of each mode's leaderboard, merged by WT-MC4."""

from collections.abc import Mapping

import numpy as np

from hnstream.arrays import Array, drop_duplicates
from hnstream.matchmaking.aggregation import wt_mc4
from hnstream.rating.leaderboards import (
    EMPTY_LEADERBOARD,
    ENTRY_ROW,
    Leaderboard,
    LeaderboardBuilder,
    compute_scores,
    convert_rows,
)

_MAX_ENTRIES = 1_000
# Above `_MAX_ENTRIES`, so that a player who is strong in every mode can outrank specialists.
_MAX_CANDIDATES = 2_000


def select_weighted_modes(modes: list[str], weights: Mapping[str, float]) -> dict[str, float]:
    """Return the weight of each named mode, which defaults to 1, omitting those of weight 0."""
    return {mode: weight for mode in modes if mode and (weight := weights.get(mode, 1.0)) != 0}


def build_overall_leaderboard(
    builder: LeaderboardBuilder, rating_rows: Array, mode_weights: Mapping[str, float]
) -> Leaderboard:
    """Merge the modes that are in `mode_weights`. Any thread may call this."""
    if not mode_weights:
        return EMPTY_LEADERBOARD
    listed_rows = builder.select_listed_rows(rating_rows)
    leaderboards = [builder.rank_rows(listed_rows, mode) for mode in mode_weights]
    candidates = _select_candidates(leaderboards)

    rankings = np.full((len(leaderboards), len(candidates)), np.nan)
    for ranking, leaderboard in zip(rankings, leaderboards, strict=True):
        _, candidate_indexes, row_indexes = np.intersect1d(
            candidates, leaderboard.rows["player"], assume_unique=True, return_indices=True
        )
        ranking[candidate_indexes] = leaderboard.scores[row_indexes].round(2)
    scores = wt_mc4(rankings, list(mode_weights.values()))
    base_rows = _find_base_rows(rating_rows, candidates)
    order = np.lexsort((-compute_scores(base_rows, builder.scored_by), -scores))[:_MAX_ENTRIES]
    return Leaderboard(convert_rows(base_rows[order], ENTRY_ROW), scores[order])


def _select_candidates(leaderboards: list[Leaderboard]) -> Array:
    """Return the players with the best rank on any one leaderboard."""
    top_players = [leaderboard.rows["player"][:_MAX_CANDIDATES] for leaderboard in leaderboards]
    ranks = np.concatenate([np.arange(len(players)) for players in top_players])
    by_rank = np.concatenate(top_players)[np.argsort(ranks, kind="stable")]
    return drop_duplicates(by_rank)[:_MAX_CANDIDATES]


def _find_base_rows(rating_rows: Array, players: Array) -> Array:
    base_indexes = np.flatnonzero(rating_rows["mode"] == 0)
    row_indexes = np.zeros(rating_rows["player"].max(initial=0) + 1, np.int64)
    row_indexes[rating_rows["player"][base_indexes]] = base_indexes
    base_rows: Array = rating_rows[row_indexes[players]]
    return base_rows
