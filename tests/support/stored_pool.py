"""Runs a pool and its files synchronously, with the wall clock as a parameter."""

from hnstream.history.admission import BatchBuilder
from hnstream.history.ordering import RecordOrigin
from hnstream.messages.decoding import convert_message
from hnstream.rating.compaction_job import install_compaction, prepare_compaction
from hnstream.rating.online_update import BatchUpdate
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.storage.journal import Journal
from hnstream.storage.pool_store import PoolStore


class StoredPool:
    def __init__(self, directory, now):
        self.now, self._path, self._options = now, directory / "games.journal", PoolOptions()
        self._store = PoolStore(Journal(self._path), self._options)
        self.pool = self._store.load_pool()

    @property
    def ledger(self):
        return self.pool.ledger

    def ingest_messages(
        self, *messages, timestamp=None, partition=None, offset=0, replay=False, origin=None
    ):
        """Commit one batch. With `partition`, the messages have consecutive Kafka offsets."""

        def get_origin(index):
            return origin or RecordOrigin("games", partition, offset + index, replay)

        builder = BatchBuilder(self.ledger)
        result = builder.admit_messages(
            list(map(convert_message, messages)),
            self.now,
            [min(timestamp or self.now, self.now)] * len(messages),
            None if partition is None and not origin else get_origin,
        )
        update = BatchUpdate(self.pool, builder.build_batch())
        update.rate_games(is_visible=False)
        self._store.journal.commit_batch(update.batch, [], {}, results := update.compute_results())
        update.install(results)
        return result

    def compact_games(self, participant_count):
        """Compact the oldest games that have `participant_count` participants in total."""
        result = prepare_compaction(self.pool, PoolOptions(window=4 * participant_count)).run()
        self._store.write_compaction(result)
        install_compaction(self.pool, result)
        self.ledger.release_game_ids(result.game_ids)

    def solve_ratings(self):
        install_solution(self.pool, prepare_solve(self.pool, may_refit=False).run(0.005))
        return PoolQueries(self.pool).read_all_ratings()

    def restart(self, rebuild=False):
        self.close()
        self._store = PoolStore(Journal(self._path), self._options)
        self.pool = self._store.rebuild_pool() if rebuild else self._store.load_pool()

    def close(self):
        self._store.close()
