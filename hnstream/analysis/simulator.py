"""Simulate a ranked ladder whose true skills are known.

Activity is log-normal, so some players play a hundred times as often as others. Half of them are
present on the first day, and the rest join at a constant rate. Each has their own learning curve,
and drifts. Friends queue as duos, which adds to their team's strength. Lobbies are formed by a
separate Elo rating, as a studio's existing matchmaker would form them.

Statistics, roles and bots are optional. Statistics change nothing else about a seed's games.
"""

import math
from collections.abc import Iterator
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from hnstream.analysis.simulated_statistics import derive_statistics, simulate_statistics
from hnstream.arrays import Array, drop_duplicates
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.messages.schema import Game, Team
from hnstream.messages.times import SECONDS_PER_DAY, parse_time

_START_TIME = parse_time("2026-01-01")
_PEAK_SKILL_SIGMA_POINTS = 150.0
_MEAN_INITIAL_DEFICIT_POINTS = 150.0
_LEARNING_TIMESCALE_GAMES = 25.0
_DAILY_DRIFT_POINTS = 3.0
_DUO_BONUS_POINTS = 25.0
_DUO_PROBABILITY = 0.25
_ELO_K_FACTOR = 32.0
_MATCHMAKING_NOISE_POINTS = 40.0
_MAX_GAMES_PER_ROUND = 1_000

_STYLE_SIGMA = 0.1
_ROLES = np.array(
    [("assault", 25, 1.3), ("tank", 10, 0.9), ("sniper", 0, 1.1), ("medic", -35, 0.7)],
    [("label", "O"), ("strength_points", "f8"), ("kill_factor", "f8")],
)
_BOTS = np.array([("easy", 1000), ("hard", 1500)], [("label", "O"), ("skill", "f8")])
_BOT_GAME_PROBABILITY = 0.1


class _Round(NamedTuple):
    """Games that are played at once. Each array is by [game, team, index] unless stated."""

    players: Array
    has_duo: Array
    """By [game, team]: whether the first two players are a party."""
    roles: Array
    """Indexes in `_ROLES`."""
    bots: Array
    """The index in `_BOTS` of the bot that replaces the player, or -1."""


