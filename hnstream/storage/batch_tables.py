"""Write a `Batch` to the journal's tables, inside the caller's transaction."""

import sqlite3

import numpy as np
from msgspec import msgpack

from hnstream.history.batch import Batch
from hnstream.history.labels import LABEL_FIELDS
from hnstream.history.registries import compute_digest
from hnstream.storage.codec import measure_size
from hnstream.storage.journal_format import (
    GAMES_CODEC,
    LABELS_CODEC,
    SEEDS_CODEC,
    MetadataKey,
    read_metadata_row,
    write_metadata_row,
)
from hnstream.storage.operation_codec import encode_operation
from hnstream.storage.sqlite import append_checksum, encode_blob, strip_checksum

# Even with the longest ids, a row fits in one Kafka record, which an erasure can then replace.
_PLAYERS_PER_ROW = 500


def insert_batch(connection: sqlite3.Connection, batch: Batch) -> None:
    _insert_names(connection, batch)
    _insert_games(connection, batch)
    _insert_operations(connection, batch)


def _insert_names(connection: sqlite3.Connection, batch: Batch) -> None:
    for start in range(0, len(batch.new_player_ids), _PLAYERS_PER_ROW):
        ids = encode_blob(batch.new_player_ids[start : start + _PLAYERS_PER_ROW])
        first_number = batch.first_player_number + start
        connection.execute("INSERT INTO players VALUES (?, ?)", (first_number, ids))
    if any(batch.new_labels.values()):
        labels = (batch.new_labels.get(field, ()) for field in LABEL_FIELDS)
        data = LABELS_CODEC.encode_row(connection, *labels)
        connection.execute("INSERT INTO labels VALUES (NULL, ?)", [data])
    if batch.reassignments:
        key = MetadataKey.REASSIGNMENTS.format(suffix=f"{batch.first_game_number:015}")
        write_metadata_row(connection, key, batch.reassignments)


def _insert_games(connection: sqlite3.Connection, batch: Batch) -> None:
    if not batch.game_ids:
        return
    arrays = batch.game_ids, *batch.history
    row = (
        batch.first_game_number,
        measure_size(*arrays),
        GAMES_CODEC.encode_row(connection, *arrays),
    )
    connection.execute("INSERT INTO batches (first, size, data) VALUES (?, ?, ?)", row)
    revised_indexes = np.flatnonzero(~batch.history.games["is_first_revision"]).tolist()
    connection.executemany(
        "REPLACE INTO corrections VALUES (?, ?)",
        [(batch.game_ids[index], batch.first_game_number + index) for index in revised_indexes],
    )


def _insert_operations(connection: sqlite3.Connection, batch: Batch) -> None:
    if len(batch.seeds):
        seeds = SEEDS_CODEC.encode_row(connection, batch.seeds)
        connection.execute("INSERT INTO seeds VALUES (NULL, ?)", [seeds])
    operations = map(encode_operation, batch.operations)
    connection.executemany("INSERT INTO rulings VALUES (NULL, ?, ?)", operations)
    if positions := list(batch.positions):
        write_metadata_row(connection, _find_next_positions_key(connection), positions)
    for player in set(batch.erased_players):
        _erase_player(connection, player)
    if indexes := batch.redacted_operation_indexes:
        # No row is ever deleted, so the numbers are consecutive from 1.
        connection.executemany(
            "UPDATE rulings SET reason = NULL WHERE number = ? + 1", zip(indexes)
        )


def _find_next_positions_key(connection: sqlite3.Connection) -> str:
    query = "SELECT name FROM facts WHERE name GLOB ? ORDER BY name DESC LIMIT 1"
    last_key = connection.execute(query, [MetadataKey.POSITIONS.format(suffix="*")]).fetchone()
    number = int(last_key[0].split()[-1]) + 1 if last_key else 0
    return MetadataKey.POSITIONS.format(suffix=f"{number:015}")


def _erase_player(connection: sqlite3.Connection, player: int) -> None:
    """Store the digest of the player's id, and overwrite the id with as many zero bytes.

    If the row changed its size, SQLite could rebalance pages. That can leave copies of other ids in
    unused space, which `secure_delete` does not clear.
    """
    first_number, blob = connection.execute(
        "SELECT first, ids FROM players WHERE first <= ? ORDER BY first DESC LIMIT 1", [player]
    ).fetchone()
    ids = msgpack.decode(strip_checksum(blob))
    if not isinstance(player_id := ids[player - first_number], str):
        return
    secret = read_metadata_row(connection, MetadataKey.DIGEST_SECRET)
    digest = append_checksum(compute_digest(player_id, secret))
    connection.execute("INSERT OR IGNORE INTO digests VALUES (?, ?)", (player, digest))
    ids[player - first_number] = "\0" * len(player_id.encode())
    connection.execute(
        "UPDATE players SET ids = ? WHERE first = ?", (encode_blob(ids), first_number)
    )
