"""Allocate nodes for new players and modes, and apply seeds.

Nodes are allocated in order of arrival, for inactive games too. A solve first copies the layout of
the pool's nodes, so a node keeps its index even if a merge changes whose games are whose.
"""

from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.model.features import MAX_NODES_PER_PARTICIPANT
from hnstream.model.graph import (
    PREFETCH_DEPTH,
    Graph,
    find_mode_node,
    get_participant_range,
    prefetch_game,
    reset_to_prior,
)
from hnstream.model.settings import KernelParameters

_MIN_SEED_SIGMA_POINTS = 0.1
# A seed has no activity value, so assume that of a regular player.
_SEED_ACTIVITY = 10


@kernel
def allocate_nodes(
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    seeds: Array,
    first_game_number: int,
    node_count: int,
    game_index: int,
    seed_index: int,
) -> tuple[int, int, int]:
    """Process games and seeds in order of arrival until they end or `graph.nodes` is full.

    Returns the new `node_count`, `game_index` and `seed_index`, from which to resume.
    """
    while True:
        game_number = first_game_number + game_index
        if seed_index < len(seeds) and seeds[seed_index].next_game_number <= game_number:
            if node_count == len(graph.nodes):
                break
            seed = seeds[seed_index]
            node_count = _ensure_base_node(graph, parameters, node_count, seed.player)
            if not seed.is_repeat:
                _apply_seed(graph, parameters, seed)
            seed_index += 1
            continue
        if game_index == len(history.games):
            break
        start, stop = get_participant_range(history, history.games[game_index])
        if node_count + MAX_NODES_PER_PARTICIPANT * (stop - start) > len(graph.nodes):
            break
        mode = history.games[game_index].mode if parameters.has_mode_nodes else 0
        for distance in range(1, PREFETCH_DEPTH if mode else 0):
            upcoming_index = min(game_index + distance, len(history.games) - 1)
            prefetch_game(graph, history, upcoming_index, distance)
        for participant in history.participants[start:stop]:
            node_count = _ensure_nodes(graph, parameters, node_count, participant.player, mode)
        game_index += 1
    return node_count, game_index, seed_index


@kernel
def allocate_listed_nodes(
    graph: Graph, parameters: KernelParameters, players: Array, modes: Array, node_count: int
) -> int:
    """Give each of `players` their base node and the node of their mode. Return `node_count`."""
    for index in range(len(players)):
        node_count = _ensure_nodes(graph, parameters, node_count, players[index], modes[index])
    return node_count


@inline_kernel
def _ensure_nodes(
    graph: Graph, parameters: KernelParameters, node_count: int, player: int, mode: int
) -> int:
    """Return the new `node_count`."""
    node_count = _ensure_base_node(graph, parameters, node_count, player)
    base_node = graph.base_nodes[player]
    if not mode or find_mode_node(graph.nodes, base_node, mode):
        return node_count
    _initialise_node(graph, parameters, node_count, player, mode)
    graph.nodes[node_count].next_mode_node = graph.nodes[base_node].next_mode_node
    graph.nodes[base_node].next_mode_node = node_count
    return node_count + 1


@inline_kernel
def _ensure_base_node(
    graph: Graph, parameters: KernelParameters, node_count: int, player: int
) -> int:
    """Return the new `node_count`."""
    if graph.base_nodes[player]:
        return node_count
    graph.base_nodes[player] = node_count
    _initialise_node(graph, parameters, node_count, player, 0)
    return node_count + 1


@inline_kernel
def _initialise_node(
    graph: Graph, parameters: KernelParameters, index: int, player: int, mode: int
) -> None:
    node = graph.nodes[index]
    node.player, node.mode, node.is_base = player, mode, not mode
    node.last_game, node.seed_time = -1, -np.inf
    reset_to_prior(graph.nodes, index, parameters)


@inline_kernel
def _apply_seed(graph: Graph, parameters: KernelParameters, seed: Any) -> None:
    """Make `seed` the prior of its player. If they have played, the next solve applies it."""
    base_node = graph.base_nodes[seed.player]
    node = graph.nodes[base_node]
    if node.last_game >= 0:
        return
    variance = (max(seed.sigma, _MIN_SEED_SIGMA_POINTS) / POINTS_PER_LOGIT) ** 2
    seed_time = seed.time if seed.has_time else -np.inf
    # A prior from later compacted games cannot be combined with the seed: the more precise stays.
    if node.prior_time > max(node.seed_time, seed_time) and 0 < node.prior_variance < variance:
        return
    node.prior_mean = (seed.rating - BASE_RATING) / POINTS_PER_LOGIT
    node.prior_variance = variance
    node.prior_time = node.seed_time = seed_time
    node.has_seed_prior = parameters.is_robust
    node.is_seeded, node.has_last_played, node.last_played = True, seed.has_time, seed.time
    node.game_count = node.season_game_count = seed.game_count
    node.activity = min(seed.game_count, _SEED_ACTIVITY)
    reset_to_prior(graph.nodes, base_node, parameters)
