"""What voids, corrections, adjustments, seeds, merges and seasons do to points."""

from contextlib import suppress

import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game
from hnstream import BadMessage
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings
from tests.support.results import make_ranked_messages, sum_points

START_POINTS = {"ann": 1600, "bo": 1500, "cy": 1400}
GAME = make_game("ann", "bo") | {"id": "g1"}
REVERSED = make_game("bo", "ann") | {"id": "g1", "revision": 1}
VOID, UNVOID = {"op": "void", "id": "g1"}, {"op": "unvoid", "id": "g1"}
VOID_KEEPING_GAINS = VOID | {"keep_gains": True}


def rate_messages(*messages, one_by_one=False, **options):
    """Return the types of the messages' results, and the final points."""
    seeds = [
        {"op": "seed", "player": player, "rating": points, "points": points}
        for player, points in START_POINTS.items()
    ]
    rater = make_rater(seeds, **options)
    for chunk in [[message] for message in messages] if one_by_one else [messages]:
        rater.add(chunk)
        results = rater.get_results()
    points = {key if key[1] else key[0]: value for key, value in sum_points(results).items()}
    return [result.type for result in results[len(seeds) :]], points


@pytest.fixture(scope="module")
def points_after_game():
    _, points = rate_messages(GAME)
    assert points["ann"] > 1600 > 1500 > points["bo"]
    return points


@pytest.mark.parametrize("one_by_one", [False, True])
class TestGameOperations:
    def test_void_reverses_the_game_once(self, one_by_one):
        outcome = rate_messages(GAME, VOID, VOID, one_by_one=one_by_one)
        assert outcome == (["rated", "voided"], START_POINTS)

    def test_unvoid_restores_the_same_changes(self, one_by_one, points_after_game):
        outcome = rate_messages(GAME, VOID, UNVOID, UNVOID, one_by_one=one_by_one)
        assert outcome == (["rated", "voided", "unvoided"], points_after_game)

    def test_keeping_gains_reverses_only_losses(self, one_by_one, points_after_game):
        expected = points_after_game | {"bo": 1500}
        assert rate_messages(GAME, VOID_KEEPING_GAINS, one_by_one=one_by_one)[1] == expected
        _, points = rate_messages(GAME, VOID_KEEPING_GAINS, UNVOID, one_by_one=one_by_one)
        assert points == points_after_game

    def test_game_voided_in_advance_counts_once_unvoided(self, one_by_one, points_after_game):
        assert rate_messages(VOID, GAME, one_by_one=one_by_one) == (["voided"], START_POINTS)
        outcome = rate_messages(VOID, GAME, UNVOID, one_by_one=one_by_one)
        assert outcome == (["voided", "unvoided"], points_after_game)

    def test_correction_of_a_detail_changes_no_points(self, one_by_one, points_after_game):
        scored = [team | {"score": 3 - team["rank"]} for team in GAME["teams"][::-1]]
        outcome = rate_messages(
            GAME, GAME | {"revision": 1, "teams": scored}, one_by_one=one_by_one
        )
        assert outcome == (["rated", "corrected"], points_after_game)

    def test_correction_of_the_winner_replaces_the_changes(self, one_by_one):
        _, points = rate_messages(GAME, REVERSED, one_by_one=one_by_one)
        assert points == pytest.approx(rate_messages(REVERSED)[1], abs=10)
        assert points["ann"] < 1600
        assert rate_messages(GAME, REVERSED, VOID, one_by_one=one_by_one)[1] == START_POINTS

    def test_correction_of_a_player_moves_their_change(self, one_by_one, points_after_game):
        corrected = make_game("ann", "cy") | {"id": "g1", "revision": 1}
        _, points = rate_messages(GAME, corrected, one_by_one=one_by_one)
        assert (points["ann"], points["bo"]) == (points_after_game["ann"], 1500)
        assert points["cy"] < 1400

    def test_correction_of_a_voided_game_waits_for_the_unvoid(self, one_by_one):
        assert rate_messages(GAME, VOID, REVERSED, one_by_one=one_by_one)[1] == START_POINTS
        _, points = rate_messages(GAME, VOID, REVERSED, UNVOID, one_by_one=one_by_one)
        assert points["ann"] < 1600 > points["bo"] > 1500

    def test_correction_of_the_mode_moves_the_changes(self, one_by_one):
        earlier = [make_game("ann", "bo") | {"mode": mode} for mode in ("ctf", "koth")]
        games = GAME | {"mode": "ctf"}, GAME | {"mode": "koth", "revision": 1}
        _, before = rate_messages(*earlier, placement_games=1, one_by_one=one_by_one)
        types, after = rate_messages(*earlier, *games, placement_games=1, one_by_one=one_by_one)
        assert types[2:] == ["rated", "corrected", "corrected"]
        assert after["ann", "ctf"] == before["ann", "ctf"]
        assert after["ann", "koth"] > before["ann", "koth"]


