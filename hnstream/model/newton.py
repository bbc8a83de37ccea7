"""Minimise f(x) = sum over rows of loss((G x)[row]) + prior energy(x) by damped Newton steps.

Each step solves an H-ZGL problem by preconditioned conjugate gradients:

    (G' diag(h) G + P) step = G' g - gradient of the prior energy

G is the gradient matrix over periods, g and h are the rows' negative gradients and curvatures (see
`loss`), and P is the Hessian of the prior energy (see `periods` and `factors`). The preconditioner
is the chains' part of P plus the diagonal of the first term, which is tridiagonal for each player.
One step minimises the quadratic loss. The logistic loss changes h at every step.

Frozen entries count in G x, but are left out of G'. With any such entry, the result is the fixed
point at which the gradient through the free entries vanishes, and not the minimum of f itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.model import gradient
from hnstream.model.factors import NO_FACTORS, PriorFactors, add_factor_product, project_values
from hnstream.model.features import EXPERIENCE_NODES
from hnstream.model.gradient import GradientMatrix
from hnstream.model.loss import compute_all_derivatives, compute_total_loss
from hnstream.model.periods import PeriodChains
from hnstream.model.seeds import NO_FROZEN_EXPERIENCE, FrozenExperience
from hnstream.model.settings import KernelParameters

_MAX_ITERATIONS_PER_STEP = 5_000
# An inexact step is enough when the next step changes the curvatures anyway.
_LOGISTIC_RELATIVE_RESIDUAL = 0.05
# While no logit difference changes by more than this, each curvature changes by less than a factor
# of two, so a full step is guaranteed to descend.
_SAFE_STEP_LOGITS = 0.2


class Objective(NamedTuple):
    matrix: GradientMatrix
    chains: PeriodChains
    parameters: KernelParameters
    factors: PriorFactors = NO_FACTORS
    frozen_experience: FrozenExperience = NO_FROZEN_EXPERIENCE
    offsets: Array = np.empty(0)
    """By period, unless it is empty. The prior applies to the values minus these."""

    def subtract_offsets(self, values: Array) -> Array:
        return values - self.offsets if len(self.offsets) else values


@dataclass(frozen=True)
class ConvergenceResult:
    converged: bool
    steps: int
    iterations: int
    """Conjugate-gradient iterations over all steps."""
    last_step: float
    """The largest change to any value in the last step, in logits."""


class _RowBuffers(NamedTuple):
    differences: Array
    negative_gradients: Array
    curvatures: Array

    @classmethod
    def allocate(cls, row_count: int) -> _RowBuffers:
        return cls(*np.empty((3, row_count)))


class _SearchBuffers(NamedTuple):
    preconditioned: Array
    direction_and_product: Array
    """The search direction and its product with the Hessian, interleaved to share cache lines."""

    @classmethod
    def allocate(cls, period_count: int) -> _SearchBuffers:
        return cls(np.empty(period_count), np.empty((period_count, 2)))


def minimise_objective(
    objective: Objective, values: Array, tolerance: float, max_steps: int = 100
) -> ConvergenceResult:
    """Improve `values` in place, until a step changes none by more than `tolerance` logits.

    If `values` has already converged, no iterations are run.
    """
    matrix, chains, parameters, factors, frozen, _ = objective
    rows, search = _RowBuffers.allocate(len(matrix.rows)), _SearchBuffers.allocate(len(values))
    relative_residual = 0.0 if parameters.has_quadratic_loss else _LOGISTIC_RELATIVE_RESIDUAL
    node_count, iteration_count = len(chains.prior_means), 0
    for step_count in range(1, max_steps + 1):
        inverse_pivots = _linearise_objective(objective, values, rows)
        right_side, step = np.zeros((2, len(values)))
        own_values = objective.subtract_offsets(values)
        _add_prior_product(chains, own_values, -1.0, right_side)
        right_side[:node_count] += chains.precision[:node_count] * chains.prior_means
        add_factor_product(factors, own_values[:node_count] - chains.prior_means, 1.0, right_side)
        gradient.add_transposed_product(matrix, rows.negative_gradients, right_side)
        right_side[EXPERIENCE_NODES] -= rows.negative_gradients[frozen.rows] @ frozen.features
        iteration_count += _run_conjugate_gradients(
            matrix,
            rows.curvatures,
            chains,
            factors,
            inverse_pivots,
            right_side,
            relative_residual,
            tolerance / 1000,
            step,
            search,
            rows.negative_gradients,
        )
        step_size = float(np.abs(step).max())
        if step_size > tolerance and not parameters.has_quadratic_loss:
            step *= _search_step_length(objective, values, rows.differences, step)
        values += step
        if step_size <= tolerance:
            return ConvergenceResult(True, step_count, iteration_count, step_size)
    return ConvergenceResult(False, max_steps, iteration_count, step_size)


def compute_variance(objective: Objective, values: Array, direction: Array) -> float:
    """Return the variance of `direction @ values` under the Laplace approximation at `values`."""
    rows = _RowBuffers.allocate(len(objective.matrix.rows))
    inverse_pivots, solution = _linearise_objective(objective, values, rows), np.zeros(len(values))
    _run_conjugate_gradients(
        objective.matrix,
        rows.curvatures,
        objective.chains,
        objective.factors,
        inverse_pivots,
        direction.copy(),
        1e-3,
        0.0,
        solution,
        _SearchBuffers.allocate(len(values)),
        rows.negative_gradients,
    )
    return float(direction @ solution)


def evaluate_objective(objective: Objective, values: Array, differences: Array) -> float:
    """Return f(values), given that `differences` is G values."""
    matrix, chains, parameters, factors, *_ = objective
    values = objective.subtract_offsets(values)
    previous_values = values[chains.previous]
    previous_values[: len(chains.prior_means)] = chains.prior_means
    prior_energy = float(np.sum(chains.precision * (values - previous_values) ** 2)) / 2
    project_values(factors, values - previous_values)
    prior_energy -= float(factors.projections @ factors.projections) / 2
    return compute_total_loss(parameters, matrix.rows, differences) + prior_energy


def _linearise_objective(objective: Objective, values: Array, rows: _RowBuffers) -> Array:
    """Fill in `rows` at `values`, and return the preconditioner's inverse pivots."""
    matrix, chains, parameters, *_ = objective
    gradient.compute_differences(matrix, values, True, rows.differences)
    compute_all_derivatives(parameters, matrix.rows, *rows)
    inverse_pivots = np.zeros(len(values))
    gradient.add_laplacian_diagonal(matrix, rows.curvatures, inverse_pivots)
    _factorise_preconditioner(chains, inverse_pivots)
    return inverse_pivots


