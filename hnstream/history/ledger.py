"""Everything that a pool has accepted, and which of its games are active."""

import math
import secrets
from collections.abc import Collection, Iterable, Mapping
from itertools import compress, count
from typing import cast

import numpy as np
from msgspec.structs import replace

from hnstream.arrays import Array, GrowableArray
from hnstream.history.batch import (
    AdjustmentRecord,
    BanRecord,
    Batch,
    ErasureRecord,
    OperationRecord,
    SeasonRecord,
    SeedReasonRecord,
    VoidRecord,
    get_conflict_key,
    list_named_players,
)
from hnstream.history.columns import HISTORY_DTYPES, SEED, TEAM_OFFSET_FIELDS, History, SeedRecord
from hnstream.history.labels import (
    LABEL_FIELDS,
    MAX_LABEL_NUMBERS,
    LabelNumbers,
    LabelRegistry,
    add_label_counts,
    create_label_counts,
)
from hnstream.history.mentions import ErasedIdFilter, ReasonIndex
from hnstream.history.merges import MergeTable
from hnstream.history.ordering import PositionTable
from hnstream.history.prefix import CompactedGame, CompactedGameSource, CompactedPrefix
from hnstream.history.registries import PlayerRegistry
from hnstream.messages import limits

_SINGLE_GAME_MASK = np.ones(1, bool)


