"""The nodes of the hypernode graph: the Gaussian estimate and the counters of each.

`features` defines the order of the nodes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.matchmaking import formulas
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.messages import limits
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.model.features import (
    EXPERIENCE_BASIS,
    EXPERIENCE_CURVE_COUNT,
    FIRST_BOT_NODE,
    FIRST_EXPERIENCE_NODE,
    FIRST_PLAYER_NODE,
    MAX_ENTRIES_PER_PARTICIPANT,
    ROLE_NODE_OFFSET,
    SEED_SCALE_NODE,
    TEAM_SIZE_NODE,
)
from hnstream.model.settings import KernelParameters, Settings

PREFETCH_DEPTH = 6
"""A pass prefetches the nodes of games that are fewer than this many ahead."""

ROLE_PRIOR_VARIANCE = 0.05
"""`role_priors` narrows it for a role whose players have no other."""

_SHARED_PRIOR_VARIANCE = 0.1
_DEFAULT_PRIOR_VARIANCE = Settings().to_kernel_parameters().prior_variance

NODE = np.dtype(
    [
        ("mean", "f8"),
        ("variance", "f8"),
        ("variance_time", "f8"),  # `variance` includes drift up to this time.
        ("negative_gradient", "f8"),  # This and the next accumulate until an update is applied.
        ("precision_delta", "f8"),
        ("last_played", "f8"),
        ("seed_time", "f8"),  # Earlier games are already in the seed, and do not update the node.
        ("prior_time", "f8"),
        ("prior_mean", "f4"),
        ("prior_variance", "f4"),  # 0 unless a seed or a compaction has set the node's prior.
        ("activity", "f4"),
        ("group_variance", "f4"),  # See group_variance.py.
        ("quit_offset", "f4"),  # See quits.py.
        ("game_count", "i4"),
        ("season_game_count", "i4"),
        ("last_game", "i4"),  # An index, or -1 for none.
        ("last_participant", "i4"),
        ("player", "i4"),
        ("next_mode_node", "i4"),  # Links a base node and its mode nodes. 0 ends the list.
        ("mode", "u1"),
        ("is_base", "?"),  # A player's base node. No other node drifts.
        ("is_seeded", "?"),
        ("has_seed_prior", "?"),  # The prior is a seed as it was sent. See seeds.py.
        ("has_last_played", "?"),  # `last_played` is from a game, or a seed with a time.
    ],
    align=True,
)
LEVEL = np.dtype(
    [
        ("lobby", "f8"),
        ("team", "f8"),
        ("knowledge", "f8"),
        ("time", "f8"),  # `knowledge` includes drift up to this time.
        ("distrust", "f8"),  # From 0 to 1. Only a solve changes it.
        ("prior_distrust", "f8"),  # What it was when a compaction set the node's prior.
    ]
)
"""What the statistics say of one player or role. See levels.py."""
STATISTIC_WEIGHT = np.dtype(
    [
        ("lobby", "f8"),  # This and the next are logits per unit of level in that scope.
        ("team", "f8"),
        ("explained_variance", "f8"),  # Its part of the variance of skill that levels explain.
        ("noise_variance", "f8"),  # That part, times the pool's `noise_ratio`.
        ("effect", "f8"),  # The logits for a level one standard deviation above other players'.
    ]
)

_compute_drift_variance = inline_kernel(formulas.compute_drift_variance)


class Graph(NamedTuple):
    nodes: Array
    base_nodes: Array
    """By player, the index of their base node, or 0 before their first game or seed."""
    margin_statistics: Array
    """By mode. See outcomes.py."""
    levels: Array
    """A `LEVEL` record by node. It is empty until some statistic has a weight."""
    statistic_weights: Array
    """By statistic number. Only a solve changes them."""
    season_starts: Array


def create_statistic_weights() -> Array:
    return np.zeros(limits.MAX_STATISTICS + 1, STATISTIC_WEIGHT)


@kernel
def reset_to_priors(nodes: Array, parameters: KernelParameters) -> None:
    for index in range(len(nodes)):
        reset_to_prior(nodes, index, parameters)


@inline_kernel
def reset_to_prior(nodes: Array, index: int, parameters: KernelParameters) -> None:
    node = nodes[index]
    node.mean, node.quit_offset, node.variance_time = 0.0, 0.0, -np.inf
    if node.prior_variance:
        node.mean, node.variance = node.prior_mean, get_prior_variance(node, parameters)
        node.variance_time = node.prior_time
        if node.has_seed_prior:
            node.mean *= nodes[SEED_SCALE_NODE].mean
    elif index == SEED_SCALE_NODE:
        node.mean = node.variance = 1.0
    elif index == TEAM_SIZE_NODE:
        node.mean = parameters.team_size_prior_mean
        node.variance = parameters.team_size_prior_variance
    elif index <= ROLE_NODE_OFFSET:
        node.variance = _SHARED_PRIOR_VARIANCE
    elif index < FIRST_BOT_NODE:
        node.variance = ROLE_PRIOR_VARIANCE
    elif index < FIRST_PLAYER_NODE:
        node.variance = parameters.bot_prior_variance
    else:
        node.variance = get_prior_variance(node, parameters)


@inline_kernel
def get_prior_variance(node: Any, parameters: KernelParameters) -> float:
    default = parameters.mode_prior_variance if node.mode else parameters.prior_variance
    variance: float = node.prior_variance or default
    if not node.has_seed_prior:
        return variance
    # A seed's sigma assumes the default spread. The less certain it is, the more it widens with the
    # pool's own spread, and it is never less certain than a newcomer.
    exponent = min(math.sqrt(variance / _DEFAULT_PRIOR_VARIANCE), 1.0)
    widening: float = max(default / _DEFAULT_PRIOR_VARIANCE, 1.0) ** exponent
    return min(variance * widening, default)


def list_player_nodes(graph: Graph, players: Array, max_nodes_per_player: int) -> Array:
    """Return each player's base node followed by their mode nodes, skipping players with none."""
    nodes = np.empty(len(players) * max_nodes_per_player, np.int64)
    return nodes[: _fill_player_nodes(graph, players.astype(np.int64), nodes)]


