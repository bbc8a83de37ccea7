"""Measures of the similarity of two rankings.

As in `matchmaking.aggregation`, a ranking is a row of scores in which NaN omits an item.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import kendalltau

from hnstream.arrays import Array
from hnstream.matchmaking.aggregation import compute_percentiles


def kendall_tau(one: ArrayLike, other: ArrayLike) -> float:
    """Return tau-b over the items in both rankings: 1 for the same order, -1 for the reverse."""
    return float(kendalltau(one, other, nan_policy="omit").statistic)


def scaled_footrule(one: ArrayLike, other: ArrayLike) -> float:
    """Return twice the mean absolute difference between an item's two percentiles.

    That is 0 for the same order, about 2/3 for independent orders, and 1 for the reverse.
    """
    percentiles = compute_percentiles(np.asarray(one, float))
    other_percentiles = compute_percentiles(np.asarray(other, float))
    return 2 * float(np.nanmean(np.abs(percentiles - other_percentiles)))


def jaccard_at(k: int, one: ArrayLike, other: ArrayLike) -> float:
    """Return the Jaccard index of the two top-`k` sets, which include ties with the kth item."""
    if k < 1:
        raise ValueError(f"`k` must be at least 1, not {k}")
    top_mask = _compute_top_mask(k, np.asarray(one, float))
    other_top_mask = _compute_top_mask(k, np.asarray(other, float))
    intersection_size = int(np.sum(top_mask & other_top_mask))
    union_size = int(np.sum(top_mask | other_top_mask))
    return intersection_size / max(union_size, 1)


def _compute_top_mask(k: int, scores: Array) -> Array:
    top_scores = np.sort(scores[~np.isnan(scores)])[-k:]
    top_mask: Array = scores >= top_scores.min(initial=np.inf)
    return top_mask
