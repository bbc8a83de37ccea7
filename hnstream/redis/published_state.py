"""Track what Redis holds for each node, and produce the commands that bring players up to date."""

import time
from itertools import chain

import numpy as np

from hnstream.arrays import Array, GrowableArray, copy_records, sort_unique
from hnstream.rating.leaderboards import (
    compute_listed_mask,
    compute_scores,
    list_season_spans,
)
from hnstream.redis.commands import CommandBuilder, build_command
from hnstream.redis.connection import Command
from hnstream.runtime.queries import RuntimeQueries

_PUBLISHED_NODE = np.dtype(
    [
        ("rating", "f8"),
        ("sigma", "f4"),
        ("game_count", "i4"),
        ("last_game_number", "i8"),
        ("points", "i4"),
        ("last_points_change", "i4"),
        ("is_placed", "?"),
        ("mode", "u1"),  # Valid if `is_listed`.
        ("is_rated", "?"),
        ("is_listed", "?"),  # It is on the current leaderboard of its mode.
    ]
)
_COPIED_FIELDS = (
    *("rating", "sigma", "game_count", "last_game_number", "is_rated"),
    *("points", "last_points_change", "is_placed"),
)


class PublishedState:
    """It starts empty. A `stage_*` method returns commands, and records them as published."""

    def __init__(self, queries: RuntimeQueries, commands: CommandBuilder) -> None:
        self._queries, self._ledger, self._commands = queries, queries.ledger, commands
        self._options = queries.options
        self._nodes = GrowableArray(_PUBLISHED_NODE)
        self._field_mask = GrowableArray(np.bool_)
        """By player, whether the ratings hash has their rating, or their account's."""
        self._overall_entries: list[tuple[float, str]] | None = None
        self._mode_labels = list(self._ledger.modes.labels)
        self.rating_count = 0
        """A lower bound on the count of ratings in Redis, including the copies for aliases."""
        self.listed_count = 0
        """A lower bound on the total size of the current leaderboards in Redis."""

    def stage_ratings(self, players: Array) -> list[Command]:
        """An account and its aliases are written together, so that they never differ."""
        queries, merges, aliases = self._queries, self._ledger.merges, list[int]()
        players = merges.expand_players(players) if merges else players
        rows, published = queries.read_rating_rows(players), self._get_nodes()
        nodes, is_base = rows["node"].astype(np.intp), rows["mode"] == 0
        for field in _COPIED_FIELDS:
            published[field][nodes] = rows[field]

        has_field = self._get_field_mask()
        self.rating_count -= int(np.count_nonzero(has_field[players]))
        has_field[players] = False
        has_field[rows["player"][is_base & rows["is_rated"]]] = True
        if merges:
            accounts = merges.resolve_players(players)
            has_field[players] = has_field[accounts]
            aliases = players[has_field[players] & (accounts != players)].tolist()
        has_field[players[queries.compute_erased_mask(players)]] = False
        is_written = has_field[players]
        self.rating_count += int(np.count_nonzero(is_written))
        unrated_ids = self._ledger.players.get_ids(players[~is_written].tolist())
        writes = self._commands.build_rating_writes(rows, aliases)
        return writes + self._commands.build_rating_removals(unrated_ids)

    def stage_leaderboards(self, players: Array) -> list[Command]:
        commands, rows = self.stage_reassigned_modes(), self._queries.read_rating_rows(players)
        published, nodes = self._get_nodes(), rows["node"]
        is_listed, was_listed = self.compute_listed_mask(rows), published["is_listed"][nodes]
        self.listed_count += int(is_listed.sum() - was_listed.sum())
        published["is_listed"][nodes], published["mode"][nodes] = is_listed, rows["mode"]
        commands += self._commands.build_leaderboard_writes(
            rows[is_listed], self._options.leaderboard_by
        )
        return commands + self._commands.build_leaderboard_removals(rows[was_listed & ~is_listed])

    def stage_reassigned_modes(self) -> list[Command]:
        """Delete the leaderboard of each mode whose number now stands for another label."""
        old_labels, labels = self._mode_labels, self._ledger.modes.labels
        if old_labels == labels:
            return []
        self._mode_labels = list(labels)
        if not (modes := [mode for mode, label in enumerate(old_labels) if label != labels[mode]]):
            return []
        published = self._get_nodes()
        is_removed = published["is_listed"] & np.isin(published["mode"], modes)
        published["is_listed"][is_removed] = False
        self.listed_count -= int(np.count_nonzero(is_removed))
        get_key = self._commands.keys.get_leaderboard_key
        return [("UNLINK", *(get_key(old_labels[mode]) for mode in modes))]

    def stage_erasures(self, erased_ids: list[str]) -> list[Command]:
        players = self._ledger.players.find_erased_numbers(erased_ids)
        has_field = self._get_field_mask()
        self.rating_count -= int(np.count_nonzero(has_field[players]))
        has_field[players] = False
        return self._commands.build_erasures(erased_ids)

    def stage_overall_leaderboard(self, size_in_redis: int) -> list[Command]:
        """Return no commands if Redis has the latest one, or if none has been computed yet."""
        if (leaderboard := self._queries.get_overall_leaderboard()) is None:
            return []
        player_ids = self._ledger.players.get_ids(leaderboard.rows["player"].tolist())
        entries = list(zip(leaderboard.scores.tolist(), player_ids, strict=True))
        if entries == self._overall_entries and size_in_redis == len(entries):
            return []
        self._overall_entries, key = entries, self._commands.keys.overall
        return [("UNLINK", key), *build_command("ZADD", key, chain.from_iterable(entries))]

    def mark_listed(self, nodes: Array, mode: int) -> None:
        """Record that Redis already has these `nodes` on the leaderboard of `mode`."""
        self._get_nodes()["mode"][nodes] = mode
        published_flags, nodes = self._get_nodes()["is_listed"], sort_unique(nodes)
        self.listed_count += int(np.count_nonzero(~published_flags[nodes]))
        published_flags[nodes] = True

    def compute_listed_mask(self, rating_rows: Array) -> Array:
        """Return which of `rating_rows` should be on the current leaderboard of their mode."""
        season = list_season_spans(self._ledger, time.time())[-1]
        return compute_listed_mask(rating_rows, self._options, season, self._ledger.hidden_mask)

    def sort_by_published_score(self, players: Array) -> Array:
        """Redis updates a sorted set a third faster when consecutive members have close scores."""
        published = self._get_nodes().take(self._queries.get_base_nodes(players))
        return players[np.argsort(compute_scores(published, self._options.leaderboard_by))]

    def copy_nodes(self, node_range: range) -> Array:
        return copy_records(self._get_nodes()[node_range.start : node_range.stop])

    def _get_field_mask(self) -> Array:
        self._field_mask.grow_to(len(self._ledger.players))
        return self._field_mask.values

    def _get_nodes(self) -> Array:
        self._nodes.grow_to(self._queries.player_nodes.stop)
        return self._nodes.values
