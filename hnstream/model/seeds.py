"""Relate the seeds as a whole to the pool. `contradictions` tests each seed on its own.

A seed of m logits with variance s² gives its player the prior N(c m, min(s², spread²)). The
**scale** c is one value for the whole pool, so seeds keep their order. The solve learns it (see
`factors`), because most systems are more confident in their ratings than the games justify.

Seeded players have no experience terms, so their games against the rest measure how far those terms
shift every other rating. `FrozenExperience` keeps a handful of seeds from deciding that.
"""

import math
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.model.features import EXPERIENCE_CURVE_COUNT, EXPERIENCE_NODES, SEED_SCALE_NODE
from hnstream.model.gradient import GradientMatrix
from hnstream.model.graph import reset_to_priors
from hnstream.model.settings import KernelParameters

# The prior on c widens with the number of seeds that have played, so a few seeds keep their scale.
_SCALE_VARIANCE_PER_SEED = 0.003
_MAX_SCALE_VARIANCE = 1.0
_MIN_SCALE = 0.02
# Seeds that are typically less certain than any newcomer must be on an inflated scale.
_INFLATED_SIGMA_LOGITS = 200 / POINTS_PER_LOGIT
_INFLATION_EXPONENT = 1.5
_TOLERATED_LOG_INFLATION = 10.0
# Fewer seeds than this cannot measure a property of the whole pool.
_SEEDS_TO_MEASURE = 40


class FrozenExperience(NamedTuple):
    """The part of G that, like a frozen entry, counts in d but passes no gradient back."""

    rows: Array
    features: Array
    """For each of `rows`, that part of its coefficients for the experience nodes."""


NO_FROZEN_EXPERIENCE = FrozenExperience(
    np.empty(0, np.int64), np.empty((0, EXPERIENCE_CURVE_COUNT))
)


def find_frozen_experience(matrix: GradientMatrix, nodes: Array) -> FrozenExperience:
    """Freeze the experience features of seeded players' games, less as more seeds have played."""
    is_seeded = nodes["is_seeded"] & (nodes["last_game"] >= 0)
    seed_count = np.count_nonzero(is_seeded)
    if not 0 < seed_count < _SEEDS_TO_MEASURE:
        return NO_FROZEN_EXPERIENCE
    first_entries = matrix.rows["first_entry"][matrix.edges["first_row"]].astype(np.int64)
    has_seed = np.logical_or.reduceat(is_seeded[matrix.entry_nodes], first_entries)
    team_counts = matrix.edges["row_count"]
    rows = np.flatnonzero(has_seed.repeat(team_counts))
    team_counts = team_counts.repeat(team_counts)[rows, None]
    fraction = 1 - (seed_count - 1) / _SEEDS_TO_MEASURE
    features = team_counts / (team_counts - 1) * matrix.features[rows, EXPERIENCE_NODES]
    return FrozenExperience(rows, fraction * features)


def set_seed_scale_prior(nodes: Array, parameters: KernelParameters) -> None:
    """Set the prior of c, unless a compaction has, and leave `nodes` at their new priors."""
    scale_node = nodes[SEED_SCALE_NODE]
    if scale_node["prior_variance"] or not nodes["has_seed_prior"].any():
        return
    played_count = len(_list_played_seeds(nodes))
    scale = _estimate_initial_scale(nodes["prior_variance"][nodes["has_seed_prior"]])
    variance = min(_SCALE_VARIANCE_PER_SEED * max(played_count, 1), _MAX_SCALE_VARIANCE)
    scale_node["prior_mean"], scale_node["prior_variance"] = scale, scale**2 * variance
    scale_node["game_count"] = played_count if played_count >= _SEEDS_TO_MEASURE else 0
    reset_to_priors(nodes, parameters)


def _list_played_seeds(nodes: Array) -> Array:
    """Return the nodes whose prior is a seed, and which some game has updated."""
    return np.flatnonzero(nodes["has_seed_prior"] & (nodes["last_game"] >= 0))


def compute_scale_loadings(nodes: Array) -> Array:
    """Return by node how its prior mean changes with c in the solve.

    That is the seed itself, except that an outlier gets less, so that it cannot decide c alone.
    """
    loadings, played_nodes = np.zeros(len(nodes)), _list_played_seeds(nodes)
    if len(played_nodes):
        magnitudes = abs(nodes["prior_mean"][nodes["has_seed_prior"]])
        # The padding keeps the quantile of a few seeds from being their outlier.
        limit = 3 * np.quantile(np.pad(magnitudes, 10, constant_values=1), 0.9)
        seeds = nodes["prior_mean"][played_nodes]
        loadings[played_nodes] = seeds / np.maximum((seeds / limit) ** 2, 1)
    return loadings


def mask_scaled_nodes(nodes: Array) -> Array:
    """Return a mask of the nodes that depend only on c: its own, and seeds with no games."""
    mask: Array = nodes["has_seed_prior"] & (nodes["last_game"] < 0)
    mask[SEED_SCALE_NODE] = True
    return mask


def apply_seed_scale(nodes: Array, parameters: KernelParameters, scale_change: float) -> None:
    """Add the solved `scale_change` to c, and rescale the seeds of players who have not played."""
    scale_node, seeds = nodes[SEED_SCALE_NODE], nodes[_list_played_seeds(nodes)]
    seed_variances = np.minimum(seeds["prior_variance"], parameters.prior_variance)
    information = np.sum(seeds["prior_mean"] ** 2 / (seed_variances + seeds["variance"]))
    scale_node["variance"] = 1 / (1 / scale_node["variance"] + information)
    scale = max(scale_node["mean"] + scale_change, _MIN_SCALE)
    np.copyto(nodes["mean"], scale * nodes["prior_mean"], where=mask_scaled_nodes(nodes))
    scale_node["mean"] = scale


def _estimate_initial_scale(seed_variances: Array) -> float:
    """Return 1 unless many seeds are inflated. Each seed has a bounded effect on the result."""
    log_inflations = np.log(np.sqrt(seed_variances, dtype=float) / _INFLATED_SIGMA_LOGITS)
    excess = max(log_inflations.clip(-1, 2).sum() - _TOLERATED_LOG_INFLATION, 0.0)
    return math.exp(-_INFLATION_EXPONENT * excess / len(seed_variances))
