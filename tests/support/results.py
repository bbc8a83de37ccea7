"""Checks a pool's results against the promises of docs/ranked.md, and makes messages for that."""

import random

from harness.games import DAY_SECONDS, START_TIME
from tests.support.factories import make_mixed_games


def list_entries(results, player):
    return [
        entry
        for result in results
        for team in result.teams
        for entry in team.players
        if entry.player == player
    ]


def sum_points(results):
    """Return the last points by player and mode, having checked that every change adds up."""
    assert [result.sequence for result in results] == list(range(1, len(results) + 1))
    totals = {}
    for result in results:
        for entry in (entry for team in result.teams for entry in team.players):
            changes = {result.mode: (entry.points, entry.points_change)}
            if result.mode:
                changes[None] = entry.main_points, entry.main_points_change
            for mode, (points, change) in changes.items():
                previous = totals.get((entry.player, mode))
                if previous is not None and not (result.type == "unmerged" and points is None):
                    assert points == previous + change, (result, entry, mode)
                totals[entry.player, mode] = points
    return {key: points for key, points in totals.items() if points is not None}


def make_ranked_messages(seed, game_count=80):
    """Return random games, mixed with every operation that can change points."""
    rng, messages = random.Random(seed), []
    games = make_mixed_games(seed, game_count)
    other_games = make_mixed_games(seed + 1_000, game_count)
    for index, game in enumerate(games):
        messages.append(game)
        target = games[min(rng.randrange(index + 3), game_count - 1)]
        player, other = (f"p{number}" for number in rng.sample(range(16), 2))
        reversed_teams = [team | {"rank": -team["rank"]} for team in target["teams"]]
        operations = [
            {"op": "void", "id": target["id"]},
            {"op": "void", "id": target["id"], "keep_gains": True},
            {"op": "unvoid", "id": target["id"]},
            target | {"revision": index + 1, "teams": reversed_teams},
            other_games[index] | {"id": target["id"], "revision": index + 1},
            {"op": "adjust", "id": f"t{index}", "player": player, "points": rng.randint(-90, 90)},
            {"op": "seed", "player": player, "rating": 1700, "games": 9},
            {"op": "seed", "player": player, "rating": 1400, "points": 1234},
            {"op": "merge", "player": player, "into": other},
            {"op": "unmerge", "player": player},
            {"op": "season", "name": f"s{index}", "time": START_TIME + index * DAY_SECONDS},
        ]
        messages += rng.sample(operations, rng.choice([0, 0, 1, 2]))
    return messages
