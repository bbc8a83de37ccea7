"""Load a pool from its three files, and keep the archive and the fitted settings up to date."""

import threading

from hnstream.history.ledger import Ledger
from hnstream.model.settings import TUNABLE_RANGES, Settings
from hnstream.model.solve import COARSE_TOLERANCE_POINTS
from hnstream.rating.compaction_job import (
    CompactionResult,
    install_compaction,
    is_compaction_due,
    is_compaction_overdue,
    prepare_compaction,
)
from hnstream.rating.online_update import rate_recorded_games
from hnstream.rating.options import PoolOptions
from hnstream.rating.pool import Pool
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.storage.archive import CompactionArchive
from hnstream.storage.data_directory import SNAPSHOT_SUFFIX
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey
from hnstream.storage.points_store import load_points
from hnstream.storage.snapshot import SnapshotWriter, restore_snapshot

_GAMES_PER_READ = 50_000
_MAX_BYTES_PER_READ = 2**25


class PoolStore:
    def __init__(self, journal: Journal, options: PoolOptions) -> None:
        self.journal, self._options = journal, options
        self.archive = CompactionArchive(
            journal, Settings.from_mapping(options.fixed_settings).model
        )
        self.snapshot_path = journal.path.with_suffix(SNAPSHOT_SUFFIX)
        self._snapshot_lock, self._is_closed = threading.Lock(), False

    def load_pool(self) -> Pool:
        """Return the pool with every journalled game rated, from the snapshot if that matches."""
        pool = self._create_pool()
        self._replay_journal(pool)
        is_restored = restore_snapshot(self.snapshot_path, pool)
        while not is_restored and is_compaction_due(pool, self._options.window):
            self._compact_in_place(pool)
        rate_recorded_games(pool)
        if not is_restored:
            job = prepare_solve(pool, may_refit=False)
            solution = job.run(COARSE_TOLERANCE_POINTS)
            self.write_snapshot(SnapshotWriter(pool, job.snapshot, solution))
            install_solution(pool, solution)
        load_points(self.journal, pool)
        if self.journal.read_metadata(MetadataKey.POOL_OPTIONS) != self._options.to_dict():
            self.journal.write_metadata(MetadataKey.POOL_OPTIONS, self._options.to_dict())
        return pool

    def rebuild_pool(self) -> Pool:
        """Delete the archive and the snapshot, and load the pool from its journal alone."""
        self.archive.delete_files()
        self.snapshot_path.unlink(missing_ok=True)
        return self.load_pool()

    def write_compaction(self, result: CompactionResult) -> None:
        """Any thread may call this."""
        self.journal.write_final_leaderboards(result.final_leaderboards)
        self.archive.write_compaction(result.compaction, result.game_ids, result.label_counts)

    def write_fitted_settings(self, settings: Settings, game_count: int) -> None:
        """Store the result of a refit, and the `game_count` at which it ran."""
        fixed_settings = self._options.fixed_settings
        fitted = {
            name: getattr(settings, name) for name in TUNABLE_RANGES if name not in fixed_settings
        }
        value = {"settings": fitted, "games": game_count}
        self.journal.write_metadata(MetadataKey.FITTED_SETTINGS, value)

    def write_snapshot(self, writer: SnapshotWriter) -> None:
        """Any thread may call this. It does nothing after `close`, as the pool may be deleted."""
        with self._snapshot_lock:
            if not self._is_closed:
                writer.write_file(self.snapshot_path)

    def close(self) -> None:
        with self._snapshot_lock:
            self._is_closed = True
        self.journal.close()
        self.archive.close()

    def _create_pool(self) -> Pool:
        journal, (prefix, priors, label_counts) = self.journal, self.archive.load_priors()
        refit = journal.read_metadata(MetadataKey.FITTED_SETTINGS) or {"settings": {}, "games": 0}
        secret = journal.read_metadata(MetadataKey.DIGEST_SECRET)
        ledger = Ledger(secret, self.archive, prefix, label_counts)
        pool = Pool(self._options, journal, ledger, refit["settings"], priors)
        pool.last_refit_game_count = refit["games"]
        pool.final_leaderboards = journal.read_final_leaderboards()
        return pool

    def _replay_journal(self, pool: Pool) -> None:
        """Fill the ledger. Operations come first, so that no voided game is compacted as active."""
        journal, ledger = self.journal, pool.ledger
        pool.record_batch(journal.read_all_except_games())
        final_numbers = journal.read_corrections()
        changed_ids = final_numbers.keys() | ledger.void_reasons.keys()
        read_limits = _GAMES_PER_READ, _MAX_BYTES_PER_READ
        while (batch := journal.read_games(ledger.next_game_number, *read_limits)).game_ids:
            pool.record_batch(batch)
            ledger.update_game_states(changed_ids.intersection(batch.game_ids), final_numbers)
            while is_compaction_overdue(pool, self._options.window):
                self._compact_in_place(pool)
        ledger.update_game_states(changed_ids | ledger.pending_game_ids)

    def _compact_in_place(self, pool: Pool) -> None:
        result = prepare_compaction(pool, self._options).run()
        self.write_compaction(result)
        install_compaction(pool, result)
        pool.ledger.release_game_ids(result.game_ids)
