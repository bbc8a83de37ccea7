"""After any merges and unmerges, the ratings are those of a history with the ids replaced."""

import random

import pytest

from tests.support.factories import make_mixed_games, make_rater
from tests.support.operations import make_merge, make_operation, make_unmerge
from tests.support.ratings import assert_same_ratings

PLAYERS = [f"p{number}" for number in range(32)]  # The last two play no games.


def find_account(targets, player):
    return find_account(targets, targets[player]) if player in targets else player


def replace_ids(game, targets):
    """Of several ids of one account, the account or else the first counts for it."""
    player_ids = [player for team in game["teams"] for player in team["players"]]
    new_ids = {}
    for player in sorted(player_ids, key=lambda player: player in targets):
        account = find_account(targets, player)
        new_ids[player] = f"anonymous {player}" if account in new_ids.values() else account

    def replace_value(value):
        if isinstance(value, list):
            return list(map(replace_value, value))
        return new_ids.get(value, value)

    teams = [{name: replace_value(value) for name, value in team.items()} for team in game["teams"]]
    return game | {"teams": teams}


@pytest.mark.parametrize("model", ["live", "paper"])
@pytest.mark.parametrize("seed", range(8))
def test_solved_ratings_equal_those_with_the_ids_replaced(seed, model):
    rng, targets = random.Random(seed), {}
    games = make_mixed_games(seed, game_count=50, player_count=30)
    seeds = [
        make_operation("seed", player, rating=1700, time="2020-01-01") for player in PLAYERS[:2]
    ]
    rater = make_rater(seeds, solve=False, model=model)
    for game in games:
        rater.add(game)
        player, target = rng.sample(PLAYERS, 2)
        if player in targets:
            rater.add(make_unmerge(player))
            del targets[player]
        elif rng.random() < 0.4 and find_account(targets, target) != player:
            rater.add(make_merge(player, target))
            targets[player] = target
        if rng.random() < 0.1:
            rater.solve()
    assert rater.solve().converged

    replaced = [message | {"player": find_account(targets, message["player"])} for message in seeds]
    replaced += [replace_ids(game, targets) for game in games]
    replaced += [make_operation("erase", f"anonymous {player}") for player in targets]
    assert_same_ratings(rater, make_rater(replaced, model=model), tolerance=0.05)
    for alias in targets:
        assert rater.rating(alias) == rater.rating(find_account(targets, alias))

    rater.add(list(map(make_unmerge, targets)))
    rater.solve()
    assert_same_ratings(rater, make_rater([*seeds, *games], model=model), tolerance=0.05)