@kernel
def _fill_player_nodes(graph: Graph, players: Array, nodes: Array) -> int:
    node_count = 0
    for player in players:
        index = graph.base_nodes[player] if player < len(graph.base_nodes) else 0
        while index:
            nodes[node_count] = index
            node_count += 1
            index = graph.nodes[index].next_mode_node
    return node_count


def list_touched_nodes(graph: Graph, history: History, seeded_players: Array) -> Array:
    """Return each existing node that these games and seeds can change, with repeats."""
    common_count = ROLE_NODE_OFFSET + 1
    max_count = MAX_ENTRIES_PER_PARTICIPANT * len(history.participants) + len(history.bots)
    nodes = np.arange(common_count + max_count + len(seeded_players))
    players = seeded_players.astype(np.int64)
    return nodes[: _fill_touched_nodes(graph, history, players, nodes, common_count)]


@kernel
def _fill_touched_nodes(
    graph: Graph, history: History, seeded_players: Array, nodes: Array, node_count: int
) -> int:
    """A missing node is listed as 0, which is a shared node."""
    for player in seeded_players:
        nodes[node_count] = graph.base_nodes[player] if player < len(graph.base_nodes) else 0
        node_count += 1
    for bot in history.bots:
        nodes[node_count] = FIRST_BOT_NODE + bot.number
        node_count += 1
    for participant in history.participants:
        if participant.role:
            nodes[node_count] = ROLE_NODE_OFFSET + participant.role
            node_count += 1
    for game in history.games:
        for index in range(*get_participant_range(history, game)):
            player = history.participants[index].player
            base_node = graph.base_nodes[player] if player < len(graph.base_nodes) else 0
            nodes[node_count] = base_node
            node_count += 1
            if game.mode:
                nodes[node_count] = find_mode_node(graph.nodes, base_node, game.mode)
                node_count += 1
    return node_count


@kernel
def shift_last_game_indexes(nodes: Array, game_count: int, participant_count: int) -> None:
    """Adjust the nodes' indexes into a history that has lost a prefix of this size."""
    for node in nodes:
        node.last_game = max(node.last_game - game_count, -1)
        node.last_participant = max(node.last_participant - participant_count, 0)


@inline_kernel
def get_participant_range(history: History, game: Any) -> tuple[int, int]:
    last_team = history.teams[game.first_team + game.team_count - 1]
    stop = last_team.first_participant + last_team.participant_count
    return history.teams[game.first_team].first_participant, stop


