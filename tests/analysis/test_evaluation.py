"""Prequential evaluation of hnstream and of the reference systems."""

import math

import numpy as np
import pytest
import trueskill

from harness.games import make_game, simulate_games
from hnstream.analysis.evaluation import Evaluation, ScoreSummary
from hnstream.analysis.reference_evaluation import ReferenceEvaluation
from hnstream.analysis.reference_systems import REFERENCE_SYSTEMS, ReferenceGame, TrueSkill
from hnstream.files.records import read_records
from hnstream.messages.decoding import convert_message, decode_message
from hnstream.rating.options import PoolOptions
from tests.support.factories import make_mixed_games
from tests.support.paths import require_external_data

COIN_TOSS_LOG_LOSS = math.log(2)


def evaluate_games(games):
    evaluation = Evaluation(PoolOptions())
    assert not evaluation.ingest_messages([convert_message(game) for game in games])
    return evaluation


def approximate_score(accuracy, log_loss, brier, confidence, favourite_won):
    return pytest.approx((accuracy, log_loss, brier, confidence, favourite_won))


def test_scores_match_their_definitions():
    games = [
        make_game("a", "b"),
        make_game("a", "b", ranks=[2, 1]),
        make_game("a", "b", ranks=[1, 1]),
        make_game("a", "b", "c"),
    ]
    win_probabilities = np.concatenate([[0.6, 0.2], [0.9, 0.1], [0.5, 0.5], [0.3, 0.5, 0.2]])
    win, upset, draw, three_teams = evaluate_games(games).compute_scores(win_probabilities).tolist()
    assert win == approximate_score(
        accuracy=1, log_loss=-math.log(0.75), brier=0.25**2, confidence=0.75, favourite_won=1
    )
    assert upset == approximate_score(
        accuracy=0, log_loss=-math.log(0.1), brier=0.9**2, confidence=0.9, favourite_won=0
    )
    assert np.isnan(draw).all()
    assert three_teams == approximate_score(
        accuracy=2 / 3,
        log_loss=-math.log(0.3),
        brier=(0.49 + 0.25 + 0.04) / 2,
        confidence=0.5,
        favourite_won=0,
    )


def test_team_order_does_not_leak_the_result():
    games = [make_game(f"winner{number}", f"loser{number}") for number in range(300)]
    summary = ScoreSummary.from_scores(evaluate_games(games).compute_scores())
    assert summary.accuracy == pytest.approx(0.5)
    assert summary.log_loss == pytest.approx(COIN_TOSS_LOG_LOSS)


def test_trueskill_win_probability_matches_sampled_performances():
    system, rng = TrueSkill([1, 1], None), np.random.default_rng(0)
    game = ReferenceGame(teams=[[0, 1], [2, 3]], ranks=[0, 1])
    system.stage_ratings(game)
    performances = [
        rng.normal(rating.mu, math.hypot(rating.sigma, trueskill.BETA), 10**5)
        for rating in system.ratings.values()
    ]
    win_rate = np.mean(performances[0] + performances[1] > performances[2] + performances[3])
    assert math.exp(system.predict_logits(game)[0]) == pytest.approx(win_rate, abs=0.005)


@pytest.mark.parametrize("system_type", REFERENCE_SYSTEMS)
def test_tuned_log_loss_lies_between_hnstream_and_the_defaults(system_type):
    evaluation = evaluate_games(simulate_games(60, 1_200, team_size=2))
    references = ReferenceEvaluation(evaluation)
    hnstream = ScoreSummary.from_second_half(evaluation.compute_scores())
    tuned = ScoreSummary.from_second_half(references.score_with_tuning(system_type))
    default = ScoreSummary.from_second_half(references.score_with_defaults(system_type))
    assert hnstream.log_loss < tuned.log_loss < min(default.log_loss + 0.005, COIN_TOSS_LOG_LOSS)


@pytest.mark.parametrize("system_type", REFERENCE_SYSTEMS)
def test_reference_systems_accept_ties_weights_and_uneven_teams(system_type):
    references = ReferenceEvaluation(evaluate_games(make_mixed_games(1)))
    summary = ScoreSummary.from_scores(references.score_with_defaults(system_type))
    assert 0 < summary.log_loss < 10


@pytest.mark.parametrize(
    ("data_set", "tuned_reference_log_loss"),
    [("atp-doubles", 0.6322), ("football-international", 0.5020)],
)
def test_predictions_of_real_games_beat_tuned_references_and_are_calibrated(
    data_set, tuned_reference_log_loss
):
    with require_external_data(f"{data_set}.jsonl.gz").open("rb") as file:
        messages = [decode_message(record.value) for record in read_records(file)]
    evaluation = Evaluation(PoolOptions())
    assert not evaluation.ingest_messages(messages)
    summary = ScoreSummary.from_second_half(evaluation.compute_scores())
    reference_edge = COIN_TOSS_LOG_LOSS - tuned_reference_log_loss
    assert COIN_TOSS_LOG_LOSS - summary.log_loss > 1.05 * reference_edge
    assert summary.calibration_error < 0.015
