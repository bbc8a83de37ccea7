"""Admit the merges and unmerges of one batch, without changing the ledger."""

from collections.abc import Iterator

from msgspec.structs import replace

from hnstream.history.batch import MergeRecord, get_conflict_key
from hnstream.history.ordering import Arrival
from hnstream.history.staged_operations import StagedOperations
from hnstream.messages import limits
from hnstream.messages.schema import BadMessage, Merge, Unmerge


class MergeAdmitter:
    def __init__(self, staged: StagedOperations) -> None:
        self._staged, self._table = staged, staged.ledger.merges
        self._targets: dict[int, int | None] = {}
        self._members: dict[int, list[int]] = {}
        """Like `_targets`, it has only the players that this batch affects."""

    def list_members(self, player: int) -> list[int]:
        """Return every id of the account of `player`."""
        return self._members.get(player) or self._table.list_members(player)

    def admit_merge(self, merge: Merge, arrival: Arrival) -> MergeRecord | None:
        """Return None for a duplicate. Raises BadMessage."""
        staged = self._staged
        player, target = staged.assign_number(merge.player), staged.assign_number(merge.into)
        record = MergeRecord(player, target, True, arrival.time, merge.reason or None)
        key, reject_key = get_conflict_key(record), f"rejected merge {player}"
        if not staged.check_order(key, merge, arrival, staged.get_applied_time(key)):
            return None
        if target in (chain := list(self._iterate_targets(player))):
            self._append_repeat(player, chain[0], arrival)
            return None
        sequencer = staged.sequencer
        if sequencer.is_already_read(reject_key, arrival) or sequencer.is_redelivered(
            reject_key, arrival
        ):
            return None
        if error := self._find_merge_error(player, target):
            # The position keeps a replay from accepting it once the cause has gone.
            previous_time = sequencer.get_previous_time(reject_key, arrival.origin)
            sequencer.append_operation(reject_key, arrival, previous_time)
            raise error
        self._targets[player] = target
        self._set_members(self.list_members(target) + self.list_members(player))
        return staged.append_record(record, arrival)

    def admit_unmerge(self, unmerge: Unmerge, arrival: Arrival) -> MergeRecord | None:
        """Return None if `player` is not merged. The ids that were merged into it stay with it."""
        staged = self._staged
        player = staged.assign_number(unmerge.player)
        target = self._get_target(player)
        record = MergeRecord(player, player, False, arrival.time, unmerge.reason or None)
        key = get_conflict_key(record)
        if not staged.check_order(key, unmerge, arrival, staged.get_applied_time(key)):
            return None
        if target is None:
            self._append_repeat(player, None, arrival)
            return None
        members = self.list_members(player)
        detached = [m for m in members if m == player or player in self._iterate_targets(m)]
        self._targets[player] = None
        self._set_members(detached)
        self._set_members([member for member in members if member not in detached])
        return staged.append_record(replace(record, target=target), arrival)

    def _append_repeat(self, player: int, target: int | None, arrival: Arrival) -> None:
        """Store the later `sent_at`, so that an operation sent between the two is stale."""
        if self._staged.has_arrival_times:
            is_merged, target = target is not None, player if target is None else target
            repeat = MergeRecord(player, target, is_merged, arrival.time, None, is_repeat=True)
            self._staged.append_record(repeat, arrival)

    def _find_merge_error(self, player: int, target: int) -> BadMessage | None:
        members = self.list_members(player)
        if self._get_target(player) is not None:
            reason = "`player` is already merged into another id; unmerge it first"
            return BadMessage("conflict", reason)
        if target in members:
            reason = (
                "`into` is merged into `player`, so this would be a cycle; unmerge `into` first"
            )
            return BadMessage("conflict", reason)
        if self._staged.is_erased(player) != self._staged.is_erased(target):
            erased, other = ("player", "into")[:: 1 if self._staged.is_erased(player) else -1]
            return BadMessage("conflict", f"`{erased}` has been erased, and `{other}` has not")
        if len(members) + len(self.list_members(target)) > limits.MAX_ACCOUNT_IDS:
            return BadMessage("limit", f"the account would have over {limits.MAX_ACCOUNT_IDS} ids")
        return None

    def _get_target(self, player: int) -> int | None:
        return self._targets.get(player, self._table.get_target(player))

    def _iterate_targets(self, player: int) -> Iterator[int]:
        """Follow the merges of `player` up to its account."""
        while (target := self._get_target(player)) is not None:
            yield (player := target)

    def _set_members(self, members: list[int]) -> None:
        self._members |= dict.fromkeys(members, members)
