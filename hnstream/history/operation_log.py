"""List a pool's accepted operations as users see them. Any thread may do so."""

import math
from collections.abc import Collection, Iterator, Sequence
from heapq import merge
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from hnstream.history.batch import (
    AdjustmentRecord,
    BanRecord,
    ErasureRecord,
    MergeRecord,
    OperationRecord,
    SeasonRecord,
    VoidRecord,
    list_named_players,
)
from hnstream.history.columns import SeedRecord
from hnstream.history.ledger import Ledger
from hnstream.messages.schema import OperationName
from hnstream.messages.times import format_time

_NAMES: dict[type, OperationName] = {
    ErasureRecord: "erase",
    AdjustmentRecord: "adjust",
    SeasonRecord: "season",
    SeedRecord: "seed",
}
_SEEDS_PER_STEP = 100_000


class OperationEntry(Struct, omit_defaults=True, gc=False):
    """It has the fields of the operation's message, except that `time` is when that was sent."""

    op: OperationName
    time: str
    reason: str | None
    id: str | None = None
    player: str | None = None
    into: str | None = None
    """For an unmerge, the id that `player` was merged into."""
    keep_gains: bool = False
    points: int | None = None
    mode: str | None = None
    name: str | None = None
    rating: float | None = None
    sigma: float | None = None
    games: int | None = None
    start: str | None = None
    """When a season starts, or the `time` of a seed's message."""


class OperationFilter(NamedTuple):
    """None matches everything."""

    players: frozenset[int] | None = None
    game_id: str | None = None
    op: OperationName | None = None


class LogCursor(NamedTuple):
    """How many of the ledger's operations and seeds remain to be read."""

    operation_count: int
    seed_count: int


class _Match(NamedTuple):
    sent_at: float
    record_index: int
    record: OperationRecord | SeedRecord


class OperationLog:
    """The operations that the ledger had when this was created."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._seeds = ledger, ledger.seeds
        self.end = LogCursor(len(ledger.operations), len(ledger.seeds))

    def read_page(
        self, selection: OperationFilter, cursor: LogCursor, limit: int
    ) -> tuple[list[OperationEntry], LogCursor | None]:
        """Return the entries before `cursor`, latest first, and a cursor if any more remain."""
        cursor, entries = (
            LogCursor(*map(min, cursor, self.end, strict=True)),
            list[OperationEntry](),
        )
        for sent_at, index, record in self._iterate_matches(selection, cursor):
            if len(entries) == limit:
                return entries, cursor
            entries.append(self._build_entry(record, sent_at))
            if isinstance(record, SeedRecord):
                cursor = cursor._replace(seed_count=index)
            else:
                cursor = cursor._replace(operation_count=index)
        return entries, None

    def iterate_oldest_first(self, selection: OperationFilter) -> Iterator[OperationEntry]:
        for sent_at, _, record in reversed(list(self._iterate_matches(selection, self.end))):
            yield self._build_entry(record, sent_at)

    def _iterate_matches(self, selection: OperationFilter, cursor: LogCursor) -> Iterator[_Match]:
        """Operations and seeds are each in reverse order of arrival, interleaved by `sent_at`."""
        operations = self._iterate_operations(selection, cursor.operation_count)
        seeds = self._iterate_seeds(selection, cursor.seed_count)
        yield from merge(operations, seeds, key=itemgetter(0), reverse=True)

    def _iterate_operations(self, selection: OperationFilter, stop: int) -> Iterator[_Match]:
        (players, game_id, op), records = selection, self._ledger.operations
        for index in reversed(range(0 if op == "seed" else stop)):
            record: Any = records[index]
            if players is not None and players.isdisjoint(list_named_players(record)):
                continue
            if game_id is not None and getattr(record, "game_id", None) != game_id:
                continue
            if (name := _get_name(record)) and op in (None, name):
                # A season without a time starts when it was sent.
                sent_at = record.sent_at if math.isfinite(record.sent_at) else record.start_time
                yield _Match(sent_at, index, record)

    def _iterate_seeds(self, selection: OperationFilter, stop: int) -> Iterator[_Match]:
        if selection.game_id is not None or selection.op not in (None, "seed"):
            return
        for start in reversed(range(0, stop, _SEEDS_PER_STEP)):
            seeds = self._seeds[start : min(start + _SEEDS_PER_STEP, stop)]
            is_match = ~seeds["is_repeat"]
            if selection.players is not None:
                is_match &= np.isin(seeds["player"], list(selection.players))
            for index in np.flatnonzero(is_match)[::-1]:
                seed = SeedRecord._make(seeds.item(index))
                yield _Match(seed.sent_at, start + int(index), seed)

    def _build_entry(self, record: OperationRecord | SeedRecord, sent_at: float) -> OperationEntry:
        ledger, format_id = self._ledger, self._ledger.players.format_id
        if isinstance(record, SeedRecord):
            reason = get_seed_reason(record, ledger.operations, ledger.erased_players)
        else:
            reason = record.reason
        entry = OperationEntry(_get_name(record), format_time(sent_at), reason)
        match record:
            case VoidRecord():
                entry.id, entry.keep_gains = record.game_id, record.keeps_gains
            case BanRecord() | ErasureRecord():
                entry.player = format_id(record.player)
            case MergeRecord():
                entry.player, entry.into = format_id(record.player), format_id(record.target)
            case AdjustmentRecord():
                entry.id, entry.player = record.adjustment_id, format_id(record.player)
                entry.points, entry.mode = record.points, record.mode
            case SeasonRecord():
                entry.name, entry.start = record.name, format_time(record.start_time)
            case SeedRecord():
                entry.player, entry.games = format_id(record.player), record.game_count
                entry.rating, entry.sigma = record.rating, record.sigma
                entry.points = record.points if record.has_points else None
                entry.start = format_time(record.time) if record.has_time else None
        return entry


def get_seed_reason(
    seed: SeedRecord, operations: Sequence[OperationRecord], erased_players: Collection[int]
) -> str | None:
    """A reason that other players' seeds share outlasts an erasure, but is no longer shown."""
    has_reason = seed.reason_number and seed.player not in erased_players
    return operations[seed.reason_number - 1].reason if has_reason else None


def _get_name(record: OperationRecord | SeedRecord) -> Any:
    """Return its `OperationName`, or None for a record that is not an operation of its own."""
    match record:
        case VoidRecord():
            return "void" if record.is_voided else "unvoid"
        case BanRecord():
            return "ban" if record.is_banned else "unban"
        case MergeRecord(is_repeat=False):
            return "merge" if record.is_merged else "unmerge"
    return _NAMES.get(type(record))
