"""Prepare the compaction of a pool's oldest games, and install its result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray
from hnstream.history.columns import History
from hnstream.history.labels import add_label_counts
from hnstream.model.compaction import Compaction, compact_oldest_games, measure_window_usage
from hnstream.model.settings import Settings
from hnstream.model.skills import SkillState
from hnstream.model.solve import HistorySnapshot
from hnstream.rating.final_leaderboard_job import (
    FinalLeaderboardJob,
    SolvedSeason,
    prepare_final_leaderboards,
)
from hnstream.rating.game_columns import DerivedColumns
from hnstream.rating.leaderboards import FinalLeaderboard
from hnstream.rating.options import PoolOptions
from hnstream.rating.pool import Pool

_MAX_WINDOW_OVERRUN = 1.5


class _Columns[T](NamedTuple):
    """Every array of a pool that is indexed by game, team or participant."""

    games: T
    teams: T
    participants: T
    values: T
    bots: T
    outcomes: T
    win_probabilities: T
    rating_deltas: T


class CompactionResult(NamedTuple):
    compaction: Compaction
    game_ids: list[str]
    """The ids of the newly compacted games."""
    label_counts: Array
    """Of all compacted games that the priors include."""
    final_leaderboards: dict[str, FinalLeaderboard]
    """Those of seasons that end among these games, which can never be solved again."""
    retained_columns: _Columns[GrowableArray]
    """Copies of the pool's arrays, from the first retained game to the end of the snapshot."""


@dataclass(frozen=True)
class CompactionJob:
    """The immutable inputs of a compaction. Any thread may run it."""

    snapshot: HistorySnapshot
    settings: Settings
    window: int
    game_ids: list[str]
    """The ledger's own list, which is append-only."""
    columns: _Columns[Array]
    prefix_label_counts: Array
    final_leaderboard_job: FinalLeaderboardJob

    def run(self) -> CompactionResult:
        result = self.compact_games()
        return result._replace(final_leaderboards=dict(self.iterate_final_leaderboards(result)))

    def compact_games(self) -> CompactionResult:
        """The first part of `run`. The result has no `final_leaderboards` yet."""
        compaction = compact_oldest_games(self.snapshot, self.settings, self.window)
        label_counts = self.prefix_label_counts.copy()
        add_label_counts(label_counts, self.snapshot.history, 0, compaction.active_mask)
        retained = _slice_columns(self.columns, compaction.game_count)
        return CompactionResult(
            compaction,
            self.game_ids[: compaction.game_count],
            label_counts,
            {},
            _Columns(*map(GrowableArray.from_array, retained)),
        )

    def iterate_final_leaderboards(self, result: CompactionResult) -> Iterator[SolvedSeason]:
        max_end_time = result.compaction.prefix.latest_game_time
        return self.final_leaderboard_job.iterate_leaderboards(max_end_time)


def is_compaction_due(pool: Pool, window: int) -> bool:
    return _count_participants(pool) > window


def is_compaction_overdue(pool: Pool, window: int) -> bool:
    """Return whether ingestion must wait for a compaction, to keep memory bounded."""
    return _count_participants(pool) > _MAX_WINDOW_OVERRUN * window


def prepare_compaction(pool: Pool, options: PoolOptions) -> CompactionJob:
    snapshot = pool.create_history_snapshot()
    return CompactionJob(
        snapshot,
        pool.settings,
        options.window,
        pool.ledger.game_ids,
        _get_columns(pool),
        pool.ledger.prefix_label_counts,
        prepare_final_leaderboards(pool, options.eligibility, snapshot),
    )


def install_compaction(pool: Pool, result: CompactionResult) -> None:
    """Remove the compacted games from `pool`, whose archive must already hold them.

    Afterwards, call `Ledger.release_game_ids`.
    """
    ledger, compaction, retained = pool.ledger, result.compaction, result.retained_columns
    cut = ledger.history.locate_game(compaction.game_count)
    # Games, voids and corrections may have arrived while the job ran.
    for copy, current in zip(retained, _slice_columns(_get_columns(pool), cut.game), strict=True):
        copy.extend(current[len(copy) :])
    changed_indexes = np.flatnonzero(ledger.active_mask[: cut.game] != compaction.active_mask)

    ledger.drop_prefix(compaction.prefix, result.label_counts, retained[: len(cut)])
    ledger.update_game_states([result.game_ids[index] for index in changed_indexes.tolist()])
    pool.columns = DerivedColumns(
        retained.outcomes, retained.win_probabilities, retained.rating_deltas
    )
    pool.priors = compaction.priors
    pool.final_leaderboards |= result.final_leaderboards
    if pool.skills.game_count >= cut.game:
        pool.skills.drop_prefix(cut)
    else:  # The pool is being loaded, and has not rated these games.
        pool.skills = SkillState(
            pool.settings, pool.create_history_snapshot().season_starts, pool.priors
        )


def _count_participants(pool: Pool) -> int:
    end = pool.ledger.history.end
    return int(measure_window_usage(end.participant, end.value, end.bot))


def _get_columns(pool: Pool) -> _Columns[Array]:
    return _Columns(*pool.ledger.history, pool.outcomes, pool.win_probabilities, pool.rating_deltas)


def _slice_columns(columns: _Columns[Array], first_game_index: int) -> _Columns[Array]:
    history = History._make(columns[: len(History._fields)])
    cut = history.locate_game(first_game_index)
    return _Columns(
        games=columns.games[cut.game :],
        teams=columns.teams[cut.team :],
        participants=columns.participants[cut.participant :],
        values=columns.values[cut.value :],
        bots=columns.bots[cut.bot :],
        outcomes=columns.outcomes[cut.team :],
        win_probabilities=columns.win_probabilities[cut.team :],
        rating_deltas=columns.rating_deltas[cut.participant :],
    )
