"""Compare the pool's predictions with `baseline_win`, on the decided games that both predicted."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from hnstream.rating.scoring import PredictedGames, score_predictions

_Z_SCORE_95_PERCENT = 1.96
_MIN_GAMES_FOR_SIGNIFICANCE = 30


class BaselineSummary(Struct):
    games: int
    log_loss: float
    baseline_log_loss: float
    accuracy: float
    baseline_accuracy: float
    gain: float
    """The baseline's log loss minus hnstream's. Above 0, hnstream predicts better."""
    margin: float
    """The half-width of the gain's 95% confidence interval."""
    better: Literal["hnstream", "baseline"] | None
    """None while the interval contains 0."""


class BaselineComparison:
    """Running sums, from which a summary is computed at any time."""

    def __init__(self) -> None:
        self._game_count = 0
        self._sums = np.zeros(5)

    def add_games(self, predicted: PredictedGames) -> None:
        games, teams, *_ = predicted.history
        first_teams = games["first_team"][predicted.game_indexes]
        if np.isnan(teams["baseline_win"][first_teams]).all():
            return
        team_counts = games["team_count"][predicted.game_indexes]
        offsets = np.repeat(first_teams - (team_counts.cumsum() - team_counts), team_counts)
        probabilities = teams["baseline_win"][offsets + np.arange(len(offsets))].astype(float)
        scores = score_predictions(predicted)
        baseline_scores = score_predictions(predicted._replace(win_probabilities=probabilities))
        gains = baseline_scores["log_loss"] - scores["log_loss"]
        is_comparable = ~np.isnan(gains)
        terms = [
            scores["log_loss"],
            baseline_scores["log_loss"],
            scores["accuracy"],
            baseline_scores["accuracy"],
            gains**2,
        ]
        self._game_count += int(np.count_nonzero(is_comparable))
        self._sums += np.sum(terms, axis=1, where=is_comparable)

    def compute_summary(self) -> BaselineSummary | None:
        """Return None if no game has been compared."""
        if not (game_count := self._game_count):
            return None
        means = (self._sums / game_count).tolist()
        log_loss, baseline_log_loss, accuracy, baseline_accuracy, mean_squared_gain = means
        gain = baseline_log_loss - log_loss
        variance = max(mean_squared_gain - gain**2, 0)
        standard_error = math.sqrt(variance / (game_count - 1)) if game_count > 1 else math.inf
        margin = _Z_SCORE_95_PERCENT * standard_error
        summary = BaselineSummary(
            game_count, log_loss, baseline_log_loss, accuracy, baseline_accuracy, gain, margin, None
        )
        if game_count >= _MIN_GAMES_FOR_SIGNIFICANCE and abs(gain) > margin:
            summary.better = "hnstream" if gain > 0 else "baseline"
        return summary
