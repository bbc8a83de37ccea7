"""Publish a pool over one Redis connection, as a state machine.

    CLAIM --> RESUME --> STREAM
      |         |          ^
      +-----> REFILL ------+

Any error ends the session. The next one starts from CLAIM and assumes nothing about Redis.
"""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from enum import Enum, auto
from typing import Any

import msgspec
import numpy as np
from redis.asyncio import Redis

from hnstream.arrays import Array, drop_duplicates, sort_unique
from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.redis.aliases import AliasTracker
from hnstream.redis.commands import PLAYERS_PER_WRITE, CommandBuilder, split_for_writes
from hnstream.redis.connection import Command
from hnstream.redis.final_leaderboards import FinalLeaderboardWriter
from hnstream.redis.leaderboard_queue import LeaderboardQueue
from hnstream.redis.lease import HEARTBEAT_SECONDS, OutOfSyncError, RedisLease
from hnstream.redis.operation_mirror import OperationMirror
from hnstream.redis.orphans import OrphanScanner
from hnstream.redis.published_state import PublishedState
from hnstream.redis.reconciler import Reconciler
from hnstream.runtime.clock import Clock
from hnstream.runtime.outbox import NO_PLAYERS, Outbox
from hnstream.runtime.pipeline import MAX_BATCH_MESSAGES
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.scans import count_players
from hnstream.runtime.tasks import wait_for_event

# A new game may have to wait for one such write.
_PLAYERS_PER_BACKGROUND_WRITE = 1_000
_BACKLOG_POLL_SECONDS = 0.02

log = logging.getLogger(__name__)


class Phase(Enum):
    CLAIM = auto()
    """Acquire the lease, and find out how much of the pool Redis holds."""
    RESUME = auto()
    """Redis lacks only the latest games. Write those, and it stays readable throughout."""
    REFILL = auto()
    """Redis is incomplete. Mark it `loading`, so that clients wait, and write every player."""
    STREAM = auto()
    """Write each new game's ratings first, and do background work between them."""


class KeyMissingError(OutOfSyncError):
    """A key was evicted or deleted on its own, so the meta hash overstates what Redis holds."""