def test_adjustment_applies_once_and_only_to_its_mode():
    game = GAME | {"mode": "ctf"}
    adjustment = {"op": "adjust", "id": "t1", "player": "bo", "points": 50, "mode": "ctf"}
    _, expected = rate_messages(game, placement_games=1)
    expected["bo", "ctf"] += 50
    outcome = rate_messages(game, adjustment, adjustment, placement_games=1)
    assert outcome == (["rated", "adjusted"], expected)


def test_adjustment_before_placement_is_added_at_placement():
    games = [make_game("di", "ann", ranks=[1, 1]) for _ in range(5)]
    adjustment = {"op": "adjust", "id": "t1", "player": "di", "points": 300}
    assert "di" not in rate_messages(adjustment, *games[:4])[1]
    difference = rate_messages(adjustment, *games)[1]["di"] - rate_messages(*games)[1]["di"]
    assert difference == pytest.approx(300, abs=20)


def test_seed_without_points_places_a_veteran_but_never_overrides_games():
    seed = {"op": "seed", "player": "di", "rating": 1800, "games": 40}
    assert rate_messages(seed | {"games": 4}) == ([], START_POINTS)
    assert rate_messages(seed, seed | {"rating": 1750})[1]["di"] == 1750
    game = make_game("di", "bo")
    reseeded = rate_messages(seed, game, seed | {"rating": 900}, one_by_one=True)
    assert reseeded == rate_messages(seed, game)
    assert rate_messages(seed, game, seed | {"points": 77})[1]["di"] == 77


def test_rename_keeps_the_points_of_every_mode():
    game, rename = GAME | {"mode": "ctf"}, {"op": "merge", "player": "ann", "into": "anna"}
    _, points = rate_messages(game, rename, placement_games=1)
    assert (points["anna"], points["anna", "ctf"]) == (points["ann"], points["ann", "ctf"])
    assert rate_messages(game, rename, VOID, placement_games=1)[1]["anna"] == 1600
    _, later = rate_messages(game, rename, make_game("ann", "cy"), placement_games=1)
    assert later["anna"] > later["ann"] == points["ann"]


def test_placed_account_keeps_its_own_points_in_a_merge():
    outcome = rate_messages({"op": "merge", "player": "ann", "into": "cy"})
    assert outcome == (["merged"], START_POINTS)


def test_adjustment_of_an_unplaced_alias_is_paid_to_its_account():
    adjustment = {"op": "adjust", "id": "t1", "player": "alt", "points": 50}
    _, points = rate_messages(adjustment, {"op": "merge", "player": "alt", "into": "cy"})
    assert points == START_POINTS | {"cy": 1450}


def test_unmerge_takes_back_inherited_points():
    merge, unmerge = (
        {"op": "merge", "player": "ann", "into": "di"},
        {"op": "unmerge", "player": "ann"},
    )
    assert rate_messages(merge, unmerge) == (["merged", "unmerged"], START_POINTS)


