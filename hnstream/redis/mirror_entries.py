"""The fields and values of the Redis hash that mirrors a pool's operations.

There is a field for each game, player, season or adjustment that an operation names, with the
operation that applies. Reasons are left out, because a later erasure would have to find them.
"""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from hnstream.history.batch import (
    AdjustmentRecord,
    BanRecord,
    ErasureRecord,
    MergeRecord,
    OperationRecord,
    SeasonRecord,
    SeedReasonRecord,
    VoidRecord,
    get_conflict_key,
)
from hnstream.history.ledger import Ledger
from hnstream.history.operation_admission import RecoveredUnban
from hnstream.messages.schema import (
    Adjust,
    Ban,
    Merge,
    Operation,
    OperationName,
    Season,
    Unmerge,
    Unvoid,
    Void,
)


class _ErasedId(Struct):
    digest: bytes


class MirrorEntry(Struct, omit_defaults=True):
    journal: str
    op: OperationName
    sent_at: float | None = None
    """None for a season that was given no time."""
    start_time: float = 0.0
    id_hash: int | None = None
    keep_gains: bool = False
    player: str | _ErasedId | None = None
    """Of a merge, an unmerge or an adjustment. Its field has no id, so an erasure overwrites it."""
    into: str | _ErasedId | None = None
    points: int = 0
    mode: str | None = None


class MirrorCodec:
    def __init__(self, ledger: Ledger, journal_id: str) -> None:
        self._ledger, self._journal_id = ledger, journal_id

    def iterate_entries(self, record: OperationRecord) -> Iterator[tuple[str, MirrorEntry]]:
        """Yield each field that `record` sets, with its value."""
        ledger, journal_id = self._ledger, self._journal_id
        match record:
            case ErasureRecord(player):
                yield from self._iterate_erasure_entries(player)
            case AdjustmentRecord(adjustment_id, player, points, mode, sent_at):
                entry = MirrorEntry(journal_id, "adjust", sent_at, points=points, mode=mode)
                entry.player = self._encode_player(player)
                yield f"adjust {adjustment_id}", entry
            case SeedReasonRecord():
                pass
            case _ if record.sent_at != ledger.operation_times[get_conflict_key(record)]:
                pass  # A later operation has replaced it.
            case VoidRecord(game_id, is_voided, sent_at):
                entry = MirrorEntry(journal_id, "void" if is_voided else "unvoid", sent_at)
                entry.keep_gains = record.keeps_gains
                yield f"void {game_id}", entry
            case BanRecord(player, is_banned, sent_at) if id_ := ledger.players.get_id(player):
                yield (
                    f"ban {id_}",
                    MirrorEntry(journal_id, "ban" if is_banned else "unban", sent_at),
                )
            case SeasonRecord(name, _, sent_at):
                entry = MirrorEntry(journal_id, "season", start_time=ledger.seasons[name])
                entry.sent_at = sent_at if math.isfinite(sent_at) else None
                yield f"season {name}", entry
            case MergeRecord(player, sent_at=sent_at):
                yield self._build_merge_entry(player, sent_at)

    def is_missing(self, entry: MirrorEntry, subject: str) -> bool:
        """Return whether the ledger lacks the operation. `subject` is the rest of its field."""
        if entry.op == "adjust":
            return self._ledger.find_adjustment(subject) is None
        kind = entry.op.removeprefix("un")
        name = self._find_number(entry.player or subject) if kind in ("ban", "merge") else subject
        applied_at = self._ledger.operation_times.get(f"{kind} {name}")
        return applied_at is None or (entry.sent_at is not None and entry.sent_at > applied_at)

    def build_unmerge(self, entry: MirrorEntry) -> Unmerge | None:
        """Return what must precede a merge of a player whom the ledger has merged elsewhere."""
        if not (entry.player and entry.into):
            return None
        target = self._ledger.merges.get_target(self._find_number(entry.player))
        is_outdated = target not in (None, self._find_number(entry.into))
        return Unmerge(player=_decode_player(entry.player)) if is_outdated else None

    def _iterate_erasure_entries(self, player: int) -> Iterator[tuple[str, MirrorEntry]]:
        ledger = self._ledger
        id_hash = ledger.erased_id_filter.get_id_hash(player)
        field = f"erase {ledger.players.get_digest(player).hex()}"
        yield field, MirrorEntry(self._journal_id, "erase", id_hash=id_hash)
        if (sent_at := ledger.operation_times.get(f"merge {player}")) is not None:
            yield self._build_merge_entry(player, sent_at)
        for adjustment_id in ledger.adjustment_ids.get(player, ()):
            if adjustment := ledger.find_adjustment(adjustment_id):
                yield from self.iterate_entries(adjustment)

    def _build_merge_entry(self, player: int, sent_at: float) -> tuple[str, MirrorEntry]:
        entry = MirrorEntry(self._journal_id, "unmerge", sent_at)
        entry.player = self._encode_player(player)
        if (target := self._ledger.merges.get_target(player)) is not None:
            entry.op, entry.into = "merge", self._encode_player(target)
        return f"merge {self._ledger.players.get_digest(player).hex()}", entry

    def _encode_player(self, player: int) -> str | _ErasedId:
        stored_id = self._ledger.players.stored_ids[player]
        return stored_id if isinstance(stored_id, str) else _ErasedId(stored_id)

    def _find_number(self, player: str | _ErasedId) -> int:
        """An unknown player gets a number that is not in use."""
        return int(self._ledger.players.assign_numbers([_decode_player(player)], {})[0])


def convert_to_message(entry: MirrorEntry, subject: str) -> Operation:
    """`entry` is not an erasure."""
    player = _decode_player(entry.player)
    match entry.op:
        case "void":
            return Void(id=subject, keep_gains=entry.keep_gains)
        case "unvoid":
            return Unvoid(id=subject)
        case "ban" | "unban":
            return (Ban if entry.op == "ban" else RecoveredUnban)(player=subject)
        case "merge":
            return Merge(player=player, into=_decode_player(entry.into))
        case "unmerge":
            return Unmerge(player=player)
        case "adjust":
            return Adjust(id=subject, player=player, points=entry.points, mode=entry.mode)
    return Season(name=subject, time=None if entry.sent_at is None else entry.start_time)


def _decode_player(player: str | _ErasedId | None) -> Any:
    """Admission takes a digest wherever it takes a player's id."""
    return player.digest if isinstance(player, _ErasedId) else player