class PublishSession:
    def __init__(
        self,
        client: Redis,
        lease: RedisLease,
        runtime: PoolRuntime,
        outbox: Outbox,
        clock: Clock,
        must_refill: bool = False,
    ) -> None:
        self.phase = Phase.CLAIM
        self._client, self._lease, self._outbox, self._clock = client, lease, outbox, clock
        self._pipeline, self._queries = runtime.pipeline, runtime.queries
        self._health, self._statistics = runtime.health, runtime.statistics
        self._ledger, self._must_refill = runtime.queries.ledger, must_refill
        self._keys = RedisKeys(runtime.name)
        self._commands = CommandBuilder(self._queries, self._keys)
        self._published = PublishedState(self._queries, self._commands)
        self._aliases = AliasTracker(self._ledger)
        self._reconciler = Reconciler(self._queries, self._published, outbox)
        self._leaderboard_queue = LeaderboardQueue(self._published.sort_by_published_score, clock)
        self._final_writer = FinalLeaderboardWriter(
            self._queries, self._commands, self._write_commands
        )
        self._mirror = OperationMirror(self._ledger, self._pipeline, self._keys.operations)
        scanner = OrphanScanner(client, self._queries, self._commands, self._published)
        self._orphan_removals: AsyncIterator[list[Command]] = scanner.scan_for_removals()
        self._published_game_count, self._next_backlog_write_time = -1, 0.0
        self._next_check_time = clock.get_time() + HEARTBEAT_SECONDS

    async def run(self, after_phase: Callable[[], Awaitable[None]]) -> None:
        """Never returns. Raises OutOfSyncError, OwnershipLostError or an error of redis-py.

        `after_phase` may pause the session while the pool is idle.
        """
        try:
            while True:
                await self.run_phase()
                await after_phase()
        finally:
            self._reconciler.cancel_search()

    async def run_phase(self) -> None:
        """Run the current phase and enter the next. STREAM runs until it is idle, and repeats."""
        match self.phase:
            case Phase.CLAIM:
                self.phase = await self._run_claim()
            case Phase.RESUME:
                self.phase = await self._run_resume()
            case Phase.REFILL:
                self.phase = await self._run_refill()
            case Phase.STREAM:
                await self._run_stream()

    async def _run_claim(self) -> Phase:
        ledger, keys = self._ledger, self._keys
        claim = await self._lease.acquire(len(ledger.players))
        digests: Any = (
            () if claim.replaces_other_journal else await self._client.smembers(keys.erased)
        )
        id_hashes = await self._mirror.recover_operations(self._client)
        await self._pipeline.reapply_erasures(
            dict.fromkeys(map(bytes.fromhex, digests)) | id_hashes
        )
        await self._mirror.recover_accounts()
        self._outbox.is_reconciled = False
        self._published_game_count = claim.published_game_count
        has_keys = await self._client.exists(keys.ratings, keys.get_leaderboard_key()) == 2
        can_resume = has_keys and not self._must_refill and await self._has_same_score()
        return Phase.RESUME if can_resume else Phase.REFILL

    async def _has_same_score(self) -> bool:
        """If `--leaderboard-by` has changed, readers must wait until every score is replaced."""
        published = await self._client.hget(self._keys.meta, "leaderboard_by")
        return str(published or "rating") == self._queries.options.leaderboard_by

    async def _run_resume(self) -> Phase:
        ledger, player_count = self._ledger, await count_players(self._queries)
        first_index = self._published_game_count - ledger.prefix.game_count
        if not 0 <= first_index <= len(ledger.game_ids):
            return Phase.REFILL
        history = ledger.history
        unpublished = history.participants[history.locate_game(first_index).participant :]
        for players in split_for_writes(sort_unique(unpublished["player"]), self._get_chunk_size()):
            await self._write_commands(self._published.stage_ratings(players))
        if await self._client.hlen(self._keys.ratings) < player_count:
            return Phase.REFILL
        await self._write_digests([("UNLINK", self._keys.erased)], **self._build_state_fields())
        await self._reconciler.enqueue_all_stale()
        return Phase.STREAM

    async def _run_refill(self) -> Phase:
        fields = self._build_state_fields() | self._build_progress_fields()
        await self._write_digests([("UNLINK", self._keys.erased)], **fields)
        while await self._remove_orphan_page():
            pass
        await self._reconciler.enqueue_all_stale()
        while self._reconciler.stale_count:
            await self._write_changes()
            await self._write_background_chunk()
            await self._run_periodic_checks(has_backlog=True)
        while await self._write_next_season_or_aliases():
            await self._write_changes()
        return Phase.STREAM

    async def _run_stream(self) -> None:
        await self._stream_changes()  # This is also the heartbeat.
        if self._health.clear_error("redis"):
            log.info("Redis is up to date")
        while True:
            self._reconciler.poll_requests()
            has_backlog = await self._write_background_chunk()
            await self._run_periodic_checks(has_backlog)
            if not has_backlog:
                break
            if self._outbox.has_changes.is_set():
                await self._stream_changes()
        time_to_next_round = self._leaderboard_queue.compute_time_to_next_round()
        if time_to_next_round is None and not self._reconciler.is_searching:
            self._outbox.mark_reconciled()
        timeout = HEARTBEAT_SECONDS if time_to_next_round is None else time_to_next_round
        await wait_for_event(self._outbox.has_changes, min(timeout, HEARTBEAT_SECONDS))

    async def _write_changes(self) -> None:
        """Drain the outbox: write the ratings now, and queue the leaderboard entries."""
        start_time, published = time.perf_counter(), self._published
        progress_fields, changes = self._build_progress_fields(), self._outbox.drain_changes()
        chunk_size, commands = self._get_chunk_size(), self._mirror.stage_operations()
        merged_players = self._aliases.pop_changed_players()
        for index, erased_ids in enumerate(split_for_writes(changes.erased_ids, chunk_size)):
            if index:
                await self._write_commands(commands)
                commands = []
            commands += published.stage_erasures(erased_ids)
        for players in split_for_writes(merged_players, chunk_size):
            commands += self._commands.build_alias_writes(players.tolist())
            commands += published.stage_ratings(players) + published.stage_leaderboards(players)
            await self._write_commands(commands)
            commands = []
        *leading_chunks, last_chunk = split_for_writes(changes.players, chunk_size) or [NO_PLAYERS]
        for players in leading_chunks:
            await self._write_commands(commands + self._stage_players(players))
            commands = []
        commands += self._stage_players(last_chunk)
        await self._write_commands(commands, **self._build_state_fields(), **progress_fields)
        if changes.arrival_times:
            self._statistics.record_freshness(np.concatenate(changes.arrival_times))
            self._statistics.publish_durations.observe(time.perf_counter() - start_time)
        self._leaderboard_queue.add_players(changes.players)
        changed_players = np.concatenate([changes.players, merged_players])
        await self._final_writer.write_hidden_players(changed_players, changes.erased_ids)

    async def _stream_changes(self) -> None:
        """During a backlog, first let the outbox coalesce, so that fewer ratings are written."""
        clock = self._clock
        while self._health.has_kafka_backlog and clock.get_time() < self._next_backlog_write_time:
            await clock.sleep(_BACKLOG_POLL_SECONDS)
        await self._write_changes()
        self._next_backlog_write_time = clock.get_time() + HEARTBEAT_SECONDS

    def _stage_players(self, players: Array) -> list[Command]:
        commands = self._published.stage_ratings(players)
        # A ban or an erasure does not wait for a leaderboard round.
        if len(hidden := players[self._ledger.hidden_mask[players]]):
            commands += self._published.stage_leaderboards(hidden)
            commands += self._commands.build_digest_writes(hidden.tolist())
        return commands

    async def _write_background_chunk(self) -> bool:
        """Do one step of each kind of background work. Return False if there was none."""
        if has_operations := self._mirror.has_backlog:
            await self._write_commands(self._mirror.stage_operations())
        has_other_keys = await self._write_next_season_or_aliases()
        return await self._write_background_players() or has_other_keys or has_operations

    async def _write_next_season_or_aliases(self) -> bool:
        """Return False if neither needs a write."""
        if aliases := self._aliases.pop_backlog(_PLAYERS_PER_BACKGROUND_WRITE):
            await self._write_commands(self._commands.build_alias_writes(aliases))
            return True
        return await self._final_writer.write_next_season()

    async def _write_background_players(self) -> bool:
        """Write some leaderboard entries, and some orphan removals or else stale players."""
        is_scanning = await self._remove_orphan_page()
        capacity = self._queries.limit_chunk_size(_PLAYERS_PER_BACKGROUND_WRITE)
        stale_count = 0 if is_scanning else self._reconciler.stale_count
        queued = self._leaderboard_queue.pop_players(capacity - min(stale_count, capacity // 2))
        if not (stale_count or len(queued)):
            return is_scanning
        stale = self._reconciler.pop_players(min(stale_count, capacity - len(queued)))
        commands = self._published.stage_ratings(stale) if len(stale) else []
        commands += self._published.stage_leaderboards(drop_duplicates(np.r_[queued, stale]))
        await self._write_commands(commands)
        return True

    async def _remove_orphan_page(self) -> bool:
        """Return False once the scan is complete."""
        if (removals := await anext(self._orphan_removals, None)) is None:
            return False
        await self._write_commands(removals)
        return True

    async def _run_periodic_checks(self, has_backlog: bool) -> None:
        if (now := self._clock.get_time()) > self._next_check_time:
            self._next_check_time = now + HEARTBEAT_SECONDS
            await self._check_key_sizes(include_leaderboards=not has_backlog)

    async def _check_key_sizes(self, include_leaderboards: bool) -> None:
        """Detect the loss of a single key, which the lease cannot. Small keys are rewritten."""
        keys, published, pipeline = self._keys, self._published, self._client.pipeline()
        commands, min_operation_count = (
            published.stage_reassigned_modes(),
            self._mirror.min_field_count,
        )
        pipeline.hlen(keys.operations)
        pipeline.hlen(keys.aliases)
        pipeline.hlen(keys.ratings)
        pipeline.scard(keys.erased)
        pipeline.zcard(keys.overall)
        for key in self._commands.list_leaderboard_keys():
            pipeline.zcard(key)
        operation_count, alias_count, *sizes = await pipeline.execute()
        rating_count, digest_count, overall_size, *leaderboard_sizes = sizes
        if operation_count < min_operation_count:
            self._mirror.restart_backlog()
        if alias_count < self._aliases.count_published_aliases():
            self._aliases.restart_backlog()
            self._outbox.has_changes.set()
        lacks_entries = include_leaderboards and sum(leaderboard_sizes) < published.listed_count
        if rating_count < published.rating_count or lacks_entries:
            raise KeyMissingError(f"a key under {keys.prefix} was evicted or deleted")
        if commands := commands + published.stage_overall_leaderboard(overall_size):
            await self._write_commands(commands)
        if digest_count < len(self._ledger.erased_players):
            await self._write_digests([])

    async def _write_commands(self, commands: list[Command], **meta_fields: Any) -> None:
        rating_count = self._published.rating_count
        await self._lease.write_transaction(commands, players=rating_count, **meta_fields)

    async def _write_digests(self, first_commands: list[Command], **meta_fields: Any) -> None:
        for players in split_for_writes(list(self._ledger.erased_players)) or [[]]:
            commands = first_commands + self._commands.build_digest_writes(players)
            await self._write_commands(commands, **meta_fields)
            first_commands = []

    def _get_chunk_size(self) -> int:
        return self._queries.limit_chunk_size(PLAYERS_PER_WRITE)

    def _build_progress_fields(self) -> dict[str, Any]:
        if self.phase is Phase.REFILL:
            return {"games": 0, "shown": -1}
        return {"games": self._ledger.active_game_count, "shown": self._ledger.next_game_number}

    def _build_state_fields(self) -> dict[str, Any]:
        if self.phase is Phase.REFILL:
            state = "loading"
        elif self._health.kafka_lag > MAX_BATCH_MESSAGES or "kafka" in self._health.errors:
            state = "catching_up"
        else:
            state = "ready"
        constants, encode = self._queries.get_constants(), msgspec.json.encode
        return {
            "state": state,
            "leaderboard_by": self._queries.options.leaderboard_by,
            "newcomer": encode(constants.newcomer),
            "constants": encode(constants),
        }
