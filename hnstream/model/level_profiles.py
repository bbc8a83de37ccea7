"""Find the players and the directions to which the weights of statistics do not apply.

A player's **profile** is their level in each statistic, relative to the lobby. A row of `levels`
is a profile, followed by the levels relative to the team.
"""

import numpy as np

from hnstream.arrays import Array
from hnstream.model.gradient import GradientMatrix
from hnstream.model.levels import SCOPE_COUNT

_ATYPICAL_RATIOS = 2.0, 3.6
"""Distrust rises over this range of squared distance, relative to the pool's 90th percentile."""
_TRIMMING_RATIOS = 1.0, 1.0, _ATYPICAL_RATIOS[0]
"""Each pass omits the rows above its ratio. The last restores those that are not distrusted."""
_UNTRIMMED_FRACTION = 0.1

_COMPOSITION_RATIOS = 0.2, 0.35
"""The prior fades out over this range of the variance of team sums, relative to random teams."""
_COMPOSITION_SIGMA_LOGITS = 0.03
_MIN_RELATIVE_VARIANCE = 1e-6


def measure_atypicality(levels: Array, weights: Array) -> Array:
    """Return a distrust for each row of `levels`, from the Mahalanobis distance of its profile.

    The weights hold only for players like those that they were learned from. The covariance is
    trimmed, because a few similar outliers would otherwise inflate it and mask each other.
    """
    if not len(levels):
        return np.empty(0)
    skills, profiles = levels @ weights, levels[:, : len(weights) // SCOPE_COUNT]
    ratios = _compute_distance_ratios(skills, profiles, np.ones(len(levels), bool))
    for max_ratio in _TRIMMING_RATIOS:
        ratios = _compute_distance_ratios(skills, profiles, ratios <= max_ratio)
    distrust: Array = np.interp(ratios, _ATYPICAL_RATIOS, [0, 1])
    return distrust


def _compute_distance_ratios(skills: Array, profiles: Array, is_included: Array) -> Array:
    """Skill is regressed out, so that an outstanding player is not atypical."""
    residuals = _regress_out(profiles, skills, is_included)
    included = residuals[is_included]
    # Trimming alone can remove all the variance of a statistic that few players have.
    covariance = included.T @ included + _UNTRIMMED_FRACTION * (residuals.T @ residuals)
    precision = np.linalg.pinv(covariance, rtol=_MIN_RELATIVE_VARIANCE, hermitian=True)
    distances = np.einsum("ij,ij->i", residuals @ precision, residuals)
    ratios: Array = distances / (np.quantile(distances, 0.9) or np.inf)
    return ratios


def compute_composition_precision(matrix: GradientMatrix, levels: Array) -> Array:
    """Return the precision matrix of a prior on the weights. `levels` is 0 except at base nodes.

    If every team has one support, some direction of the profiles varies between players but hardly
    between teams. Results cannot show what it is worth, so the prior is that it is uncorrelated
    with skill. Such directions are generalised eigenvectors of the two covariances.
    """
    exposures = np.bincount(matrix.entry_nodes, matrix.coefficients**2, len(levels))
    # A team's total playing time is constant too, but that is no evidence of roles.
    levels = _regress_out(levels, levels[:, 0], exposures)
    width = levels.shape[1] // SCOPE_COUNT
    covariances = levels.T @ (exposures[:, None] * levels[:, :width])
    variances, axes = np.linalg.eigh(covariances[:width])
    is_varying = variances > _MIN_RELATIVE_VARIANCE * abs(variances[-1])
    whitening = axes[:, is_varying] / np.sqrt(variances[is_varying])
    team_sums = _sum_by_team(matrix, levels[:, :width] @ whitening)
    ratios, directions = np.linalg.eigh(team_sums.T @ team_sums)
    strengths = np.interp(ratios, _COMPOSITION_RATIOS, [1, 0]) / _COMPOSITION_SIGMA_LOGITS**2
    loadings = covariances @ whitening @ directions / np.sqrt(exposures @ levels.any(axis=1) or 1)
    precision: Array = (loadings * strengths) @ loadings.T
    return precision


def _sum_by_team(matrix: GradientMatrix, values: Array) -> Array:
    """Return a row for each row of `matrix`, from `values`, which has a row for each node."""
    rows = matrix.rows
    entry_rows = np.arange(len(rows)).repeat(rows["end_entry"] - rows["first_entry"])
    sums = np.empty((len(rows), values.shape[1]))
    for index, column in enumerate(values.T):
        terms = matrix.coefficients * column[matrix.entry_nodes]
        sums[:, index] = np.bincount(entry_rows, terms, len(rows))
    return sums


def _regress_out(values: Array, regressor: Array, row_weights: Array) -> Array:
    """Return the residuals of each column of `values`, by weighted least squares."""
    weighted = row_weights * regressor
    slopes = weighted @ values / max(weighted @ regressor, 1e-300)
    residuals: Array = values - np.outer(regressor, slopes)
    return residuals
