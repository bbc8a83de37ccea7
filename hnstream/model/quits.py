"""Charge each quitter a full loss, without disturbing the skills in the graph.

The graph rates every game as it was played. The rest of a quitter's penalty goes into their nodes'
**quit offsets**, which count in ratings and predictions but not in any update. In the notation of
`filtering`, a quitter's offset changes by

    v' (1.15 k_full g_defeat - k g)

where k_full and g_defeat are what k and g would have been had they played in full and finished
last. Later games shrink an offset by v' / v, the rate at which the filter forgets any result.

Teammates who stayed receive the opposite gradient or, if there are none, everyone who stayed does.
That compensation is bounded, so that friends who quit cannot boost a player. After a solve, what it
left unpaid is spread over all players, which keeps the population's mean in place.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.matchmaking import formulas
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.model.estimates import compute_gain
from hnstream.model.features import TEAM_SIZE_NODE
from hnstream.model.gradient import GradientMatrix, compute_contrast_scale, get_row_slice
from hnstream.model.graph import (
    Graph,
    add_drift,
    find_mode_node,
    get_participant_range,
    get_participant_slice,
)
from hnstream.model.loss import compute_defeat_gradient
from hnstream.model.participation import (
    can_update_node,
    compute_full_weight,
    compute_game_size,
    compute_team_size,
)
from hnstream.model.settings import KernelParameters

# The filter only approximates what a loss costs after a solve, and quitting must never be cheaper.
_PENALTY_LOSSES = 1.15
_MAX_OFFSET_LOGITS = 50 / POINTS_PER_LOGIT
_MIN_OFFSET_LOGITS = -800 / POINTS_PER_LOGIT
_MAX_PENALTIES_PER_STAYER = 2
# Within either of these nothing is spread, so a few quitters move nobody outside their games.
_TOLERATED_MEAN_OFFSET_LOGITS = 3 / POINTS_PER_LOGIT
_TOLERATED_TOTAL_OFFSET_LOGITS = 150 / POINTS_PER_LOGIT

_compute_team_scale = inline_kernel(formulas.compute_team_scale)


@kernel
def apply_quit_penalties(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    edges: Array,
    estimates: Array,
    is_solved: bool,
) -> None:
    """Update the quit offsets for `edges`, which the filter has just applied as one update."""
    for edge in edges:
        if edge.has_quitter:
            rows, row_estimates = matrix.rows[get_row_slice(edge)], estimates[get_row_slice(edge)]
            game = history.games[edge.game]
            _transfer_penalties(graph, parameters, history, game, rows, row_estimates, is_solved)
    # Clamping comes last, so that the order of `edges` has no effect.
    for edge in edges:
        game = history.games[edge.game]
        start, stop = get_participant_range(history, game)
        for participant in history.participants[start : stop if edge.has_quitter else start]:
            for index in _get_node_indexes(graph, game, participant):
                node = graph.nodes[index]
                node.quit_offset = min(
                    max(node.quit_offset, _MIN_OFFSET_LOGITS), _MAX_OFFSET_LOGITS
                )


def centre_quit_offsets(nodes: Array) -> float:
    """Shift the offsets of all who have played so that their mean is near 0. Return the shift."""
    if not nodes["quit_offset"].any():
        return 0.0
    has_played = nodes["is_base"] & (nodes["last_game"] >= 0)
    mean_offset = float(nodes["quit_offset"][has_played].mean(dtype=float))
    tolerance = max(
        _TOLERATED_MEAN_OFFSET_LOGITS, _TOLERATED_TOTAL_OFFSET_LOGITS / has_played.sum()
    )
    shift = min(max(mean_offset, -tolerance), tolerance) - mean_offset
    nodes["quit_offset"][has_played] += shift
    return shift


@inline_kernel
def _transfer_penalties(
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    game: Any,
    rows: Array,
    estimates: Array,
    is_solved: bool,
) -> None:
    game_size = compute_game_size(parameters, history, game)
    unpaid_gradient, unpaid_count = 0.0, 0
    for index in range(game.team_count):
        team = history.teams[game.first_team + index]
        participants = history.participants[get_participant_slice(team)]
        gradient, quitter_count = _penalise_quitters(
            graph,
            parameters,
            game,
            game_size,
            team,
            participants,
            rows[index],
            estimates[index],
            is_solved,
        )
        if not _compensate_stayers(graph, game, participants, gradient, quitter_count):
            unpaid_gradient, unpaid_count = unpaid_gradient + gradient, unpaid_count + quitter_count
    start, stop = get_participant_range(history, game)
    _compensate_stayers(
        graph, game, history.participants[start:stop], unpaid_gradient, unpaid_count
    )


@inline_kernel
def _penalise_quitters(
    graph: Graph,
    parameters: KernelParameters,
    game: Any,
    game_size: tuple[float, float],
    team: Any,
    participants: Array,
    row: Any,
    estimate: Any,
    is_solved: bool,
) -> tuple[float, int]:
    """Return the total gradient that was applied to one team's quitters, and their count."""
    game_full_weight, mean_team_size = game_size
    full_weight = compute_full_weight(participants, game_full_weight)
    size = compute_team_size(team, participants, full_weight)
    full_size, mean_skill_change = _restore_quitters(graph, game, team, participants, full_weight)
    full_mean_size = mean_team_size + (full_size - size) / game.team_count
    full_difference = estimate.difference + math.sqrt(full_mean_size) * mean_skill_change
    full_difference += graph.nodes[TEAM_SIZE_NODE].mean * math.log(full_size / size)

    full_coefficient = _compute_team_scale(full_size, full_mean_size)
    total_gradient, quitter_count = 0.0, 0
    for participant in participants:
        node = graph.nodes[graph.base_nodes[participant.player]]
        if not (participant.has_quit and can_update_node(game, node)):
            continue
        add_drift(node, parameters, graph.season_starts, game.time)
        share = participant.weight / full_weight
        difference, variance = full_difference, estimate.difference_variance
        if is_solved:  # Solved means include the result, also of the part that the quitter missed.
            result_effect = min(variance, 2 * node.variance) * estimate.strength_gradient
            difference, variance = difference - (1 - share) * result_effect, 0.0
        row_change = compute_defeat_gradient(parameters, row, difference, variance)
        row_change -= estimate.negative_gradient
        defeat = estimate.strength_gradient + compute_contrast_scale(game.team_count) * row_change
        full_gain = compute_gain(node, full_coefficient, estimate)
        # The rest of the game would have lowered v' further.
        missed_precision = (
            (1 - share**2) * full_gain * full_coefficient * estimate.strength_curvature
        )
        full_gain /= 1 + node.variance * missed_precision
        gain = compute_gain(node, share * _compute_team_scale(size, mean_team_size), estimate)
        gradient = min(
            _PENALTY_LOSSES * full_gain * defeat - gain * estimate.strength_gradient, 0.0
        )
        _add_to_offsets(graph, game, participant, gradient)
        total_gradient, quitter_count = total_gradient + gradient, quitter_count + 1
    return total_gradient, quitter_count