def test_return_to_an_earlier_name_keeps_the_changes_since_the_rename():
    game = GAME | {"mode": "ctf"}
    renamed = [
        game,
        {"op": "merge", "player": "ann", "into": "di"},
        make_game("di", "cy") | {"mode": "ctf"},
        {"op": "adjust", "id": "t1", "player": "di", "points": 100},
    ]
    reverted = {"op": "unmerge", "player": "ann"}, {"op": "merge", "player": "di", "into": "ann"}
    _, before = rate_messages(*renamed, placement_games=1)
    _, after = rate_messages(*renamed, *reverted, placement_games=1)
    assert before["di"] > before["ann"] + 100
    assert (after["ann"], after["ann", "ctf"]) == (before["di"], before["di", "ctf"])


def test_results_of_a_rename_and_its_unmerge_have_the_players_rating():
    rater = make_rater([GAME, {"op": "merge", "player": "ann", "into": "di"}], placement_games=1)
    rater.add({"op": "unmerge", "player": "ann"})
    rated, merged, unmerged = (result.teams[0].players for result in rater.get_results())
    assert rated[0].rating > 1520
    assert merged[1].rating == rated[0].rating == pytest.approx(unmerged[0].rating, abs=5)


def test_fractional_ranks_are_reported_as_sent():
    ranks = [61.2341, 61.2342]
    [result] = make_rater([make_game("ann", "bo", ranks=ranks)]).get_results()
    assert [team.rank for team in result.teams] == ranks


def test_alias_in_a_game_with_its_account_is_anonymous():
    rater = make_rater([{"op": "merge", "player": "bo", "into": "ann"}, GAME], placement_games=1)
    [ann], [alias] = (team.players for team in rater.get_results()[-1].teams)
    assert (ann.player, ann.points) == ("ann", 1500 + ann.points_change)
    assert (alias.player[:10], alias.points, alias.points_change) == ("anonymous:", None, None)


@pytest.mark.parametrize("account", ["ann", "bo"])
def test_game_of_two_ids_that_were_merged_later_changes_only_the_accounts_share(account):
    [alias] = {"ann", "bo"} - {account}
    merge = {"op": "merge", "player": alias, "into": account}
    _, rated = rate_messages(GAME, merge)
    assert rate_messages(GAME, merge, VOID)[1][account] == START_POINTS[account]
    assert rate_messages(GAME, merge, VOID, UNVOID)[1] == rated
    assert rate_messages(GAME, merge, GAME | {"revision": 1})[1] == rated


@pytest.mark.parametrize(("fraction", "expected"), [(0, 1600), (0.25, 1575), (1, 1500)])
def test_season_resets_points_once(fraction, expected):
    season = {"op": "season", "name": "spring", "time": START_TIME}
    earlier = {"op": "season", "name": "winter", "time": START_TIME - DAY_SECONDS}
    future = {"op": "season", "name": "summer", "time": "2999-01-01"}
    messages = season, GAME, VOID, season | {"time": START_TIME + 1}, earlier, future
    types, points = rate_messages(*messages, season_reset=fraction)
    assert types == ["season", "rated", "voided", "season"]
    assert points == {"ann": expected, "bo": 1500, "cy": 3000 - expected}


@pytest.mark.parametrize("seed", range(6))
def test_changes_add_up_under_any_mix_of_operations(seed):
    rater = make_rater([], placement_games=2, season_reset=0.3)
    with suppress(BadMessage):  # Some random merges conflict.
        rater.add(make_ranked_messages(seed))
    totals, ratings = sum_points(results := rater.get_results()), rater.ratings()
    assert len({result.type for result in results}) >= 6
    for player, rating in ratings.items():
        assert rating.points == totals.get((player, None))
        for mode, in_mode in rating.modes.items():
            assert in_mode.points == totals.get((player, mode))


def test_merge_is_exact_for_a_mode_that_only_the_alias_played():
    def make_games(name):
        games = [make_game("ann", "bo", day=1), make_game(name, "cy", day=2) | {"mode": "ctf"}]
        return [game | {"id": index} for index, game in enumerate(games)]

    rater = make_rater([*make_games("alt"), {"op": "merge", "player": "alt", "into": "ann"}])
    assert_same_ratings(rater, make_rater(make_games("ann")), tolerance=0.05)
    assert rater.rating("ann", "ctf").games == 1
    rater.add({"op": "unmerge", "player": "alt"})
    assert_same_ratings(rater, make_rater(make_games("alt")), tolerance=0.05)