def _search_step_length(
    objective: Objective, values: Array, differences: Array, step: Array
) -> float:
    """Halve the step until it lowers the objective, or is small enough to be sure to."""
    changes = np.empty_like(differences)
    gradient.compute_differences(objective.matrix, step, False, changes)
    max_change = np.abs(changes).max(initial=0)
    if max_change <= _SAFE_STEP_LOGITS:
        return 1.0
    length, initial_value = 1.0, evaluate_objective(objective, values, differences)
    while length * max_change > _SAFE_STEP_LOGITS:
        value = evaluate_objective(
            objective, values + length * step, differences + length * changes
        )
        if value < initial_value:
            break
        length /= 2
    return length


@kernel
def _add_prior_product(chains: PeriodChains, values: Array, sign: float, total: Array) -> None:
    """total += sign P values, for the chains' part of P."""
    for period in range(len(values)):
        previous = chains.previous[period]
        increment = values[period] - (values[previous] if previous >= 0 else 0.0)
        term = sign * chains.precision[period] * increment
        total[period] += term
        if previous >= 0:
            total[previous] -= term


@kernel
def _factorise_preconditioner(chains: PeriodChains, diagonal: Array) -> None:
    """Replace the data term's `diagonal` by the inverse pivots of diag(diagonal) + P."""
    for period in range(len(diagonal) - 1, -1, -1):
        data_term, precision = diagonal[period], chains.precision[period]
        diagonal[period] = 1 / (data_term + precision)
        if chains.previous[period] >= 0:
            diagonal[chains.previous[period]] += precision * data_term * diagonal[period]


@inline_kernel
def _apply_preconditioner(
    chains: PeriodChains, inverse_pivots: Array, residual: Array, result: Array
) -> None:
    """Solve every player's tridiagonal system, in one backward and one forward sweep."""
    node_count, previous, precision = len(chains.prior_means), chains.previous, chains.precision
    for period in range(len(result)):
        result[period] = residual[period]
    for period in range(len(result) - 1, node_count - 1, -1):
        result[previous[period]] += precision[period] * inverse_pivots[period] * result[period]
    for period in range(node_count):
        result[period] *= inverse_pivots[period]
    for period in range(node_count, len(result)):
        coupling = precision[period] * result[previous[period]]
        result[period] = (result[period] + coupling) * inverse_pivots[period]


@kernel
def _run_conjugate_gradients(
    matrix: GradientMatrix,
    curvatures: Array,
    chains: PeriodChains,
    factors: PriorFactors,
    inverse_pivots: Array,
    residual: Array,
    relative_tolerance: float,
    absolute_tolerance: float,
    solution: Array,
    buffers: _SearchBuffers,
    row_scratch: Array,
) -> int:
    """Solve for `solution` from 0, with `residual` as the right side. Return the iteration count.

    It stops when the preconditioned residual's norm has fallen by `relative_tolerance`, or when
    none of its elements exceeds `absolute_tolerance`.
    """
    preconditioned = buffers.preconditioned
    direction, product = buffers.direction_and_product[:, 0], buffers.direction_and_product[:, 1]
    periods = range(len(solution))
    initial_norm = previous_norm = 0.0
    for iteration in range(_MAX_ITERATIONS_PER_STEP):
        _apply_preconditioner(chains, inverse_pivots, residual, preconditioned)
        norm = max_element = 0.0
        for period in periods:
            norm += residual[period] * preconditioned[period]
            max_element = max(max_element, abs(preconditioned[period]))
        initial_norm = initial_norm or norm
        if max_element <= absolute_tolerance or norm <= relative_tolerance**2 * initial_norm:
            return iteration
        for period in periods:
            direction[period] = preconditioned[period] + (
                norm / previous_norm * direction[period] if iteration else 0
            )
            product[period] = 0
        gradient.add_laplacian_product(matrix, curvatures, direction, row_scratch, product)
        _add_prior_product(chains, direction, 1.0, product)
        add_factor_product(factors, direction, -1.0, product)
        curvature = 0.0
        for period in periods:
            curvature += direction[period] * product[period]
        for period in periods:
            solution[period] += norm / curvature * direction[period]
            residual[period] -= norm / curvature * product[period]
        previous_norm = norm
    return _MAX_ITERATIONS_PER_STEP
