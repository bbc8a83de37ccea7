"""Convert a CSV table to game messages in time order. Each row is part of a game or an error."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from hnstream.files import cells, row_per_game, row_per_participant
from hnstream.files.csv_table import CsvTable
from hnstream.files.records import InputRecord, MalformedFileError
from hnstream.messages.schema import Game, Team

_encode_json = msgspec.json.Encoder().encode


class _EncodedGame(NamedTuple):
    """Sorts by time and then by id, so that the order of the rows has no effect."""

    time: float | str | None
    id_length: int
    """Precedes `game_id` so that integer ids sort numerically."""
    game_id: str
    line_number: int
    value: bytes


class _GameIdGenerator:
    """Derives ids that stay the same when a file is loaded again, even with rows appended.

    An id is a hash of the game's time, players and result, plus a counter of identical games.
    Without a time, the previous game's hash distinguishes it from a game in another file. Pools
    store these ids and deduplicate by them, so the hashed bytes must never change. Bots are hashed
    as players, so that adding `--bot` leaves the ids as they were.
    """

    def __init__(self) -> None:
        self._previous_digest = b""
        self._digest_counts = Counter[bytes]()

    def generate_id(self, game: Game) -> str:
        encoded_teams = sorted(
            _encode_json([sorted(team.players + (team.bots or [])), team.rank, team.score])
            for team in game.teams
        )
        prefix = self._previous_digest if game.time is None else _encode_json(game.time)
        digest = hashlib.blake2b(prefix + b"".join(encoded_teams), digest_size=10).digest()
        self._previous_digest = digest
        self._digest_counts[digest] += 1
        return f"{digest.hex()}-{self._digest_counts[digest]}"


def describe_layout(table: CsvTable) -> str:
    return "one row per participant" if _has_row_per_participant(table) else "one row per game"


def read_games(table: CsvTable) -> Iterator[InputRecord]:
    """Yield a record for each invalid game, and then the valid games.

    The whole table is parsed first, so MalformedFileError is raised before any record is yielded.
    """
    games: list[_EncodedGame] = []
    error_records: list[InputRecord] = []
    id_generator = _GameIdGenerator()
    for row_indexes in _group_rows_by_game(table):
        line_number = table.line_numbers[row_indexes[0]]
        try:
            game = _parse_game(table, row_indexes)
        except ValueError as error:
            reason = _format_game_error(table, row_indexes, error)
            error_records.append(InputRecord.from_error(line_number, reason))
            continue
        game.id = game_id = str(game.id or id_generator.generate_id(game))
        value = _encode_json(game)
        games.append(_EncodedGame(game.time, len(game_id), game_id, line_number, value))
    if table.has_times:
        games.sort()
    yield from error_records
    yield from (InputRecord(game.line_number, game.value) for game in games)


def _has_row_per_participant(table: CsvTable) -> bool:
    return "player" in table.fields


def _group_rows_by_game(table: CsvTable) -> list[list[int]]:
    """Return the row indexes of each game, in order of each game's first row."""
    if not _has_row_per_participant(table):
        return [[row_index] for row_index in range(len(table))]
    rows_by_game_id: dict[str, list[int]] = {}
    for row_index, game_id in enumerate(table.get_column("id")):
        if not game_id and table.get_text("player", row_index):
            line_number = table.line_numbers[row_index]
            raise MalformedFileError(f"line {line_number}: the row has a player but no game id")
        rows_by_game_id.setdefault(game_id.removesuffix(".0"), []).append(row_index)
    return list(rows_by_game_id.values())


def _parse_game(table: CsvTable, row_indexes: list[int]) -> Game:
    """The game's `id` is empty if the table has no id column."""
    first_row = row_indexes[0]
    table.validate_cell_counts(row_indexes)
    if _has_row_per_participant(table):
        teams, baseline_win = row_per_participant.parse_teams(table, row_indexes)
    else:
        teams, baseline_win = row_per_game.parse_teams(table, first_row)
    _require_distinct_players(teams)
    time = table.parse_latest_time(row_indexes)
    game_id = cells.parse_id(table.get_text("id", first_row))
    if "id" in table.fields and not game_id:
        raise ValueError("the game has no id")
    if table.has_times and time is None:
        raise ValueError("the game has no time, but other games in the file do")
    revision = table.parse_number("revision", first_row)
    if baseline_win:
        baseline_win = [probability or 0 for probability in baseline_win]  # 0.0 is encoded as 0.
    return Game(
        game_id,
        teams,
        time=time,
        mode=table.parse_label("mode", first_row),
        weight=table.parse_number("game_weight", first_row),
        revision=None if revision is None else int(revision),
        baseline_win=baseline_win,
    )


def _require_distinct_players(teams: list[Team]) -> None:
    player_ids = [*team.players for team in teams]
    if len(set(player_ids)) < len(player_ids):
        [(player_id, count)] = Counter(player_ids).most_common(1)
        raise ValueError(
            f"the player {player_id!r} appears {count} times: "
            f"if that is a bot, give --bot {shlex.quote(str(player_id))}"
        )


def _format_game_error(table: CsvTable, row_indexes: list[int], error: ValueError) -> str:
    reason = str(error)
    if "id" in table.fields:
        reason = f"game {table.get_text('id', row_indexes[0])!r}: {reason}"
    if len(row_indexes) > 1:
        reason += f"; all {len(row_indexes)} rows of the game are skipped"
    return reason
