"""Keep a copy of a pool's operations in Redis, from which a restored journal is completed."""

import asyncio
import logging
from itertools import batched
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import Redis

from hnstream.history.ledger import Ledger
from hnstream.messages.schema import Operation
from hnstream.redis.commands import build_command
from hnstream.redis.connection import Command
from hnstream.redis.mirror_entries import MirrorCodec, MirrorEntry, convert_to_message
from hnstream.runtime.pipeline import IngestionPipeline, IngestRequest

_OPERATIONS_PER_STEP = 2_000

log = logging.getLogger(__name__)

_decode_entry = msgspec.json.Decoder(MirrorEntry).decode


class _MissingOperation(NamedTuple):
    field: str
    entry: MirrorEntry
    message: Operation

    @property
    def arrival_time(self) -> float:
        return self.entry.start_time if self.entry.sent_at is None else self.entry.sent_at


class OperationMirror:
    """Serves one session, which begins by writing every operation, the latest first."""

    def __init__(self, ledger: Ledger, pipeline: IngestionPipeline, key: str) -> None:
        self._ledger, self._pipeline, self._key = ledger, pipeline, key
        self._codec = MirrorCodec(ledger, pipeline.journal_id)
        self._unwritten: list[range] = []
        self._queued_count = 0
        self._orphan_fields: list[str] = []
        self._deferred: list[_MissingOperation] = []

    @property
    def has_backlog(self) -> bool:
        has_new_operations = self._queued_count < len(self._ledger.operations)
        return has_new_operations or bool(self._unwritten or self._orphan_fields)

    @property
    def min_field_count(self) -> int:
        """An erasure removes at most one field, and adds its own."""
        ledger = self._ledger
        return 0 if self.has_backlog else len(ledger.operation_times) + len(ledger.adjustment_ids)

    async def recover_operations(self, client: Redis) -> dict[bytes, int | None]:
        """Ingest the voids, bans and seasons that the journal lacks.

        Returns the `id_hash` of each erasure, by digest.
        """
        id_hashes: dict[bytes, int | None] = {}
        cursor = None
        while cursor != 0:
            page: Any
            cursor, page = await client.hscan(self._key, cursor or 0, count=_OPERATIONS_PER_STEP)
            missing: list[_MissingOperation] = []
            for field, value in page.items():
                entry, subject = self._parse_entry(value), field.partition(" ")[2]
                if entry is None or self._is_erased_subject(entry, subject):
                    self._orphan_fields.append(field)
                elif entry.op == "erase":
                    id_hashes[bytes.fromhex(subject)] = entry.id_hash
                elif self._codec.is_missing(entry, subject):
                    operation = _MissingOperation(field, entry, convert_to_message(entry, subject))
                    (self._deferred if entry.player else missing).append(operation)
            await self._ingest_operations(missing)
        return id_hashes

    async def recover_accounts(self) -> None:
        """Ingest the merges, unmerges and adjustments that `recover_operations` found missing.

        Call it once the erasures are reapplied, because these name erased players by digest.
        """
        deferred, self._deferred = self._deferred, []
        groups: dict[str, list[_MissingOperation]] = {"unmerge": [], "merge": [], "adjust": []}
        for chunk in batched(deferred, _OPERATIONS_PER_STEP, strict=False):
            for operation in chunk:
                field, entry, _ = operation
                if not self._codec.is_missing(entry, field.partition(" ")[2]):
                    continue
                if unmerge := self._codec.build_unmerge(entry):
                    groups["unmerge"].append(operation._replace(message=unmerge))
                groups[entry.op].append(operation)
            await asyncio.sleep(0)
        # With every outdated merge undone first, no other merge can conflict.
        for operations in groups.values():
            await self._ingest_operations(operations)

    def stage_operations(self) -> list[Command]:
        """Return the commands for one step of the backlog, and record them as written."""
        if orphan_fields := self._orphan_fields[-_OPERATIONS_PER_STEP:]:
            del self._orphan_fields[-_OPERATIONS_PER_STEP:]
            return build_command("HDEL", self._key, orphan_fields)
        operations = self._ledger.operations
        if self._queued_count < len(operations):
            self._unwritten.append(range(self._queued_count, len(operations)))
            self._queued_count = len(operations)
        if not self._unwritten:
            return []
        indexes = self._unwritten.pop()
        if remainder := indexes[:-_OPERATIONS_PER_STEP]:
            self._unwritten.append(remainder)
        records = map(operations.__getitem__, indexes[-_OPERATIONS_PER_STEP:])
        entries = [*self._codec.iterate_entries(record) for record in records]
        arguments = [*(field, msgspec.json.encode(entry)) for field, entry in entries]
        return build_command("HSET", self._key, arguments)

    def restart_backlog(self) -> None:
        self._unwritten, self._queued_count = [], 0

    async def _ingest_operations(self, operations: list[_MissingOperation]) -> None:
        if not operations:
            return
        messages = [operation.message for operation in operations]
        times = [operation.arrival_time for operation in operations]
        request = IngestRequest(messages, times, lambda _: "Redis")
        result = await self._pipeline.ingest_batch(request)
        # No erasure would find an id in an entry that the ledger does not have.
        self._orphan_fields += [operations[index].field for index, _ in result.rejected]
        log.warning("reapplied %d operations that the journal lacked", result.accepted_count)

    def _parse_entry(self, value: str) -> MirrorEntry | None:
        """Return None for an entry that this journal did not write."""
        try:
            entry = _decode_entry(value)
        except msgspec.DecodeError:
            return None
        return entry if entry.journal == self._pipeline.journal_id else None

    def _is_erased_subject(self, entry: MirrorEntry, subject: str) -> bool:
        return entry.op in ("ban", "unban") and self._ledger.players.is_any_erased([subject])
