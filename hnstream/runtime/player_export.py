"""All that a pool stores about one account. docs/files.md describes the lines."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import batched
from typing import Literal

from msgspec import Struct

from hnstream.history.batch import Batch
from hnstream.history.operation_log import OperationEntry, OperationFilter, OperationLog
from hnstream.history.packing import NameTables, unpack_game
from hnstream.matchmaking.ratings import Rating
from hnstream.messages.schema import Game
from hnstream.messages.times import format_time
from hnstream.results.records import Result
from hnstream.runtime.message_export import MESSAGES_PER_CHUNK, iterate_game_batches
from hnstream.runtime.queries import RuntimeQueries
from hnstream.runtime.result_log import ResultLog
from hnstream.storage.journal import Journal


class _Line(Struct, tag_field="kind", omit_defaults=True):
    pass


class _AccountLine(_Line, tag="account"):
    player: str
    ids: list[str]
    banned: bool
    rating: Rating


class _OperationLine(_Line, tag="operation"):
    operation: OperationEntry


class _ResultLine(_Line, tag="result"):
    result: Result


class _GameLine(_Line, tag="game"):
    status: Literal["rated", "voided", "superseded"]
    game: Game
    reason: str | None = None


class PlayerExport:
    """It covers what the pool had when it was created. Only its `iterate` methods may block."""

    def __init__(
        self, player: int, queries: RuntimeQueries, journal: Journal, results: ResultLog
    ) -> None:
        self._ledger = ledger = queries.ledger
        self._journal, self._results = journal, results
        self._members, self._log = ledger.merges.list_members(player), OperationLog(ledger)
        self._game_count, self._last_sequence = ledger.next_game_number, results.last_sequence
        ids = list(map(ledger.players.format_id, self._members))
        self._account = _AccountLine(ids[0], ids, ledger.is_banned(player), queries.rating(ids[0]))

    def iterate_account(self) -> Iterator[Sequence[_Line]]:
        """Yield the account and then its operations, oldest first."""
        yield [self._account]
        selection = OperationFilter(frozenset(self._members))
        lines = map(_OperationLine, self._log.iterate_oldest_first(selection))
        yield from batched(lines, MESSAGES_PER_CHUNK, strict=False)

    def iterate_games(self) -> Iterator[Sequence[_Line]]:
        """Yield every revision of the account's games, in order of arrival."""
        final_numbers = self._journal.read_corrections()
        for batch in iterate_game_batches(self._journal, 0, self._game_count):
            indexes = batch.history.find_games(self._members).tolist()
            yield [self._build_game_line(batch, index, final_numbers) for index in indexes]

    async def read_results(self) -> AsyncIterator[Sequence[_Line]]:
        """Yield the results of all the account's ids, oldest first."""
        sequences = set[int]()  # Each result links only to the player's previous one.
        for member in self._members:
            sequences.update(await self._results.list_player_sequences(member))
        selected = sorted(sequence for sequence in sequences if sequence <= self._last_sequence)
        async for page in self._results.iterate_results(selected):
            yield list(map(_ResultLine, page))

    def _build_game_line(
        self, batch: Batch, index: int, final_numbers: dict[str, int]
    ) -> _GameLine:
        ledger, game_id, number = (
            self._ledger,
            batch.game_ids[index],
            batch.first_game_number + index,
        )
        game = unpack_game(
            NameTables.for_game_number(ledger, number), game_id, batch.history, index
        )
        game.time = format_time(float(batch.history.games["time"][index]))
        if number < final_numbers.get(game_id, 0):
            return _GameLine("superseded", game)
        if game_id in ledger.void_reasons:
            return _GameLine("voided", game, ledger.void_reasons.get(game_id))
        return _GameLine("rated", game)
