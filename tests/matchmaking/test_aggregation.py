"""Merging rankings with WT-MC4 and Borda."""

from math import nan

import numpy as np
import pytest
from scipy.stats import kendalltau

from hnstream.matchmaking.aggregation import borda, wt_mc4

RANKING_COUNT = 4
ITEM_COUNT = 12

for_each_method = pytest.mark.parametrize("aggregate", [wt_mc4, borda])


def make_random_rankings(seed):
    """Return scores with ties, and a weight per ranking. Only the first ranking has every item."""
    rng = np.random.default_rng(seed)
    scores = rng.integers(6, size=(RANKING_COUNT, ITEM_COUNT)).astype(float)
    scores[1:][rng.random((RANKING_COUNT - 1, ITEM_COUNT)) < 0.3] = nan
    return scores, rng.random(RANKING_COUNT)


@pytest.mark.parametrize("seed", range(3))
def test_wt_mc4_equals_the_stationary_distribution_of_the_random_walk(seed):
    scores, weights = make_random_rankings(seed)
    transitions = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for source, target in np.ndindex(transitions.shape):
        weight_for_target = weights @ (scores[:, target] > scores[:, source])
        weight_for_source = weights @ (scores[:, target] < scores[:, source])
        move_probability = 1 if weight_for_target > weight_for_source else 0.15
        transitions[source, target] += move_probability / ITEM_COUNT
        transitions[source, source] += (1 - move_probability) / ITEM_COUNT
    stationary = np.linalg.matrix_power(transitions, 500)[0]
    assert wt_mc4(scores, weights) == pytest.approx(ITEM_COUNT * stationary)


@for_each_method
@pytest.mark.parametrize("seed", range(3))
def test_result_is_invariant_to_input_order_and_to_score_and_weight_scales(aggregate, seed):
    scores, weights = make_random_rankings(seed)
    reversed_result = aggregate(np.exp(scores[::-1, ::-1]), 7 * weights[::-1])
    assert reversed_result[::-1] == pytest.approx(aggregate(scores, weights))


@for_each_method
def test_single_weighted_ranking_determines_the_order_and_ties(aggregate):
    scores, _ = make_random_rankings(0)
    assert kendalltau(aggregate(scores, [1, 0, 0, 0]), scores[0]).statistic == pytest.approx(1)


@for_each_method
def test_omission_from_a_ranking_is_not_penalised(aggregate):
    merged = aggregate([[3, 2, 1], [nan, 2, 1]])
    assert merged[0] > merged[1] > merged[2]


def test_items_that_share_no_ranking_are_ordered_by_weighted_percentile():
    rankings = [[4, 3, 2, 1, nan, nan], [nan, nan, nan, nan, 2, 1]]
    assert np.argsort(-wt_mc4(rankings)).tolist() == [0, 4, 1, 2, 5, 3]
    assert np.argsort(-wt_mc4(rankings, [3, 1])).tolist() == [0, 1, 2, 4, 3, 5]


def test_wt_mc4_ranks_the_majority_winner_first_where_borda_does_not():
    rankings, weights = [[4, 3, 2, 1], [1, 4, 3, 2]], [0.6, 0.4]
    assert wt_mc4(rankings, weights).argmax() == 0
    assert borda(rankings, weights).argmax() == 1


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((np.zeros((1, 5_001)),), "5,000 items"),
        (([[1], [2]], [1, -1]), "weights"),
        (([[1]], 0), "weights"),
        (([[1]], 1, 0), "teleport"),
    ],
)
def test_wt_mc4_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        wt_mc4(*arguments)
