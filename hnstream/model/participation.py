"""How much each participant takes part in a game, and the player counters that a game advances.

A participant's **share** is their weight divided by their team's full weight, and a team's **size**
is the sum of its shares. A bot has a share of 1.
"""

from typing import Any

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel
from hnstream.matchmaking import formulas
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.model.graph import (
    Graph,
    count_season_starts,
    find_mode_node,
    get_participant_range,
    get_participant_slice,
    get_team_slice,
)
from hnstream.model.settings import KernelParameters

_decay_activity = inline_kernel(formulas.decay_activity)


@inline_kernel
def can_update_node(game: Any, node: Any) -> bool:
    """Return False for a game of weight 0, or one that the node's seed already includes."""
    return bool(game.weight > 0 and game.time >= node.seed_time)


@inline_kernel
def is_rated(parameters: KernelParameters, game: Any, participant: Any, node: Any) -> bool:
    """Return whether the game affects this participant's rating and counters."""
    is_penalised = participant.has_quit and parameters.penalises_quitting
    return can_update_node(game, node) and bool(participant.weight > 0 or is_penalised)


@inline_kernel
def compute_full_weight(participants: Array, game_full_weight: float) -> float:
    """Return the weight of a player who was in this team for the whole game.

    A team whose largest weight is at most the default of 1 uses fractions, whatever the others use.
    """
    return 1.0 if find_max_weight(participants) <= 1 else game_full_weight


@inline_kernel
def compute_team_size(team: Any, participants: Array, full_weight: float) -> float:
    total_weight = 0.0
    for participant in participants:
        total_weight += participant.weight
    return float(total_weight / full_weight + team.bot_count)


@inline_kernel
def compute_game_size(
    parameters: KernelParameters, history: History, game: Any
) -> tuple[float, float]:
    """Return the game's full weight, and the mean size of its teams.

    The full weight is the largest weight and at least 1, so that weights may be in minutes.
    """
    start, stop = get_participant_range(history, game)
    game_full_weight, total_size = 1.0, 0.0
    if not parameters.sums_skills:
        game_full_weight = max(find_max_weight(history.participants[start:stop]), 1.0)
    for team in history.teams[get_team_slice(game)]:
        participants = history.participants[get_participant_slice(team)]
        full_weight = compute_full_weight(participants, game_full_weight)
        total_size += compute_team_size(team, participants, full_weight)
    return game_full_weight, total_size / game.team_count


@inline_kernel
def find_max_weight(participants: Array) -> float:
    max_weight = 0.0
    for participant in participants:
        max_weight = max(max_weight, participant.weight)
    return max_weight


@inline_kernel
def compute_activity(node: Any, time: float) -> float:
    """Return the node's activity, decayed from its last game to `time`."""
    idle_days = node.has_last_played * max(time - node.last_played, 0.0) / SECONDS_PER_DAY
    return _decay_activity(node.activity, idle_days)


@inline_kernel
def update_player_counters(
    graph: Graph, parameters: KernelParameters, history: History, game_index: int
) -> None:
    game = history.games[game_index]
    for index in range(*get_participant_range(history, game)):
        base_node = graph.base_nodes[history.participants[index].player]
        node = graph.nodes[base_node]
        if is_rated(parameters, game, history.participants[index], node):
            node.activity = compute_activity(node, game.time) + 1
            if node.last_game < 0 or game.time >= node.last_played:
                node.last_game, node.last_participant = game_index, index
            _count_game(node, game.time, graph.season_starts)
            if game.mode and parameters.has_mode_nodes:
                mode_node = find_mode_node(graph.nodes, base_node, game.mode)
                _count_game(graph.nodes[mode_node], game.time, graph.season_starts)


@inline_kernel
def _count_game(node: Any, time: float, season_starts: Array) -> None:
    if not node.has_last_played:
        node.has_last_played, node.last_played = True, time
    if count_season_starts(season_starts, node.last_played, time):
        node.season_game_count = 0
        node.last_played = time
    # A late game from an earlier season does not count towards the current one.
    node.season_game_count += not count_season_starts(season_starts, time, node.last_played)
    node.last_played = max(node.last_played, time)
    node.game_count += 1
