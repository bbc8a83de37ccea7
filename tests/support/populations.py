"""Simulates games between players of known skill, with code that shares nothing with the model."""

import csv
import math
import random
from pathlib import Path

import numpy as np

from harness.games import make_game
from hnstream import Rater

_POINTS_PER_LOGIT = 400 / math.log(10)
_HISTORY_DAYS = 60
CASES_DIRECTORY = Path(__file__).parents[1] / "rating" / "cases"
AFTER_HISTORY_DAY = _HISTORY_DAYS + 0.1


class Population:
    """`skills` holds each player's true skill in points, by id."""

    def __init__(self, player_count, seed=0, prefix="p"):
        self.rng = random.Random(seed)
        self.skills = {f"{prefix}{index}": self.rng.gauss(0, 125) for index in range(player_count)}
        self.players = list(self.skills)

    def sample_teams(self, team_sizes):
        players = iter(self.rng.sample(self.players, sum(team_sizes)))
        return [[next(players) for _ in range(size)] for size in team_sizes]

    def play_game(self, lineups, day):
        """Rank the teams by strength plus Gumbel noise, which gives logistic odds."""
        performances = [
            sum(map(self.skills.get, lineup)) / math.sqrt(len(lineup)) / _POINTS_PER_LOGIT
            - math.log(self.rng.expovariate())
            for lineup in lineups
        ]
        ranks = [1 + sum(other > own for other in performances) for own in performances]
        return make_game(*({"players": lineup} for lineup in lineups), ranks=ranks, day=day)

    def play_games(self, game_count, team_sizes=(1, 1)):
        """Return games between random teams, which all precede `AFTER_HISTORY_DAY`."""
        days = np.linspace(0, _HISTORY_DAYS, game_count).tolist()
        return [self.play_game(self.sample_teams(team_sizes), day) for day in days]


def solve_with_default_settings(messages):
    rater = Rater()
    rater.add(messages)
    assert rater.solve().converged
    return rater


def read_duels(file_name):
    """Return the games of a file in `CASES_DIRECTORY` with the columns time, winner and loser."""
    with (CASES_DIRECTORY / file_name).open() as file:
        return [
            make_game(row["winner"], row["loser"], time=row["time"].replace(" ", "T") + ":00Z")
            for row in csv.DictReader(file)
        ]


def compute_rating_changes(before, after, excluded_players=()):
    """Return an array of the changes between two raters, for the players that `before` rates."""
    old, new = before.ratings(), after.ratings()
    return np.array([new[p].rating - old[p].rating for p in old if p not in excluded_players])


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))
