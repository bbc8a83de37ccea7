"""The whole-history solve. Its result depends only on the active games and the settings.

It finds the most probable value of every period (see `newton`), and then runs the filter at those
values for the variances. It reads only a `HistorySnapshot`, so it can run in any thread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.history.merges import MergeTable
from hnstream.history.prefix import CompactedPrefix
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.model.assembly import append_games
from hnstream.model.contradictions import discount_contradicted_seeds
from hnstream.model.estimates import ROW_ESTIMATE
from hnstream.model.factors import build_factors, estimate_seed_scale_change, remove_mean_offset
from hnstream.model.features import compute_capacity
from hnstream.model.filtering import SolvedPeriods, run_filter
from hnstream.model.gradient import GradientMatrix
from hnstream.model.graph import NODE, reset_to_priors
from hnstream.model.group_variance import set_group_variances
from hnstream.model.influence import limit_influence
from hnstream.model.level_priors import apply_level_priors
from hnstream.model.lineups import Lineups, list_lineups
from hnstream.model.merging import transfer_estimates
from hnstream.model.newton import ConvergenceResult, Objective, minimise_objective
from hnstream.model.periods import PeriodChains, initialise_values, split_into_periods
from hnstream.model.quits import centre_quit_offsets
from hnstream.model.regions import NO_REGIONS, find_regions
from hnstream.model.role_priors import RoleCounts, distrust_rare_roles, set_role_priors
from hnstream.model.seeds import (
    apply_seed_scale,
    find_frozen_experience,
    mask_scaled_nodes,
    set_seed_scale_prior,
)
from hnstream.model.settings import Settings, SettingsTransition
from hnstream.model.skills import SkillCheckpoint, SkillState
from hnstream.model.statistic_weights import fit_statistics

COARSE_TOLERANCE_POINTS = 3.0
"""For use while games are arriving, each of which changes a rating by more than this."""
EXACT_TOLERANCE_POINTS = 0.005


class HistorySnapshot(NamedTuple):
    """A pool's input to the model at one instant. Nothing modifies these arrays afterwards."""

    history: History
    outcomes: Array
    active_mask: Array
    seeds: Array
    player_count: int
    season_starts: Array
    prefix: CompactedPrefix
    priors: SkillCheckpoint | None
    """The result of compacting `prefix`."""
    node_layout: Array = np.empty(0, NODE)
    """The pool's nodes, of which only `player` and `mode` may be read."""
    merges: MergeTable = MergeTable()
    """`history` and `seeds` name the players as they were sent, until `resolve_merges`."""
    is_resolved: bool = False
    region_games: Array | None = None
    """The indexes of the games from which to find regions, if not those that are solved."""

    @property
    def total_game_count(self) -> int:
        """This includes compacted games."""
        return self.prefix.game_count + len(self.history.games)

    def resolve_merges(self) -> HistorySnapshot:
        """Replace each alias by its account. That may copy every participant."""
        if self.is_resolved:
            return self
        history, seeds = (
            self.merges.resolve_history(self.history),
            self.merges.resolve_seeds(self.seeds),
        )
        return self._replace(history=history, seeds=seeds, is_resolved=True)

    def sort_rated_games(self) -> Array:
        """Return the indexes of the active games of positive weight, in time order."""
        games = self.history.games
        indexes = np.flatnonzero(self.active_mask & (games["weight"] > 0))
        return indexes[np.argsort(games["time"][indexes], kind="stable")]


class Trajectories(NamedTuple):
    """The solved value of every period."""

    chains: PeriodChains
    values: Array
    variances: Array
    """At the end of each period, given only the games up to then."""
    quit_offsets: Array


class WarmStart(NamedTuple):
    means: Array
    """The current mean of each node, which includes online updates since the last solve."""
    trajectories: Trajectories | None


class Problem(NamedTuple):
    lineups: Lineups
    skills: SkillState
    """At its priors, with the counters of every game."""
    node_matrix: GradientMatrix
    """`objective.matrix` with nodes, and not periods, as its columns."""
    objective: Objective
    values: Array


@dataclass(frozen=True)
class Solution:
    skills: SkillState
    trajectories: Trajectories
    convergence: ConvergenceResult
    transition: SettingsTransition | None = None
    """The result of a refit that preceded the solve."""


