"""The measures of similarity between two rankings."""

from math import nan

import pytest

from hnstream.analysis.agreement import jaccard_at, kendall_tau, scaled_footrule

SCORES = [4, 3, 2, 1]
TOP_TWO_SWAPPED = [3, 4, 2, 1]
REVERSED = SCORES[::-1]


@pytest.mark.parametrize(
    ("other", "expected"), [(SCORES, 1), (TOP_TWO_SWAPPED, 2 / 3), (REVERSED, -1)]
)
def test_kendall_tau_falls_from_1_to_minus_1_as_the_order_reverses(other, expected):
    assert kendall_tau(SCORES, other) == pytest.approx(expected)


def test_kendall_tau_ignores_omitted_items():
    assert kendall_tau(SCORES, [nan, 3, 2, 1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("other", "expected"), [(SCORES, 0), (TOP_TWO_SWAPPED, 1 / 4), (REVERSED, 1)]
)
def test_scaled_footrule_rises_from_0_to_1_as_the_order_reverses(other, expected):
    assert scaled_footrule(SCORES, other) == pytest.approx(expected)


@pytest.mark.parametrize(("k", "expected"), [(1, 0), (2, 1), (9, 1)])
def test_jaccard_at_compares_the_top_k_sets(k, expected):
    assert jaccard_at(k, SCORES, TOP_TWO_SWAPPED) == expected


def test_jaccard_at_includes_items_that_tie_with_the_kth():
    assert jaccard_at(1, SCORES, [1, 1, 0, nan]) == 1 / 2
