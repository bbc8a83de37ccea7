"""Compare with kickscore and TrueSkill Through Time, which refit too slowly to do so every game.

All three systems therefore predict a block of games at a time, from the games before that block.
A reference system's settings and inverse temperature are tuned on blocks of the first half.

Each `predict_with_*` function yields, for each test game, the probability that its winner wins.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

import kickscore
import numpy as np
import trueskillthroughtime as ttt
from kickscore.kernel import Constant, Wiener
from scipy.optimize import minimize_scalar
from scipy.special import logit, ndtr

from benchmarks.tables import print_table
from hnstream import Rater
from hnstream.messages.times import SECONDS_PER_DAY

TEST_BLOCK_COUNT = 20
TUNING_BLOCK_COUNT = 4
PRIOR_SIGMAS = [0.25, 0.5, 1.0]
DAILY_DRIFTS = [0.003, 0.01, 0.03]
PARTICIPANTS_PER_GAME = 8


class TuningTrial(NamedTuple):
    log_loss: float
    inverse_temperature: float
    prior_sigma: float
    daily_drift: float


def sort_teams_by_rank(game):
    """Return the player ids of each team, winner first."""
    return [team.players for team in sorted(game.teams, key=lambda team: team.rank)]


def predict_with_hnstream(training_games, test_games):
    rater = Rater()
    rater.add(training_games)
    rater.solve()
    for game in test_games:
        prediction = rater.predict(sort_teams_by_rank(game), game.mode)
        winner_probability, loser_probability = prediction.win
        yield winner_probability / (winner_probability + loser_probability)


def predict_with_trueskill_through_time(training_games, test_games, prior_sigma, daily_drift):
    history = ttt.History(
        list(map(sort_teams_by_rank, training_games)),
        times=[int(game.time // SECONDS_PER_DAY) for game in training_games],
        sigma=prior_sigma,
        gamma=daily_drift,
    )
    history.convergence(epsilon=0.01, iterations=10, verbose=False)
    last_estimates = {player: curve[-1] for player, curve in history.learning_curves().items()}
    prior = ttt.Gaussian(0, prior_sigma)
    for game in test_games:
        day, difference, variance = game.time // SECONDS_PER_DAY, 0.0, 0.0
        for sign, players in zip((1, -1), sort_teams_by_rank(game), strict=True):
            for player in players:
                last_day, skill = last_estimates.get(player, (day, prior))
                difference += sign * skill.mu
                variance += skill.sigma**2 + daily_drift**2 * (day - last_day) + ttt.BETA**2
        yield ndtr(difference / math.sqrt(variance))


def predict_with_kickscore(training_games, test_games, prior_sigma, daily_drift):
    # Its noise variance is 1 per game and TrueSkill's is 1 per player, so the prior is rescaled.
    prior_variance = prior_sigma**2 / PARTICIPANTS_PER_GAME
    drift_variance = daily_drift**2 / PARTICIPANTS_PER_GAME
    start_day = training_games[0].time / SECONDS_PER_DAY - 1
    covariance = Constant(prior_variance) + Wiener(drift_variance, start_day)
    model = create_kickscore_model(covariance, training_games, test_games)
    assert fit_kickscore_model(model)
    for game in test_games:
        day = game.time / SECONDS_PER_DAY
        winner_probability, _ = model.probabilities(*sort_teams_by_rank(game), t=day)
        yield winner_probability


def create_kickscore_model(covariance, training_games, test_games=()):
    """Return an unfitted model of `training_games` that also has the players of `test_games`."""
    model = kickscore.BinaryModel()
    games = [*training_games, *test_games]
    for player in {*team.players for game in games for team in game.teams}:
        model.add_item(player, covariance)
    for game in training_games:
        model.observe(*sort_teams_by_rank(game), t=game.time / SECONDS_PER_DAY)
    return model


def fit_kickscore_model(model, max_iterations=200):
    """Return whether the fit converged."""
    # Without damping, the updates diverge for team-mates who always play together.
    return model.fit(lr=0.3, tol=0.003, max_iter=max_iterations)


def predict_blocks(predict, games, first_index, block_count):
    """Return the winner's logit for each of `games` from `first_index`, in `block_count` blocks."""
    boundaries = np.linspace(first_index, len(games), block_count + 1).astype(int)
    probabilities = []
    for start, stop in itertools.pairwise(boundaries):
        probabilities += predict(games[:start], games[start:stop])
    return logit(np.array(probabilities))


def compute_log_loss(winner_logits, inverse_temperature=1.0):
    return float(np.logaddexp(0, -inverse_temperature * winner_logits).mean())


def tune_reference_system(predict, games):
    """Return the trial of a grid search that best predicts the second half of `games`."""
    trials = []
    for prior_sigma, daily_drift in itertools.product(PRIOR_SIGMAS, DAILY_DRIFTS):
        predict_trial = partial(predict, prior_sigma=prior_sigma, daily_drift=daily_drift)
        logits = predict_blocks(predict_trial, games, len(games) // 2, TUNING_BLOCK_COUNT)
        fit = minimize_scalar(partial(compute_log_loss, logits), bounds=(0.1, 5))
        trials.append(TuningTrial(fit.fun, fit.x, prior_sigma, daily_drift))
    return min(trials)


def print_whole_history_table(games, with_references):
    """`games` must all have two teams. Draws are omitted."""
    decided_games = [game for game in games if game.teams[0].rank != game.teams[1].rank]
    games = sorted(decided_games, key=lambda game: game.time)
    first_test_index = len(games) // 2
    logits = predict_blocks(predict_with_hnstream, games, first_test_index, TEST_BLOCK_COUNT)
    log_losses = {"hnstream": compute_log_loss(logits)}
    reference_systems = {
        "`trueskillthroughtime`, tuned": predict_with_trueskill_through_time,
        "`kickscore`, tuned": predict_with_kickscore,
    }
    for name, predict in reference_systems.items() if with_references else ():
        best = tune_reference_system(predict, games[:first_test_index])
        predict_tuned = partial(predict, prior_sigma=best.prior_sigma, daily_drift=best.daily_drift)
        logits = predict_blocks(predict_tuned, games, first_test_index, TEST_BLOCK_COUNT)
        log_losses[name] = compute_log_loss(logits, best.inverse_temperature)
    print_table(["", *log_losses], [["Log loss", *log_losses.values()]])
