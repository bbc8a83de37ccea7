"""Classify validated messages as accepted, duplicate or rejected, without changing the ledger."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from hnstream.history.arrival_clock import ArrivalClock
from hnstream.history.batch import AdjustmentRecord, Batch, MergeRecord, PointsEvent, VoidRecord
from hnstream.history.columns import SEED, SeedRecord
from hnstream.history.label_assignment import LabelAssigner, has_new_label
from hnstream.history.ledger import Ledger
from hnstream.history.operation_admission import OperationAdmitter
from hnstream.history.ordering import Arrival, RecordOrigin
from hnstream.history.packing import pack_games
from hnstream.history.redaction import redact_reasons
from hnstream.history.revisions import has_same_content
from hnstream.history.staged_operations import StagedOperations
from hnstream.history.staging import StagedGames, measure_game_size
from hnstream.messages.schema import BadMessage, Game, Message, Operation, Unvoid, Void


@dataclass
class AdmissionResult:
    accepted_count: int = 0
    duplicate_count: int = 0
    rejected: list[tuple[int, BadMessage]] = field(default_factory=list)
    """The index of each rejected message, with its error."""
    game_message_indexes: list[int] = field(default_factory=list)
    """The indexes of the messages that were accepted as games."""
    ignored_fields: Counter[str] = field(default_factory=Counter)
    """By field name, how many messages were accepted without that field."""


class BatchBuilder:
    """Accumulates the next batch. The ledger must not change until it has recorded that batch."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._clock = ledger, ArrivalClock(ledger)
        self._staged = StagedGames(ledger)
        self._looked_up_messages: object = None
        self._labels = LabelAssigner(self._staged)
        self._operations = StagedOperations(ledger, self._clock)
        self._admitter = OperationAdmitter(self._operations, self._labels)
        self._points_events: list[PointsEvent] = []

    @property
    def game_count(self) -> int:
        return len(self._staged.games)

    def look_up_compacted_games(self, messages: Sequence[Message | BadMessage]) -> bool:
        """Do the disk lookup of `admit_messages` in advance. Return whether it found a game."""
        if self._ledger.prefix.game_count:
            game_ids = [str(m.id) for m in messages if isinstance(m, (Game, Void, Unvoid))]
            self._staged.look_up_compacted_games(game_ids)
        self._looked_up_messages = messages
        return bool(self._staged.compacted_games)

    def admit_messages(
        self,
        messages: Sequence[Message | BadMessage],
        now: float,
        arrival_times: Sequence[float] | None = None,
        get_origin: Callable[[int], RecordOrigin] | None = None,
    ) -> AdmissionResult:
        """Add the acceptable `messages` to the batch.

        A message with no time, or one in the future, gets its arrival time. Without
        `arrival_times`, the former arrives one second after the latest game or seed, and
        operations apply in the order given. `get_origin` is called with an operation's index.
        """
        self._clock.set_wall_time(now)
        self._operations.has_arrival_times = arrival_times is not None
        if messages is not self._looked_up_messages:
            self.look_up_compacted_games(messages)
        result, operation_count = AdmissionResult(), 0
        for index, message in enumerate(messages):
            arrival_time = None if arrival_times is None else arrival_times[index]
            try:
                if isinstance(message, Game):
                    if self._admit_game(message, arrival_time, result.ignored_fields):
                        result.game_message_indexes.append(index)
                elif isinstance(message, BadMessage):
                    result.rejected.append((index, message))
                else:
                    if arrival_time is None:
                        stated_time = getattr(message, "time", None)
                        arrival_time = self._clock.compute_default_time(stated_time)
                    arrival = Arrival(arrival_time, get_origin(index) if get_origin else None)
                    operation_count += self._admit_operation(message, arrival, result)
            except BadMessage as error:
                result.rejected.append((index, error.copy()))
        result.accepted_count = len(result.game_message_indexes) + operation_count
        result.duplicate_count = len(messages) - result.accepted_count - len(result.rejected)
        return result

    def build_batch(self) -> Batch:
        ledger, staged, operations = self._ledger, self._staged, self._operations
        history, player_ids = pack_games(staged.games)
        players = ledger.players.assign_numbers(player_ids, operations.new_players)
        history.participants["player"] = players
        redacted_indexes = redact_reasons(operations) if operations.records else []
        batch = Batch(
            game_ids=[game.id for game, _, _, _ in staged.games],
            history=history,
            new_player_ids=list(operations.new_players),
            new_labels=self._labels.new_labels,
            reassignments=self._labels.reassignments,
            operations=operations.records,
            seeds=np.array(list(operations.seeds.values()), SEED),
            points_events=self._points_events,
            positions=operations.sequencer.new_positions,
            redacted_operation_indexes=redacted_indexes,
            compacted_games=staged.compacted_games,
            first_game_number=ledger.next_game_number,
            first_player_number=len(ledger.players),
        )
        if merge_changes := batch.list_merge_changes():
            batch.merges = ledger.merges.apply_changes(merge_changes)
        return batch

    def _admit_game(
        self, game: Any, default_time: float | None, ignored_fields: Counter[str]
    ) -> bool:
        """Return False for a duplicate. Raises BadMessage."""
        game_id, time, staged, clock = game.id, game.time, self._staged, self._clock
        if is_known := staged.is_known(game_id):
            # A correction with no time keeps the time of the revision that it replaces.
            default_time, known_revision, known_size = staged.get_summary(game_id)
            if (game.revision or 0) == known_revision:
                self._check_duplicate(game, default_time, known_size)
            if (game.revision or 0) <= known_revision:
                return False
        if time is None or time > clock.max_credible_time:
            if time is not None:
                clock.check_future_time(time, game_id)
                game = replace(game, time=None)
                ignored_fields["time"] += 1
            time = clock.compute_default_time(time) if default_time is None else default_time
        if time > clock.latest_time:
            clock.latest_time = time
        self._append_game(game, time, not (is_known or staged.is_voided(game_id)), ignored_fields)
        return True

    def _append_game(
        self, game: Any, time: float, is_first_revision: bool, ignored_fields: Counter[str]
    ) -> None:
        staged, labels = self._staged, self._labels
        if has_new_label(game, labels.numbers):
            game = labels.number_labels(game, ignored_fields)
        staged.latest_indexes[game.id] = len(staged.games)
        staged.games.append((game, time, is_first_revision, labels.numbers))

    def _check_duplicate(self, game: Any, known_time: float, known_size: int) -> None:
        """Raise BadMessage unless `game` is what was accepted with its id and revision."""
        # Comparing sizes first keeps a small message from having a large game unpacked.
        if measure_game_size(game) == known_size:
            known_game = self._staged.load_game(game.id)
            if game == known_game:
                return
            game = self._labels.remove_unstored_labels(game, known_game)
            if known_game.time is None and game.time is not None and game.time > known_time:
                game = replace(game, time=None)  # It was in the future when it first arrived.
            if has_same_content(game, known_game, self._ledger.players):
                return
        reason = "this id was accepted with different content; raise `revision` to correct a game"
        raise BadMessage("conflict", reason, game.id)

    def _admit_operation(
        self, operation: Operation, arrival: Arrival, result: AdmissionResult
    ) -> bool:
        """Return False for a duplicate. Raises BadMessage."""
        record = self._admitter.admit_operation(operation, arrival, result.ignored_fields)
        if isinstance(record, VoidRecord):
            self._stage_void(record, result.ignored_fields)
        elif isinstance(record, MergeRecord | AdjustmentRecord | SeedRecord):
            self._points_events.append(PointsEvent(self.game_count, record))
        return record is not None

    def _stage_void(self, void: VoidRecord, ignored_fields: Counter[str]) -> None:
        game_id, staged = void.game_id, self._staged
        was_voided = staged.is_voided(game_id)
        if (void.is_voided, void.keeps_gains) == (was_voided, staged.keeps_gains(game_id)):
            return
        is_restored = was_voided and not void.is_voided and staged.is_known(game_id)
        if is_restored and self._labels.has_outdated_numbers(game_id):
            # A copy with current label numbers supersedes it, as stored games never change.
            game = staged.load_game(game_id, keep_digests=True)
            self._append_game(game, staged.get_summary(game_id)[0], False, ignored_fields)
        staged.latest_voids[game_id] = void
        self._labels.mark_void_changed(game_id)
        self._points_events.append(PointsEvent(self.game_count, void))
