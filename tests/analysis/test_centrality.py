"""The centrality of a pool's players and games."""

import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team
from hnstream.analysis.centrality import central
from tests.support.factories import make_rater


def test_distinct_opponents_raise_centrality_more_than_repeated_games():
    isolated_game = make_game("a b c d", "e f g h")
    repeated_games = [make_game("frequent", "partner") for _ in range(30)]
    hub_games = [make_game("hub", f"leaf{number}") for number in range(10)]
    games = [isolated_game, *repeated_games, *hub_games, make_game("hub", "frequent")]
    [ranking] = central(make_rater(games).pool, limit=3)
    assert next(iter(ranking.players)) == "hub"
    assert not ranking.games.keys() & {game["id"] for game in [isolated_game, *repeated_games]}


@pytest.mark.parametrize(
    ("facet", "first_name", "second_name"), [("mode", "ctf", "koth"), ("season", "(before)", "two")]
)
def test_each_mode_or_season_ranks_only_its_own_active_games(facet, first_name, second_name):
    messages = [
        make_game("a", make_team("b c", weights=[90, 0]), mode="ctf", day=0, id="old"),
        make_game("c", "d", mode="koth", day=2, id="new"),
        make_game("x", "y", mode="void", day=2, id="void"),
        {"op": "void", "id": "void"},
        {"op": "season", "name": "two", "time": START_TIME + DAY_SECONDS},
    ]
    rankings = central(make_rater(messages).pool, facet)
    assert [(ranking.name, set(ranking.players), ranking.games) for ranking in rankings] == [
        (first_name, {"a", "b"}, pytest.approx({"old": 1})),
        (second_name, {"c", "d"}, pytest.approx({"new": 1})),
    ]
