"""The unit of ingestion: what one journal commit stores and one ledger update applies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from hnstream.arrays import Array
from hnstream.history.columns import SEED, History, SeedRecord
from hnstream.history.labels import LabelField, LabelReassignment
from hnstream.history.merges import MergeTable
from hnstream.history.ordering import OperationPosition
from hnstream.history.prefix import CompactedGame
from hnstream.history.registries import StoredId


class VoidRecord(Struct, frozen=True, gc=False):
    """A void or, if `is_voided` is false, an unvoid."""

    game_id: str
    is_voided: bool
    sent_at: float
    reason: str | None
    keeps_gains: bool = False


class BanRecord(Struct, frozen=True, gc=False):
    """A ban or, if `is_banned` is false, an unban."""

    player: int
    is_banned: bool
    sent_at: float
    reason: str | None


class ErasureRecord(Struct, frozen=True, gc=False):
    player: int
    sent_at: float
    reason: str | None
    id_hash: int | None
    """See `ErasedIdFilter`. It is None in journals of version 0.1.0."""


class SeasonRecord(Struct, frozen=True, gc=False):
    name: str
    start_time: float
    sent_at: float
    """Minus infinity if the message had no time, so that any explicit time supersedes it."""
    reason: str | None


class MergeRecord(Struct, frozen=True, gc=False):
    """A merge or, if `is_merged` is false, an unmerge."""

    player: int
    target: int
    """The player that `player` is merged into, or was until this unmerge. Otherwise `player`."""
    is_merged: bool
    sent_at: float
    reason: str | None
    is_repeat: bool = False
    """It changes nothing, and only advances `sent_at`."""


class AdjustmentRecord(Struct, frozen=True, gc=False):
    adjustment_id: str
    player: int
    points: int
    mode: str | None
    sent_at: float
    reason: str | None


class SeedReasonRecord(Struct, frozen=True, gc=False):
    """A reason that any number of one batch's seeds refer to, by their `reason_number`."""

    sent_at: float
    reason: str | None


type ReversibleRecord = VoidRecord | BanRecord | SeasonRecord | MergeRecord
type OperationRecord = ReversibleRecord | ErasureRecord | AdjustmentRecord | SeedReasonRecord
"""An accepted operation other than a seed, with its player id resolved to a number."""


class PointsEvent(NamedTuple):
    """An accepted operation that may change points."""

    game_count: int
    """How many of its batch's games precede it."""
    record: VoidRecord | MergeRecord | AdjustmentRecord | SeedRecord


def get_conflict_key(record: ReversibleRecord) -> str:
    """Among records with the same conflict key, the one with the latest `sent_at` applies.

    The journal stores these keys, in each `OperationPosition`.
    """
    match record:
        case VoidRecord():
            return f"void {record.game_id}"
        case BanRecord():
            return f"ban {record.player}"
        case SeasonRecord():
            return f"season {record.name}"
        case MergeRecord():
            return f"merge {record.player}"


def list_named_players(record: OperationRecord) -> tuple[int, ...]:
    match record:
        case MergeRecord():
            return record.player, record.target
        case BanRecord() | ErasureRecord() | AdjustmentRecord():
            return (record.player,)
    return ()


@dataclass
class Batch:
    game_ids: list[str] = field(default_factory=list)
    history: History = field(default_factory=History.create_empty)
    new_player_ids: Sequence[StoredId] = ()
    new_labels: Mapping[LabelField, Sequence[str]] = frozendict()
    reassignments: Sequence[LabelReassignment] = ()
    operations: list[OperationRecord] = field(default_factory=list)
    seeds: Array = field(default_factory=lambda: np.empty(0, SEED))
    points_events: Sequence[PointsEvent] = ()
    """In order of arrival. The journal stores their results, and not this list."""
    merges: MergeTable | None = None
    """The ledger's table after this batch, if admission has built it."""
    positions: Iterable[OperationPosition] = ()
    redacted_operation_indexes: Sequence[int] = ()
    """Those of the ledger's operations whose reasons concern a player that this batch erases."""
    compacted_games: Mapping[str, CompactedGame] | None = None
    """Those among the games that the batch names, if they have been looked up."""
    first_game_number: int = 0
    """The number of `game_ids[0]`."""
    first_player_number: int = 0
    """The number of `new_player_ids[0]`."""

    @property
    def erased_players(self) -> list[int]:
        return [record.player for record in self.operations if isinstance(record, ErasureRecord)]

    def list_merge_changes(self) -> list[tuple[int, int | None]]:
        """Return the argument for `MergeTable.apply_changes`."""
        merges = (r for r in self.operations if isinstance(r, MergeRecord) and not r.is_repeat)
        return [(merge.player, merge.target if merge.is_merged else None) for merge in merges]

    def list_reassigned_modes(self) -> list[int]:
        return [change.number for change in self.reassignments if change.field == "mode"]

    def list_affected_players(self) -> Array:
        """Return every player that a game, a seed or an operation names, with repeats."""
        named = [*list_named_players(record) for record in self.operations]
        players = self.history.participants["player"], self.seeds["player"]
        return np.concatenate([*players, np.array(named, np.int32)])
