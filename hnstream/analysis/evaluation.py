"""Prequential evaluation: predict each game before updating from it, and summarise the scores."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from hnstream.arrays import Array
from hnstream.messages.schema import BadMessage, Message
from hnstream.model.online import PredictionBatch
from hnstream.rating.baseline import BaselineComparison, BaselineSummary
from hnstream.rating.offline import OfflineRunner
from hnstream.rating.options import PoolOptions
from hnstream.rating.scoring import (
    PredictedGames,
    compute_calibration_bins,
    compute_mean_score,
    score_predictions,
)

_NEWCOMER_GAME_COUNT = 10


class ScoreSummary(Struct):
    """The means of some `SCORE` records. `hnstream evaluate --json` prints these fields."""

    games: int
    log_loss: float
    accuracy: float
    brier: float
    calibration_error: float
    """Over ten bins, the mean absolute difference of the favourites' probability and win rate."""

    @classmethod
    def from_scores(cls, scores: Array) -> ScoreSummary:
        bin_errors = [
            abs(probability - win_rate)
            for probability, win_rate in compute_calibration_bins(scores)
        ]
        return cls(
            games=len(scores),
            log_loss=compute_mean_score(scores, "log_loss"),
            accuracy=compute_mean_score(scores, "accuracy"),
            brier=compute_mean_score(scores, "brier"),
            calibration_error=sum(bin_errors) / len(bin_errors) if bin_errors else math.nan,
        )

    @classmethod
    def from_second_half(cls, scores: Array) -> ScoreSummary:
        """Summarise the later half of `scores`, on which no reference system is tuned."""
        return cls.from_scores(scores[len(scores) // 2 :])


class EvaluationReport(Struct):
    """`hnstream evaluate --json` prints these fields."""

    second_half: ScoreSummary
    newcomers: ScoreSummary
    """Of the games in which some player had fewer than ten earlier games."""
    modes: dict[str, ScoreSummary]
    baseline: BaselineSummary | None
    calibration: list[tuple[float, float]]
    """For each bin, the favourites' mean probability and their win rate."""
    settings: dict[str, str | float]


class Evaluation:
    """Runs a pool offline, and keeps the prediction for each game."""

    def __init__(self, options: PoolOptions) -> None:
        self.runner = OfflineRunner(options)
        self.pool = self.runner.pool
        self.duplicate_count = 0
        self.ignored_fields = Counter[str]()
        history = self.pool.ledger.history
        self._batches = [PredictionBatch.allocate(history, np.empty(0, np.int64))]

    def ingest_messages(
        self, messages: Sequence[Message | BadMessage]
    ) -> list[tuple[int, BadMessage]]:
        """Predict and rate `messages`. Return each reject with its index in `messages`."""
        rejected = []
        for result, predictions in self.runner.ingest_messages(messages):
            rejected += result.rejected
            self.duplicate_count += result.duplicate_count
            self.ignored_fields.update(result.ignored_fields)
            self._batches.append(predictions)
        return rejected

    @property
    def predictions(self) -> PredictionBatch:
        """Every prediction so far, in order of arrival."""
        if len(self._batches) > 1:
            columns = zip(*self._batches, strict=True)
            self._batches = [PredictionBatch._make(map(np.concatenate, columns))]
        return self._batches[0]

    @property
    def games(self) -> Array:
        """The `GAME` record of each predicted game."""
        history = self.pool.ledger.history
        games: Array = history.games[self.predictions.games["game"]]
        return games

    def compute_scores(self, win_probabilities: Array | None = None) -> Array:
        """Score the pool's predictions, or other `win_probabilities` for the same teams."""
        predicted = PredictedGames.from_batch(self.pool, self.predictions)
        if win_probabilities is not None:
            predicted = predicted._replace(win_probabilities=win_probabilities)
        return score_predictions(predicted)

    def build_report(self) -> EvaluationReport:
        pool, scores, game_modes = self.pool, self.compute_scores(), self.games["mode"]
        has_newcomer = self.predictions.games["min_game_count"] < _NEWCOMER_GAME_COUNT
        modes = pool.ledger.modes
        baseline = BaselineComparison()
        baseline.add_games(PredictedGames.from_pool(pool))
        return EvaluationReport(
            second_half=ScoreSummary.from_second_half(scores),
            newcomers=ScoreSummary.from_scores(scores[has_newcomer]),
            modes={
                modes.labels[mode]: ScoreSummary.from_scores(scores[game_modes == mode])
                for mode in range(1, len(modes))
            },
            baseline=baseline.compute_summary(),
            calibration=compute_calibration_bins(scores),
            settings=pool.settings.to_dict(),
        )
