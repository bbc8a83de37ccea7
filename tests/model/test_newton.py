"""Checks the solver against dense algebra and numerical derivatives."""

import numpy as np
import pytest
from scipy.optimize import minimize

from hnstream.model import gradient
from hnstream.model.features import CONTEXT_NODE_COUNT, FIRST_PLAYER_NODE
from hnstream.model.loss import compute_all_derivatives, compute_total_loss
from hnstream.model.newton import evaluate_objective, minimise_objective
from hnstream.model.settings import Settings
from hnstream.model.solve import build_problem
from tests.support.factories import make_mixed_games

TOLERANCE_LOGITS = 1e-7


@pytest.fixture
def make_objective(make_snapshot):
    """A function from a seed and settings to the `Objective` of random games."""

    def make_objective(seed, **settings):
        games = make_mixed_games(seed)
        settings = Settings.from_mapping({"daily_drift": 10} | settings)
        return build_problem(make_snapshot(games), settings, warm_start=None).objective

    return make_objective


def count_periods(objective):
    return len(objective.chains.previous)


def compute_differences(objective, values):
    differences = np.empty(len(objective.matrix.rows))
    gradient.compute_differences(objective.matrix, values, True, differences)
    return differences


def compute_objective_value(objective, values):
    return evaluate_objective(objective, values, compute_differences(objective, values))


def test_transposed_product_and_diagonal_match_the_dense_matrix(make_objective):
    objective, rng = make_objective(1), np.random.default_rng(1)
    period_count = count_periods(objective)
    dense = np.array([compute_differences(objective, unit) for unit in np.eye(period_count)]).T
    row_values = rng.random(len(dense))
    transposed_product, diagonal = np.zeros((2, period_count))
    gradient.add_transposed_product(objective.matrix, row_values, transposed_product)
    gradient.add_laplacian_diagonal(objective.matrix, row_values, diagonal)
    assert transposed_product == pytest.approx(dense.T @ row_values, abs=1e-9)
    # The diagonal is approximate for a side that two teams share, which only slows convergence.
    exact_columns = np.r_[:CONTEXT_NODE_COUNT, FIRST_PLAYER_NODE:period_count]
    expected_diagonal = row_values @ dense**2
    assert diagonal[exact_columns] == pytest.approx(expected_diagonal[exact_columns], abs=1e-4)


def test_loss_derivatives_match_finite_differences(make_objective):
    matrix, _, parameters, *_ = make_objective(2, podium=1.7, margin_slope=1.4)
    rows, step = matrix.rows, 1e-3
    differences = np.linspace(-6, 6, len(rows))
    negative_gradients, curvatures = np.empty((2, len(rows)))
    compute_all_derivatives(parameters, rows, differences, negative_gradients, curvatures)
    for index, offset in enumerate(step * np.eye(len(rows))):
        low, middle, high = (
            compute_total_loss(parameters, rows, differences + sign * offset) for sign in (-1, 0, 1)
        )
        assert negative_gradients[index] == pytest.approx((low - high) / (2 * step), abs=1e-5)
        assert curvatures[index] == pytest.approx((low - 2 * middle + high) / step**2, abs=1e-5)


def test_minimum_matches_that_of_l_bfgs(make_objective):
    objective = make_objective(3)
    period_count, node_count = count_periods(objective), len(objective.chains.last_periods)
    assert period_count > node_count, "some node must have several periods"
    values = np.zeros(period_count)
    assert minimise_objective(objective, values, TOLERANCE_LOGITS).converged
    reference = minimize(
        lambda point: compute_objective_value(objective, point),
        np.zeros(period_count),
        method="L-BFGS-B",
        options={"maxfun": 10**7, "ftol": 1e-14},
    )
    assert compute_objective_value(objective, values) <= reference.fun + 1e-9
    assert values == pytest.approx(reference.x, abs=2e-3)


def test_no_step_increases_the_objective_from_a_distant_start(make_objective):
    objective = make_objective(4, spread=1000)
    values = np.random.default_rng(4).normal(0, 30, count_periods(objective))
    objective_values = [compute_objective_value(objective, values)]
    while not minimise_objective(objective, values, TOLERANCE_LOGITS, max_steps=1).converged:
        objective_values.append(compute_objective_value(objective, values))
        assert len(objective_values) < 100
    assert len(objective_values) > 5
    assert (np.diff(objective_values) <= 1e-9).all()
