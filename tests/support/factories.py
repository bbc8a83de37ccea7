"""Builds raters and seeded random games."""

import random

from harness.games import DAY_SECONDS, START_TIME, make_game
from harness.settings import FIXED_SETTINGS
from hnstream import Rater


def make_rater(messages, solve=True, **settings):
    """Return a `Rater` that has received `messages` and, if `solve` is true, has converged.

    Every setting is fixed, at its default unless `settings` overrides it.
    """
    rater = Rater(**(settings if settings.get("model") == "paper" else FIXED_SETTINGS | settings))
    rater.add(messages)
    if solve:
        assert rater.solve().converged
    return rater


def make_mixed_games(seed, game_count=60, player_count=14):
    """Return random games with a mix of optional fields, tied ranks and equal timestamps."""
    rng = random.Random(seed)
    games = []
    for index in range(game_count):
        players = [f"p{number}" for number in rng.sample(range(player_count), player_count)]
        has_scores = rng.random() < 0.6
        team_count = rng.choice([2, 2, 2, 3, 4])
        game = {
            "id": f"m{seed}-{index}",
            "teams": [_make_mixed_team(rng, players, has_scores) for _ in range(team_count)],
            "time": START_TIME + DAY_SECONDS * (index // 3) ** 2,
        }
        if rng.random() < 0.5:
            game["mode"] = rng.choice(["ctf", "koth"])
        if rng.random() < 0.2:
            game["weight"] = rng.choice([0, 0.5, 2])
        games.append(game)
    return games


def _make_mixed_team(rng, available_players, has_score):
    """Return a team of one to three players, which are removed from `available_players`."""
    players = [available_players.pop() for _ in range(rng.randint(1, 3))]
    team = {"players": players, "rank": rng.randint(1, 4)}
    if has_score:
        team["score"] = rng.randint(0, 30)
    if rng.random() < 0.5:
        team["side"] = rng.choice(["red", "blue"])
    if rng.random() < 0.1:
        team["quit"] = players[-1:]
    if rng.random() < 0.3:
        team["parties"] = [players[:2]]
    if rng.random() < 0.3:
        team["weights"] = [1, *(rng.choice([0, 0.3, 0.8]) for _ in players[1:])]
    return team


def make_weighted_games(seed, uneven, game_count=300):
    """Return random two-team games among 40 players, with participant weights and scores.

    If `uneven` is true, teams have one to four players. Otherwise both teams have four players and
    the same total weight.
    """
    rng = random.Random(seed)
    games = []
    for _ in range(game_count):
        players = [f"p{number}" for number in rng.sample(range(40), 8)]
        game_weights = [round(rng.uniform(0.1, 1.5), 2) for _ in range(4)]
        teams = []
        for candidates in players[:4], players[4:]:
            size = rng.randint(1, 4) if uneven else 4
            weights = rng.sample(game_weights, size)
            score = rng.randint(0, size)
            teams.append({"players": candidates[:size], "weights": weights, "score": score})
        games.append(make_game(*teams, ranks=[-team["score"] for team in teams]))
    return games
