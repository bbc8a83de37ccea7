"""Find keys and members in Redis that the journal does not account for.

An example of such an orphan is a player who was erased after the dump that Redis was restored from.
"""

from collections.abc import AsyncIterator
from itertools import compress
from typing import Any

import numpy as np
from redis.asyncio import Redis

from hnstream.arrays import sort_unique
from hnstream.redis.commands import (
    PLAYERS_PER_WRITE,
    CommandBuilder,
    build_command,
    split_for_writes,
)
from hnstream.redis.connection import Command
from hnstream.redis.published_state import PublishedState
from hnstream.runtime.queries import RuntimeQueries

_KEYS_PER_SCAN = 2_000


class OrphanScanner:
    def __init__(
        self,
        client: Redis,
        queries: RuntimeQueries,
        commands: CommandBuilder,
        published: PublishedState,
    ) -> None:
        self._client, self._queries = client, queries
        self._commands, self._keys, self._published = commands, commands.keys, published

    async def scan_for_removals(self) -> AsyncIterator[list[Command]]:
        """For each page scanned, yield the commands that remove its orphans, if it has any.

        Write them before awaiting anything else, because a new game could make an orphan valid.
        """
        cursor = None
        while cursor != 0:
            pattern = self._keys.prefix + "*"
            cursor, keys = await self._client.scan(cursor or 0, pattern, _KEYS_PER_SCAN)
            orphan_keys = self._find_orphan_keys(list(map(str, keys)))
            yield [("UNLINK", *orphan_keys)] if orphan_keys else []
        async for player_ids in self._scan_members(self._client.hscan, self._keys.ratings):
            yield self._commands.build_rating_removals(self._find_unrated_ids(player_ids))
        async for player_ids in self._scan_members(self._client.hscan, self._keys.aliases):
            yield build_command("HDEL", self._keys.aliases, self._find_unmerged_ids(player_ids))
        for mode, key in enumerate(self._commands.list_leaderboard_keys()):
            async for player_ids in self._scan_members(self._client.zscan, key):
                yield build_command("ZREM", key, self._find_unlisted_ids(player_ids, mode))

    async def _scan_members(self, scan: Any, key: str) -> AsyncIterator[list[str]]:
        cursor = None
        while cursor != 0:
            page_size = self._queries.limit_chunk_size(PLAYERS_PER_WRITE)
            cursor, members = await scan(key, cursor or 0, count=page_size)
            if members:
                # Redis returns a small key whole, whatever the count.
                for player_ids in split_for_writes(list(dict(members)), page_size):
                    yield player_ids

    def _find_orphan_keys(self, keys: list[str]) -> list[str]:
        """Return the leaderboards of no known mode or season, and the staging keys."""
        modes, prefix = self._queries.ledger.modes.numbers, self._keys.prefix
        seasons = [None, *self._queries.get_final_leaderboards()]
        main_keys = {self._keys.get_leaderboard_key(None, season) for season in seasons}

        def is_known(key: str) -> bool:
            parts = key.removeprefix(prefix).split(":")
            mode_start = 3 if parts[0] == "season" else 1
            main_key, mode = prefix + ":".join(parts[:mode_start]), ":".join(parts[mode_start:])
            return main_key in main_keys and mode in modes

        return [key for key in keys if self._keys.is_leaderboard_key(key) and not is_known(key)]

    def _find_unrated_ids(self, player_ids: list[str]) -> list[str]:
        """An alias counts as rated if its account is."""
        accounts = self._queries.find_accounts(player_ids)
        rows = self._queries.read_rating_rows(sort_unique(accounts[accounts >= 0]))
        rated_players = rows["player"][(rows["mode"] == 0) & rows["is_rated"]]
        return list(compress(player_ids, np.isin(accounts, rated_players, invert=True)))

    def _find_unmerged_ids(self, player_ids: list[str]) -> list[str]:
        players = self._queries.ledger.players.find_numbers(player_ids)
        return list(compress(player_ids, self._queries.find_accounts(player_ids) == players))

    def _find_unlisted_ids(self, player_ids: list[str], mode: int) -> list[str]:
        """Return the ids that do not belong on the leaderboard of `mode`, and record the others."""
        registry = self._queries.ledger.players
        players = registry.find_numbers(player_ids)
        rows = self._queries.read_rating_rows(players[players >= 0])
        is_valid = (rows["mode"] == mode) & self._published.compute_listed_mask(rows)
        self._published.mark_listed(rows["node"][is_valid], mode)
        return list(set(player_ids).difference(registry.get_ids(rows["player"][is_valid].tolist())))
