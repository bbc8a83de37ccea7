"""The operations of the batch that is being built, and their order among the ledger's."""

import math
from collections import ChainMap

from msgspec.structs import replace

from hnstream.history.arrival_clock import ArrivalClock
from hnstream.history.batch import OperationRecord, ReversibleRecord, get_conflict_key
from hnstream.history.columns import SeedRecord
from hnstream.history.ledger import Ledger
from hnstream.history.ordering import Arrival, OperationSequencer
from hnstream.history.registries import StoredId
from hnstream.messages.schema import BadMessage, Id, Operation, Unvoid, Void
from hnstream.messages.times import format_time


class StagedOperations:
    def __init__(self, ledger: Ledger, clock: ArrivalClock) -> None:
        self.ledger, self.clock = ledger, clock
        self.records: list[OperationRecord] = []
        self.seeds: dict[int, SeedRecord] = {}
        self.new_players: dict[StoredId, int] = {}
        self.erased_ids: dict[int, str | None] = {}
        """By player that this batch erases, their id if it is known."""
        self.sequencer = OperationSequencer(ledger.operation_positions)
        self.applied_times = ChainMap[str, float]({}, ledger.operation_times)
        self.has_arrival_times = False
        """If false, operations apply in the order given."""

    def assign_number(self, player_id: Id) -> int:
        return int(self.ledger.players.assign_numbers([player_id], self.new_players)[0])

    def get_id(self, player: int) -> StoredId:
        stored_ids = self.ledger.players.stored_ids
        if player < len(stored_ids):
            return stored_ids[player]
        return list(self.new_players)[player - len(stored_ids)]

    def is_erased(self, player: int) -> bool:
        return player in self.erased_ids or player in self.ledger.erased_players

    def get_applied_time(self, key: str) -> float:
        return self.applied_times.get(key, -math.inf)

    def is_newer(self, key: str, arrival: Arrival, applied_at: float) -> bool:
        return self.has_arrival_times and not (
            self.sequencer.is_already_read(key, arrival)
            or self.sequencer.is_stale(key, arrival, applied_at, self.clock.now)
        )

    def check_order(
        self, key: str, operation: Operation, arrival: Arrival, applied_at: float
    ) -> bool:
        """Return whether `operation` applies. Raises BadMessage if it is stale and not a repeat."""
        if not self.has_arrival_times or self.is_newer(key, arrival, applied_at):
            return True
        if arrival.is_replayed or self.sequencer.is_already_read(key, arrival):
            return False
        reason = (
            f"stale {operation.__struct_config__.tag}: timestamp {format_time(arrival.time)} "
            f"precedes the applied operation's {format_time(applied_at)}"
        )
        game_id = str(operation.id) if isinstance(operation, Void | Unvoid) else None
        raise BadMessage("conflict", reason, game_id)

    def append_record[T: ReversibleRecord](self, record: T, arrival: Arrival) -> T:
        """Make `record` the one that applies, and return it with its final `sent_at`."""
        key = get_conflict_key(record)
        sent_at = self.sequencer.append_operation(key, arrival, self.get_applied_time(key))
        self.applied_times[key] = sent_at
        self.records.append(record := replace(record, sent_at=sent_at))
        return record

    def append_in_order[T: ReversibleRecord](
        self, record: T, operation: Operation, arrival: Arrival
    ) -> T | None:
        """Like `append_record`, if `check_order` allows it."""
        key = get_conflict_key(record)
        is_applied = self.check_order(key, operation, arrival, self.get_applied_time(key))
        return self.append_record(record, arrival) if is_applied else None
