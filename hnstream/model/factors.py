"""Shared factors in the prior means: an offset for each region, and the scale of the seeds.

A node i with prior mean m[i] and precision p[i], in region r, has the prior

    x[i] ~ N(m[i] + u[r] + c seed[i], 1 / p[i]),    u[r] ~ N(0, t[r]²),    c ~ N(0, t²)

The factors u and c are integrated out, so they need no columns in the solve. That subtracts
|W (x - m)|² / 2 from the prior energy, where the sparse matrix W has one row for each factor.
"""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import kernel
from hnstream.model.features import SEED_SCALE_NODE
from hnstream.model.regions import Regions
from hnstream.model.seeds import compute_scale_loadings


class PriorFactors(NamedTuple):
    """W in coordinate format. Its last row is for c."""

    factors: Array
    nodes: Array
    weights: Array
    projections: Array
    """A buffer for W x."""
    seed_scale_sigma: float
    """The standard deviation of c given x."""
    mean_offset_weights: Array
    """Their product with W (x - m) is the mean of the most probable u over `played_nodes`."""
    played_nodes: Array


_NO_INDEXES = np.empty(0, int)
NO_FACTORS = PriorFactors(
    _NO_INDEXES, _NO_INDEXES, np.empty(0), np.empty(1), 0.0, np.zeros(1), _NO_INDEXES
)


def build_factors(nodes: Array, precisions: Array, regions: Regions) -> PriorFactors:
    """`nodes` must be at their priors, and `precisions` is that of `PeriodChains`."""
    region_count, loadings = len(regions.variances), compute_scale_loadings(nodes)
    member_precisions = precisions[regions.nodes]
    region_precisions = 1 / regions.variances
    region_precisions += np.bincount(regions.labels, member_precisions, region_count)

    # Removing each region's mean from the seeds makes c independent of u, given x.
    totals = np.bincount(regions.labels, member_precisions * loadings[regions.nodes], region_count)
    scale_precision = (
        1 / nodes["variance"][SEED_SCALE_NODE]
        + np.sum(precisions[: len(nodes)] * loadings**2)
        - totals @ (totals / region_precisions)
    )
    loadings[regions.nodes] -= (totals / region_precisions)[regions.labels]
    loaded_nodes, scale_sigma = np.flatnonzero(loadings), float(scale_precision**-0.5)

    region_weights = member_precisions / np.sqrt(region_precisions)[regions.labels]
    scale_weights = precisions[loaded_nodes] * loadings[loaded_nodes] * scale_sigma
    fractions = np.bincount(regions.labels, minlength=region_count) / max(
        len(regions.played_nodes), 1
    )
    scale_weight = -scale_sigma * fractions @ (totals / region_precisions)
    return PriorFactors(
        factors=np.concatenate([regions.labels, np.full(len(loaded_nodes), region_count)]),
        nodes=np.concatenate([regions.nodes, loaded_nodes]),
        weights=np.concatenate([region_weights, scale_weights]),
        projections=np.empty(region_count + 1),
        seed_scale_sigma=scale_sigma,
        mean_offset_weights=np.r_[fractions / np.sqrt(region_precisions), scale_weight],
        played_nodes=regions.played_nodes,
    )


def estimate_seed_scale_change(factors: PriorFactors, deviations: Array) -> float:
    """Return the most probable c, where `deviations` is x - m."""
    project_values(factors, deviations)
    return float(factors.seed_scale_sigma * factors.projections[-1])


def remove_mean_offset(factors: PriorFactors, deviations: Array, values: Array) -> None:
    """Shift all players' periods in `values`, so that regions leave the population's mean in place.

    Games depend only on differences of skill, so that changes none of their predictions.
    """
    project_values(factors, deviations)
    if mean_offset := factors.mean_offset_weights @ factors.projections:
        values[factors.played_nodes] -= mean_offset
        values[len(deviations) :] -= mean_offset


@kernel
def project_values(factors: PriorFactors, values: Array) -> None:
    """factors.projections = W values."""
    factors.projections.fill(0.0)
    for index in range(len(factors.nodes)):
        product = factors.weights[index] * values[factors.nodes[index]]
        factors.projections[factors.factors[index]] += product


@kernel
def add_factor_product(factors: PriorFactors, values: Array, sign: float, total: Array) -> None:
    """total += sign W' W values."""
    project_values(factors, values)
    for index in range(len(factors.nodes)):
        projection = factors.projections[factors.factors[index]]
        total[factors.nodes[index]] += sign * factors.weights[index] * projection
