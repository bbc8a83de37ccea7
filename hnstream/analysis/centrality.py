"""Rank players and games by centrality, using diffusion on a pool's hb-graph.

Each player is a vertex, and each active game is an hb-edge of its participants.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hnstream.analysis.hbgraphs import DEFAULT_EXCHANGE_COUNT, DiffusionResult, HbGraph
from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.history.ledger import Ledger
from hnstream.messages.schema import PRESEASON_NAME
from hnstream.rating.pool import Pool

type Facet = Literal["mode", "season"]

_MIN_COMPONENT_TOTAL = 1e-300


class CentralityRanking(Struct):
    """The most central players and games. `hnstream central --json` prints these fields."""

    facet: Facet | None
    name: str | None
    """The name of the mode or season."""
    players: dict[str, float]
    """By id and highest first, centrality as a multiple of the mean, as for `games`."""
    games: dict[str, float]


def central(
    pool: Pool,
    by: Facet | None = None,
    limit: int = 10,
    exchange_count: int = DEFAULT_EXCHANGE_COUNT,
) -> Iterator[CentralityRanking]:
    """Yield one ranking over all active games or, with `by`, one for each mode or season.

    A ranking has at most `limit` players and `limit` games. One with no games is omitted.
    """
    ledger = pool.ledger
    history, players = ledger.merges.resolve_history(ledger.history), ledger.players
    incidence = _build_incidence_matrix(history, len(players))
    weights = history.games["weight"] * ledger.active_mask
    for name, game_mask in _partition_games(ledger, by):
        game_indexes = np.flatnonzero(game_mask & (weights > 0))
        if not len(game_indexes):
            continue
        graph = HbGraph(incidence[:, game_indexes], weights[game_indexes])
        centrality = _normalise_by_component(graph, graph.diffuse(exchange_count))
        top_players = {
            players.format_id(player): value
            for player, value in _select_highest(centrality.vertices, limit).items()
        }
        top_games = {
            ledger.game_ids[game_indexes[edge]]: value
            for edge, value in _select_highest(centrality.edges, limit).items()
        }
        yield CentralityRanking(by, name, top_players, top_games)


def _build_incidence_matrix(history: History, player_count: int) -> sparse.csc_array:
    """A player's multiplicity in a game is their weight divided by that game's full weight."""
    games, teams, participants, *_ = history
    offsets = np.append(teams["first_participant"][games["first_team"]], len(participants))
    full_weights = np.maximum(np.maximum.reduceat(participants["weight"], offsets[:-1]), 1)
    multiplicities = participants["weight"] / np.repeat(full_weights, np.diff(offsets))
    return sparse.csc_array(
        (multiplicities, participants["player"].copy(), offsets), shape=(player_count, len(games))
    )


def _partition_games(ledger: Ledger, by: Facet | None) -> Iterator[tuple[str | None, Array]]:
    """Yield the name of each mode or season, with a mask of its games."""
    games = ledger.history.games
    if by == "mode":
        mode_numbers = ledger.modes.numbers
        for name, mode in mode_numbers.items():
            if mode:
                yield name, games["mode"] == mode
    elif by == "season":
        start_times = {PRESEASON_NAME: -math.inf} | ledger.seasons
        intervals = pairwise([*start_times.values(), math.inf])
        for name, (start_time, end_time) in zip(start_times, intervals, strict=True):
            yield name, (start_time <= games["time"]) & (games["time"] < end_time)
    else:
        yield None, np.ones(len(games), bool)


def _normalise_by_component(graph: HbGraph, diffusion: DiffusionResult) -> DiffusionResult:
    """Divide each value by the mean of its connected component.

    Diffusion conserves each component's total, so an isolated game would otherwise rank first.
    """
    is_incident = graph.incidence > 0
    bipartite_adjacency = sparse.block_array([[None, is_incident], [is_incident.T, None]])
    _, components = connected_components(bipartite_adjacency)
    vertex_components, edge_components = np.split(components, [len(diffusion.vertices)])
    return DiffusionResult(
        vertices=_divide_by_component_mean(diffusion.vertices, vertex_components),
        edges=_divide_by_component_mean(diffusion.edges, edge_components),
    )


def _divide_by_component_mean(values: Array, components: Array) -> Array:
    sizes = np.bincount(components)
    totals = np.bincount(components, values).clip(_MIN_COMPONENT_TOTAL)
    normalised: Array = values * sizes[components] / totals[components]
    return normalised


def _select_highest(values: Array, limit: int) -> dict[int, float]:
    """Return at most `limit` non-zero `values` by index, highest first."""
    indexes = np.argsort(-values, kind="stable")[: min(limit, np.count_nonzero(values))]
    return dict(zip(indexes.tolist(), values[indexes].tolist(), strict=True))
