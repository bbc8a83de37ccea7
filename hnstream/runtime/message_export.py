"""The messages that recreate a pool."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain

import numpy as np

from hnstream.arrays import sort_unique
from hnstream.history.batch import AdjustmentRecord, Batch, MergeRecord
from hnstream.history.columns import SeedRecord
from hnstream.history.ledger import Ledger
from hnstream.history.operation_log import get_seed_reason
from hnstream.history.packing import NameTables, unpack_game
from hnstream.history.registries import format_player_id
from hnstream.messages.schema import (
    Adjust,
    Ban,
    Erase,
    Game,
    Merge,
    Message,
    Operation,
    Season,
    Seed,
    Void,
)
from hnstream.messages.times import format_time
from hnstream.runtime.pipeline import MAX_BATCH_MESSAGES
from hnstream.storage.journal import Journal

MESSAGES_PER_CHUNK = 1_000
_BYTES_PER_READ = 2**19


def iterate_game_batches(journal: Journal, start_number: int, stop_number: int) -> Iterator[Batch]:
    """Read the games with those numbers, in batches of bounded size."""
    while start_number < stop_number:
        count = min(MAX_BATCH_MESSAGES, stop_number - start_number)
        yield (batch := journal.read_games(start_number, count, _BYTES_PER_READ))
        start_number += len(batch.game_ids)


class LedgerSnapshot:
    """The ledger's names and operations at one instant. Any thread may read it."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        """The caller must hold the ingestion lock."""
        self._journal, self._final_numbers = journal, journal.read_corrections()
        self._game_count = ledger.next_game_number
        self._names, self._modes = NameTables.from_ledger(ledger).copy(), ledger.list_used_modes()
        self._seasons, self._seeds = dict(ledger.seasons), ledger.seeds
        self._operations = list(ledger.operations)
        self._void_reasons = dict(ledger.void_reasons)
        self._gain_keeping_ids = set(ledger.gain_keeping_ids)
        self._banned_players = sorted(ledger.banned_players)
        self._erased_players = set(ledger.erased_players)

    def iterate_games(
        self, start_number: int = 0, stop_number: int | None = None
    ) -> Iterator[Sequence[Message]]:
        """Yield the active games, in chunks."""
        stop_number = self._game_count if stop_number is None else stop_number
        batches = iterate_game_batches(self._journal, start_number, stop_number)
        return map(self._unpack_active_games, batches)

    def iterate_messages(self) -> Iterator[Sequence[Message]]:
        """Yield the active games and the operations that are in effect, in chunks."""
        seeds = self._seeds[~self._seeds["is_repeat"]]
        # A seed overwrites the points of earlier games, so from the first that has points, each
        # keeps its position among the games.
        positions = seeds["next_game_number"] * (seeds["has_points"].cumsum() > 0)
        initial_seeds, number = map(self._build_seed, seeds[positions == 0]), 0
        yield from _split_messages(
            chain(self._iterate_seasons(), initial_seeds, self._iterate_merges())
        )
        for position in sort_unique(positions[positions > 0]).tolist():
            yield from self.iterate_games(number, position)
            start, stop = positions.searchsorted([position, position + 1])
            yield from _split_messages(map(self._build_seed, seeds[start:stop]))
            number = position
        yield from self.iterate_games(number)
        yield from _split_messages(self._iterate_final_operations())

    def _unpack_active_games(self, batch: Batch) -> list[Game]:
        times, games = batch.history.games["time"].tolist(), []
        for index, game_id in enumerate(batch.game_ids):
            is_latest = self._final_numbers.get(game_id, 0) <= batch.first_game_number + index
            if is_latest and game_id not in self._void_reasons:
                games.append(game := unpack_game(self._names, game_id, batch.history, index))
                game.time = format_time(times[index])
        return games

    def _iterate_seasons(self) -> Iterator[Operation]:
        for name, start_time in self._seasons.items():
            yield Season(name=name, time=format_time(start_time))

    def _iterate_merges(self) -> Iterator[Operation]:
        merges = (r for r in self._operations if isinstance(r, MergeRecord) and not r.is_repeat)
        for merge in {merge.player: merge for merge in merges}.values():
            if merge.is_merged:
                player_id, target_id = map(self._format_id, (merge.player, merge.target))
                yield Merge(player=player_id, into=target_id, reason=merge.reason)

    def _build_seed(self, record: np.void) -> Seed:
        seed = SeedRecord._make(record.item())
        return Seed(
            player=self._format_id(seed.player),
            rating=seed.rating,
            sigma=seed.sigma,
            games=seed.game_count,
            time=format_time(seed.time) if seed.has_time else None,
            points=seed.points if seed.has_points else None,
            reason=get_seed_reason(seed, self._operations, self._erased_players),
        )

    def _iterate_final_operations(self) -> Iterator[Operation]:
        for record in self._operations:
            # The new pool would reject a mode that none of the exported games has.
            if isinstance(record, AdjustmentRecord) and record.mode in (None, *self._modes):
                yield Adjust(
                    id=record.adjustment_id,
                    player=self._format_id(record.player),
                    points=record.points,
                    mode=record.mode,
                    reason=record.reason,
                )
        for game_id, reason in self._void_reasons.items():
            yield Void(id=game_id, keep_gains=game_id in self._gain_keeping_ids, reason=reason)
        yield from (Ban(player=self._format_id(player)) for player in self._banned_players)
        yield from (
            Erase(player=self._format_id(player)) for player in sorted(self._erased_players)
        )

    def _format_id(self, player: int) -> str:
        return format_player_id(self._names.player_ids, player)


def _split_messages(messages: Iterator[Message]) -> Iterator[Sequence[Message]]:
    return batched(messages, MESSAGES_PER_CHUNK, strict=False)
