import random

import pytest

from harness.games import make_game
from hnstream.rating.baseline import BaselineComparison
from hnstream.rating.scoring import PredictedGames
from tests.support.factories import make_rater
from tests.support.reference import compute_win_probability


def compare_with_baseline(predict_baseline, game_count=1_500, seed=0):
    """Return the summary for random duels. `predict_baseline` is given the true probability."""
    rng, games = random.Random(seed), []
    skills = [rng.gauss(0, 150) for _ in range(40)]
    for _ in range(game_count):
        first, second = rng.sample(range(40), 2)
        probability = compute_win_probability(skills[first] - skills[second])
        ranks = [1, 2] if rng.random() < probability else [2, 1]
        baseline_win = [predict_baseline(probability), 1 - predict_baseline(probability)]
        games.append(make_game(str(first), str(second), ranks=ranks, baseline_win=baseline_win))
    game_without_baseline = make_game("1", "2")
    draw = make_game("1", "2", ranks=[1, 1], baseline_win=[0.5, 0.5])
    pool = make_rater([*games, game_without_baseline, draw], solve=False).pool
    comparison = BaselineComparison()
    comparison.add_games(PredictedGames.from_pool(pool))
    return comparison.compute_summary()


def test_model_beats_a_coin_toss_loses_to_true_probabilities_and_learns_from_neither():
    coin = compare_with_baseline(lambda _: 0.5)
    oracle = compare_with_baseline(lambda probability: probability)
    assert (coin.games, coin.better, oracle.better) == (1_500, "hnstream", "baseline")
    assert (coin.baseline_log_loss, coin.baseline_accuracy) == pytest.approx((0.6931, 0.5), 1e-3)
    assert coin.log_loss == oracle.log_loss == pytest.approx(coin.baseline_log_loss - coin.gain)


def test_confidence_interval_matches_the_variation_of_the_gain():
    summaries = [
        compare_with_baseline(lambda probability: probability, 200, seed) for seed in range(40)
    ]
    mean_gain = sum(summary.gain for summary in summaries) / 40

    def count_within(margin_fraction):
        return sum(
            abs(summary.gain - mean_gain) <= margin_fraction * summary.margin
            for summary in summaries
        )

    assert count_within(1) >= 33
    assert 18 <= count_within(0.5) <= 35


def test_neither_system_is_reported_better_after_too_few_games():
    assert compare_with_baseline(lambda _: 0.01, game_count=20).better is None
