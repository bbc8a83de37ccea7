"""The read-only interface of a running pool. Its coroutines do their slow work in threads."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.packing import NameTables, unpack_game
from hnstream.history.registries import StoredId, format_player_id
from hnstream.matchmaking.ratings import LeaderboardEntry, Rating
from hnstream.messages.schema import Game, Id
from hnstream.model.settings import Settings
from hnstream.rating.comparison_job import PlayerComparison, prepare_comparison
from hnstream.rating.leaderboard_pages import select_page
from hnstream.rating.leaderboards import EMPTY_LEADERBOARD, Leaderboard
from hnstream.rating.player_history import CurvePoint, PlayerGame, PlayerHistoryJob
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import prepare_solve
from hnstream.rating.void_preview import RatingShift, compute_rating_shifts
from hnstream.runtime.lobbies import LobbyQueries
from hnstream.runtime.overall_updater import OverallLeaderboardUpdater
from hnstream.runtime.player_games import read_recorded_games
from hnstream.runtime.result_log import ResultLog
from hnstream.runtime.scans import scan_leaderboard_rows
from hnstream.runtime.solver_throttle import SolverThrottle
from hnstream.runtime.tasks import run_in_daemon_thread
from hnstream.runtime.void_search import VoidSearch
from hnstream.runtime.workers import run_in_worker
from hnstream.storage.journal import Reject
from hnstream.storage.pool_store import PoolStore

# Reads that wait for one pool's journal must leave threads for the commits of other pools.
_MAX_CONCURRENT_DISK_READS = 2
_MAX_RECORDS_UNPACKED_ON_LOOP = 1_000


class VoidEffects(NamedTuple):
    game_ids: list[str]
    compacted_game_ids: list[str]
    """Further games, whose void would be pending. `rating_shifts` does not include them."""
    rating_shifts: list[RatingShift] | None


class RuntimeQueries(PoolQueries):
    def __init__(
        self,
        pool: Pool,
        store: PoolStore,
        results: ResultLog,
        overall_updater: OverallLeaderboardUpdater,
        throttle: SolverThrottle,
    ) -> None:
        super().__init__(pool)
        self._results, self.lobbies = results, LobbyQueries(PoolQueries(pool))
        self._store, self._overall_updater, self._throttle = store, overall_updater, throttle
        # Each kind of query that copies a whole pool runs one at a time, which bounds memory.
        self.scan_lock = asyncio.Lock()
        self._solver_query_lock, self._void_search_lock = asyncio.Lock(), asyncio.Lock()
        self._disk_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_DISK_READS)

    @property
    def settings(self) -> Settings:
        return self._pool.settings

    @property
    def fixed_setting_names(self) -> frozenset[str]:
        return self._pool.fixed_setting_names

    @property
    def pending_merge_count(self) -> int:
        return self._pool.pending_merge_count

    def get_overall_leaderboard(self) -> Leaderboard | None:
        """Return None until it has been computed once."""
        return self._overall_updater.get_leaderboard()

    async def read_leaderboard_page(
        self,
        *,
        offset: int,
        limit: int,
        mode: str | None,
        season: str | None,
        search: str | None,
        overall: bool,
    ) -> tuple[int, list[LeaderboardEntry]]:
        """Return the leaderboard's size, and a page of the ids that contain `search`.

        Raises ValueError if `season` has no leaderboard.
        """
        async with self.scan_lock:
            if overall:
                leaderboard = self.get_overall_leaderboard() or EMPTY_LEADERBOARD
            else:
                leaderboard = await self.build_leaderboard(mode, season)
            matches, entries = None, list[LeaderboardEntry]()
            player_ids = self.ledger.players.stored_ids
            if search:
                matches = await run_in_worker(_find_matches, leaderboard.rows, player_ids, search)
            page = await run_in_worker(select_page, leaderboard, player_ids, offset, limit, matches)
            for start in range(0, len(page.ranks), chunk_size := self.limit_chunk_size(limit)):
                chunk = page.slice_entries(start, start + chunk_size)
                entries += self.build_entries(leaderboard, chunk)
                await asyncio.sleep(0)
            return len(leaderboard.rows), entries

    async def find_rank(self, player: int) -> int | None:
        """Return the player's rank on the current leaderboard of all modes, if they are on it."""
        async with self.scan_lock:
            leaderboard, player_ids = await self.build_leaderboard(), self.ledger.players.stored_ids
            is_player = leaderboard.rows["player"] == player
            page = await run_in_worker(select_page, leaderboard, player_ids, 0, 1, is_player)
        return int(page.ranks[0]) if len(page.ranks) else None

    async def read_player_history(
        self, account: int, rating: Rating, offset: int, limit: int
    ) -> tuple[list[CurvePoint], list[PlayerGame]]:
        """Return the rating curve, and a page of the games of all the account's ids."""
        game_count = offset + limit
        recorded = await read_recorded_games(self._results, self.ledger, account, game_count)
        async with self.scan_lock:
            job = PlayerHistoryJob(self._pool, account, rating)
            curve, games = await run_in_worker(job.run, game_count, recorded)
        return curve, games[offset:]

    async def read_game(self, game_id: str) -> Game | None:
        """Return the game's highest revision, even if it is voided."""
        ledger, archive, compacted = self.ledger, self._store.archive, None
        history, index = ledger.history, ledger.find_game_index(game_id)
        if index is None:
            found = await self._read_disk(ledger.find_compacted_games, [game_id])
            if not (compacted := found.get(game_id)):
                return None
            history, index = await self._read_disk(archive.read_game, compacted.latest_number), 0
        names = NameTables.for_known_game(self.ledger, game_id, compacted)
        record_count = sum(history.locate_game(index + 1)) - sum(history.locate_game(index))
        is_small = record_count <= _MAX_RECORDS_UNPACKED_ON_LOOP
        return await run_in_worker(unpack_game, names, game_id, history, index, is_small=is_small)

    async def read_rejects(self, limit: int, game_id: str | None = None) -> list[Reject]:
        return await self._read_disk(self._store.journal.read_rejects, limit, game_id)

    async def compare_players(
        self, first_id: str, second_id: str, mode: str | None
    ) -> PlayerComparison:
        """Raises ValueError unless `mode` is known, and both players have ratings."""
        async with self._solver_query_lock:
            job = prepare_comparison(self._pool, first_id, second_id, mode)
            async with self._throttle.reserve_solver():
                return await run_in_daemon_thread(job.run)

    async def preview_void(
        self, game_ids: Sequence[Id], player_id: str | None, since: float, with_shifts: bool
    ) -> VoidEffects:
        """Find the active games among `game_ids` and those that `player_id` played `since`."""
        ledger = self.ledger
        async with self._solver_query_lock if with_shifts else self._void_search_lock:
            job = prepare_solve(self._pool, may_refit=False)
            snapshot, snapshot_ids = job.snapshot, ledger.game_ids
            players = [] if player_id is None else ledger.find_members(player_id)
            search = VoidSearch(game_ids, players, since)
            numbers = ledger.latest_numbers
            indexes = await run_in_worker(search.find_active_indexes, snapshot, numbers)
            compacted_ids = await run_in_daemon_thread(
                search.find_compacted_ids, self._store, snapshot.prefix.game_count
            )
            shifts = None
            if with_shifts:
                async with self._throttle.reserve_solver():
                    player_ids = ledger.players.stored_ids
                    shifts = await run_in_daemon_thread(
                        compute_rating_shifts, job, indexes, player_ids
                    )
            return await run_in_worker(
                lambda: VoidEffects(
                    [snapshot_ids[index] for index in indexes],
                    [game_id for game_id in compacted_ids if game_id not in ledger.void_reasons],
                    shifts,
                )
            )

    async def build_leaderboard(
        self, mode: str | None = None, season: str | None = None
    ) -> Leaderboard:
        """Raises ValueError if `season` has no leaderboard."""
        builder = self.create_leaderboard_builder()
        if ended := self.find_ended_season(season):
            rows = await run_in_worker(ended.build_entry_rows)
            return await run_in_worker(builder.rank_final_rows, rows, mode, ended.scored_by)
        rows = await scan_leaderboard_rows(self, builder, mode)
        return await run_in_worker(builder.rank_rows, rows, mode)

    async def _read_disk[T, *Ts](self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        async with self._disk_semaphore:
            return await asyncio.to_thread(function, *arguments)


def _find_matches(rows: Array, player_ids: Sequence[StoredId], text: str) -> Array:
    """Return which of `rows` have a player id that contains `text`, ignoring case."""
    text, players = text.casefold(), memoryview(np.ascontiguousarray(rows["player"], np.int64))
    matches = (text in format_player_id(player_ids, player).casefold() for player in players)
    return np.fromiter(matches, bool, len(rows))
