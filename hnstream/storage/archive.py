"""A pool's compacted games on disk: the priors that replaced them, and an index of their ids.

All of it can be rebuilt from the journal. Any thread may call any method.
"""

import logging
import sqlite3
import threading
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

import numpy as np
from msgspec import json, msgpack

from hnstream.arrays import Array
from hnstream.errors import FatalError
from hnstream.history.columns import History
from hnstream.history.labels import LABEL_COUNTS
from hnstream.history.prefix import CompactedGame, CompactedPrefix
from hnstream.model.compaction import Compaction
from hnstream.model.skills import CHECKPOINT_DTYPES, SkillCheckpoint
from hnstream.storage import archive_migration
from hnstream.storage.data_directory import ARCHIVE_SUFFIX
from hnstream.storage.journal import Journal
from hnstream.storage.sqlite import (
    append_checksum,
    encode_blob,
    list_database_files,
    strip_checksum,
)

_CHUNK_BYTES = 2**24
_GAMES_PER_PAGE = 2_000
_MAX_PAGE_BYTES = 2**21

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 0;
PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS games (id TEXT PRIMARY KEY, latest INT, counted INT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS priors (name TEXT, part BLOB);
"""
# SQLite reads the ids from a JSON array itself, so neither statement takes the GIL for each game.
_FIND_GAMES = "SELECT key, latest, counted FROM json_each(?) CROSS JOIN games ON games.id = value"
_INSERT_GAMES = """
INSERT INTO games SELECT value, ?1 + key, iif(substr(?2, key + 1, 1) = x'01', ?1 + key, NULL)
FROM json_each(?3) WHERE true ORDER BY value, key
ON CONFLICT DO UPDATE SET latest = excluded.latest, counted = coalesce(counted, excluded.counted)
"""

log = logging.getLogger(__name__)


class ArchiveContents(NamedTuple):
    prefix: CompactedPrefix = CompactedPrefix()
    priors: SkillCheckpoint | None = None
    label_counts: Array | None = None


class CompactionArchive:
    def __init__(self, journal: Journal, model_name: str) -> None:
        self._journal, self._path = journal, journal.path.with_suffix(ARCHIVE_SUFFIX)
        self._model_name, self._owner = model_name, f"{journal.id} {model_name} "
        self._fingerprint = f"{self._owner}{CHECKPOINT_DTYPES}"
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._read_connection: sqlite3.Connection | None = None
        self._is_closed = False
        self._cached_page = 0, History.create_empty()

    def load_priors(self) -> ArchiveContents:
        """Return what has been compacted. A file that does not match the journal is deleted."""
        if self._path.exists():
            try:
                with closing(self._connect()) as connection:
                    return self._read_priors(connection)
            except (sqlite3.Error, ValueError) as error:
                log.warning("%s cannot be used (%s); rebuilding it", self._path, error)
                self.delete_files()
        return ArchiveContents()

    def delete_files(self) -> None:
        for path in list_database_files(self._path):
            path.unlink(missing_ok=True)

    def write_compaction(
        self, compaction: Compaction, game_ids: list[str], label_counts: Array
    ) -> None:
        """Atomically index the newly compacted `game_ids` and replace the priors."""
        prefix, priors = compaction.prefix, compaction.priors
        arrays = [getattr(priors, name) for name in CHECKPOINT_DTYPES]
        try:
            with self._write_lock, closing(self._connect()) as connection, connection:
                checksum = self._journal.compute_game_checksum(prefix.game_count - 1)
                header = encode_blob((self._fingerprint, checksum, prefix, priors.seed_count))
                first_number = prefix.game_count - len(game_ids)
                games = first_number, compaction.active_mask.tobytes(), _encode_ids(game_ids)
                connection.execute(_INSERT_GAMES, games)
                connection.execute("DELETE FROM priors")
                connection.execute("INSERT INTO priors VALUES ('facts', ?)", [header])
                labels = append_checksum(label_counts.tobytes())
                connection.execute("INSERT INTO priors VALUES ('labels', ?)", [labels])
                accounts = encode_blob(priors.accounts)
                connection.execute("INSERT INTO priors VALUES ('accounts', ?)", [accounts])
                for name, array in zip(CHECKPOINT_DTYPES, arrays, strict=True):
                    data = array.view(np.uint8).data
                    for start in range(0, len(data), _CHUNK_BYTES):
                        chunk = append_checksum(data[start : start + _CHUNK_BYTES])
                        connection.execute("INSERT INTO priors VALUES (?, ?)", (name, chunk))
        except sqlite3.Error as error:
            raise FatalError(f"cannot write to {self._path}: {error}") from None

    def find_games(self, game_ids: Collection[str]) -> dict[str, CompactedGame]:
        """Return those of `game_ids` that have a compacted revision. Raises FatalError."""
        ids = list(game_ids)
        try:
            with self._read_lock:
                self._read_connection = self._read_connection or self._connect()
                rows = self._read_connection.execute(_FIND_GAMES, [_encode_ids(ids)]).fetchall()
        except sqlite3.Error as error:
            raise FatalError(f"cannot read {self._path}: {error}; run `hnstream rebuild`") from None
        return {ids[index]: CompactedGame(latest, active) for index, latest, active in rows}

    def read_game(self, game_number: int) -> History:
        # A page is cached because a replayed topic requests games in roughly their stored order.
        first_number, page = self._cached_page
        for start in game_number - game_number % _GAMES_PER_PAGE, game_number:
            if not 0 <= game_number - first_number < len(page.games):
                batch = self._journal.read_games(start, _GAMES_PER_PAGE, _MAX_PAGE_BYTES)
                first_number, page = self._cached_page = start, batch.history
        return page.slice_games(game_number - first_number, game_number - first_number + 1)

    def close(self) -> None:
        """A compaction that is still running then cannot recreate a deleted pool's file."""
        with self._write_lock, self._read_lock:
            self._is_closed = True
            if self._read_connection:
                self._read_connection.close()

    def _connect(self) -> sqlite3.Connection:
        if self._is_closed:
            raise sqlite3.ProgrammingError("the archive is closed")
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.executescript(_SCHEMA)
        return connection

    def _read_priors(self, connection: sqlite3.Connection) -> ArchiveContents:
        def read_blob(name: str) -> bytes:
            rows = connection.execute(
                "SELECT part FROM priors WHERE name = ? ORDER BY rowid", [name]
            )
            return b"".join(strip_checksum(chunk) for [chunk] in rows)

        header = msgpack.decode(read_blob("facts"), type=tuple[str, int, CompactedPrefix, int])
        fingerprint, checksum, prefix, seed_count = header
        expected_checksum = self._journal.compute_game_checksum(prefix.game_count - 1)
        if checksum != expected_checksum or not fingerprint.startswith(self._owner):
            raise ValueError("it was written for another journal or model")
        if read_blob(archive_migration.MARKER_BLOB_NAME):
            arrays, label_counts = archive_migration.migrate_priors(read_blob, self._model_name)
        elif fingerprint == self._fingerprint:
            arrays = [
                np.frombuffer(read_blob(name), dtype) for name, dtype in CHECKPOINT_DTYPES.items()
            ]
            label_counts = np.frombuffer(read_blob("labels"), LABEL_COUNTS)
        else:
            raise ValueError("it was written by another version")
        accounts = msgpack.decode(blob) if (blob := read_blob("accounts")) else {}
        named_arrays = dict(zip(CHECKPOINT_DTYPES, arrays, strict=True))
        priors = SkillCheckpoint(
            prefix.game_count, 0, seed_count, **named_arrays, accounts=accounts
        )
        return ArchiveContents(prefix, priors, label_counts)


def _encode_ids(game_ids: list[str]) -> str:
    """Return a JSON array. SQLite may truncate a string at NUL, so such ids are hex-encoded."""
    text = json.encode(game_ids).decode()
    if "\\u000" not in text:
        return text
    escaped_ids = [
        f"\1{game_id.encode().hex()}" if "\0" in game_id or "\1" in game_id else game_id
        for game_id in game_ids
    ]
    return json.encode(escaped_ids).decode()
