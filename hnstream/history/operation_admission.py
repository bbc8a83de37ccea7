"""Admit the operations of one batch, without changing the ledger."""

import math
from collections import Counter
from typing import Any

from msgspec.structs import replace

from hnstream.history.batch import (
    AdjustmentRecord,
    BanRecord,
    ErasureRecord,
    OperationRecord,
    SeasonRecord,
    SeedReasonRecord,
    VoidRecord,
    get_conflict_key,
)
from hnstream.history.columns import SeedRecord
from hnstream.history.label_assignment import LabelAssigner
from hnstream.history.merge_admission import MergeAdmitter
from hnstream.history.ordering import SEED_KEY_PREFIX, Arrival
from hnstream.history.registries import StoredId
from hnstream.history.staged_operations import StagedOperations
from hnstream.messages import limits
from hnstream.messages.schema import (
    Adjust,
    BadMessage,
    Ban,
    Erase,
    Merge,
    Operation,
    Season,
    Seed,
    Unban,
    Unmerge,
    Unvoid,
    Void,
)

# All seasons without a time share this key, so that those of a partition start in offset order.
_UNTIMED_SEASONS_KEY = "seasons"


class RecoveredErasure(Erase):
    """An erasure that Redis has recorded. `player` is the digest if the id is not known.

    It applies to that id alone, because a restored journal's accounts may be outdated.
    """

    id_hash: int | None = None


class RecoveredUnban(Unban, tag="unban"):
    """An unban that Redis has recorded. It too applies to one id."""


