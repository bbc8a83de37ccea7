"""Estimate the probability that one player is more skilled than another."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from hnstream.arrays import Array
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.messages.schema import Id
from hnstream.model.skill_difference import are_connected, compute_skill_difference_variance
from hnstream.model.solve import HistorySnapshot, build_problem
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import SolveJob, prepare_solve


class PlayerComparison(Struct):
    points: float
    """The first player's rating minus the second's."""
    sigma: float
    chance: float
    """The probability that the first is more skilled. It is not that of winning a game."""
    learned: float
    """The fraction of the difference's prior variance that games have removed."""
    linked: bool
    """Whether a path of games connects the two players."""
    together: int
    """The count of games in which they were teammates."""
    against: int
    """The count of games in which they were opponents."""


@dataclass(frozen=True)
class ComparisonJob:
    """The immutable inputs of one sparse solve. Any thread may run it."""

    solve_job: SolveJob
    players: Array
    mode: int
    difference_points: float
    unobserved_variance: float
    """From drift and an unplayed mode, in squared logits. The Hessian does not include it."""

    def run(self) -> PlayerComparison:
        job, snapshot = self.solve_job, self.solve_job.snapshot.resolve_merges()
        # The model assumes that separate populations have similar means, which need not hold.
        population_variance = 2 * job.settings.to_kernel_parameters().prior_variance
        problem = build_problem(snapshot, job.settings, job.warm_start, population_variance)
        variances = compute_skill_difference_variance(problem, self.players, self.mode)
        prior_variance = self.unobserved_variance + variances.prior
        variance = self.unobserved_variance + variances.posterior

        first, second = (_find_active_participations(snapshot, player) for player in self.players)
        may_link_earlier = snapshot.prefix.game_count > 0 and not (len(first) and len(second))
        is_linked = may_link_earlier or are_connected(problem, self.players)
        if not is_linked:
            variance += population_variance
        teammate_count = len(np.intersect1d(first["team"], second["team"]))
        sigma = POINTS_PER_LOGIT * math.sqrt(variance)
        return PlayerComparison(
            points=self.difference_points,
            sigma=sigma,
            chance=NormalDist().cdf(self.difference_points / sigma),
            learned=max(1 - variance / prior_variance, 0.0),
            linked=is_linked,
            together=teammate_count,
            against=len(np.intersect1d(first["game"], second["game"])) - teammate_count,
        )


def _find_active_participations(snapshot: HistorySnapshot, player: int) -> Array:
    participations = snapshot.history.find_participations(player)
    active: Array = participations[snapshot.active_mask[participations["game"]]]
    return active


def prepare_comparison(pool: Pool, first_id: Id, second_id: Id, mode: str | None) -> ComparisonJob:
    """Raises ValueError unless `mode` is known, and the ids are of two different rated players."""
    ledger = pool.ledger
    if str(first_id) == str(second_id):
        raise ValueError("`one` and `other` must be two different players")
    if (mode_number := ledger.modes.numbers.get(mode or "")) is None:
        raise ValueError(f"no game has had the mode {mode!r}")
    queries = PoolQueries(pool)
    if (accounts := queries.find_accounts([first_id, second_id]))[0] == accounts[1] >= 0:
        raise ValueError(f"{first_id!r} and {second_id!r} are merged into one account")
    constants, ratings = queries.read_stored_ratings([first_id, second_id])
    difference = unobserved_variance = 0.0
    for sign, (player_id, stored) in zip((1, -1), ratings.items(), strict=True):
        if stored is None:
            raise ValueError(f"{player_id!r} has no rating")
        current = constants.compute_current_rating(stored, mode)
        difference += sign * current.rating
        unobserved_variance += current.sigma**2 - stored.modes.get(mode or "", stored).sigma ** 2
    return ComparisonJob(
        prepare_solve(pool, may_refit=False),
        accounts,
        mode_number,
        difference,
        unobserved_variance / POINTS_PER_LOGIT**2,
    )