class Ledger:
    """The games after the compacted `prefix`, and the effect of every operation.

    A game is **active** if it is neither voided nor superseded by a higher revision. `history`,
    `game_ids` and `seeds` are append-only: `drop_prefix` replaces them and never modifies them.
    """

    def __init__(
        self,
        digest_secret: bytes | None = None,
        archive: CompactedGameSource | None = None,
        prefix: CompactedPrefix | None = None,
        prefix_label_counts: Array | None = None,
    ) -> None:
        self.prefix = prefix or CompactedPrefix()
        self.prefix_label_counts = (
            create_label_counts() if prefix_label_counts is None else prefix_label_counts
        )
        digest_secret = digest_secret or secrets.token_bytes(32)
        self.players = PlayerRegistry(digest_secret)
        self.labels = {field: LabelRegistry(MAX_LABEL_NUMBERS[field]) for field in LABEL_FIELDS}
        self.modes, self.sides = self.labels["mode"], self.labels["side"]
        self.game_ids: list[str] = []
        self.latest_numbers: dict[str, int] = {}
        """By game id, the game number of the highest revision."""
        self.void_reasons: dict[str, str | None] = {}
        """An entry for each voided game id, whether or not the game has arrived."""
        self.gain_keeping_ids: set[str] = set()
        """The voided game ids whose latest void has `keep_gains`."""
        self.pending_game_ids: set[str] = set()
        """Compacted games that were voided, unvoided or corrected later, and need a rebuild."""
        self.banned_players: set[int] = set()
        """As the bans named them. See `is_banned`."""
        self.erased_players: set[int] = set()
        self.merges = MergeTable()
        self.adjustment_ids: dict[int, list[str]] = {}
        """By the player that they name."""
        self.erased_id_filter = ErasedIdFilter(digest_secret)
        self.operations: list[OperationRecord] = []
        """Every one that was accepted, in the order of the journal's rows."""
        self.reason_index = ReasonIndex(self.operations)
        self.operation_times: dict[str, float] = {}
        """By conflict key, the `sent_at` of the operation that applies."""
        self.operation_positions = PositionTable()
        self.seasons: dict[str, float] = {}
        """The start time of each season, earliest first."""
        self.active_game_count = self.prefix.active_game_count
        self.latest_game_time = self.prefix.latest_game_time
        """The time of the latest active game."""
        self.latest_seed_time = -math.inf
        self.history_version = 0
        """Incremented by each change, such as a void, that only a solve can apply to ratings."""
        self._archive = archive
        self._adjustment_indexes: dict[str, int] = {}
        self._label_counts = create_label_counts()
        """Of the active games in memory."""
        self._is_latest_time_outdated = False
        self._columns = list(map(GrowableArray, HISTORY_DTYPES))
        self._active_mask = GrowableArray(np.bool_)
        self._hidden_mask = GrowableArray(np.bool_)
        self._seeds = GrowableArray(SEED)
        self._latest_seed_positions = GrowableArray(np.int64)
        """By player, the 1-based position of their latest seed, or 0 if they have none."""
        self.history = History(*(column.values for column in self._columns))

    @property
    def next_game_number(self) -> int:
        """This equals the count of accepted games, including every revision."""
        return self.prefix.game_count + len(self.game_ids)

    @property
    def columns(self) -> tuple[GrowableArray, ...]:
        """The arrays behind `history`, for reserving capacity."""
        return tuple(self._columns)

    @property
    def seeds(self) -> Array:
        return self._seeds.values

    @property
    def active_mask(self) -> Array:
        """For each game in memory, whether it is active."""
        return self._active_mask.values

    @property
    def hidden_mask(self) -> Array:
        """For each player, whether they are merged, banned or erased, and so on no leaderboard."""
        return self._hidden_mask.values

    def is_banned(self, player: int) -> bool:
        """Return whether any id of the player's account is banned."""
        return not self.banned_players.isdisjoint(self.merges.list_members(player))

    def stage_history(self, appended: History) -> History:
        """Return `history` as it will be after `appended`. It is valid until the next change."""
        start = self.history.end
        staged = History(*map(GrowableArray.stage_values, self._columns, appended, strict=True))
        staged.games["first_team"][start.game :] += start.team
        for field, offset in zip(TEAM_OFFSET_FIELDS, start[2:], strict=True):
            if offset:
                staged.teams[field][start.team :] += offset
        return staged

    def stage_seeds(self, appended: Array) -> Array:
        """Like `stage_history`, for `seeds`."""
        return self._seeds.stage_values(appended)

    def get_label_numbers(self) -> LabelNumbers:
        return LabelNumbers._make(registry.numbers for registry in self.labels.values())

    def compute_label_counts(self) -> Array:
        """Return the `LABEL_COUNTS` of every game that the ratings include."""
        counts = self._label_counts.copy()
        for field in LABEL_FIELDS:
            counts[field] += self.prefix_label_counts[field]
        return counts

    def list_used_modes(self) -> list[str]:
        return list(compress(self.modes.labels[1:], self.compute_label_counts()["mode"][1:]))

    def find_members(self, player_id: str) -> list[int]:
        """Return the account of `player_id` and its aliases, or nothing for an unknown id."""
        player = self.players.find_number(player_id)
        return [] if player is None else self.merges.list_members(player)

    def find_adjustment(self, adjustment_id: str) -> AdjustmentRecord | None:
        index = self._adjustment_indexes.get(adjustment_id)
        return None if index is None else cast("AdjustmentRecord", self.operations[index])

    def get_latest_number(self, game_id: str, compacted: CompactedGame | None) -> int:
        """Return the game number of the highest revision, or -1 for an unknown game."""
        return self.latest_numbers.get(game_id, compacted.latest_number if compacted else -1)

    def find_game_index(self, game_id: str) -> int | None:
        """Return the index of the game's highest revision, if that is in memory."""
        index = self.latest_numbers.get(game_id, -1) - self.prefix.game_count
        return index if index >= 0 else None

    def find_compacted_games(self, game_ids: Collection[str]) -> dict[str, CompactedGame]:
        if self._archive and self.prefix.game_count and game_ids:
            return self._archive.find_games(game_ids)
        return {}

    def load_game(self, game_id: str, compacted: CompactedGame | None) -> tuple[History, int]:
        """Return a history that contains a known game's highest revision, and its index there."""
        if (index := self.find_game_index(game_id)) is not None:
            return self.history, index
        if not (compacted and self._archive):
            raise KeyError(game_id)
        return self._archive.read_game(compacted.latest_number), 0

    def find_latest_seed(self, player: int) -> SeedRecord | None:
        positions = self._latest_seed_positions.values
        position = positions[player] if player < len(positions) else 0
        return SeedRecord._make(self.seeds[position - 1].item()) if position else None

    def compute_pool_clock(self, now: float) -> float:
        """Return `latest_game_time`, unless a clock that was ahead has put it in the future."""
        return min(self.latest_game_time, now + limits.MAX_CLOCK_SKEW_SECONDS)

    def get_started_seasons(self, now: float) -> dict[str, float]:
        latest_time = max(now, self.compute_pool_clock(now))
        return {name: start for name, start in self.seasons.items() if start <= latest_time}

    def record_batch(self, batch: Batch) -> None:
        old_player_count = len(self.players)
        self.players.extend(batch.new_player_ids)
        self._hidden_mask.grow_to(len(self.players))
        for field, labels in batch.new_labels.items():
            self.labels[field].extend(labels)
        for reassignment in batch.reassignments:
            self.labels[reassignment.field].reassign_number(reassignment)
        self._append_history(batch.history)
        revised_ids = self._index_games(batch.game_ids, batch.history.games["is_first_revision"])
        self._record_operations(batch)
        voided_ids = [void.game_id for void in batch.operations if isinstance(void, VoidRecord)]
        self.update_game_states(revised_ids + voided_ids, compacted_games=batch.compacted_games)
        if len(batch.seeds):
            self._append_seeds(batch.seeds)
            is_late = (batch.seeds["player"] < old_player_count) & ~batch.seeds["is_repeat"]
            self.history_version += int(is_late.any())

    def update_game_states(
        self,
        game_ids: Collection[str],
        final_numbers: Mapping[str, int] = frozendict(),
        compacted_games: Mapping[str, CompactedGame] | None = None,
    ) -> None:
        """Recompute whether each of `game_ids` is active, and whether it is pending.

        While a journal is being loaded, `final_numbers` has the game number of each corrected
        game's last revision, which may not have been recorded yet.
        """
        if compacted_games is None:
            compacted_games = self.find_compacted_games(game_ids)
        for game_id in game_ids:
            index, compacted = self.find_game_index(game_id), compacted_games.get(game_id)
            number = self.get_latest_number(game_id, compacted)
            is_valid = game_id not in self.void_reasons and final_numbers.get(game_id, -1) <= number
            number_in_priors = compacted.active_number if compacted else None
            if index is not None:
                self._set_active(index, is_valid and number_in_priors is None)
            are_priors_current = number_in_priors == (number if is_valid else None)
            depends_on_priors = index is None or number_in_priors is not None
            if compacted and depends_on_priors and not are_priors_current:
                self.pending_game_ids.add(game_id)
            else:
                self.pending_game_ids.discard(game_id)
        if self._is_latest_time_outdated:
            self.latest_game_time = self.prefix.latest_game_time
            self._advance_latest_time(0, self.active_mask)
            self._is_latest_time_outdated = False

    def drop_prefix(
        self, prefix: CompactedPrefix, prefix_label_counts: Array, columns: Iterable[GrowableArray]
    ) -> None:
        """Advance to a longer `prefix`, given copies of the `columns` that follow it."""
        dropped_count = prefix.game_count - self.prefix.game_count
        add_label_counts(self._label_counts, self.history, 0, self.active_mask[:dropped_count], -1)
        self.prefix_label_counts = prefix_label_counts
        self.latest_game_time = max(self.latest_game_time, prefix.latest_game_time)
        self.prefix, self.game_ids = prefix, self.game_ids[dropped_count:]
        self._columns = list(columns)
        self._active_mask = GrowableArray.from_array(self.active_mask[dropped_count:])
        self.history = History._make(column.values for column in self._columns)
        self.history.recompute_offsets()
        self.active_game_count = prefix.active_game_count + int(np.count_nonzero(self.active_mask))

    def release_game_ids(self, game_ids: Iterable[str]) -> None:
        """Free the `latest_numbers` entries of those `game_ids` that have been compacted."""
        first_number = self.prefix.game_count
        for game_id in game_ids:
            if self.latest_numbers.get(game_id, first_number) < first_number:
                del self.latest_numbers[game_id]

    def _append_history(self, appended: History) -> None:
        self.history = self.stage_history(appended)
        for column, size in zip(self._columns, self.history.end, strict=True):
            column.grow_to(size)

    def _append_seeds(self, seeds: Array) -> None:
        self._latest_seed_positions.grow_to(len(self.players))
        positions = len(self._seeds) + 1 + np.arange(len(seeds))
        np.maximum.at(self._latest_seed_positions.values, seeds["player"], positions)
        self._seeds.extend(seeds)
        latest_time = seeds["time"].max(where=seeds["has_time"], initial=self.latest_seed_time)
        self.latest_seed_time = float(latest_time)

    def _index_games(self, game_ids: list[str], first_revision_mask: Array) -> list[str]:
        """Activate the first revisions, and return the ids of the rest, which stay inactive."""
        first_index, first_number = len(self.game_ids), self.next_game_number
        self.game_ids += game_ids
        self._active_mask.extend(first_revision_mask.copy())
        self._advance_latest_time(first_index, first_revision_mask)
        self._count_labels(first_index, first_revision_mask, 1)
        is_first = first_revision_mask.tolist()
        self.active_game_count += sum(is_first)
        self.latest_numbers.update(compress(zip(game_ids, count(first_number)), is_first))
        revised_indexes = [index for index, flag in enumerate(is_first, first_index) if not flag]
        for index in revised_indexes:
            if (superseded_index := self.find_game_index(self.game_ids[index])) is not None:
                self._set_active(superseded_index, False)
            self.latest_numbers[self.game_ids[index]] = self.prefix.game_count + index
        return [self.game_ids[index] for index in revised_indexes]

    def _record_operations(self, batch: Batch) -> None:
        for index in batch.redacted_operation_indexes:
            record = self.operations[index]
            self.operations[index] = replace(record, reason=None)
            if (
                type(record) is VoidRecord
                and self.void_reasons.get(record.game_id) == record.reason
            ):
                self.void_reasons[record.game_id] = None
        first_index = len(self.operations)
        self.operations += batch.operations
        self.operation_positions.extend(batch.positions)
        if merge_changes := batch.list_merge_changes():
            built = batch.merges
            self.merges = self.merges.apply_changes(merge_changes) if built is None else built
            self.history_version += 1
        for index, record in enumerate(batch.operations, first_index):
            self._apply_operation(record, index)
        if named_players := [*list_named_players(record) for record in batch.operations]:
            self._update_hidden_mask(np.array(named_players, np.int32))
        if starts := {r.name: r.start_time for r in batch.operations if type(r) is SeasonRecord}:
            seasons = self.seasons | starts
            self.history_version += seasons != self.seasons
            self.seasons = dict(sorted(seasons.items(), key=lambda item: item[::-1]))

    def _apply_operation(self, record: OperationRecord, index: int) -> None:
        match record:
            case ErasureRecord():
                self.players.erase_id(record.player)
                self.erased_players.add(record.player)
                self.erased_id_filter.add_player(record.player, record.id_hash)
                return
            case AdjustmentRecord():
                self._adjustment_indexes[record.adjustment_id] = index
                self.adjustment_ids.setdefault(record.player, []).append(record.adjustment_id)
                return
            case SeedReasonRecord():
                return
            case VoidRecord(game_id, is_voided):
                self.void_reasons.pop(game_id, None)
                self.gain_keeping_ids.discard(game_id)
                if is_voided:
                    self.void_reasons[game_id] = record.reason
                if record.keeps_gains:
                    self.gain_keeping_ids.add(game_id)
            case BanRecord(is_banned=True):
                self.banned_players.add(record.player)
            case BanRecord():
                self.banned_players.discard(record.player)
        self.operation_times[get_conflict_key(record)] = record.sent_at

    def _update_hidden_mask(self, players: Array) -> None:
        """Recompute it for every id of the accounts of `players`."""
        members = self.merges.expand_players(players)
        accounts = self.merges.resolve_players(members)
        is_excluded = [
            p in self.banned_players or p in self.erased_players for p in members.tolist()
        ]
        self.hidden_mask[members] = members != accounts
        self.hidden_mask[accounts[is_excluded]] = True

    def _set_active(self, index: int, is_active: bool) -> None:
        if self.active_mask[index] != is_active:
            self.active_mask[index] = is_active
            self.active_game_count += 1 if is_active else -1
            self.history_version += 1
            self._count_labels(index, _SINGLE_GAME_MASK, 1 if is_active else -1)
            time = float(self.history.games["time"][index])
            if is_active:
                self.latest_game_time = max(self.latest_game_time, time)
            elif time == self.latest_game_time:
                self._is_latest_time_outdated = True

    def _advance_latest_time(self, first_index: int, mask: Array) -> None:
        times = self.history.games["time"][first_index:]
        self.latest_game_time = float(times.max(where=mask, initial=self.latest_game_time))

    def _count_labels(self, first_index: int, mask: Array, sign: int) -> None:
        """The count for number 0 is not maintained."""
        if max(map(len, self.labels.values())) > 1:
            add_label_counts(self._label_counts, self.history, first_index, mask, sign)
