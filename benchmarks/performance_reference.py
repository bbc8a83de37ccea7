"""A reference that also gets statistics: OpenSkill, ranking a game's players by performance.

The performance score is linear in a player's standardised statistics. Its coefficients come from a
ridge regression on the first half of the games, which is done in two ways. Each game then updates
OpenSkill as a free-for-all.
"""

import math
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from openskill.models import PlackettLuce

from hnstream.analysis.reference_systems import OpenSkill, ReferenceGame

RIDGE_PENALTY = 10.0
PRIOR_GAME_COUNT = 3
DEFAULT_RESULT_WEIGHT = 0.5
LOGIT_SCALE = PlackettLuce().sigma


class GameTable(NamedTuple):
    """Each field has a row for each player whose weight is above 0."""

    players: list
    statistics: np.ndarray
    """By [player, statistic], less the lobby's mean."""
    results: np.ndarray
    """1 for a win, 0 for a draw and -1 for a loss."""


def tabulate_game(game, names):
    players, blocks, weights, results = [], [], [], []
    ranks = [-team.score if team.rank is None else team.rank for team in game.teams]
    for team, rank in zip(game.teams, ranks, strict=True):
        missing = [None] * len(team.players)
        blocks.append(np.array([(team.stats or {}).get(name, missing) for name in names], float).T)
        players += team.players
        weights += team.weights or [1.0] * len(team.players)
        results += [np.sign(np.mean(ranks) - rank)] * len(team.players)
    values, weights = np.vstack(blocks), np.array(weights)[:, None]
    known_weights = np.maximum((weights * ~np.isnan(values)).sum(axis=0), 1e-9)
    deviations = np.nan_to_num(values - weights * np.nansum(values, axis=0) / known_weights)
    rows = np.flatnonzero(weights)
    return GameTable([players[row] for row in rows], deviations[rows], np.array(results)[rows])


def tabulate_games(games):
    """Divide each statistic by its root mean square in that mode's games of the first half."""
    training_games = games[: len(games) // 2]
    names = sorted({*(team.stats or ()) for game in training_games for team in game.teams})
    tables, blocks_by_mode = [tabulate_game(game, names) for game in games], defaultdict(list)
    for game, table in zip(training_games, tables, strict=False):
        blocks_by_mode[game.mode].append(table.statistics)

    def compute_scales(blocks):
        return 1 / np.sqrt(np.mean(np.vstack(blocks) ** 2, axis=0)).clip(0.01)

    scales = {mode: compute_scales(blocks) for mode, blocks in blocks_by_mode.items()}
    pooled_scales = compute_scales([*blocks for blocks in blocks_by_mode.values()])
    for game, table in zip(games, tables, strict=True):
        table.statistics[:] *= scales.get(game.mode, pooled_scales)
    return tables


def solve_ridge_regression(features, targets):
    gram = features.T @ features + RIDGE_PENALTY * np.eye(features.shape[1])
    return np.linalg.solve(gram, features.T @ targets)


def fit_to_same_game(tables):
    """Regress each player's result on their statistics in that game."""
    features = np.vstack([table.statistics for table in tables])
    return solve_ridge_regression(features, np.concatenate([table.results for table in tables]))


def fit_to_later_games(tables):
    """Regress each win on the teams' difference in their players' earlier mean statistics."""
    sums = defaultdict(lambda: np.zeros(tables[0].statistics.shape[1]))
    game_counts, differences = defaultdict(lambda: PRIOR_GAME_COUNT), []
    for players, statistics, results in tables:
        differences.append(results @ [sums[player] / game_counts[player] for player in players])
        for player, values in zip(players, statistics, strict=True):
            sums[player] += values
            game_counts[player] += 1
    return solve_ridge_regression(np.array(differences), np.ones(len(differences)))


class PerformanceOpenSkill(OpenSkill):
    """The multipliers scale beta, tau, and the weight of the result in the ranking."""

    name = "OpenSkill with statistics"
    multiplier_count = 3
    performances = ()
    """By game, the players' scores and results. An instance must get those games in order."""

    def __init__(self, multipliers, draw_rate):
        super().__init__(multipliers[:2], draw_rate)
        self._result_weight = DEFAULT_RESULT_WEIGHT * multipliers[2]
        self._performances = iter(self.performances)

    @classmethod
    def get_tuning_type(cls):
        return type(cls.__name__, (cls,), {"rate_players": cls.rate_players_in_closed_form})

    def predict_logits(self, game):
        return [
            math.sumprod(weights, [self.ratings[player].mu for player in team])
            / (sum(weights) * LOGIT_SCALE)
            for team, weights in zip(game.teams, game.get_weights(), strict=True)
        ]

    def stage_ratings(self, game):
        scores, results = next(self._performances)
        players = [*team for team in game.teams]
        self.rate_players(players, (-scores - self._result_weight * results).tolist())

    def rate_players(self, players, ranks):
        super().stage_ratings(ReferenceGame([[player] for player in players], ranks))

    def rate_players_in_closed_form(self, players, ranks):
        """The package's update in linear time. It breaks ties, so it serves only for tuning."""
        model = self._model
        ratings = [self.ratings[player] for _, player in sorted(zip(ranks, players, strict=True))]
        variances = [rating.sigma**2 + model.tau**2 for rating in ratings]
        scale = math.sqrt(sum(variances) + len(ratings) * model.beta**2)
        strengths = [math.exp(rating.mu / scale) for rating in ratings]
        remaining_totals = reversed(list(accumulate(reversed(strengths))))
        inverse_sum = inverse_square_sum = 0.0
        for rating, variance, strength, total in zip(
            ratings, variances, strengths, remaining_totals, strict=True
        ):
            inverse_sum += 1 / total
            inverse_square_sum += 1 / total**2
            curvature = strength * (inverse_sum - strength * inverse_square_sum)
            shrinkage = curvature * (variance / scale**2) ** 1.5
            rating.mu += variance / scale * (1 - strength * inverse_sum)
            rating.sigma = math.sqrt(variance * max(1 - shrinkage, model.kappa))


def define_performance_systems(games):
    """Yield a subclass of `PerformanceOpenSkill` for each way of fitting the score to `games`."""
    tables = tabulate_games(games)
    training_tables = tables[: len(tables) // 2]
    for fit_coefficients in fit_to_same_game, fit_to_later_games:
        coefficients = fit_coefficients(training_tables)
        coefficients /= np.std([*table.statistics @ coefficients for table in training_tables])
        performances = [(table.statistics @ coefficients, table.results) for table in tables]
        yield type(
            fit_coefficients.__name__, (PerformanceOpenSkill,), {"performances": performances}
        )
