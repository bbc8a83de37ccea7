"""A few games between populations that rarely meet are enough to compare them."""

import random
from itertools import product
from operator import itemgetter
from statistics import fmean

import pytest

from harness.games import make_game
from hnstream.rating.compaction_job import install_compaction, prepare_compaction
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import install_solution, prepare_solve
from tests.support.factories import make_rater
from tests.support.populations import (
    Population,
    compute_rating_changes,
    read_duels,
    solve_with_default_settings,
)
from tests.support.ratings import assert_same_ratings


def test_region_that_wins_nineteen_of_twenty_is_the_clear_favourite():
    rater = solve_with_default_settings(read_duels("regions.csv"))
    north, south = ([player for player in rater.ratings() if player[0] == c] for c in "ns")
    assert fmean(rater.predict([[n], [s]]).win[0] for n, s in product(north, south)) > 0.7


def play_regions(sizes, team_size, games_per_player=12):
    """Return the regions and their games. The first wins 19 of its 20 games against the second."""
    regions = [Population(size, index, f"r{index}-") for index, size in enumerate(sizes)]
    games = []
    for region in regions:
        games += region.play_games(
            games_per_player * len(region.players) // team_size, [team_size] * 2
        )
    for index in range(20):
        teams = [{"players": region.sample_teams([team_size])[0]} for region in regions[:2]]
        games.append(make_game(*teams, ranks=[1, 2] if index else [2, 1], day=3 * index))
    return regions, games


@pytest.mark.parametrize(
    ("sizes", "team_size"), [([300, 300], 1), ([400, 20], 1), ([50] * 5, 1), ([100, 100], 5)]
)
def test_regions_of_any_size_are_compared(sizes, team_size):
    regions, games = play_regions(sizes, team_size)
    rater = make_rater(games)
    lineups = ([region.sample_teams([team_size])[0] for region in regions[:2]] for _ in range(300))
    assert fmean(rater.predict(teams).win[0] for teams in lineups) > 0.7


@pytest.mark.parametrize("sizes", [[400, 20], [300, 100], [100, 30, 200]])
def test_regions_leave_the_mean_rating_in_place(sizes):
    _, games = play_regions(sizes, 1)
    # The second region loses every game between them, so it is far from the others.
    games += [make_game(f"r0-{index}", f"r1-{index}", day=index) for index in range(15)]
    apart, linked = (
        fmean(rating.rating for rating in make_rater(subset).ratings().values())
        for subset in (games[:-35], games)
    )
    assert linked == pytest.approx(apart, abs=4)


def test_regions_do_not_depend_on_arrival_order():
    _, games = play_regions([40, 40, 40], 1)
    shuffled = random.Random(0).sample(games, len(games))
    assert_same_ratings(make_rater(shuffled), make_rater(games), tolerance=0.1)


@pytest.mark.parametrize("north_wins", [False, True])
def test_first_shared_game_barely_changes_ratings_or_a_comparison(north_wins):
    _, games = play_regions([30, 30], 1, games_per_player=50)
    shared_game = make_game("r0-0", "r1-0", ranks=[1, 2] if north_wins else [2, 1])
    before, after = make_rater(games[:-20]), make_rater([*games[:-20], shared_game])
    assert abs(compute_rating_changes(before, after, ["r0-0", "r1-0"])).max() < 5
    for pair in [(f"r0-{index}", f"r1-{index}") for index in range(1, 11)]:
        assert after.compare(*pair).chance == pytest.approx(before.compare(*pair).chance, abs=0.03)


def test_compaction_keeps_the_difference_between_regions():
    regions, games = play_regions([60, 60], 1, games_per_player=25)
    pool = make_rater(sorted(games, key=itemgetter("time"))).pool

    def measure_difference():
        ratings = PoolQueries(pool).read_all_ratings()
        north, south = (fmean(ratings[p].rating for p in region.players) for region in regions)
        return north - south

    uncompacted_difference = measure_difference()
    for _ in range(2):
        install_compaction(pool, prepare_compaction(pool, PoolOptions(window=2 * len(games))).run())
    install_solution(pool, prepare_solve(pool, may_refit=False).run(tolerance_points=0.1))
    assert measure_difference() == pytest.approx(uncompacted_difference, rel=0.3)
