"""Score reference systems on the games of an `Evaluation`, with default or tuned settings.

A system gives each of a game's T teams a logit z. With an inverse temperature b, the teams' win
probabilities are proportional to exp(b z). Tuning minimises the mean logistic loss over teams,

    ln(1 + exp(b d)) - y b d,    where d = T / (T - 1) * (z - mean(z))

and y is the team's outcome. It uses only the first half of the games, so the second is a test set.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from hnstream.analysis.evaluation import Evaluation
from hnstream.analysis.reference_systems import ReferenceGame, ReferenceSystem
from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.messages import limits
from hnstream.rating.scoring import compute_mean_score

_MIN_TUNING_TRIALS, _TUNING_TRIALS_PER_SETTING = 40, 20
_LOG_MULTIPLIER_BOUNDS = (-5, 5)
_LOG_MULTIPLIER_TOLERANCE = 0.05
_INITIAL_SIMPLEX_SIZE = 1.5
_MAX_DRAW_RATE = 0.9


class ReferenceEvaluation:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        pool, games = evaluation.pool, evaluation.games
        self.games = [_convert_game(pool.ledger.history, pool.outcomes, game) for game in games]
        self._team_counts = games["team_count"]
        self._training_count = len(games) // 2
        self._draw_rate = _estimate_draw_rate(self.games[: self._training_count])
        self._tuned_multipliers: dict[type[ReferenceSystem], list[float]] = {}

    def score_with_defaults(self, system_type: type[ReferenceSystem]) -> Array:
        """Return a `SCORE` record for each game."""
        system = system_type([1.0] * system_type.multiplier_count, None)
        return self._score_logits(_predict_games(system, self.games), 1.0)

    def score_with_tuning(self, system_type: type[ReferenceSystem]) -> Array:
        """Like `score_with_defaults`, with the settings and the inverse temperature fitted."""
        logits = _predict_games(self.tune_system(system_type), self.games)

        def compute_training_loss(log_inverse_temperature: float) -> float:
            scores = self._score_logits(logits, math.exp(log_inverse_temperature))
            return compute_mean_score(scores[: self._training_count], "log_loss")

        fit = minimize_scalar(compute_training_loss, bounds=(-4, 4))
        return self._score_logits(logits, math.exp(fit.x))

    def tune_system(self, system_type: type[ReferenceSystem]) -> ReferenceSystem:
        """Return a system with no ratings, and the settings that best predict the first half."""
        if system_type not in self._tuned_multipliers:
            log_multipliers = self._fit_log_multipliers(system_type.get_tuning_type())
            self._tuned_multipliers[system_type] = np.exp(log_multipliers).tolist()
        return system_type(self._tuned_multipliers[system_type], self._draw_rate)

    def _fit_log_multipliers(self, system_type: type[ReferenceSystem]) -> Any:
        games = self.games[: self._training_count]
        team_counts = self._team_counts[: self._training_count]
        outcomes = 1 - np.array([*game.ranks for game in games])
        is_scored = (np.repeat(team_counts, team_counts) > 2) | (outcomes != 0.5)

        def compute_loss(log_multipliers: Array) -> float:
            system = system_type(np.exp(log_multipliers).tolist(), self._draw_rate)
            logits = _predict_games(system, games)
            differences = _compute_logit_differences(logits, team_counts)
            return _minimise_logistic_loss(differences[is_scored], outcomes[is_scored])

        defaults = np.zeros(system_type.multiplier_count)
        if not is_scored.any():
            return defaults
        simplex = np.vstack([defaults, _INITIAL_SIMPLEX_SIZE * np.eye(len(defaults))])
        fit = minimize(
            compute_loss,
            defaults,
            method="Nelder-Mead",
            bounds=[_LOG_MULTIPLIER_BOUNDS] * len(defaults),
            options={
                "initial_simplex": simplex,
                "maxfev": max(_MIN_TUNING_TRIALS, _TUNING_TRIALS_PER_SETTING * len(defaults)),
                "xatol": _LOG_MULTIPLIER_TOLERANCE,
            },
        )
        return fit.x

    def _score_logits(self, logits: Array, inverse_temperature: float) -> Array:
        team_counts = self._team_counts
        max_logits = np.maximum.reduceat(logits, team_counts.cumsum() - team_counts)
        shifted_logits = logits - np.repeat(max_logits, team_counts)
        # Scoring normalises each game's probabilities.
        return self._evaluation.compute_scores(np.exp(inverse_temperature * shifted_logits))


def _convert_game(history: History, outcomes: Array, game: Any) -> ReferenceGame:
    """Convert a `GAME` record. Participants of weight 0 are omitted, and no weight exceeds 1."""
    team_slice = slice(game["first_team"], game["first_team"] + game["team_count"])
    teams, bots_by_team = [], []
    for team in history.teams[team_slice]:
        start, first_bot = team["first_participant"], team["first_bot"]
        participants = history.participants[start : start + team["participant_count"]]
        teams.append(participants[participants["weight"] > 0])
        bots_by_team.append(history.bots["number"][first_bot : first_bot + team["bot_count"]])
    full_weight = max(team["weight"].max(initial=1) for team in teams)
    players = [team["player"].tolist() for team in teams]
    weights = [(team["weight"] / full_weight).tolist() for team in teams]
    # The nth bot of a label in a game is one player, with a negative number.
    label_counts = Counter[int]()
    for team_players, team_weights, bots in zip(players, weights, bots_by_team, strict=True):
        for label in bots.tolist():
            label_counts[label] += 1
            team_players.append(label - label_counts[label] * (limits.MAX_BOTS + 1))
            team_weights.append(1.0)
    is_weighted = any(weight != 1 for team_weights in weights for weight in team_weights)
    return ReferenceGame(
        teams=players,
        ranks=(1 - outcomes[team_slice]).tolist(),
        weights=weights if is_weighted else None,
    )


def _predict_games(system: ReferenceSystem, games: list[ReferenceGame]) -> Array:
    """Predict each game and then update from it. Return the logits, game after game."""
    logits: list[float] = []
    for game in games:
        logits += system.predict_logits(game)
        system.stage_ratings(game)
    return np.array(logits)


def _estimate_draw_rate(games: list[ReferenceGame]) -> float:
    """Return the games with a tie per pair of adjacent teams, with a prior of 1 in 100."""
    tied_game_count = sum(len(set(game.ranks)) < len(game.ranks) for game in games)
    pair_count = sum(len(game.teams) - 1 for game in games)
    return min((tied_game_count + 1) / (pair_count + 100), _MAX_DRAW_RATE)


def _compute_logit_differences(logits: Array, team_counts: Array) -> Array:
    """Return d for each team: its logit minus the mean of the other teams' in its game."""
    game_means = np.add.reduceat(logits, team_counts.cumsum() - team_counts) / team_counts
    deviations = logits - np.repeat(game_means, team_counts)
    repeated_counts = np.repeat(team_counts, team_counts)
    differences: Array = deviations * repeated_counts / (repeated_counts - 1)
    return differences


def _minimise_logistic_loss(differences: Array, outcomes: Array) -> float:
    """Return the mean loss at the best inverse temperature."""

    def compute_loss(inverse_temperature: float) -> Any:
        log_normalisers = np.logaddexp(0, inverse_temperature * differences)
        return np.mean(log_normalisers - outcomes * inverse_temperature * differences)

    return float(minimize_scalar(compute_loss, bounds=(0, 50)).fun)