class LadderSimulator:
    """Player ids are integers from 0. Raises ValueError if there are too few for one game."""

    def __init__(
        self,
        player_count: int,
        seed: int = 0,
        team_size: int = 5,
        team_count: int = 2,
        *,
        has_statistics: bool = False,
        has_roles: bool = False,
        has_bots: bool = False,
    ) -> None:
        if player_count < (game_size := team_size * team_count):
            raise ValueError(f"{team_count} teams of {team_size} need {game_size} players")
        self._team_count, self._team_size = team_count, team_size
        self._random = random = np.random.default_rng(seed)
        self._peak_skills = random.normal(BASE_RATING, _PEAK_SKILL_SIGMA_POINTS, player_count)
        self._initial_deficits = random.gamma(4, _MEAN_INITIAL_DEFICIT_POINTS / 4, player_count)
        self._timescales = _LEARNING_TIMESCALE_GAMES * random.lognormal(0, 0.5, player_count)
        self._cumulative_activity = random.lognormal(0, 1, player_count).cumsum()
        self._elo_ratings = np.full(player_count, BASE_RATING)
        self._last_days = np.zeros(player_count)
        self.game_counts = np.zeros(player_count, np.int64)
        self._has_statistics, self._has_roles, self._has_bots = has_statistics, has_roles, has_bots
        self._statistics_random, self._lineup_random = random.spawn(2)
        style_shape = 2, player_count * has_statistics
        self._style_factors = self._statistics_random.lognormal(0, _STYLE_SIGMA, style_shape)

    def get_true_skills(self, players: Array | slice = slice(None)) -> Array:
        """Return skills in rating points, as of each player's last game."""
        remaining_fraction = np.exp(-self.game_counts[players] / self._timescales[players])
        deficits = self._initial_deficits[players] * remaining_fraction
        skills: Array = self._peak_skills[players] - deficits
        return skills

    def generate_games(self, game_count: int, days: float = 90.0) -> Iterator[Game]:
        """Yield games evenly spaced over `days` from the start of 2026, with ids from 0."""
        game_id = 0
        while game_id < game_count:
            progress = game_id / game_count
            players, has_duo = self._form_lobbies(progress, game_count - game_id)
            round_ = self._assign_roles_and_bots(players, has_duo)
            for teams in self._play_round(round_, progress * days):
                time = _START_TIME + game_id / game_count * days * SECONDS_PER_DAY
                yield Game(game_id, list(teams), round(time, 3))
                game_id += 1

    def _play_round(self, round_: _Round, day: float) -> Iterator[tuple[Team, ...]]:
        """Return the teams of each game."""
        skills = self._advance_skills(round_, day)
        ranks, scores = self._simulate_results(round_, skills)
        columns = map(_list_by_team, (round_.players, round_.has_duo, ranks, scores))
        teams = [
            Team(lineup, rank, score, parties=[lineup[:2]] if duo else None)
            for lineup, duo, rank, score in zip(*columns, strict=True)
        ]
        if self._has_roles:
            role_labels = _list_by_team(_ROLES["label"][round_.roles])
            for team, roles in zip(teams, role_labels, strict=True):
                team.roles = roles
        if self._has_statistics:
            statistics = self._simulate_statistics(round_, skills, ranks)
            for team, *values in zip(teams, *map(_list_by_team, statistics.values()), strict=True):
                team.stats = dict(zip(statistics, values, strict=True))
        last_bots = round_.bots[..., -1].ravel()
        for index in np.flatnonzero(last_bots >= 0):
            _replace_last_player(teams[index], _BOTS["label"][last_bots[index]])
        return batched(teams, self._team_count, strict=True)

    def _assign_roles_and_bots(self, players: Array, has_duo: Array) -> _Round:
        """At most one bot joins a game, in the place of a team's last player."""
        random, bots = self._lineup_random, np.full(players.shape, -1)
        if self._has_bots:
            games = np.flatnonzero(random.random(len(players)) < _BOT_GAME_PROBABILITY)
            teams = random.integers(self._team_count, size=len(games))
            bots[games, teams, -1] = random.integers(len(_BOTS), size=len(games))
            bots[has_duo, :2] = -1
        return _Round(players, has_duo, random.integers(len(_ROLES), size=players.shape), bots)

    def _form_lobbies(self, progress: float, max_game_count: int) -> tuple[Array, Array]:
        """Return one round's players by [game, team, index], and which teams start with a duo."""
        random, team_count, team_size = self._random, self._team_count, self._team_size
        elo, game_size = self._elo_ratings, team_count * team_size
        joined_count = max(int(len(elo) * (1 + progress) / 2), min(len(elo), 4 * game_size))
        game_count = min(max(joined_count // (8 * game_size), 1), _MAX_GAMES_PER_ROUND)
        game_count = min(game_count, max_game_count)
        has_duo = random.random((game_count, team_count)) < _DUO_PROBABILITY * (team_size > 1)
        is_in_duo = has_duo[..., None] & (np.arange(team_size) < 2)

        # Players 2k and 2k + 1 are friends.
        paired_count = joined_count - joined_count % 2
        pairs = 2 * self._sample_groups(paired_count, int(has_duo.sum()), np.empty(0, int), 2)
        duos = np.stack([pairs, pairs + 1], axis=1)
        solos = self._sample_groups(joined_count, int((~is_in_duo).sum()), duos.ravel(), 1)
        players = np.empty((game_count, team_count, team_size), np.int64)
        players[is_in_duo] = duos[np.argsort(elo[duos].sum(axis=1))].ravel()
        solos = solos[
            np.argsort(elo[solos] + random.normal(0, _MATCHMAKING_NOISE_POINTS, len(solos)))
        ]
        lobbies = np.nonzero(~is_in_duo)[0]
        players[~is_in_duo] = solos[np.argsort(lobbies + random.random(len(lobbies)))]
        order = random.permutation(game_count)
        return players[order], has_duo[order]

    def _sample_groups(
        self, joined_count: int, sample_size: int, excluded: Array, group_size: int
    ) -> Array:
        """Sample distinct groups of `group_size` consecutive players, weighted by activity."""
        sampled, cumulative = np.empty(0, np.int64), self._cumulative_activity
        while len(sampled) < sample_size:
            draws = self._random.random(2 * sample_size) * cumulative[joined_count - 1]
            groups = cumulative.searchsorted(draws) // group_size
            sampled = drop_duplicates(np.concatenate([sampled, groups[~np.isin(groups, excluded)]]))
        return sampled[:sample_size]

    def _advance_skills(self, round_: _Round, day: float) -> Array:
        """Apply drift up to `day`. Return each player's skill in their role, or their bot's."""
        random, players = self._random, round_.players
        idle_days = np.maximum(day - self._last_days[players], 0)
        self._peak_skills[players] += random.normal(0, _DAILY_DRIFT_POINTS * np.sqrt(idle_days))
        self._last_days[players] = day
        role_strengths = _ROLES["strength_points"][round_.roles] * self._has_roles
        skills = self.get_true_skills(players) + role_strengths
        return np.where(round_.bots < 0, skills, _BOTS["skill"][round_.bots])

    def _simulate_results(self, round_: _Round, skills: Array) -> tuple[Array, Array]:
        """Return ranks and scores by [game, team], and update the game counts and Elo ratings."""
        random, team_count = self._random, self._team_count
        players, has_duo, is_player = round_.players, round_.has_duo, round_.bots < 0
        strengths = skills.sum(axis=2) + 2 * _DUO_BONUS_POINTS * has_duo
        scale = POINTS_PER_LOGIT * math.sqrt(self._team_size)
        performances = strengths / scale + random.gumbel(size=has_duo.shape)
        positions = np.argsort(np.argsort(-performances, axis=1), axis=1)
        shortfalls = performances.max(axis=1, keepdims=True) - performances
        scores = np.where(positions == 0, 13, np.floor(13 * np.exp(-shortfalls / 2.5))).astype(int)

        elo_strengths = self._elo_ratings[players].sum(axis=2) / scale
        deviations = elo_strengths - elo_strengths.mean(axis=1, keepdims=True)
        logits = deviations * team_count / (team_count - 1)
        residuals = 1 - positions / (team_count - 1) - 1 / (1 + np.exp(-logits))
        self._elo_ratings[players] += _ELO_K_FACTOR * residuals[..., None] * is_player
        self.game_counts[players] += is_player
        return positions + 1, scores

    def _simulate_statistics(self, round_: _Round, skills: Array, ranks: Array) -> dict[str, Array]:
        random, means = self._statistics_random, skills.mean(axis=2, keepdims=True)
        opponent_means = (means.sum(axis=1, keepdims=True) - means) / (self._team_count - 1)
        kill_factors, assist_factors = self._style_factors[:, round_.players]
        role_factors = _ROLES["kill_factor"][round_.roles] if self._has_roles else 1.0
        counts = simulate_statistics(
            random,
            skills - opponent_means,
            ranks[..., None] == 1,
            kill_factors * role_factors,
            assist_factors / role_factors,
        )
        return counts | derive_statistics(random, counts)


def _list_by_team(values: Array) -> list[Any]:
    """Merge the game and team axes of `values`."""
    return list(values.reshape(-1, *values.shape[2:]).tolist())


def _replace_last_player(team: Team, bot_label: str) -> None:
    team.bots = [bot_label]
    columns: list[list[Any]] = [team.players, team.roles or [], *(team.stats or {}).values()]
    for values in columns:
        del values[-1:]
    if not team.players:
        team.roles = team.stats = None
