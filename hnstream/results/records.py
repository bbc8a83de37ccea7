"""Results as users see them, over HTTP, in Kafka and from `Rater`. See docs/ranked.md."""

import math
from collections.abc import Sequence
from itertools import count, islice
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from hnstream.arrays import Array
from hnstream.history.registries import StoredId, format_player_id
from hnstream.messages.times import format_time
from hnstream.results.block import ResultBlock, ResultKind

ResultType = Literal[
    "rated", "corrected", "voided", "unvoided", "adjusted", "merged", "unmerged", "season"
]


class PlayerResult(Struct, omit_defaults=True, gc=False):
    player: str
    rating: float
    rating_change: float
    points: int | None
    """In the result's mode, if it has one."""
    points_change: int | None
    main_points: int | UnsetType | None = UNSET
    """Across all modes. Only a result with a mode has this and `main_points_change`."""
    main_points_change: int | UnsetType | None = UNSET
    quit: bool = False
    stats_change: float = 0.0
    """The part of `rating_change` that came from statistics."""


class TeamResult(Struct, gc=False):
    rank: int | float | None
    win: float | None
    players: list[PlayerResult]


class Result(Struct, omit_defaults=True, gc=False):
    sequence: int
    type: ResultType
    game: str | None
    revision: int | None
    time: str
    mode: str | None
    teams: list[TeamResult]
    adjustment: str | None = None
    season: str | None = None


def format_results(block: ResultBlock, stored_ids: Sequence[StoredId]) -> list[Result]:
    """An erased player's id is `erased:N`. Any thread may call this."""
    players = iter(_format_entries(block, stored_ids))
    ranks = map(_format_rank, block.teams["rank"].tolist())
    wins = _round_values(block.teams["win"], 4)
    teams = (
        TeamResult(rank, win if is_predicted else None, list(islice(players, entry_count)))
        for rank, win, is_predicted, entry_count in zip(
            ranks, wins, block.teams["win"] > 0, block.teams["entry_count"].tolist(), strict=True
        )
    )
    rows, results = block.results[["kind", "time", "revision", "team_count"]].tolist(), []
    for sequence, subject, mode, (number, time, revision, team_count) in zip(
        count(block.first_sequence), block.subjects, block.modes, rows, strict=False
    ):
        kind, name = _KINDS[number]
        result = Result(
            sequence,
            name,
            None,
            None,
            format_time(time),
            mode or None,
            [*islice(teams, team_count)],
        )
        if kind.has_game:
            result.game, result.revision = subject, revision
        elif kind is ResultKind.SEASON:
            result.season = subject
        else:
            result.adjustment = subject or None
        results.append(result)
    return results


_KINDS: list[tuple[ResultKind, Any]] = [(kind, kind.name.lower()) for kind in ResultKind]


def _format_entries(block: ResultBlock, stored_ids: Sequence[StoredId]) -> list[PlayerResult]:
    entries = block.entries
    has_mode = np.array(list(map(bool, block.modes)), bool).repeat(block.count_entries())
    players = list(
        map(
            PlayerResult,
            [format_player_id(stored_ids, player) for player in entries["player"].tolist()],
            _round_values(entries["rating"], 2),
            _round_values(entries["rating_change"], 2),
            *_format_points(block.main_changes),
            strict=True,
        )
    )
    mode_points = _format_points(block.mode_changes[has_mode])
    for index, points, change in zip(np.flatnonzero(has_mode).tolist(), *mode_points, strict=True):
        player = players[index]
        player.main_points, player.main_points_change = player.points, player.points_change
        player.points, player.points_change = points, change
    indexes = np.flatnonzero(entries["stats_change"])
    stats_changes = _round_values(entries["stats_change"][indexes], 2)
    for index, stats_change in zip(indexes.tolist(), stats_changes, strict=True):
        players[index].stats_change = stats_change
    for index in np.flatnonzero(entries["has_quit"]).tolist():
        players[index].quit = True
    for index in np.flatnonzero(entries["is_anonymous"]).tolist():
        players[index].player = f"anonymous:{entries['player'][index]}"
    return players


def _format_points(changes: Array) -> tuple[list[int | None], list[int | None]]:
    """Before placement there are no points, and only an adjustment is a change."""
    points, deltas = changes["points"].astype(object), changes["change"].astype(object)
    points[~changes["is_placed"]] = None
    deltas[~changes["is_placed"] & (changes["change"] == 0)] = None
    return points.tolist(), deltas.tolist()


def _format_rank(rank: float) -> float | None:
    """A fractional rank gets the fewest digits that distinguish it from any other stored rank."""
    if rank.is_integer():
        return int(rank)
    return None if math.isnan(rank) else float(str(np.float32(rank)))


def _round_values(values: Array, decimals: int) -> list[float]:
    rounded: list[float] = (values.astype(float).round(decimals) + 0.0).tolist()  # No -0.0.
    return rounded
