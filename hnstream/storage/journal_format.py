"""Journal format 2: its tables, their codecs and the metadata keys. docs/storage.md describes it.

Every stored name is fixed, including those of the arrays' columns. A group's records are keyed by
table, so tables keep their names from format 1: `facts` holds metadata, `rulings` operations and
`boards` final leaderboards.
"""

import math
import sqlite3
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import msgpack

from hnstream.errors import FatalError
from hnstream.history.columns import BOT, GAME, PARTICIPANT, SEED, TEAM, TEAM_OFFSET_FIELDS, VALUE
from hnstream.history.labels import LABEL_FIELDS
from hnstream.rating.leaderboards import LEADERBOARD_ROW
from hnstream.results.block import ENTRY, POINTS_CHANGE, RESULT, RESULT_TEAM
from hnstream.storage.codec import RecordsCodec, RowCodec, StringsCodec
from hnstream.storage.sqlite import encode_blob, strip_checksum

FORMAT_VERSION = 2

TABLE_COLUMNS = frozendict(
    facts="name TEXT PRIMARY KEY, value BLOB NOT NULL",
    layouts="number INTEGER PRIMARY KEY, layout BLOB NOT NULL UNIQUE",
    players="first INTEGER PRIMARY KEY, ids BLOB NOT NULL",
    digests="player INTEGER PRIMARY KEY, digest BLOB NOT NULL",
    labels="number INTEGER PRIMARY KEY, data BLOB NOT NULL",
    # A row that was written in format 1 has its blobs in the columns from `ids` to `seats`.
    batches="first INTEGER PRIMARY KEY, ids BLOB, games BLOB, teams BLOB, seats BLOB, "
    "size INTEGER, data BLOB",
    corrections="game_id TEXT PRIMARY KEY, latest INTEGER",
    seeds="number INTEGER PRIMARY KEY, data BLOB NOT NULL",
    rulings="number INTEGER PRIMARY KEY, data BLOB NOT NULL, reason TEXT",
    results="first INTEGER PRIMARY KEY, last INTEGER, max_game INTEGER, max_rated_game INTEGER, "
    "size INTEGER, data BLOB NOT NULL",
    latest_results="game_id TEXT PRIMARY KEY, sequence INTEGER",
    points="name TEXT, chunk INTEGER, data BLOB NOT NULL, PRIMARY KEY (name, chunk)",
    offsets="topic TEXT, partition INTEGER, next INTEGER, last INTEGER, checksum INTEGER, "
    "PRIMARY KEY (topic, partition)",
    rejects="number INTEGER PRIMARY KEY, time REAL, kind TEXT, reason TEXT, game_id TEXT, "
    "source TEXT",
    boards="season TEXT, part INT, fingerprint TEXT, data BLOB, PRIMARY KEY (season, part)",
)

GAMES_CODEC = RowCodec(
    "batches",
    ids=StringsCodec(),
    games=RecordsCodec(
        GAME, {"weight": 1, "has_time": True, "is_first_revision": True}, ignored={"first_team"}
    ),
    teams=RecordsCodec(
        TEAM,
        {"score": math.nan, "rank": math.nan, "baseline_win": math.nan},
        ignored=TEAM_OFFSET_FIELDS,
    ),
    participants=RecordsCodec(PARTICIPANT, {"weight": 1}),
    values=RecordsCodec(VALUE),
    bots=RecordsCodec(BOT),
)
LABELS_CODEC = RowCodec("labels", **{field: StringsCodec() for field in LABEL_FIELDS})
SEEDS_CODEC = RowCodec("seeds", seeds=RecordsCodec(SEED))
LEADERBOARD_CODEC = RowCodec("boards", rows=RecordsCodec(LEADERBOARD_ROW))
RESULTS_CODEC = RowCodec(
    "results",
    subjects=StringsCodec(),
    modes=StringsCodec(),
    results=RecordsCodec(RESULT),
    teams=RecordsCodec(RESULT_TEAM),
    entries=RecordsCodec(ENTRY, {"weight": 1}),
    main_changes=RecordsCodec(POINTS_CHANGE),
    mode_changes=RecordsCodec(POINTS_CHANGE),
)
ROW_CODECS = GAMES_CODEC, LABELS_CODEC, SEEDS_CODEC, LEADERBOARD_CODEC, RESULTS_CODEC


def create_points_codec(dtype: np.dtype[Any]) -> RowCodec:
    return RowCodec("points", labels=StringsCodec(), rows=RecordsCodec(dtype))


class MetadataKey(StrEnum):
    JOURNAL_ID = "id"
    DIGEST_SECRET = "secret"
    FITTED_SETTINGS = "tuning"
    POOL_OPTIONS = "options"
    """The options that the pool last ran with, for `hnstream rebuild`."""
    GROUP_OPTIONS = "group options"
    """The options that a group's members share, with their version."""
    IS_FROM_BACKUP = "from a backup"
    """True in a backup, and after a restore until later erasures have been read from Redis."""
    BACKUP_TIME = "backup time"
    POSITIONS = "positions {suffix}"
    """The `OperationPosition`s of one commit. The keys sort in commit order, as do the next."""
    REASSIGNMENTS = "reassigned labels {suffix}"
    POINTS_CHECKPOINT = "points checkpoint"
    """Describes the table `points`. It is absent until placed players have their opening points."""
    REDIS_OWNER = "owner"
    REPLAY_RANGES = "replay of {topic}"
    RESULTS_CHECKPOINT = "results sent to {topic}"
    FIRST_RECORDS = "first records of {topic}"
    TOPIC_MISSING_SINCE = "first wait for {topic}"


def check_format_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the version, if this release can open it."""
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise FatalError(f"{path} has format {version}, which needs a newer hnstream")
    if version < 1:
        raise sqlite3.DatabaseError("it is empty, or is not a journal")
    return int(version)


def write_metadata_row(connection: sqlite3.Connection, key: str, value: object) -> None:
    connection.execute("REPLACE INTO facts VALUES (?, ?)", (key, encode_blob(value)))


def read_metadata_row(connection: sqlite3.Connection, key: str) -> Any:
    rows = connection.execute("SELECT value FROM facts WHERE name = ?", [key]).fetchall()
    return msgpack.decode(strip_checksum(rows[0][0])) if rows else None
