"""Builds games that have statistics, roles and bots, in the form in which they are exported."""

import random

from hnstream.messages.times import format_time
from tests.support.shooter import Shooter

ROLES = "tank", "healer", 'a "quoted",\nrole', None


def make_detailed_games(game_count, seed=0, player_count=40):
    """Statistics predict results. Some teams have bots, of which some have no players."""
    rng, games = random.Random(seed), Shooter(player_count, seed).play_games(game_count, (3, 3))
    for game in games:
        game["id"], game["time"] = f"d{game['id']}", format_time(game["time"])
        if rng.random() < 0.3:
            game["mode"] = "ctf"
        for team in game["teams"]:
            team["players"] = [f"p{player}" for player in team["players"]]
            team["roles"] = [rng.choice(ROLES[:-1]), *rng.choices(ROLES, k=2)]
            team["stats"]["accuracy"] = [rng.choice([None, 0.1, -2.75]) for _ in range(3)]
            if rng.random() < 0.1:
                team["bots"] = rng.choices(["easy", "hard"], k=rng.randint(1, 2))
        if rng.random() < 0.1:
            index = rng.randrange(2)
            game["teams"][index] = make_bot_team("easy", "easy", rank=game["teams"][index]["rank"])
        if rng.random() < 0.05:
            game["teams"] += make_bot_team("hard", rank=1), make_bot_team("easy", rank=3)
    return games


def make_bot_team(*bots, **fields):
    return {"players": [], "bots": list(bots), **fields}


def make_predict_arguments(game):
    """Return the keyword arguments of `predict` for the message `game`."""
    fields = {"teams": "players", "roles": "roles", "bots": "bots"}
    arguments = {name: [team.get(key) for team in game["teams"]] for name, key in fields.items()}
    return arguments | {"mode": game.get("mode")}
