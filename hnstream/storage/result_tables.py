"""Write the journal's results, and search them by game.

Each row has the highest game number of all results up to its own. That never decreases, so a
binary search over the primary key finds a game, and a commit has no further index to update.
"""

import sqlite3
from bisect import bisect_left
from typing import Literal

import numpy as np

from hnstream.results.block import ResultBlock, ResultKind
from hnstream.storage.codec import measure_size
from hnstream.storage.journal_format import RESULTS_CODEC
from hnstream.storage.sqlite import write_row

_RESULTS_PER_ROW = 250  # Reading one result decodes its whole row.
_HAS_GAME = np.array([kind.has_game for kind in sorted(ResultKind)])


def insert_results(connection: sqlite3.Connection, block: ResultBlock) -> None:
    last_sequence, max_game, max_rated_game = _read_last_row(connection)
    if block.first_sequence != last_sequence + 1:
        raise sqlite3.IntegrityError(
            f"result {block.first_sequence} cannot follow result {last_sequence}"
        )
    for start in range(block.first_sequence, block.next_sequence, _RESULTS_PER_ROW):
        chunk = block.slice_results(start, start + _RESULTS_PER_ROW)
        kinds, game_numbers = chunk.results["kind"], chunk.results["game_number"]
        has_game, is_rated = _HAS_GAME[kinds], kinds == ResultKind.RATED.value
        max_game = max([max_game, *game_numbers[has_game].tolist()])
        max_rated_game = max([max_rated_game, *game_numbers[is_rated].tolist()])
        data = RESULTS_CODEC.encode_row(connection, *chunk[1:])
        row = (
            start,
            chunk.next_sequence - 1,
            max_game,
            max_rated_game,
            measure_size(*chunk[1:]),
            data,
        )
        write_row(connection, "results", row)
        for index in (has_game & ~is_rated).nonzero()[0].tolist():
            latest = chunk.subjects[index], start + index
            connection.execute("REPLACE INTO latest_results VALUES (?, ?)", latest)


def read_last_sequence(connection: sqlite3.Connection) -> int:
    return _read_last_row(connection)[0]


def search_rows(
    connection: sqlite3.Connection, column: Literal["max_game", "max_rated_game"], game_number: int
) -> int:
    """Return the start of the first row whose `column` reaches `game_number`, or the log's end."""
    query = f"SELECT {column} FROM results WHERE first <= ? ORDER BY first DESC LIMIT 1"

    def read_column(sequence: int) -> int:
        return int(connection.execute(query, [sequence]).fetchone()[0])

    sequences = range(1, read_last_sequence(connection) + 1)
    return 1 + bisect_left(sequences, game_number, key=read_column)


def _read_last_row(connection: sqlite3.Connection) -> tuple[int, int, int]:
    query = "SELECT last, max_game, max_rated_game FROM results ORDER BY first DESC LIMIT 1"
    return connection.execute(query).fetchone() or (0, -1, -1)
