"""Simulates a team shooter with the simulator's statistics, and skills that a test controls."""

import numpy as np

from harness.games import START_TIME
from hnstream.analysis.simulated_statistics import simulate_statistics

_POINTS_PER_LOGIT = 400 / np.log(10)
_SKILL_SIGMA_POINTS = 150.0


class Shooter:
    """Random teams of players 0, 1, and so on. A test may change any of these arrays, by player.

    `skills` decide results, in points above 1500. `kill_factors` and `assist_factors` multiply the
    expected counts, which also depend on skill, on the opponents and on the result.
    """

    def __init__(self, player_count=160, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.skills = rng.normal(0, _SKILL_SIGMA_POINTS, player_count)
        self.kill_factors, self.assist_factors = rng.lognormal(0, 0.1, (2, player_count))
        self.roles = None
        self.game_count = 0

    def play_games(self, game_count, team_sizes=(4, 4), players=None):
        """Draw each game's participants from `players`, or else from everyone."""
        players = len(self.skills) if players is None else players
        return [
            self.play_game(
                np.split(self.rng.choice(players, sum(team_sizes), False), team_sizes[:1])
            )
            for _ in range(game_count)
        ]

    def play_game(self, lineups):
        rng, mean_size = self.rng, np.mean(list(map(len, lineups)))
        means = [self.skills[lineup].mean() for lineup in lineups]
        logit = np.sqrt(mean_size) * (means[0] - means[1]) / _POINTS_PER_LOGIT
        winner = int(logit + 2 * np.log(len(lineups[0]) / len(lineups[1])) < rng.logistic())
        teams = []
        for index, lineup in enumerate(lineups):
            advantages = self.skills[lineup] - means[1 - index]
            factors = self.kill_factors[lineup], self.assist_factors[lineup]
            counts = simulate_statistics(rng, advantages, index == winner, *factors)
            stats = {name: values.tolist() for name, values in counts.items()}
            team = {
                "players": list(map(int, lineup)),
                "rank": 1 + (index != winner),
                "stats": stats,
            }
            if self.roles is not None:
                team["roles"] = [self.roles[player] for player in lineup]
            teams.append(team)
        self.game_count += 1
        return {"id": self.game_count, "time": START_TIME + 600 * self.game_count, "teams": teams}

    def compute_errors(self, rater, players=None):
        """Return each player's rating minus their true skill, less the pool's mean error."""
        ratings = rater.ratings()
        errors = {
            int(id_): rating.rating - self.skills[int(id_)] for id_, rating in ratings.items()
        }
        mean_error = np.mean(list(errors.values()))
        return np.array([errors[p] for p in (errors if players is None else players)]) - mean_error


def remove_team_fields(games, *fields):
    def remove_fields(team):
        return {name: value for name, value in team.items() if name not in fields}

    return [game | {"teams": list(map(remove_fields, game["teams"]))} for game in games]


def replace_statistics(games, convert):
    """Return copies of `games` in which each team's `stats` have passed through `convert`."""
    return [
        game | {"teams": [team | {"stats": convert(team["stats"])} for team in game["teams"]]}
        for game in games
    ]
