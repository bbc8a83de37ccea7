"""Convert player nodes to rating rows: their values in points, as users see them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.ledger import Ledger
from hnstream.jit import kernel, prefetch
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import LastGame, ModeRating, Rating
from hnstream.messages.times import convert_to_datetimes
from hnstream.model.features import FIRST_PLAYER_NODE
from hnstream.model.graph import Graph, compute_rating_logits
from hnstream.rating.game_columns import NO_RATING_DELTAS
from hnstream.results.table import PointsTable, Tracks, find_track

RATING_ROW = np.dtype(
    [
        ("rating", "f8"),
        ("sigma", "f8"),  # As of `last_played`.
        ("activity", "f8"),
        ("last_delta", "f8"),
        ("last_stats_delta", "f8"),
        ("last_played", "f8"),
        ("last_game_number", "i8"),  # Below the first game in memory if there is none there.
        ("game_count", "i4"),
        ("season_game_count", "i4"),
        ("player", "i4"),
        ("mode", "i4"),
        ("node", "i4"),
        ("points", "i4"),  # Valid if `is_placed`.
        ("last_points_change", "i4"),
        ("has_last_points_change", "?"),
        ("is_placed", "?"),
        ("is_rated", "?"),  # It has a seed or an active game, and is not an alias.
        ("has_last_played", "?"),
    ]
)
"""One player's rating in one mode. The row for mode 0, across all modes, is their **base row**."""


def read_all_rating_rows(graph: Graph) -> Array:
    """Return a row for each player node. The last game and the points are not valid."""
    nodes = np.arange(FIRST_PLAYER_NODE, len(graph.nodes))
    rows = np.empty(len(nodes), RATING_ROW)
    fill_rating_rows(graph, nodes, NO_RATING_DELTAS, 0, rows)
    return rows


def complete_rating_rows(rows: Array, ledger: Ledger, points: PointsTable) -> None:
    """Add what the graph does not know to `rows`: points, and who is an alias."""
    _fill_points(points.tracks, points.find_modes(ledger.modes.labels), rows)
    if ledger.merges:
        rows["is_rated"] &= ledger.merges.resolve_players(rows["player"]) == rows["player"]


def sort_players_by_rating(rows: Array) -> Array:
    """Return the rated players of `rows`, highest rating first."""
    indexes = np.flatnonzero(rows["is_rated"] & (rows["mode"] == 0))
    order = indexes[np.argsort(-rows["rating"][indexes], kind="stable")]
    return rows["player"][order].astype(np.int64)


def build_ratings(rows: Array, ledger: Ledger, tiers: Mapping[str, int]) -> dict[int, Rating]:
    """Return the rating of each rated player of `rows`, by number."""
    is_base, is_rated = rows["mode"] == 0, rows["is_rated"]
    # This is most of the cost of publishing, so it works a column at a time.
    base = _ColumnLists(rows, is_rated & is_base)
    last_played: list[Any] = convert_to_datetimes(base["last_played"])
    if not all(has_time := base["has_last_played"]):
        last_played = [
            time if has else None for time, has in zip(last_played, has_time, strict=True)
        ]
    game_ids, first_number = ledger.game_ids, ledger.prefix.game_count
    points_changes = base.list_optional("last_points_change", "has_last_points_change")
    changes = base["last_delta"], points_changes, base["last_stats_delta"]
    last_games = [
        LastGame(game_ids[number - first_number], delta, points, stats_delta)
        if number >= first_number
        else None
        for number, delta, points, stats_delta in zip(
            base["last_game_number"], *changes, strict=True
        )
    ]
    leading_fields = base["rating"], base["sigma"], base["game_count"], last_played, last_games
    empty_dicts: Iterator[dict[str, ModeRating]] = iter(dict, None)
    trailing_fields = base["activity"], *base.list_points_and_tiers(tiers)
    base_ratings = map(Rating, *leading_fields, empty_dicts, *trailing_fields, strict=False)
    ratings = dict(zip(base["player"], base_ratings, strict=True))

    if not is_base.all():
        modes, labels = _ColumnLists(rows, is_rated & ~is_base), ledger.modes.labels
        fields = modes["rating"], modes["sigma"], modes["game_count"]
        mode_ratings = map(ModeRating, *fields, *modes.list_points_and_tiers(tiers), strict=True)
        for player, mode, rating in zip(modes["player"], modes["mode"], mode_ratings, strict=True):
            ratings[player].modes[labels[mode]] = rating
    return ratings


class _ColumnLists:
    """The selected records of an array, as a Python list for each field."""

    def __init__(self, records: Array, mask: Array) -> None:
        self._records = records.take(mask.nonzero()[0])

    def __getitem__(self, field: str) -> list[Any]:
        values: list[Any] = self._records[field].tolist()
        return values

    def list_optional(self, field: str, mask_field: str) -> list[Any]:
        """Return None for each record whose `mask_field` is false."""
        values = self[field]
        for index in np.flatnonzero(~self._records[mask_field]).tolist():
            values[index] = None
        return values

    def list_points_and_tiers(self, tiers: Mapping[str, int]) -> tuple[list[Any], list[Any]]:
        """`tiers` must be in ascending order."""
        points = self.list_optional("points", "is_placed")
        if not tiers:
            return points, [None] * len(points)
        indexes = np.searchsorted(list(tiers.values()), self._records["points"], "right")
        return points, np.array([None, *tiers])[indexes * self._records["is_placed"]].tolist()


@kernel
def fill_rating_rows(
    graph: Graph, nodes: Array, rating_deltas: Array, first_game_number: int, rows: Array
) -> None:
    for index in range(len(nodes)):
        prefetch(graph.nodes, nodes[min(index + 8, len(nodes) - 1)])
        node, row = graph.nodes[nodes[index]], rows[index]
        base_index = graph.base_nodes[node.player]
        base = graph.nodes[base_index]
        mean = compute_rating_logits(graph.nodes, base_index)
        mean += node.mean + node.quit_offset if node.mode else 0.0
        variance = base.variance + base.group_variance + (node.variance if node.mode else 0.0)
        row.rating = BASE_RATING + POINTS_PER_LOGIT * mean
        row.sigma = POINTS_PER_LOGIT * math.sqrt(variance)
        row.activity = base.activity
        row.last_game_number = first_game_number + base.last_game
        row.last_delta = row.last_stats_delta = 0.0
        row.last_points_change, row.has_last_points_change = 0, False
        if base.last_participant < len(rating_deltas):
            last = rating_deltas[base.last_participant]
            row.last_delta, row.last_stats_delta = last.delta, last.stats_delta
            row.last_points_change = last.points_change
            row.has_last_points_change = last.has_points_change
        row.is_rated = node.game_count > 0 or node.is_seeded
        row.last_played, row.has_last_played = node.last_played, node.has_last_played
        row.game_count, row.season_game_count = node.game_count, node.season_game_count
        row.player, row.mode, row.node = node.player, node.mode, nodes[index]


@kernel
def _fill_points(tracks: Tracks, table_modes: Array, rows: Array) -> None:
    for row in rows:
        track = tracks.records[find_track(tracks, row.player, table_modes[row.mode])]
        row.points, row.is_placed = track.points, track.is_placed
