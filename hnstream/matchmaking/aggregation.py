"""Merge several rankings of the same items into one.

A ranking is a row of scores: higher is better, equal scores tie, and NaN omits an item. Each
ranking has a weight, and only the ratios of the weights matter.
"""

import numpy as np
from numpy.typing import ArrayLike

from hnstream.arrays import Array

MAX_ITEMS = 5_000


def wt_mc4(rankings: ArrayLike, weights: ArrayLike = 1.0, teleport: float = 0.15) -> Array:
    """Return the stationary distribution of the WT-MC4 random walk, scaled to a mean of 1.

    The walk draws an item uniformly. It moves there if a weighted majority of the rankings that
    contain both items prefers it, and otherwise with probability `teleport`. If no ranking contains
    both, it compares their best weighted percentiles. Raises ValueError.
    """
    scores, normalised_weights = _validate_rankings(rankings, weights)
    if (item_count := scores.shape[1]) > MAX_ITEMS:
        raise ValueError(f"WT-MC4 is dense: it accepts {MAX_ITEMS:,} items, not {item_count:,}")
    if not 0 < teleport <= 1:
        raise ValueError("`teleport` must be a probability above 0")
    preference = np.zeros((item_count, item_count))
    are_ranked_together = np.zeros((item_count, item_count), bool)
    best_percentiles, has_weight = np.zeros(item_count), normalised_weights > 0
    for row, weight in zip(scores[has_weight], normalised_weights[has_weight], strict=True):
        pairs = np.ix_(ranked := np.flatnonzero(~np.isnan(row)), ranked)
        preference[pairs] += weight * np.sign(row[ranked, None] - row[ranked])
        are_ranked_together[pairs] = True
        best_percentiles = np.fmax(best_percentiles, weight * compute_percentiles(row))
    np.subtract.outer(
        best_percentiles, best_percentiles, out=preference, where=~are_ranked_together
    )
    # In the stationary distribution, each item's outflow equals its inflow plus teleportation.
    inflow = (preference > 1e-9) * ((1 - teleport) / max(item_count, 1))
    outflow = np.diag(inflow.sum(axis=0) + teleport)
    stationary: Array = np.linalg.solve(outflow - inflow, np.full(item_count, teleport))
    return stationary.round(9)


def borda(rankings: ArrayLike, weights: ArrayLike = 1.0) -> Array:
    """Return each item's percentile, averaged by weight over the rankings that contain it."""
    scores, normalised_weights = _validate_rankings(rankings, weights)
    percentiles = np.array([compute_percentiles(row) for row in scores])
    totals = normalised_weights @ np.nan_to_num(percentiles)
    with np.errstate(invalid="ignore"):
        means: Array = totals / (normalised_weights @ ~np.isnan(percentiles))
    return means.round(12)


def compute_percentiles(scores: Array) -> Array:
    """Return values from near 0 for the lowest score to near 1. Ties get their mean percentile."""
    ordered = np.sort(scores[~np.isnan(scores)])
    ranks = (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2
    return np.where(np.isnan(scores), np.nan, ranks / max(len(ordered), 1))


def _validate_rankings(rankings: ArrayLike, weights: ArrayLike) -> tuple[Array, Array]:
    """Return the scores as a matrix, and the weights scaled to sum to 1."""
    scores = np.atleast_2d(np.asarray(rankings, float))
    row_weights = np.broadcast_to(np.asarray(weights, float), len(scores))
    if not (np.all(row_weights >= 0) and 0 < row_weights.sum() < np.inf):
        raise ValueError("`weights` must be finite and not negative, with at least one above 0")
    return scores, row_weights / row_weights.sum()
