import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.games import simulate_games
from hnstream.matchmaking.partition import Party, TeamSlot, partition_parties
from hnstream.matchmaking.party_packing import find_vacancies
from tests.support.factories import make_mixed_games, make_rater


@pytest.fixture(scope="module", params=["live", "paper"])
def rater(request):
    return make_rater(simulate_games(300, 3_000) + make_mixed_games(1), model=request.param)


def iterate_partitions(players, team_sizes):
    """Yield every assignment of `players` to teams of `team_sizes`."""
    if not team_sizes:
        yield []
        return
    for first_team in itertools.combinations(players, team_sizes[0]):
        remaining = [player for player in players if player not in first_team]
        for other_teams in iterate_partitions(remaining, team_sizes[1:]):
            yield [list(first_team), *other_teams]


def keeps_parties_together(teams, parties):
    return all(any(set(party) <= set(team) for team in teams) for party in parties)


def sort_teams(teams):
    return sorted(map(sorted, teams))


@pytest.mark.parametrize(
    ("player_count", "team_count"), [(2, 2), (7, 2), (10, 2), (7, 3), (8, 4), (9, 3)]
)
def test_quality_equals_that_of_an_exhaustive_search(rater, player_count, team_count):
    players = random.Random(player_count).sample(range(300), player_count)
    parties = [players[:2]] if player_count > 2 else []
    match = rater.balance(players, team_count, parties)
    team_sizes = [(player_count + team) // team_count for team in range(team_count)]
    valid_partitions = [
        teams
        for teams in iterate_partitions(players, team_sizes)
        if keeps_parties_together(teams, parties)
    ]
    assert sort_teams(match.teams) in map(sort_teams, valid_partitions)
    max_quality = max(rater.predict(teams, parties=parties).quality for teams in valid_partitions)
    assert match.quality == pytest.approx(max_quality, abs=1e-9)


@given(st.integers(0, 10**6))
def test_partition_of_sixteen_players_is_optimal(seed):
    rng = random.Random(seed)
    skills = [rng.gauss(0, 200) * rng.choice([1, 1, 5]) for _ in range(16)]
    parties = [Party(skill, size=1, roster_index=index) for index, skill in enumerate(skills)]
    first_team, _ = partition_parties(parties, [TeamSlot(size=8, scale=1, offset=0)] * 2)

    def compute_imbalance(team_skills):
        return abs(2 * sum(team_skills) - sum(skills))

    min_imbalance = min(map(compute_imbalance, itertools.combinations(skills, 8)))
    assert compute_imbalance(party.skill for party in first_team) == pytest.approx(min_imbalance)


@pytest.mark.parametrize("team_count", [2, 10, 40])
def test_two_hundred_players_form_teams_of_nearly_equal_strength(rater, team_count):
    parties = [list(range(first, first + 2 + first % 3)) for first in range(0, 100, 5)]
    match = rater.balance(range(200), team_count, parties)
    assert sorted(itertools.chain(*match.teams)) == list(range(200))
    assert {len(team) for team in match.teams} == {200 // team_count}
    assert keeps_parties_together(match.teams, parties)
    assert max(match.strength) - min(match.strength) < (1 if team_count <= 10 else 15)


def test_parties_fit_when_greedy_packing_needs_backtracking(rater):
    parties = [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9], [10, 11]]
    assert sort_teams(rater.balance(range(12), 2, parties).teams)[0] == list(range(6))


def make_parties(sizes):
    players = itertools.count()
    return [list(itertools.islice(players, size)) for size in sizes]


def test_large_lobby_is_packed_exactly_or_proved_not_to_fit(rater):
    parties = make_parties([3] * 100 + [2] * 350)
    teams = rater.balance(range(1_000), 100, parties).teams
    assert {len(team) for team in teams} == {10}
    assert keeps_parties_together(teams, parties)
    with pytest.raises(ValueError, match="the parties do not fit into 200 teams of 5"):
        rater.balance(range(1_000), 200, parties)


def test_packing_search_stops_at_its_step_limit():
    # Each of the 20 teams needs a party of an odd size, and there are only 18.
    sizes = sorted([3] * 18 + [4, 6, 8, 10] * 32 + [2] * 15, reverse=True)
    with pytest.raises(ValueError, match="was found within the limit"):
        find_vacancies(sizes, [49] * 20)


@pytest.mark.timeout(10)
def test_exact_search_finishes_when_most_partitions_are_almost_equally_good():
    rng = random.Random(0)
    slots = [TeamSlot(size, 1.5 / size, 30 * size) for size in (2, 2, 2, 2, 2, 3, 3)]
    for outlier_count in 2, 4, 6:
        skills = [1_000 * (index < outlier_count) + rng.random() for index in range(16)]
        parties = [Party(skill, 1, index) for index, skill in enumerate(skills)]
        assert sorted(itertools.chain(*partition_parties(parties, slots))) == sorted(parties)


@pytest.mark.parametrize(
    ("arguments", "error_pattern"),
    [
        ({"players": "abcd", "parties": ["abc"]}, "do not fit into 2 teams of 2"),
        ({"players": "abcd", "parties": ["ax"]}, "not in the lobby"),
        ({"players": "abcd", "parties": ["ab", "bc"]}, "appears twice"),
        ({"players": [1, "1"]}, "appears twice"),
        ({"players": "ab", "teams": 3}, "cannot make 3 teams of 2"),
        ({"players": range(1_001)}, "at most 1,000 players"),
    ],
)
def test_invalid_lobby_error_names_the_cause(rater, arguments, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        rater.balance(**arguments)


@pytest.mark.parametrize("teams", [["ann", "bo"], [["a"]], [["a"], []], [["a"], ["a"]]])
def test_predict_rejects_invalid_teams(rater, teams):
    with pytest.raises(ValueError, match=r"team|twice"):
        rater.predict(teams)
