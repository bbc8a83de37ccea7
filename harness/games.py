"""Builds game messages."""

import itertools
import json

import msgspec

from hnstream.analysis.simulator import LadderSimulator

DAY_SECONDS = 86_400
START_TIME = 1_700_000_000

_game_numbers = itertools.count()


def make_team(players, **fields):
    """Return a team of the space-separated ids in `players`, with additional `fields`."""
    return {"players": players.split(), **fields}


def make_game(*teams, ranks=None, day=None, **fields):
    """Return a game message with a unique id. `fields` add to or override its fields.

    Each team is a dict or a string of space-separated player ids. `ranks` defaults to the order of
    `teams`, winner first. `day` sets the time to that many days after `START_TIME`.
    """
    teams = [team if isinstance(team, dict) else make_team(team) for team in teams]
    ranks = ranks or range(1, len(teams) + 1)
    ranked_teams = [{**team, "rank": rank} for team, rank in zip(teams, ranks, strict=True)]
    time_field = {} if day is None else {"time": START_TIME + day * DAY_SECONDS}
    return {"id": f"g{next(_game_numbers)}", "teams": ranked_teams, **time_field, **fields}


def iter_simulated_games(player_count, game_count, seed=0, **simulator_options):
    """Return a lazy iterator of simulated `Game` structs with ids from 0.

    `simulator_options` are the other arguments of `LadderSimulator`.
    """
    return LadderSimulator(player_count, seed, **simulator_options).generate_games(game_count)


def simulate_games(player_count, game_count, seed=0, **simulator_options):
    """Return the games of `iter_simulated_games` as a list of dicts."""
    games = iter_simulated_games(player_count, game_count, seed, **simulator_options)
    return msgspec.to_builtins(list(games))


def write_json_lines(path, messages):
    """Write one JSON message per line to `path`, and return `path`."""
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path
