"""Measure what statistics add, by comparing an evaluation with one that did not get them."""

import math

import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from hnstream.analysis.evaluation import Evaluation
from hnstream.arrays import Array
from hnstream.messages.schema import BadMessage, Game, Message
from hnstream.rating.reader_constants import compute_statistic_weights


class StatisticsReport(Struct):
    """`hnstream evaluate --json` prints these fields. A figure that is undefined is NaN."""

    weights: dict[str, float]
    """By statistic, the rating points for being one standard deviation above other players."""
    games: int
    """The decided games of the second half, which the other fields describe."""
    gain: float = math.nan
    """The log loss without statistics minus that with them."""
    margin: float = math.nan
    """The half-width of the gain's 95% confidence interval."""
    edge_gain: float = math.nan
    """The gain as a fraction of the edge without statistics."""


def uses_statistics(evaluation: Evaluation) -> bool:
    pool = evaluation.pool
    return pool.settings.model != "paper" and len(pool.ledger.history.values) > 0


def remove_statistics(message: Message | BadMessage) -> None:
    if isinstance(message, Game):
        for team in message.teams:
            team.stats = None


def build_statistics_report(evaluation: Evaluation, ablated_scores: Array) -> StatisticsReport:
    """`ablated_scores` are for the same games, rated without statistics.

    This solves the pool, so that the weights reflect every game.
    """
    second_half = slice(len(ablated_scores) // 2, None)
    ablated_losses = ablated_scores["log_loss"][second_half]
    gains = ablated_losses - evaluation.compute_scores()["log_loss"][second_half]
    ablated_edges = np.log(evaluation.games["team_count"][second_half]) - ablated_losses
    is_decided = ~np.isnan(gains)
    gains, ablated_edges = gains[is_decided], ablated_edges[is_decided]
    evaluation.runner.solve_pool()
    report = StatisticsReport(compute_statistic_weights(evaluation.pool), len(gains))
    if len(gains) > 1:
        standard_error = gains.std(ddof=1) / math.sqrt(len(gains))
        report.gain = float(gains.mean())
        report.margin = float(stdtrit(len(gains) - 1, 0.975) * standard_error)
        if (ablated_edge := float(ablated_edges.mean())) > report.margin:
            report.edge_gain = report.gain / ablated_edge
    return report
