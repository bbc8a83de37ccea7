"""The wrappers of the reference systems, and the analyses of games with bots."""

import math

import numpy as np
import pytest

from harness.games import make_game, make_team, simulate_games
from hnstream.analysis.centrality import central
from hnstream.analysis.evaluation import Evaluation, ScoreSummary
from hnstream.analysis.game_graph import GameGraph
from hnstream.analysis.paper_protocol import run_paper_protocol
from hnstream.analysis.reference_evaluation import ReferenceEvaluation
from hnstream.analysis.reference_systems import (
    REFERENCE_SYSTEMS,
    OpenSkill,
    ReferenceGame,
    TrueSkill,
)
from hnstream.messages.decoding import convert_message
from hnstream.rating.options import PoolOptions


@pytest.fixture(scope="module")
def evaluation_with_bots():
    games = simulate_games(12, 60, team_size=1, has_bots=True)
    games.append(make_game(make_team("0", bots=["easy"], weights=[0]), {"bots": ["easy", "easy"]}))
    evaluation = Evaluation(PoolOptions())
    assert not evaluation.ingest_messages(list(map(convert_message, games)))
    return evaluation


def test_closed_form_for_tuning_matches_the_trueskill_package():
    package, closed_form = TrueSkill([2, 3], 0.1), TrueSkill.get_tuning_type()([2, 3], 0.1)
    random = np.random.default_rng(0)
    for ranks in [[0, 1], [1, 0], [0.5, 0.5]] * 10:
        players, weights = random.permutation(5).tolist(), random.uniform(0.1, 1, 5).tolist()
        game = ReferenceGame([players[:2], players[2:]], ranks, [weights[:2], weights[2:]])
        package.stage_ratings(game)
        closed_form.stage_ratings(game)
    for player, rating in package.ratings.items():
        assert tuple(closed_form.ratings[player]) == pytest.approx(tuple(rating))


def test_openskill_distinguishes_fractional_ranks():
    system = OpenSkill([1, 1], None)
    system.stage_ratings(ReferenceGame([[0], [1], [2], [3]], [0, 1 / 3, 2 / 3, 1]))
    assert all(np.diff([system.ratings[player].mu for player in range(4)]) < 0)


@pytest.mark.parametrize("system_type", REFERENCE_SYSTEMS)
def test_reference_systems_rate_bots_as_players(evaluation_with_bots, system_type):
    references = ReferenceEvaluation(evaluation_with_bots)
    assert len({*team for team in references.games[-1].teams}) == 3
    assert math.isfinite(
        ScoreSummary.from_scores(references.score_with_defaults(system_type)).log_loss
    )


def test_paper_analyses_accept_games_with_bots(evaluation_with_bots):
    pool, players = evaluation_with_bots.pool, set(map(str, range(12)))
    assert set(GameGraph.of(pool).names) <= players
    [ranking] = central(pool, limit=100)
    assert set(ranking.players) <= players
    assert np.isfinite([*ranking.players.values(), *ranking.games.values()]).all()
    _, error_rates = next(run_paper_protocol(pool))
    assert all(0 <= summary.mean <= 1 for summary in error_rates.values())
