"""The mutable state of one population of players.

`queries` reads it. Only `online_update`, `season_start`, the results of jobs and loading it from
storage change it.
"""

from collections.abc import Mapping

import numpy as np

from hnstream.arrays import Array
from hnstream.history.batch import Batch
from hnstream.history.ledger import Ledger
from hnstream.model.calibration import create_calibration
from hnstream.model.graph import read_ratings
from hnstream.model.outcomes import compute_outcomes
from hnstream.model.settings import Settings, SettingsTransition
from hnstream.model.skills import SkillCheckpoint, SkillState
from hnstream.model.solve import HistorySnapshot, Trajectories
from hnstream.rating.game_columns import DerivedColumns
from hnstream.rating.leaderboards import FinalLeaderboard
from hnstream.rating.options import PoolOptions
from hnstream.results.block import ResultBlock
from hnstream.results.seasons import SeasonProgress
from hnstream.results.store import ResultStore
from hnstream.results.table import PointsTable
from hnstream.results.writer import ResultWriter


class Pool:
    def __init__(
        self,
        options: PoolOptions,
        result_store: ResultStore,
        ledger: Ledger | None = None,
        fitted_settings: Mapping[str, object] | None = None,
        priors: SkillCheckpoint | None = None,
    ) -> None:
        """`fitted_settings` are from an earlier run, and `priors` from the compacted games."""
        self.options, fixed_settings = options, options.fixed_settings
        settings = Settings.from_mapping(fixed_settings)
        if fitted_settings and settings.is_tunable:
            settings = Settings.from_mapping({**fitted_settings, **fixed_settings})
        self.fixed_setting_names = frozenset(fixed_settings)
        self.last_refit_game_count = 0
        self.transition: SettingsTransition | None = None
        self.ledger = ledger or Ledger()
        self.priors = priors
        self.skills = SkillState(settings, np.empty(0), priors)
        self.trajectories: Trajectories | None = None
        self.calibration = create_calibration(self.skills.parameters)
        self.final_leaderboards: dict[str, FinalLeaderboard] = {}
        """By the name of an ended season."""
        self.columns = DerivedColumns.create_empty()
        self.pending_merge_count = 0
        """As of the last solve, the aliases whose merge or unmerge needs a rebuild."""

        self._result_store = result_store
        self.points = PointsTable()
        self.staged_points = PointsTable()
        """Ahead of `points` by the results that are being committed. Only their writer uses it."""
        self.season_progress = SeasonProgress()
        self.season_points: dict[str, Array] = {}
        """By the name of an ended season: the placed players' final points."""

    @property
    def settings(self) -> Settings:
        return self.skills.settings

    @property
    def outcomes(self) -> Array:
        return self.columns.outcomes.values

    @property
    def win_probabilities(self) -> Array:
        return self.columns.win_probabilities.values

    @property
    def rating_deltas(self) -> Array:
        return self.columns.rating_deltas.values

    def record_batch(self, batch: Batch, outcomes: Array | None = None) -> None:
        """Add `batch` to the ledger without updating any skill."""
        self.ledger.record_batch(batch)
        games, teams, *_ = batch.history
        end, columns = self.ledger.history.end, self.columns
        columns.outcomes.extend(compute_outcomes(games, teams) if outcomes is None else outcomes)
        columns.win_probabilities.grow_to(end.team)
        columns.rating_deltas.grow_to(end.participant)

    def record_results(self, block: ResultBlock) -> None:
        """Make committed results visible. The ledger must have their games."""
        self.points.apply_results(block)
        self.season_progress.apply_results(block)
        self.columns.copy_results(block, self.ledger.history, self.ledger.prefix.game_count)

    def create_result_writer(self) -> ResultWriter:
        return ResultWriter(self.staged_points, self._result_store, self.read_ratings)

    def read_ratings(self, players: Array) -> Array:
        """Return each player's rating across modes."""
        ratings = np.empty(len(players))
        read_ratings(self.skills.graph, players.astype(np.int64), ratings)
        return ratings

    def create_history_snapshot(self) -> HistorySnapshot:
        """This copies one byte per game. Everything else that it refers to is append-only."""
        ledger = self.ledger
        return HistorySnapshot(
            history=ledger.history,
            outcomes=self.outcomes,
            active_mask=ledger.active_mask.copy(),
            seeds=ledger.seeds,
            player_count=len(ledger.players),
            season_starts=np.array(list(ledger.seasons.values()), float),
            prefix=ledger.prefix,
            priors=self.priors,
            node_layout=self.skills.graph.nodes,
            merges=ledger.merges,
        )