@inline_kernel
def _restore_quitters(
    graph: Graph, game: Any, team: Any, participants: Array, full_weight: float
) -> tuple[float, float]:
    """Return the team's size had its quitters played in full, and the change in its mean skill.

    Bots count with the skill of a newcomer.
    """
    size = full_size = float(team.bot_count)
    total_skill = full_total_skill = 0.0
    for participant in participants:
        base_node, mode_node = _get_node_indexes(graph, game, participant)
        skill = graph.nodes[base_node].mean + (graph.nodes[mode_node].mean if mode_node else 0.0)
        share = participant.weight / full_weight
        size, total_skill = size + share, total_skill + share * skill
        share = 1.0 if participant.has_quit else share
        full_size, full_total_skill = full_size + share, full_total_skill + share * skill
    return full_size, full_total_skill / full_size - total_skill / size


@inline_kernel
def _compensate_stayers(
    graph: Graph, game: Any, participants: Array, total_gradient: float, quitter_count: int
) -> bool:
    """Divide the opposite of `total_gradient` among those who stayed. Return False if none did."""
    stayer_count = 0
    for participant in participants:
        stayer_count += participant.weight > 0 and not participant.has_quit
    for participant in participants:
        node = graph.nodes[graph.base_nodes[participant.player]]
        if participant.weight > 0 and not participant.has_quit and can_update_node(game, node):
            divisor = max(stayer_count, quitter_count / _MAX_PENALTIES_PER_STAYER)
            _add_to_offsets(graph, game, participant, -total_gradient / divisor)
    return stayer_count > 0


@inline_kernel
def _add_to_offsets(graph: Graph, game: Any, participant: Any, gradient: float) -> None:
    for index in _get_node_indexes(graph, game, participant):
        if index:
            graph.nodes[index].quit_offset += graph.nodes[index].variance * gradient


@inline_kernel
def _get_node_indexes(graph: Graph, game: Any, participant: Any) -> tuple[Any, Any]:
    """Return the participant's base node, and their node for the game's mode or 0."""
    base_node = graph.base_nodes[participant.player]
    mode_node = find_mode_node(graph.nodes, base_node, game.mode) if game.mode else 0
    return np.int64(base_node), np.int64(mode_node)
