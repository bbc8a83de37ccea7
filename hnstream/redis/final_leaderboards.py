"""Publish the leaderboards of ended seasons."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray
from hnstream.rating.ended_seasons import EndedSeason
from hnstream.rating.leaderboards import EMPTY_LEADERBOARD
from hnstream.rating.options import LeaderboardScore
from hnstream.rating.queries import PoolQueries
from hnstream.redis.commands import CommandBuilder, split_for_writes
from hnstream.redis.connection import Command


class _PublishedSeason(NamedTuple):
    source: EndedSeason | None
    """It is None for a season that has been reopened."""
    rows: Array
    keys: list[str]

    @property
    def scored_by(self) -> LeaderboardScore:
        return self.source.scored_by if self.source else "rating"

    def is_built_from(self, source: EndedSeason | None) -> bool:
        if self.source and source:
            return self.source.has_same_inputs(source)
        return self.source is source


class FinalLeaderboardWriter:
    def __init__(
        self,
        queries: PoolQueries,
        commands: CommandBuilder,
        write: Callable[[list[Command]], Awaitable[None]],
    ) -> None:
        self._queries, self._ledger = queries, queries.ledger
        self._commands, self._write = commands, write
        self._published: dict[str, _PublishedSeason] = {}
        self._omitted_mask = GrowableArray.from_array(self._ledger.hidden_mask)
        """By player, whether the published leaderboards omit them."""

    async def write_next_season(self) -> bool:
        """Write one season that has changed, or delete one that has been reopened.

        Returns False if there was none.
        """
        ended = self._queries.list_ended_seasons()
        for season in self._queries.list_final_seasons():
            source, old = ended.get(season), self._published.get(season)
            if old and old.is_built_from(source):
                continue
            rows = EMPTY_LEADERBOARD.rows
            if source:
                rows = await asyncio.to_thread(source.build_entry_rows)
            new = _PublishedSeason(source, rows, [])
            # A merge changes the inputs of every season, but seldom the rows.
            if old and old.scored_by == new.scored_by and np.array_equal(old.rows, rows):
                self._published[season] = old._replace(source=source)
            else:
                await self._write_season(season, new)
            return True
        return False

    async def write_hidden_players(self, players: Array, erased_ids: list[str]) -> None:
        """Apply the bans, unbans, merges and erasures among `players` to every published season."""
        ledger, omitted_mask = self._ledger, self._get_omitted_mask()
        changed = players[ledger.hidden_mask[players] != omitted_mask[players]]
        if not (len(changed) or erased_ids):
            return
        omitted_mask[changed] = ledger.hidden_mask[changed]
        erased = dict(zip(ledger.players.find_erased_numbers(erased_ids), erased_ids, strict=True))
        changed = np.r_[changed, np.array(list(erased), np.int64)]
        for season, published in self._published.items():
            rows, scored_by = published.rows, published.scored_by
            for chunk in split_for_writes(rows[np.isin(rows["player"], changed)]):
                omitted_rows = chunk[omitted_mask[chunk["player"]]]
                removals = self._commands.build_leaderboard_removals(omitted_rows, season, erased)
                await self._write(removals + self._build_visible_writes(chunk, scored_by, season))
            await asyncio.sleep(0)

    async def _write_season(self, season: str, published: _PublishedSeason) -> None:
        """Fill staging keys and then rename them, so that no reader sees a partial leaderboard."""
        get_staging_key, filled_keys = self._commands.keys.get_staging_key, set[str]()
        for chunk in split_for_writes(published.rows):
            additions = self._build_visible_writes(chunk, published.scored_by, season)
            new_keys = {key for _, key, *_ in additions} - filled_keys
            filled_keys |= new_keys
            commands: list[Command] = [("UNLINK", get_staging_key(key)) for key in new_keys]
            commands += [(name, get_staging_key(key), *rest) for name, key, *rest in additions]
            await self._write(commands)
        # A mode's number may have been reassigned, so the earlier keys can have other names.
        old_keys = self._published[season].keys if season in self._published else []
        unlink = "UNLINK", *self._commands.list_leaderboard_keys(season), *old_keys
        await self._write([unlink, *(("RENAME", get_staging_key(key), key) for key in filled_keys)])
        self._published[season] = published._replace(keys=list(filled_keys))

    def _build_visible_writes(
        self, rows: Array, scored_by: LeaderboardScore, season: str
    ) -> list[Command]:
        rows = rows[~self._get_omitted_mask()[rows["player"]]]
        erased_players = self._ledger.erased_players.intersection(rows["player"].tolist())
        rows = rows[~np.isin(rows["player"], list(erased_players))]
        return self._commands.build_leaderboard_writes(rows, scored_by, season)

    def _get_omitted_mask(self) -> Array:
        self._omitted_mask.grow_to(len(self._ledger.players))
        return self._omitted_mask.values
