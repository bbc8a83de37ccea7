"""Elo-MMR, from the `elo-mmr-py` package, as a reference for free-for-alls."""

import itertools
from bisect import bisect_left, bisect_right

import numpy as np
from elo_mmr_py import Contest, EloMmrConfig, rate

from hnstream.analysis.evaluation import ScoreSummary

NEWCOMER_RATING = 1500
RATING_SCALE = 400
SETTINGS_GRID = {
    "weight_limit": [0.03, 0.06, 0.1, 0.2, 0.4],
    "sig_limit": [20, 40, 80, 160],
    "drift_per_day": [0, 3, 30],
}


def create_contest(game, start_time):
    ranks = sorted(team.rank for team in game.teams)
    standings = [
        (team.players[0], bisect_left(ranks, team.rank), bisect_right(ranks, team.rank) - 1)
        for team in sorted(game.teams, key=lambda team: team.rank)
    ]
    return Contest(standings, time_seconds=int(game.time - start_time))


def score_games(data_set, config):
    """Return a `SCORE` record for each game, from the players' ratings before it."""
    games = data_set.games
    contests = [create_contest(game, games[0].time) for game in games]
    ratings_before_games = {
        name: iter([NEWCOMER_RATING, *(event.rating_mu for event in player.events)])
        for name, player in rate(contests, config, NEWCOMER_RATING).items()
    }
    ratings = [next(ratings_before_games[team.players[0]]) for game in games for team in game.teams]
    return data_set.evaluation.compute_scores(np.exp(np.array(ratings) / RATING_SCALE))


def evaluate_elo_mmr(data_set):
    """Return the summaries with default settings, and with the most accurate on the first half."""
    trials = [
        score_games(data_set, EloMmrConfig(**dict(zip(SETTINGS_GRID, values, strict=True))))
        for values in itertools.product(*SETTINGS_GRID.values())
    ]
    best = max(trials, key=lambda scores: np.nanmean(scores["accuracy"][: len(scores) // 2]))
    return list(map(ScoreSummary.from_second_half, [score_games(data_set, EloMmrConfig()), best]))
