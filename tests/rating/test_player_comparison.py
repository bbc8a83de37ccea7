"""`Rater.compare`: the difference between two players' skills, and its uncertainty."""

import random

import numpy as np
import pytest

from harness.games import START_TIME, make_game
from hnstream.analysis.game_graph import GameGraph
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.model.settings import PAPER_SCALE
from tests.support.factories import make_mixed_games, make_rater, make_weighted_games


def make_duels(id_prefix, game_count=600, seed=0):
    """Return duels among ten players, in which the lower number tends to win."""
    rng = random.Random(seed)
    pairs = [
        sorted(rng.sample(range(10), 2), key=lambda number: rng.gauss(number, 4))
        for _ in range(game_count)
    ]
    return [make_game(*(f"{id_prefix}{number}" for number in pair), day=0) for pair in pairs]


def test_paper_model_sigma_is_the_graph_distance_with_outcomes_clamped():
    rater = make_rater(make_weighted_games(1, uneven=True), model="paper")
    games = GameGraph.of(rater.pool)
    free_nodes = [node for node in range(games.graph.node_count) if node not in games.known]
    kernel = np.linalg.inv(games.graph.laplacian.toarray()[np.ix_(free_nodes, free_nodes)])
    distance = (kernel[0, 0] + kernel[1, 1] - 2 * kernel[0, 1]) ** 0.5
    comparison = rater.compare(*games.names[:2])
    assert comparison.sigma == pytest.approx(POINTS_PER_LOGIT * PAPER_SCALE * distance, rel=1e-4)


def test_many_games_give_a_probability_near_one():
    comparison = make_rater(make_duels("p")).compare("p0", "p9")
    assert comparison.chance > 0.999
    assert comparison.learned > 0.7
    assert (comparison.linked, comparison.together) == (True, 0)
    assert comparison.against > 5


def test_games_do_not_distinguish_permanent_teammates():
    duo_games = [
        make_game("ann bo", f"p{index % 5} p{5 + index % 4}", ranks=[index % 3, 1], day=0)
        for index in range(200)
    ]
    comparison = make_rater(make_duels("p") + duo_games).compare("ann", "bo")
    assert (comparison.chance, comparison.learned) == pytest.approx((0.5, 0), abs=0.01)
    assert (comparison.together, comparison.against) == (200, 0)


def test_populations_are_linked_only_by_an_active_game():
    rater = make_rater(make_duels("east") + make_duels("west", seed=1))
    across, within = rater.compare("east0", "west5"), rater.compare("east0", "east5")
    assert (across.linked, within.linked) == (False, True)
    assert across.chance < 0.95 < within.chance
    rater.add(linking_game := make_game("east3", "west3", day=0))
    assert rater.compare("east0", "west5").linked
    rater.add({"op": "void", "id": linking_game["id"]})
    assert not rater.compare("east0", "west5").linked


def test_seeded_players_are_linked():
    seed = {"op": "seed", "sigma": 30, "games": 99, "time": START_TIME}
    seeds = [seed | {"player": "a", "rating": 1700}, seed | {"player": "b", "rating": 1640}]
    rater = make_rater(seeds)
    comparison = rater.compare("a", "b")
    assert (comparison.points, comparison.sigma) == pytest.approx((60, 30 * 2**0.5), abs=0.1)
    rater.add([make_game("a", "x", day=1), make_game("b", "y", day=1)])
    assert rater.compare("x", "y").linked


@pytest.mark.parametrize("mode", [None, "ctf", "unplayed"])
def test_comparison_is_symmetric(mode):
    rater = make_rater([*make_mixed_games(2), make_game("p3", "p4", mode="unplayed", day=0)])
    forward, reverse = rater.compare("p1", "p2", mode), rater.compare("p2", "p1", mode)
    assert forward.points == rater.rating("p1", mode).rating - rater.rating("p2", mode).rating
    assert (forward.chance, forward.sigma) == pytest.approx((1 - reverse.chance, reverse.sigma))
    assert (forward.sigma > rater.compare("p1", "p2").sigma) == bool(mode)


@pytest.mark.parametrize(
    ("other", "mode", "error_pattern"),
    [("a", None, "different"), ("z", None, "'z' has no rating"), ("b", "cft", "mode 'cft'")],
)
def test_invalid_argument_error_names_the_cause(other, mode, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        make_rater([make_game("a", "b")]).compare("a", other, mode)