class OperationAdmitter:
    def __init__(self, staged: StagedOperations, labels: LabelAssigner) -> None:
        self._staged, self._labels = staged, labels
        self._ledger, self._clock = staged.ledger, staged.clock
        self._merges = MergeAdmitter(staged)
        self._seasons = dict(self._ledger.seasons)
        self._ban_states: dict[int, bool] = {}
        self._adjustments: dict[str, AdjustmentRecord] = {}
        self._seed_reason_numbers: dict[str, int] = {}

    def admit_operation(
        self, operation: Operation, arrival: Arrival, ignored_fields: Counter[str]
    ) -> OperationRecord | SeedRecord | None:
        """Return None for a duplicate. Raises BadMessage."""
        match operation:
            case Seed():
                return self._admit_seed(operation, arrival, ignored_fields)
            case Season():
                return self._admit_season(operation, arrival)
            case Void() | Unvoid():
                return self._admit_void(operation, arrival)
            case Ban() | Unban():
                return self._admit_ban(operation, arrival)
            case Erase():
                return self._admit_erasure(operation, arrival)
            case Merge():
                return self._merges.admit_merge(operation, arrival)
            case Unmerge():
                return self._merges.admit_unmerge(operation, arrival)
            case Adjust():
                return self._admit_adjustment(operation, arrival)

    def _admit_void(self, void: Void | Unvoid, arrival: Arrival) -> VoidRecord | None:
        is_voided, keeps_gains = isinstance(void, Void), isinstance(void, Void) and void.keep_gains
        record = VoidRecord(str(void.id), is_voided, arrival.time, void.reason or None, keeps_gains)
        return self._staged.append_in_order(record, void, arrival)

    def _admit_ban(self, ban: Ban | Unban, arrival: Arrival) -> BanRecord | None:
        """An unban also lifts each earlier ban of the account's other ids."""
        staged, player = self._staged, self._staged.assign_number(ban.player)
        record = BanRecord(player, isinstance(ban, Ban), arrival.time, ban.reason or None)
        if not staged.append_in_order(record, ban, arrival):
            return None
        self._ban_states[player] = record.is_banned
        for member in self._merges.list_members(player) if type(ban) is Unban else ():
            if self._ban_states.get(member, member in self._ledger.banned_players):
                key = get_conflict_key(unban := replace(record, player=member))
                is_newer = staged.is_newer(key, arrival, staged.get_applied_time(key))
                if is_newer or not staged.has_arrival_times:
                    self._ban_states[member] = staged.append_record(unban, arrival).is_banned
        return record

    def _admit_erasure(self, erasure: Any, arrival: Arrival) -> ErasureRecord | None:
        staged, player = self._staged, self._staged.assign_number(erasure.player)
        if arrival.is_replayed and self._ledger.erased_id_filter.get_id_hash(player) is not None:
            return None
        record = self._append_erasure(player, erasure.player, arrival, erasure)
        for member in self._merges.list_members(player) if type(erasure) is Erase else ():
            if not staged.is_erased(member):
                self._append_erasure(member, staged.get_id(member), arrival, erasure)
        return None if arrival.is_replayed and player in self._ledger.erased_players else record

    def _append_erasure(
        self, player: int, stored_id: StoredId, arrival: Arrival, erasure: Any
    ) -> ErasureRecord:
        id_filter = self._ledger.erased_id_filter
        player_id = stored_id if isinstance(stored_id, str) else None
        id_hash = id_filter.compute_id_hash(player_id) if player_id else erasure.id_hash
        self._staged.records.append(record := ErasureRecord(player, arrival.time, None, id_hash))
        self._staged.erased_ids[player] = player_id
        return record

    def _admit_adjustment(self, adjust: Any, arrival: Arrival) -> AdjustmentRecord | None:
        known = self._adjustments.get(adjust.id) or self._ledger.find_adjustment(adjust.id)
        if not known and adjust.mode and adjust.mode not in self._labels.numbers.mode:
            mode = adjust.mode[: limits.MAX_LABEL_LENGTH]
            raise BadMessage("invalid", f"`mode` {mode!r} is not the mode of any game in the pool")
        player = self._staged.assign_number(adjust.player)
        content = player, adjust.points, adjust.mode
        if known:
            if content == (known.player, known.points, known.mode):
                return None
            reason = "this adjustment `id` was accepted with another `player`, `points` or `mode`"
            raise BadMessage("conflict", reason)
        record = AdjustmentRecord(adjust.id, *content, arrival.time, adjust.reason or None)
        self._adjustments[adjust.id] = record
        self._staged.records.append(record)
        return record

    def _admit_seed(
        self, seed: Any, arrival: Arrival, ignored_fields: Counter[str]
    ) -> SeedRecord | None:
        staged, clock, has_time = self._staged, self._clock, seed.time is not None
        if is_future := has_time and seed.time > clock.max_credible_time:
            clock.check_future_time(seed.time, None)
        player = staged.assign_number(seed.player)
        key, known = f"{SEED_KEY_PREFIX}{player}", staged.seeds.get(player)
        known = known or self._ledger.find_latest_seed(player)
        applied_at = known.sent_at if known else -math.inf
        if known and _is_same_seed(seed, known, is_future):
            # Store the later `sent_at`, so that a seed sent between the two is stale.
            if staged.is_newer(key, arrival, applied_at):
                sent_at = staged.sequencer.append_operation(key, arrival, applied_at)
                is_repeat = player not in staged.seeds or known.is_repeat
                staged.seeds[player] = known._replace(sent_at=sent_at, is_repeat=is_repeat)
            return None
        if not staged.check_order(key, seed, arrival, applied_at):
            return None
        time = arrival.time if is_future else seed.time if has_time else clock.now
        staged.seeds[player] = record = SeedRecord(
            time=time,
            rating=seed.rating,
            sigma=seed.sigma,
            next_game_number=self._ledger.next_game_number,
            player=player,
            game_count=seed.games,
            has_time=has_time,
            sent_at=staged.sequencer.append_operation(key, arrival, applied_at),
            is_repeat=False,
            points=seed.points or 0,
            has_points=seed.points is not None,
            reason_number=self._number_seed_reason(seed.reason, arrival) if seed.reason else 0,
        )
        if has_time:
            clock.latest_time = max(clock.latest_time, time)
        if is_future:
            ignored_fields["time"] += 1
        return record

    def _number_seed_reason(self, reason: str, arrival: Arrival) -> int:
        if reason not in self._seed_reason_numbers:
            records = self._staged.records
            records.append(SeedReasonRecord(arrival.time, reason))
            self._seed_reason_numbers[reason] = len(self._ledger.operations) + len(records)
        return self._seed_reason_numbers[reason]

    def _admit_season(self, season: Season, arrival: Arrival) -> SeasonRecord | None:
        """A season starts when it was first sent, unless any of its messages has a time."""
        staged, name = self._staged, str(season.name)
        known_start = self._seasons.get(name)
        if known_start is None and len(self._seasons) >= limits.MAX_SEASONS:
            raise BadMessage("limit", f"the pool already has {limits.MAX_SEASONS:,} seasons")
        record = SeasonRecord(name, arrival.time, -math.inf, season.reason or None)
        key = get_conflict_key(record)
        if season.time is None:
            if not (known_start is None or self._precedes_season(key, arrival, known_start)):
                return None
            record = self._append_untimed_season(record, arrival)
        else:
            record = replace(record, start_time=float(season.time))
            is_repeat = record.start_time == known_start
            if is_repeat and not staged.is_newer(key, arrival, staged.applied_times[key]):
                return None
            if not staged.append_in_order(record, season, arrival):
                return None
        self._seasons[name] = record.start_time
        self._clock.add_season_start(record.start_time)
        return None if record.start_time == known_start else record

    def _precedes_season(self, key: str, arrival: Arrival, known_start: float) -> bool:
        """Return whether this is the first sending of a season that has never had a time."""
        staged = self._staged
        is_untimed = staged.applied_times[key] == -math.inf
        is_first_in_partition = staged.sequencer.get_previous_time(key, arrival.origin) == -math.inf
        is_earlier = staged.has_arrival_times and arrival.time < known_start
        return is_untimed and is_first_in_partition and is_earlier

    def _append_untimed_season(self, record: SeasonRecord, arrival: Arrival) -> SeasonRecord:
        key, sequencer = get_conflict_key(record), self._staged.sequencer
        if not sequencer.is_already_read(_UNTIMED_SEASONS_KEY, arrival):
            previous_start = sequencer.get_previous_time(_UNTIMED_SEASONS_KEY, arrival.origin)
            start_time = sequencer.append_operation(_UNTIMED_SEASONS_KEY, arrival, previous_start)
            record = replace(record, start_time=start_time)
        sequencer.append_operation(key, arrival, -math.inf)
        self._staged.applied_times[key] = record.sent_at
        self._staged.records.append(record)
        return record


def _is_same_seed(seed: Seed, known: SeedRecord, is_future: bool) -> bool:
    """A time in the future was not stored, so it matches any stored time."""
    has_same_time = is_future or seed.time == known.time if known.has_time else seed.time is None
    known_points = known.points if known.has_points else None
    known_values = known.rating, known.sigma, known.game_count, known_points
    return has_same_time and (seed.rating, seed.sigma, seed.games, seed.points) == known_values