def assemble_matrix(
    snapshot: HistorySnapshot, settings: Settings, game_indexes: Array
) -> tuple[SkillState, GradientMatrix]:
    """Return skills at their priors with those games counted, and the games' gradient matrix."""
    snapshot = snapshot.resolve_merges()
    history, skills = (
        snapshot.history,
        SkillState(settings, snapshot.season_starts, snapshot.priors),
    )
    skills.copy_layout(snapshot.node_layout)
    if snapshot.priors:
        transfer_estimates(skills, snapshot.merges, snapshot.merges.aliases)
    reset_to_priors(skills.graph.nodes, skills.parameters)
    skills.allocate_nodes(history, snapshot.seeds[skills.seed_count :], snapshot.player_count)
    matrix = GradientMatrix.allocate(compute_capacity(history.end))
    append_games(matrix, skills.graph, skills.parameters, history, snapshot.outcomes, game_indexes)
    matrix = matrix.trim()
    if skills.parameters.is_robust:
        role_counts = RoleCounts.from_history(history, game_indexes)
        set_role_priors(skills.graph.nodes, role_counts)
        limit_influence(matrix, skills.graph.nodes, skills.parameters)
        if len(history.values):
            skills.apply_statistic_fit(fit_statistics(matrix, skills.graph, settings, history))
            distrust_rare_roles(skills.graph, role_counts)
        set_seed_scale_prior(skills.graph.nodes, skills.parameters)
        discount_contradicted_seeds(matrix, skills.graph, skills.parameters, history)
    return skills, matrix


def build_problem(
    snapshot: HistorySnapshot,
    settings: Settings,
    warm_start: WarmStart | None,
    min_region_variance: float = 0.0,
) -> Problem:
    """Without `warm_start`, the initial values are the prior means."""
    snapshot, game_indexes = snapshot.resolve_merges(), snapshot.sort_rated_games()
    skills, node_matrix = assemble_matrix(snapshot, settings, game_indexes)
    graph, parameters = skills.graph, skills.parameters
    period_matrix, chains = split_into_periods(node_matrix, graph, parameters)
    offsets = apply_level_priors(
        node_matrix, period_matrix.entry_nodes, chains, graph, parameters, snapshot.history
    )
    values, means = np.zeros(len(chains.previous)), chains.prior_means.copy()
    old = Trajectories(
        chains._replace(last_periods=chains.last_periods[:0]), values, values, values
    )
    if warm_start:
        means[: len(warm_start.means)] = warm_start.means[: len(means)]
        # These follow the seed scale after the solve, and rest at their priors during it.
        np.copyto(means, chains.prior_means, where=mask_scaled_nodes(graph.nodes))
        old = warm_start.trajectories or old
    initialise_values(chains, means, old.chains, old.values, values)

    lineups, regions = list_lineups(snapshot.history, snapshot.outcomes, game_indexes), NO_REGIONS
    if parameters.is_robust:
        region_lineups = lineups
        if snapshot.region_games is not None:
            region_lineups = list_lineups(
                snapshot.history, snapshot.outcomes, snapshot.region_games
            )
        regions = find_regions(region_lineups, graph.base_nodes, min_region_variance)
    factors = build_factors(graph.nodes, chains.precision, regions)
    frozen_experience = find_frozen_experience(node_matrix, graph.nodes)
    objective = Objective(period_matrix, chains, parameters, factors, frozen_experience, offsets)
    return Problem(lineups, skills, node_matrix, objective, values)


def solve_history(
    snapshot: HistorySnapshot,
    settings: Settings,
    tolerance_points: float,
    warm_start: WarmStart | None = None,
) -> Solution:
    """Solve until a Newton step changes no value by more than `tolerance_points`."""
    snapshot = snapshot.resolve_merges()
    problem = build_problem(snapshot, settings, warm_start)
    period_matrix, chains, parameters, factors, *_ = problem.objective
    graph, values = problem.skills.graph, problem.values
    convergence = minimise_objective(problem.objective, values, tolerance_points / POINTS_PER_LOGIT)
    deviations = problem.objective.subtract_offsets(values)[: len(graph.nodes)] - chains.prior_means
    remove_mean_offset(factors, deviations, values)

    solved = SolvedPeriods(values, period_matrix.entry_nodes, *np.zeros((2, len(values))))
    estimates = np.empty(len(period_matrix.rows), ROW_ESTIMATE)
    matrix = problem.node_matrix
    run_filter(matrix, graph, parameters, snapshot.history, matrix.edges, estimates, True, solved)
    graph.nodes["mean"] = values[chains.last_periods]
    apply_seed_scale(graph.nodes, parameters, estimate_seed_scale_change(factors, deviations))
    set_group_variances(graph, parameters, problem.lineups)
    quit_offsets = solved.quit_offsets + centre_quit_offsets(graph.nodes)
    trajectories = Trajectories(chains, values, solved.variances, quit_offsets)
    return Solution(problem.skills, trajectories, convergence)
