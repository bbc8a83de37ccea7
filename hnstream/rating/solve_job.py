"""Prepare a whole-history solve from a pool, and install its result."""

from dataclasses import dataclass, replace

import numpy as np

from hnstream.arrays import Array
from hnstream.model.online import NO_RATING_UPDATES
from hnstream.model.refit import find_refit_game_count, refit_settings
from hnstream.model.settings import Settings
from hnstream.model.skills import SkillState
from hnstream.model.solve import HistorySnapshot, Solution, WarmStart, solve_history
from hnstream.rating.pool import Pool


@dataclass(frozen=True)
class SolveJob:
    """The immutable inputs of a solve. Any thread may run it."""

    snapshot: HistorySnapshot
    settings: Settings
    fixed_setting_names: frozenset[str]
    refit_game_count: int
    """If positive, the settings are first refitted, as was due at this count."""
    warm_start: WarmStart

    def run(self, tolerance_points: float) -> Solution:
        snapshot, settings, transition = self.snapshot.resolve_merges(), self.settings, None
        if self.refit_game_count:
            transition = refit_settings(
                snapshot, settings, self.fixed_setting_names, self.refit_game_count
            )
            settings = transition.interpolate_settings(snapshot.total_game_count)
        solution = solve_history(snapshot, settings, tolerance_points, self.warm_start)
        return replace(solution, transition=transition)


def prepare_solve(pool: Pool, may_refit: bool = True) -> SolveJob:
    """With `may_refit`, the job refits the settings if that is due, and `pool` records that."""
    game_count, settings, refit_game_count = pool.ledger.next_game_number, pool.settings, 0
    if may_refit and settings.is_tunable:
        if pool.transition:
            settings = pool.transition.interpolate_settings(game_count)
        if (due_count := find_refit_game_count(game_count)) > pool.last_refit_game_count:
            pool.last_refit_game_count = refit_game_count = due_count
    warm_start = WarmStart(pool.skills.graph.nodes["mean"].copy(), pool.trajectories)
    snapshot = pool.create_history_snapshot()
    return SolveJob(snapshot, settings, pool.fixed_setting_names, refit_game_count, warm_start)


def replay_missed_games(skills: SkillState, snapshot: HistorySnapshot, calibration: Array) -> None:
    """Update a solve's `skills` from the games that arrived while it ran.

    Those games' predictions and deltas are already published, so the new ones are discarded, and
    `calibration` must be a copy. Any thread may call this.
    """
    first_index, merges = skills.game_count, snapshot.merges
    history = merges.resolve_history(snapshot.history, first_index)
    seeds = merges.resolve_seeds(snapshot.seeds[skills.seed_count :])
    skills.copy_layout(snapshot.node_layout)
    skills.allocate_nodes(history, seeds, snapshot.player_count)
    is_missed = (
        history.games["is_first_revision"][first_index:] & snapshot.active_mask[first_index:]
    )
    game_indexes = first_index + np.flatnonzero(is_missed)
    skills.update_online(history, snapshot.outcomes, game_indexes, calibration, NO_RATING_UPDATES)


def install_solution(pool: Pool, solution: Solution) -> None:
    """Transfer `solution` to `pool`, which modifies its skills from then on.

    No compaction may have been installed since `prepare_solve`, as that shifts game indexes.
    """
    replay_missed_games(solution.skills, pool.create_history_snapshot(), pool.calibration.copy())
    pool.skills, pool.trajectories = solution.skills, solution.trajectories
    pool.transition = solution.transition or pool.transition
