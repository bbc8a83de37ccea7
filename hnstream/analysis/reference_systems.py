"""Elo, TrueSkill and OpenSkill behind one interface. The last two wrap their PyPI packages."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, ClassVar, NamedTuple

import trueskill
from openskill.models import PlackettLuce
from scipy.special import log_ndtr

_ELO_K_FACTOR = 32
_MIN_TRUESKILL_WEIGHT = 1e-3
_MIN_PROBABILITY = 1e-300


class ReferenceGame(NamedTuple):
    """A game as the reference systems accept it."""

    teams: list[list[int]]
    """The player numbers of each team."""
    ranks: list[float]
    """By team. Lower is better."""
    weights: list[list[float]] | None = None
    """Parallel to `teams`, or None if every weight is 1."""

    def get_weights(self) -> list[list[float]]:
        return self.weights or [[1.0] * len(team) for team in self.teams]


class ReferenceSystem(ABC):
    name: ClassVar[str]
    multiplier_count: ClassVar[int]
    """How many settings can be tuned."""

    @abstractmethod
    def __init__(self, multipliers: list[float], draw_rate: float | None) -> None:
        """`multipliers` scale the default settings. A `draw_rate` of None selects the default."""

    @classmethod
    def get_tuning_type(cls) -> type[ReferenceSystem]:
        """Return the fastest class that makes the same predictions, for the search of settings."""
        return cls

    @abstractmethod
    def predict_logits(self, game: ReferenceGame) -> list[float]:
        """Return the logarithm of each team's win probability, up to an additive constant."""

    @abstractmethod
    def stage_ratings(self, game: ReferenceGame) -> None: ...


class Elo(ReferenceSystem):
    """A team's rating is the weighted mean of its players'. The multiplier scales K.

    Ratings are in logits. A team's residual is its result minus its expected result, averaged over
    its opponents. For a rating difference d, the expected result is (1 + tanh(d / 2)) / 2.
    """

    name = "Elo"
    multiplier_count = 1

    def __init__(self, multipliers: list[float], draw_rate: float | None) -> None:
        [k_multiplier] = multipliers
        self._step_size = _ELO_K_FACTOR * k_multiplier * math.log(10) / 400
        self._ratings = defaultdict[int, float](float)

    def predict_logits(self, game: ReferenceGame) -> list[float]:
        logits = []
        for team, weights in zip(game.teams, game.get_weights(), strict=True):
            participants = zip(team, weights, strict=True)
            total = sum(weight * self._ratings[player] for player, weight in participants)
            logits.append(total / sum(weights))
        return logits

    def stage_ratings(self, game: ReferenceGame) -> None:
        logits, opponent_count = self.predict_logits(game), len(game.teams) - 1
        teams = zip(game.teams, game.get_weights(), logits, game.ranks, strict=True)
        for team, weights, logit, rank in teams:
            # A team's term against itself is 0.
            doubled_residuals = (
                (rank < other_rank) - (rank > other_rank) - math.tanh((logit - other_logit) / 2)
                for other_logit, other_rank in zip(logits, game.ranks, strict=True)
            )
            residual = sum(doubled_residuals) / (2 * opponent_count)
            for player, weight in zip(team, weights, strict=True):
                self._ratings[player] += self._step_size * residual * weight


class TrueSkill(ReferenceSystem):
    """The multipliers scale beta and tau."""

    name = "TrueSkill"
    multiplier_count = 2

    def __init__(self, multipliers: list[float], draw_rate: float | None) -> None:
        beta_multiplier, tau_multiplier = multipliers
        self._model = trueskill.TrueSkill(
            beta=trueskill.BETA * beta_multiplier,
            tau=trueskill.TAU * tau_multiplier,
            draw_probability=trueskill.DRAW_PROBABILITY if draw_rate is None else draw_rate,
        )
        self.ratings = defaultdict[int, Any](self._model.create_rating)

    @classmethod
    def get_tuning_type(cls) -> type[ReferenceSystem]:
        return ClosedFormTrueSkill

    def predict_logits(self, game: ReferenceGame) -> list[float]:
        """Return ln Phi(d / sqrt(2 V / T)), since the package has no win probabilities.

        Phi is the normal CDF, d a team's mean performance minus the mean of the other teams', and
        V the total performance variance of all T teams. For two teams, this is exact.
        """
        team_means, total_variance, beta = [], 0.0, self._model.beta
        for ratings, weights in zip(
            _get_team_ratings(self.ratings, game), game.get_weights(), strict=True
        ):
            participants = list(zip(ratings, weights, strict=True))
            team_means.append(sum(weight * rating.mu for rating, weight in participants))
            total_variance += sum(
                weight**2 * (rating.sigma**2 + beta**2) for rating, weight in participants
            )
        team_count, total_mean = len(team_means), sum(team_means)
        sigma = math.sqrt(2 * total_variance / team_count)
        differences = [(team_count * mean - total_mean) / (team_count - 1) for mean in team_means]
        return [float(log_ndtr(difference / sigma)) for difference in differences]

    def stage_ratings(self, game: ReferenceGame) -> None:
        weights = game.weights and [
            [max(weight, _MIN_TRUESKILL_WEIGHT) for weight in team_weights]
            for team_weights in game.weights
        ]
        try:
            updated = self._model.rate(_get_team_ratings(self.ratings, game), game.ranks, weights)
        except FloatingPointError:  # The result's probability underflowed, so the game is skipped.
            return
        _set_team_ratings(self.ratings, game, updated)


