"""Plots of prediction quality. The suffix of `path` selects the image format."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hnstream.analysis.paper_protocol import ErrorRateSummary
from hnstream.arrays import Array
from hnstream.rating.scoring import compute_calibration_bins, compute_mean_score

_LEARNING_CURVE_POINT_COUNT = 20
_DOTS_PER_INCH = 130
_MARKERS = "os^D"
_PRIMARY_STYLE = frozendict(linewidth=2.5, zorder=3)
_SECONDARY_STYLE = frozendict(linewidth=1.2, zorder=2)


def plot_scores(scores_by_system: Mapping[str, Array], path: Path) -> None:
    """Save each system's calibration curve and learning curve, emphasising the first system."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    calibration_axes, learning_axes = figure.subplots(1, 2)
    calibration_axes.axline((0.5, 0.5), slope=1, color="0.75", linewidth=1)
    for index, (name, scores) in enumerate(scores_by_system.items()):
        style = _SECONDARY_STYLE if index else _PRIMARY_STYLE
        probabilities, win_rates = np.array(compute_calibration_bins(scores)).reshape(-1, 2).T
        calibration_axes.plot(probabilities, win_rates, "o-", markersize=4, label=name, **style)
        chunks = np.array_split(scores, _LEARNING_CURVE_POINT_COUNT)
        game_counts = np.cumsum([len(chunk) for chunk in chunks])
        log_losses = [compute_mean_score(chunk, "log_loss") for chunk in chunks]
        learning_axes.plot(game_counts, log_losses, label=name, **style)
    learning_axes.axhline(math.log(2), color="0.75", linewidth=1, label="Coin toss, two teams")
    calibration_axes.set(
        title="Calibration", xlabel="Favourite's win probability", ylabel="Favourite's win rate"
    )
    learning_axes.set(title="Learning curve", xlabel="Games", ylabel="Log loss (lower is better)")
    learning_axes.legend(frameon=False)
    figure.savefig(path, dpi=_DOTS_PER_INCH)


def plot_error_rates(
    summaries_by_fraction: Mapping[float, Mapping[str, ErrorRateSummary]], path: Path
) -> None:
    """Save each system's error rate by training fraction, with bars of one standard deviation."""
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.subplots()
    percentages = [100 * fraction for fraction in summaries_by_fraction]
    rows = list(summaries_by_fraction.values())
    for name, marker in zip(rows[0], _MARKERS, strict=False):
        means = [row[name].mean for row in rows]
        deviations = [row[name].deviation for row in rows]
        axes.errorbar(
            percentages, means, deviations, marker=marker, markersize=4, capsize=3, label=name
        )
    axes.set(xlabel="Training games, %", ylabel="Error rate on the remaining games")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=_DOTS_PER_INCH)