@inline_kernel
def get_team_slice(game: Any) -> slice:
    return slice(game.first_team, game.first_team + game.team_count)


@inline_kernel
def get_participant_slice(team: Any) -> slice:
    return slice(team.first_participant, team.first_participant + team.participant_count)


@inline_kernel
def find_mode_node(nodes: Array, base_node: int, mode: int) -> int:
    """Return the index of the player's node for `mode`, or 0 if they have none."""
    index: int = nodes[base_node].next_mode_node
    while index and nodes[index].mode != mode:
        index = nodes[index].next_mode_node
    return index


@inline_kernel
def get_experience_basis(node: Any, curve: int) -> float:
    """A seed is a complete rating, so the basis is 0 for a seeded player."""
    if node.is_seeded:
        return 0.0
    return float(EXPERIENCE_BASIS[min(node.game_count, len(EXPERIENCE_BASIS) - 1), curve])


@inline_kernel
def compute_rating_logits(nodes: Array, base_node: int) -> float:
    """Return the base node's mean plus its quit offset and the experience terms."""
    rating: float = nodes[base_node].mean + nodes[base_node].quit_offset
    for curve in range(EXPERIENCE_CURVE_COUNT):
        weight = nodes[FIRST_EXPERIENCE_NODE + curve].mean
        rating += weight * get_experience_basis(nodes[base_node], curve)
    return rating


@kernel
def read_ratings(graph: Graph, players: Array, ratings: Array) -> None:
    """Fill in each player's rating across modes, in points. It is 1500 if they have no node."""
    for index in range(len(players)):
        node = graph.base_nodes[players[index]] if players[index] < len(graph.base_nodes) else 0
        logits = compute_rating_logits(graph.nodes, node) if node else 0.0
        ratings[index] = BASE_RATING + POINTS_PER_LOGIT * logits


@inline_kernel
def count_season_starts(season_starts: Array, start_time: float, end_time: float) -> int:
    """Count the seasons that start after `start_time`, and no later than `end_time`."""
    if not len(season_starts) or season_starts[-1] <= start_time:
        return 0
    first = np.searchsorted(season_starts, start_time, "right")
    return max(int(np.searchsorted(season_starts, end_time, "right") - first), 0)


@inline_kernel
def compute_drift_between(
    parameters: KernelParameters, season_starts: Array, start_time: float, end_time: float
) -> float:
    """Return the variance that a base node gains between games at these two times."""
    if start_time == -np.inf:
        return 0.0
    return _compute_drift_variance(
        parameters.daily_drift_variance,
        (end_time - start_time) / SECONDS_PER_DAY,
        parameters.season_variance,
        count_season_starts(season_starts, start_time, end_time),
        parameters.prior_variance,
    )


@inline_kernel
def add_drift(node: Any, parameters: KernelParameters, season_starts: Array, time: float) -> None:
    """Advance a base node's variance to `time`. Other nodes do not drift."""
    if node.is_base and time > node.variance_time:
        node.variance += compute_drift_between(parameters, season_starts, node.variance_time, time)
        node.variance_time = time


@inline_kernel
def prefetch_upcoming_games(graph: Graph, history: History, order: Array, position: int) -> None:
    """Prefetch for the games that follow `order[position]`."""
    for distance in range(1, PREFETCH_DEPTH):
        prefetch_game(graph, history, order[min(position + distance, len(order) - 1)], distance)


@inline_kernel
def prefetch_game(graph: Graph, history: History, game_index: int, distance: int) -> None:
    """Prefetch one load of the chain from a player to their base node and on to each mode node.

    Each load depends on the previous one, so a nearer game (a smaller `distance`) gets a later one.
    """
    game, link_count = history.games[game_index], PREFETCH_DEPTH - 2 - distance
    if link_count > 0 and not game.mode:
        return
    for participant in range(*get_participant_range(history, game)):
        if link_count < 0:
            prefetch(graph.base_nodes, history.participants[participant].player)
            continue
        index = graph.base_nodes[history.participants[participant].player]
        for _ in range(link_count):
            node = graph.nodes[index]
            index = index if node.mode == game.mode else node.next_mode_node
        prefetch(graph.nodes, index)
