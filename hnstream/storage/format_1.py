"""Journal format 1, which release 0.1.0 wrote, and the conversion of its rows. It never changes.

Format 1 stored arrays byte for byte. Each is a valid section of format 2, given its layout.
"""

import sqlite3
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import msgpack

from hnstream.arrays import Array
from hnstream.storage.codec import Layout, Section
from hnstream.storage.sqlite import encode_blob, strip_checksum

LAYOUTS: dict[int, Layout] = {}
"""Every journal has these under the same numbers, so that converting a row needs no state."""


class _StoredArray:
    def __init__(self, number: int, table: str, array: str, columns: str | None = None) -> None:
        pairs: Any = columns and tuple(tuple(column.split(":")) for column in columns.split())
        LAYOUTS[number] = Layout(table, array, pairs)
        self.dtype = np.dtype([(name, f"<{code}") for name, code in pairs or ()])
        self._number, self._record_size = number, self.dtype.itemsize

    def convert_blob(self, blob: bytes) -> Section:
        payload = strip_checksum(blob)
        if self._record_size:
            return Section(self._number, len(payload) // self._record_size, payload)
        strings = msgpack.decode(payload)
        return Section(self._number, len(strings), strings)


_GAME_IDS = _StoredArray(1, "batches", "ids")
_GAMES = _StoredArray(
    2,
    "batches",
    "games",
    "time:f8 revision:i8 weight:f4 first_team:i4 team_count:i4 mode:u1 has_time:b1 "
    "is_first_revision:b1",
)
_TEAMS = _StoredArray(
    3,
    "batches",
    "teams",
    "score:f8 rank:f4 baseline_win:f4 first_participant:i4 participant_count:i4 side:u1",
)
_PARTICIPANTS = _StoredArray(
    4, "batches", "participants", "player:i4 weight:f4 party:u1 has_quit:b1"
)
_MODES = _StoredArray(5, "labels", "mode")
_SIDES = _StoredArray(6, "labels", "side")
_SEEDS = _StoredArray(
    7,
    "seeds",
    "seeds",
    "time:f8 rating:f8 sigma:f8 next_game_number:i8 player:i4 game_count:i4 has_time:b1 "
    "sent_at:f8 is_repeat:b1",
)
_LEADERBOARD_ROWS = _StoredArray(
    8, "boards", "rows", "rating:f8 sigma:f8 player:i4 season_game_count:i4 mode:u1"
)

CONVERTED_TABLES = "labels", "seeds", "rulings", "boards"
"""`batches` is too large to rewrite, so `convert_games` converts its rows as they are read."""


def convert_games(ids: bytes, games: bytes, teams: bytes, participants: bytes) -> list[Section]:
    return [
        _GAME_IDS.convert_blob(ids),
        _GAMES.convert_blob(games),
        _TEAMS.convert_blob(teams),
        _PARTICIPANTS.convert_blob(participants),
    ]


def convert_row(table: str, values: Sequence[Any]) -> Sequence[Any]:
    """Return the row in format 2. It keeps its table and its primary key."""
    match table, values:
        case "batches", _:
            return *values, None, None
        case "labels", [number, modes, sides]:
            return number, _encode_sections(_MODES.convert_blob(modes), _SIDES.convert_blob(sides))
        case "seeds", [number, seeds]:
            return number, _encode_sections(_SEEDS.convert_blob(seeds))
        case "rulings", [number, op, subject, sent_at, reason, start]:
            type_name, fields = _convert_operation(op, subject, start)
            return number, encode_blob((type_name, fields | {"sent_at": sent_at})), reason
        case "boards", [*key_and_fingerprint, rows]:
            return *key_and_fingerprint, _encode_sections(_LEADERBOARD_ROWS.convert_blob(rows))
    return values


def compute_game_checksum(game_ids: list[str], participants: Array) -> int:
    """Archives store this value, so it covers the bytes of format 1 whatever the memory layout."""
    stored = np.empty(len(participants), _PARTICIPANTS.dtype)
    for name in stored.dtype.names or ():
        stored[name] = participants[name]
    return zlib.crc32(msgpack.encode(game_ids) + stored.tobytes())


def _encode_sections(*sections: Section) -> bytes:
    return encode_blob([section for section in sections if section.length])


def _convert_operation(op: str, subject: Any, start: float | None) -> tuple[str, dict[str, Any]]:
    match op:
        case "void" | "unvoid":
            return "void", {"game_id": subject, "is_voided": op == "void"}
        case "ban" | "unban":
            return "ban", {"player": subject, "is_banned": op == "ban"}
        case "erase":
            return "erasure", {"player": subject, "id_hash": None if start is None else int(start)}
        case "season":
            return "season", {"name": subject, "start_time": start}
    raise sqlite3.DatabaseError(f"a row is damaged: {op!r} is not an operation of format 1")
