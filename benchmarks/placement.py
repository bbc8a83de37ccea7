"""Correlate a newcomer's rating after a few games with the skill that their later games show."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import lsqr

from benchmarks.data_sets import remove_team_field
from benchmarks.tables import print_table
from hnstream import Rater
from hnstream.analysis.reference_systems import OpenSkill

GAME_COUNTS = [3, 5, 10, 20, 40, 60]
MIN_GAME_COUNT = 160
INITIAL_FRACTION = 0.05
"""A player who appears in this fraction of the games, at the start, is not a newcomer."""
DAMPING = 3


def list_players(games):
    return [player for game in games for team in game.teams for player in team.players]


def select_newcomers(games):
    initial_players = set(list_players(games[: int(INITIAL_FRACTION * len(games))]))
    return [
        player
        for player, game_count in Counter(list_players(games)).items()
        if game_count >= MIN_GAME_COUNT and player not in initial_players
    ]


def fit_later_skills(games, players):
    """Return least-squares skills of `players`, for their games after the last of `GAME_COUNTS`."""
    game_counts, columns, entries, results = Counter(), {}, [], []
    for row, game in enumerate(games):
        for team, value in zip(game.teams, (0.5, -0.5), strict=True):
            for player in team.players:
                is_later = game_counts[player] >= GAME_COUNTS[-1]
                entries.append((value, row, columns.setdefault((player, is_later), len(columns))))
                game_counts[player] += 1
        results.append(np.sign(game.teams[1].rank - game.teams[0].rank))
    values, *coordinates = zip(*entries, strict=True)
    skills = lsqr(coo_array((values, coordinates)).tocsr(), np.array(results), damp=DAMPING)[0]
    return [skills[columns[player, True]] for player in players]


def sample_ratings(games, newcomers, add_games, get_rating):
    """Return ratings by [index in `GAME_COUNTS`, newcomer], read just before the next game.

    `add_games` rates a slice of `games`, and `get_rating` takes a player id.
    """
    game_counts, samples, start = dict.fromkeys(newcomers, 0), {}, 0
    for index, game in enumerate(games):
        for player in game_counts.keys() & list_players([game]):
            if game_counts[player] in GAME_COUNTS:
                add_games(slice(start, index))
                samples[game_counts[player], player], start = get_rating(player), index
            game_counts[player] += 1
    return [[samples[game_count, player] for player in newcomers] for game_count in GAME_COUNTS]


def sample_hnstream(games, newcomers):
    rater = Rater()
    return sample_ratings(
        games, newcomers, lambda chunk: rater.add(games[chunk]), lambda p: rater.rating(p).rating
    )


def sample_reference(data_set, newcomers, system):
    reference_games = data_set.references.games
    player_numbers = [*team for game in reference_games for team in game.teams]
    numbers_by_id = dict(zip(list_players(data_set.games), player_numbers, strict=True))

    def add_games(chunk):
        for game in reference_games[chunk]:
            system.stage_ratings(game)

    return sample_ratings(
        data_set.games, newcomers, add_games, lambda p: system.ratings[numbers_by_id[p]].mu
    )


def print_placement_table(data_set, with_references):
    games, samples = data_set.games, {}
    newcomers = select_newcomers(games)
    if with_references:
        systems = {
            "OpenSkill": OpenSkill([1.0, 1.0], None),
            "OpenSkill, tuned": data_set.references.tune_system(OpenSkill),
            "OpenSkill with statistics, tuned": data_set.references.tune_system(
                data_set.performance_system
            ),
        }
        for name, system in systems.items():
            samples[name] = sample_reference(data_set, newcomers, system)
    samples["hnstream, without statistics"] = sample_hnstream(
        remove_team_field(games, "stats"), newcomers
    )
    samples["hnstream"] = sample_hnstream(games, newcomers)
    skills = fit_later_skills(games, newcomers)
    rows = [
        [name, *(f"{np.corrcoef(ratings, skills)[0, 1]:.3f}" for ratings in system_samples)]
        for name, system_samples in samples.items()
    ]
    print_table([f"Games played ({len(newcomers)} newcomers)", *GAME_COUNTS], rows)
