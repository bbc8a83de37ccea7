"""Build, without sending, the Redis commands that write a pool's keys. A list may be empty."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec
import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.rating.leaderboards import compute_scores
from hnstream.rating.options import LeaderboardScore
from hnstream.rating.queries import PoolQueries
from hnstream.redis.connection import Command

PLAYERS_PER_WRITE = 2_000

_encode_lines = msgspec.json.Encoder().encode_lines


class CommandBuilder:
    def __init__(self, queries: PoolQueries, keys: RedisKeys) -> None:
        self._queries, self._ledger, self.keys = queries, queries.ledger, keys
        self._players = queries.ledger.players

    def list_leaderboard_keys(self, ended_season: str | None = None) -> list[str]:
        """Return the key for each mode, indexed by mode number."""
        labels = self._ledger.modes.labels
        return [self.keys.get_leaderboard_key(mode, ended_season) for mode in labels]

    def build_rating_writes(self, rating_rows: Array, aliases: Sequence[int]) -> list[Command]:
        """Encode the rated players of `rating_rows`, whose values are rounded in place.

        Each of `aliases` gets a copy of the rating of its account, which must be among them.
        """
        for field in "rating", "sigma", "last_delta", "last_stats_delta", "activity":
            rating_rows[field] = rating_rows[field].round(2)
        ratings = self._queries.build_ratings(rating_rows)
        get_account = self._ledger.merges.get_account
        ratings |= {alias: ratings[get_account(alias)] for alias in aliases}
        for player in ratings.keys() & self._ledger.erased_players:
            del ratings[player]
        player_ids = map(self._players.stored_ids.__getitem__, ratings)
        values = _encode_lines(ratings.values()).split(b"\n")[:-1]
        fields = chain.from_iterable(zip(player_ids, values, strict=True))
        return build_command("HSET", self.keys.ratings, fields)

    def build_rating_removals(self, player_ids: list[str]) -> list[Command]:
        return build_command("HDEL", self.keys.ratings, player_ids)

    def build_alias_writes(self, players: Iterable[int]) -> list[Command]:
        """Map each alias among `players` to its account, and delete the fields of the others."""
        get_id, get_account = self._players.get_id, self._ledger.merges.get_account
        fields, former_ids = list[str](), list[str]()
        for player in players:
            if (player_id := get_id(player)) is None:
                continue
            if (account := get_account(player)) != player and (account_id := get_id(account)):
                fields += player_id, account_id
            else:
                former_ids.append(player_id)
        key = self.keys.aliases
        return build_command("HSET", key, fields) + build_command("HDEL", key, former_ids)

    def build_leaderboard_writes(
        self, rows: Array, scored_by: LeaderboardScore, ended_season: str | None = None
    ) -> list[Command]:
        """`rows` are rating rows or entry rows, of players who have not been erased."""
        commands = []
        for key, mode_rows, player_ids in self._group_by_mode(rows, ended_season):
            # msgspec formats floats ten times as fast as hiredis.
            scores = _encode_lines(compute_scores(mode_rows, scored_by).round(2).tolist()).split()
            members = chain.from_iterable(zip(scores, player_ids, strict=True))
            commands += build_command("ZADD", key, members)
        return commands

    def build_leaderboard_removals(
        self,
        rows: Array,
        ended_season: str | None = None,
        erased_ids: Mapping[int, str] = frozendict(),
    ) -> list[Command]:
        """An erased player is skipped, unless `erased_ids` has their id by number."""
        commands = []
        for key, mode_rows, player_ids in self._group_by_mode(rows, ended_season):
            if erased_ids:
                player_ids += filter(None, map(erased_ids.get, mode_rows["player"].tolist()))
            commands += build_command("ZREM", key, player_ids)
        return commands

    def build_erasures(self, player_ids: list[str]) -> list[Command]:
        """These remove the ids from every key but the leaderboards of ended seasons."""
        erased_ids = dict(
            zip(self._players.find_erased_numbers(player_ids), player_ids, strict=True)
        )
        rows = self._queries.read_rating_rows(np.array(list(erased_ids), np.int64))
        return [
            *self.build_rating_removals(player_ids),
            *self.build_leaderboard_removals(rows, None, erased_ids),
            *build_command("HDEL", self.keys.aliases, player_ids),
            *build_command("ZREM", self.keys.overall, player_ids),
            *build_command("HDEL", self.keys.operations, [f"ban {id_}" for id_ in player_ids]),
        ]

    def build_digest_writes(self, players: Iterable[int]) -> list[Command]:
        """Record that `players` are erased, in case the journal is restored from a backup."""
        stored_ids = map(self._players.stored_ids.__getitem__, players)
        digests = [stored_id.hex() for stored_id in stored_ids if isinstance(stored_id, bytes)]
        return build_command("SADD", self.keys.erased, digests)

    def _group_by_mode(
        self, rows: Array, ended_season: str | None
    ) -> Iterator[tuple[str, Array, list[str]]]:
        """Yield each mode's leaderboard key, rows and player ids."""
        labels = self._ledger.modes.labels
        for mode in sort_unique(rows["mode"]).tolist():
            mode_rows = rows[rows["mode"] == mode]
            key = self.keys.get_leaderboard_key(labels[mode], ended_season)
            yield key, mode_rows, self._players.get_ids(mode_rows["player"].tolist())


def build_command(name: str, key: str, arguments: Iterable[object]) -> list[Command]:
    """Return a list of that one command, or an empty list if there are no `arguments`."""
    command = name, key, *arguments
    return [command] if len(command) > 2 else []


def split_for_writes[T: (Array, list[str], list[int])](
    values: T, chunk_size: int = PLAYERS_PER_WRITE
) -> list[T]:
    return [values[start : start + chunk_size] for start in range(0, len(values), chunk_size)]