class ClosedFormTrueSkill(TrueSkill):
    """Updates two teams without building the package's factor graph, which is far slower."""

    def stage_ratings(self, game: ReferenceGame) -> None:
        if len(game.teams) > 2:
            return super().stage_ratings(game)
        model, (first_rank, second_rank) = self._model, game.ranks
        signs = (1, -1) if first_rank <= second_rank else (-1, 1)
        participants, difference, total_variance = [], 0.0, 0.0
        for team, weights, sign in zip(game.teams, game.get_weights(), signs, strict=True):
            for player, weight in zip(team, weights, strict=True):
                rating, coefficient = (
                    self.ratings[player],
                    sign * max(weight, _MIN_TRUESKILL_WEIGHT),
                )
                mean, variance = rating.mu, rating.sigma**2 + model.tau**2
                participants.append((player, coefficient, mean, variance))
                difference += coefficient * mean
                total_variance += coefficient**2 * (variance + model.beta**2)
        scale = math.sqrt(total_variance)
        margin = trueskill.calc_draw_margin(model.draw_probability, len(participants), model)
        is_draw = first_rank == second_rank
        corrections = (model.v_draw, model.w_draw) if is_draw else (model.v_win, model.w_win)
        try:
            v, w = (correction(difference / scale, margin / scale) for correction in corrections)
        except FloatingPointError:
            return None
        for player, coefficient, mean, variance in participants:
            gain = coefficient * variance / scale
            sigma = math.sqrt(variance - gain**2 * w)
            self.ratings[player] = trueskill.Rating(mean + gain * v, sigma)
        return None


class OpenSkill(ReferenceSystem):
    """The Plackett-Luce model. The multipliers scale beta and tau."""

    name = "OpenSkill"
    multiplier_count = 2

    def __init__(self, multipliers: list[float], draw_rate: float | None) -> None:
        beta_multiplier, tau_multiplier = multipliers
        defaults = PlackettLuce()
        self._model = PlackettLuce(
            beta=defaults.beta * beta_multiplier, tau=defaults.tau * tau_multiplier
        )
        self.ratings = defaultdict[int, Any](self._model.rating)

    def predict_logits(self, game: ReferenceGame) -> list[float]:
        probabilities = self._model.predict_win(_get_team_ratings(self.ratings, game))
        return [math.log(max(probability, _MIN_PROBABILITY)) for probability in probabilities]

    def stage_ratings(self, game: ReferenceGame) -> None:
        # OpenSkill's weights are not fractions of a game played. Passing ours makes it much worse.
        # It truncates ranks to integers, so fractional ones would be ties.
        ranks = list(map(sorted(game.ranks).index, game.ranks))
        updated = self._model.rate(_get_team_ratings(self.ratings, game), ranks=ranks)
        _set_team_ratings(self.ratings, game, updated)


REFERENCE_SYSTEMS: list[type[ReferenceSystem]] = [Elo, TrueSkill, OpenSkill]


def _get_team_ratings(ratings: Mapping[int, Any], game: ReferenceGame) -> list[list[Any]]:
    return [[ratings[player] for player in team] for team in game.teams]


def _set_team_ratings(
    ratings: MutableMapping[int, Any], game: ReferenceGame, updated: Iterable[Iterable[Any]]
) -> None:
    for team, team_ratings in zip(game.teams, updated, strict=True):
        ratings.update(zip(team, team_ratings, strict=True))
