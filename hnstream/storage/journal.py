"""A pool's source of truth, in one SQLite file: accepted messages, results and Kafka offsets.

Any thread may call any method, and each raises FatalError if the file cannot be read or written.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from hnstream.arrays import Array
from hnstream.errors import FatalError
from hnstream.history.batch import Batch
from hnstream.history.columns import History
from hnstream.history.labels import LABEL_FIELDS, LabelReassignment
from hnstream.history.ordering import OperationPosition
from hnstream.rating.leaderboards import FinalLeaderboard
from hnstream.results.block import ResultBlock, ResultKind
from hnstream.storage import format_1, result_tables
from hnstream.storage.batch_tables import insert_batch
from hnstream.storage.codec import parse_sections
from hnstream.storage.journal_database import JournalDatabase
from hnstream.storage.journal_format import (
    GAMES_CODEC,
    LABELS_CODEC,
    LEADERBOARD_CODEC,
    RESULTS_CODEC,
    SEEDS_CODEC,
    MetadataKey,
    create_points_codec,
)
from hnstream.storage.operation_codec import decode_operation
from hnstream.storage.sqlite import strip_checksum, write_row

_MAX_STORED_REJECTS = 100_000
_LEADERBOARD_ROWS_PER_BLOB = 1_000_000  # SQLite limits a row to a gigabyte.


class PartitionCheckpoint(NamedTuple):
    """How far a Kafka partition has been ingested."""

    next_offset: int
    last_offset: int | None = None
    """Of the last record ingested. With `last_checksum`, it detects a recreated topic."""
    last_checksum: int | None = None


Checkpoints = Mapping[tuple[str, int], PartitionCheckpoint]
"""By topic and partition number."""


class Reject(NamedTuple):
    """A rejected record, without its body."""

    time: float
    kind: str
    reason: str
    game_id: str | None
    source: str


class Journal(JournalDatabase):
    @property
    def pool_name(self) -> str:
        return self.path.stem

    def commit_batch(
        self,
        batch: Batch,
        rejects: Sequence[Reject],
        checkpoints: Checkpoints,
        results: ResultBlock | None = None,
    ) -> None:
        """Store all arguments atomically and durably, with one fsync."""
        with self._begin_transaction() as connection:
            insert_batch(connection, batch)
            if results and results.subjects:
                result_tables.insert_results(connection, results)
            if rejects:
                connection.executemany("INSERT INTO rejects VALUES (NULL, ?, ?, ?, ?, ?)", rejects)
                connection.execute(
                    "DELETE FROM rejects WHERE number <= last_insert_rowid() - ?",
                    [_MAX_STORED_REJECTS],
                )
            rows = [(*partition, *checkpoint) for partition, checkpoint in checkpoints.items()]
            connection.executemany("REPLACE INTO offsets VALUES (?, ?, ?, ?, ?)", rows)

    def read_all_except_games(self) -> Batch:
        """Return every player id, label, operation and seed as one batch."""
        player_rows = self._fetch_rows("SELECT ids FROM players ORDER BY first")
        player_ids = [*msgpack.decode(ids) for [ids] in player_rows]
        for player, digest in self._fetch_rows("SELECT player, digest FROM digests"):
            player_ids[player] = bytes(digest)
        labels = dict(zip(LABEL_FIELDS, self._read_table(LABELS_CODEC), strict=True))
        reassignments = list(
            self._read_metadata_items(MetadataKey.REASSIGNMENTS, LabelReassignment)
        )
        for change in reversed(reassignments):  # Format 1 overwrote the old label.
            labels[change.field][change.number - 1] = change.old_label
        [seeds] = self._read_table(SEEDS_CODEC)
        operations = self._fetch_rows("SELECT data, reason FROM rulings ORDER BY number")
        with self._convert_errors():
            return Batch(
                new_player_ids=player_ids,
                new_labels=labels,
                reassignments=reassignments,
                positions=self._read_metadata_items(MetadataKey.POSITIONS, OperationPosition),
                operations=[decode_operation(*row) for row in operations],
                seeds=seeds,
            )

    def read_games(self, first_number: int, max_count: int, max_bytes: float = math.inf) -> Batch:
        """Return the games from `first_number` on. The batch is empty only past the last game.

        It ends early with the commit whose games reach `max_bytes` in memory.
        """
        format_1_size = "length(ids) + length(games) + length(teams) + length(seats)"
        columns = f"ifnull(size, {format_1_size}), data, ids, games, teams, seats"
        start, rows = self._fetch_range("batches", columns, first_number, max_count, max_bytes)
        with self._convert_errors():
            sections = [
                *(parse_sections(strip_checksum(data)) if data else format_1.convert_games(*old))
                for _, _, data, *old in rows
            ]
            game_ids, *arrays = GAMES_CODEC.decode_sections(sections, self._read_layout)
        history = History(*arrays)
        history.recompute_offsets()
        return Batch(
            game_ids=game_ids[start : start + max_count],
            history=history.slice_games(start, start + max_count),
            first_game_number=first_number,
        )

    def compute_game_checksum(self, game_number: int) -> int:
        """Return a value that differs if the journal was restored and then given other games."""
        batch = self.read_games(game_number, 1)
        return format_1.compute_game_checksum(batch.game_ids, batch.history.participants)

    def read_last_sequence(self) -> int:
        """Return 0 if there are no results."""
        with self._lock_connection():
            return result_tables.read_last_sequence(self._connection)

    def read_results(
        self, first_sequence: int, max_count: int, max_bytes: float = math.inf
    ) -> ResultBlock:
        """Return the results from `first_sequence` on. The block is empty only past the last one.

        It ends early with the row whose results reach `max_bytes` in memory.
        """
        columns = "size, data"
        start, rows = self._fetch_range("results", columns, first_sequence, max_count, max_bytes)
        arrays = self._decode_rows(RESULTS_CODEC, (strip_checksum(data) for *_, data in rows))
        block = ResultBlock(first_sequence - start, *arrays)
        if start >= len(block.subjects):
            return ResultBlock.create_empty(first_sequence)
        return block.slice_results(first_sequence, first_sequence + max_count)

    def find_game_sequence(self, game_id: str, game_number: int) -> int:
        """Return the sequence number of the game's latest result, or 0 if it has none."""
        query = "SELECT sequence FROM latest_results WHERE game_id = ?"
        for [sequence] in self._fetch_rows(query, game_id):
            return int(sequence)
        with self._lock_connection():
            first = result_tables.search_rows(self._connection, "max_rated_game", game_number)
        row = self._fetch_rows("SELECT data FROM results WHERE first = ?", first)
        block = ResultBlock(first, *self._decode_rows(RESULTS_CODEC, (data for [data] in row)))
        is_rated = block.results["kind"] == ResultKind.RATED
        indexes = np.flatnonzero(is_rated & (block.results["game_number"] == game_number))
        return first + int(indexes[0]) if len(indexes) else 0

    def find_first_sequence(self, game_number: int) -> int:
        """Return where the results of the games from `game_number` on start, up to a row early.

        That is the next sequence number if they have none.
        """
        with self._lock_connection():
            return result_tables.search_rows(self._connection, "max_game", game_number)

    def write_points_chunk(self, name: str, index: int, labels: list[str], rows: Array) -> None:
        """Replace one chunk of the points checkpoint `name`, in its own transaction."""
        with self._begin_transaction() as connection:
            data = create_points_codec(rows.dtype).encode_row(connection, labels, rows)
            connection.execute("REPLACE INTO points VALUES (?, ?, ?)", (name, index, data))

    def iterate_points_chunks(
        self, name: str, dtype: np.dtype[Any]
    ) -> Iterator[tuple[list[str], Array]]:
        """Yield the labels and the rows of each chunk, in order of index."""
        codec = create_points_codec(dtype)
        chunk_query = "SELECT data FROM points WHERE name = ? AND chunk = ?"
        for [index] in self._fetch_rows("SELECT chunk FROM points WHERE name = ? ORDER BY 1", name):
            [blobs] = self._fetch_rows(chunk_query, name, index)
            labels, rows = self._decode_rows(codec, blobs)
            yield labels, rows

    def read_corrections(self) -> dict[str, int]:
        """Return the latest game number of each game that may have several revisions."""
        return dict(self._fetch_rows("SELECT game_id, latest FROM corrections"))

    def read_checkpoints(self, topic: str) -> dict[int, PartitionCheckpoint]:
        query = "SELECT partition, next, last, checksum FROM offsets WHERE topic = ?"
        rows = self._fetch_rows(query, topic)
        return {partition: PartitionCheckpoint(*fields) for partition, *fields in rows}

    def read_rejects(self, limit: int, game_id: str | None = None) -> list[Reject]:
        """Return the latest rejects first, of all games or of `game_id`."""
        condition = "?2 IS NULL" if game_id is None else "game_id = ?2"
        columns = "time, kind, reason, game_id, source"
        query = f"SELECT {columns} FROM rejects WHERE {condition} ORDER BY number DESC LIMIT ?1"
        return list(map(Reject._make, self._fetch_rows(query, limit, game_id)))

    def read_last_gap_time(self) -> float:
        """Return when Kafka records were last found to be missing, or 0."""
        [[time]] = self._fetch_rows("SELECT max(time) FROM rejects WHERE kind = 'gap'")
        return float(time or 0)

    def read_final_leaderboards(self) -> dict[str, FinalLeaderboard]:
        query = "SELECT season, fingerprint, data FROM boards ORDER BY season, part"
        rows = self._fetch_rows(query)
        return {
            season: FinalLeaderboard(
                fingerprint, *self._decode_rows(LEADERBOARD_CODEC, map(itemgetter(2), chunks))
            )
            for (season, fingerprint), chunks in groupby(rows, itemgetter(0, 1))
        }

    def write_final_leaderboards(self, leaderboards: Mapping[str, FinalLeaderboard]) -> None:
        """Replace the leaderboard of each given season, in one transaction per season."""
        for season, (fingerprint, rows) in leaderboards.items():
            chunks = np.array_split(rows, 1 + len(rows) // _LEADERBOARD_ROWS_PER_BLOB)
            with self._begin_transaction() as connection:
                connection.execute("DELETE FROM boards WHERE season = ?", [season])
                for index, chunk in enumerate(chunks):
                    data = LEADERBOARD_CODEC.encode_row(connection, chunk)
                    write_row(connection, "boards", (season, index, fingerprint, data))


def find_journal_id(path: Path) -> str | None:
    """Return None if the journal at `path` is missing or unreadable."""
    if path.exists():
        with suppress(FatalError), closing(Journal(path)) as journal:
            return journal.id
    return None
