"""Count the games after which a newcomer's rating is as accurate as tuned OpenSkill's after 40."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.tables import print_table
from hnstream import Rater
from hnstream.analysis.evaluation import Evaluation
from hnstream.analysis.reference_evaluation import ReferenceEvaluation
from hnstream.analysis.reference_systems import OpenSkill, ReferenceGame
from hnstream.analysis.simulator import LadderSimulator
from hnstream.messages.decoding import convert_message
from hnstream.rating.options import PoolOptions

PLAYER_COUNT = 8_000
GAME_COUNT = 120_000
FIRST_NEWCOMER = PLAYER_COUNT * 6 // 10
"""Players from this id upwards join after the first fifth of the games."""
TARGET_GAME_COUNT = 40
INTERMEDIATE_GAME_COUNT = 20


class SkillSample(NamedTuple):
    """One player's skill after one game."""

    true_skill: float
    hnstream_estimate: float
    openskill_estimate: float


def generate_games(simulator, has_scores):
    for game in simulator.generate_games(GAME_COUNT):
        if not has_scores:
            for team in game.teams:
                team.score = None
        yield game


def tune_openskill(has_scores):
    evaluation = Evaluation(PoolOptions())
    games = generate_games(LadderSimulator(PLAYER_COUNT), has_scores)
    evaluation.ingest_messages([convert_message(game) for game in games])
    return ReferenceEvaluation(evaluation).tune_system(OpenSkill)


def sample_newcomers(has_scores):
    """Return, for each newcomer who plays that many, a sample after each of the first 40 games."""
    openskill, rater, simulator = tune_openskill(has_scores), Rater(), LadderSimulator(PLAYER_COUNT)
    samples_by_player = defaultdict(list)
    for game in generate_games(simulator, has_scores):
        rater.add(game)
        teams, ranks = [team.players for team in game.teams], [team.rank for team in game.teams]
        openskill.stage_ratings(ReferenceGame(teams, ranks))
        for player in (*team for team in teams):
            if player >= FIRST_NEWCOMER and len(samples_by_player[player]) < TARGET_GAME_COUNT:
                sample = SkillSample(
                    true_skill=float(simulator.get_true_skills(player)),
                    hnstream_estimate=rater.rating(player).rating,
                    openskill_estimate=openskill.ratings[player].mu,
                )
                samples_by_player[player].append(sample)
    return [samples for samples in samples_by_player.values() if len(samples) == TARGET_GAME_COUNT]


def compute_rms_error(cohort, game_count, estimate_field):
    """Return the rms residual of a linear regression of true skill on one system's estimate."""
    samples = [player_samples[game_count - 1] for player_samples in cohort]
    estimates = np.array([getattr(sample, estimate_field) for sample in samples])
    true_skills = np.array([sample.true_skill for sample in samples])
    correlation = np.corrcoef(estimates, true_skills)[0, 1]
    return float(true_skills.std() * np.sqrt(1 - correlation**2))


def measure_newcomers(has_scores):
    """Return the cells of one row of the table."""
    cohort = sample_newcomers(has_scores)
    target_error = compute_rms_error(cohort, TARGET_GAME_COUNT, "openskill_estimate")
    errors = {
        game_count: compute_rms_error(cohort, game_count, "hnstream_estimate")
        for game_count in range(1, TARGET_GAME_COUNT + 1)
    }
    required_game_count = next(
        (game_count for game_count, error in errors.items() if error <= target_error),
        f"over {TARGET_GAME_COUNT}",
    )
    reported_errors = target_error, errors[INTERMEDIATE_GAME_COUNT], errors[TARGET_GAME_COUNT]
    return [len(cohort), *(f"{error:.0f}" for error in reported_errors), required_game_count]


def print_newcomer_table():
    header = [
        "Games record",
        "Newcomers",
        f"OpenSkill's rms error after {TARGET_GAME_COUNT} games",
        f"hnstream's after {INTERMEDIATE_GAME_COUNT}",
        f"hnstream's after {TARGET_GAME_COUNT}",
        "Games that hnstream needs",
    ]
    rows = [
        ["Scores", *measure_newcomers(has_scores=True)],
        ["Only the winner", *measure_newcomers(has_scores=False)],
    ]
    print_table(header, rows)
