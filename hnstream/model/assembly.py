"""Append games to the gradient matrix.

For a participant with share u in a team of size n, in a game whose mean team size is m:

    coefficient a      = u sqrt(m) / n     (u if the model sums skills)
    team size feature  = ln(n / m)         (n - m if the model sums skills)
    other features     = sum over the team of a times the participant's experience basis,
                         inactivity, or ln(party size)

A participant's role has their coefficient, and a bot has that of a share of 1.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.matchmaking import formulas
from hnstream.model.features import (
    CONTEXT_NODE_COUNT,
    EXPERIENCE_CURVE_COUNT,
    FIRST_BOT_NODE,
    FIRST_EXPERIENCE_NODE,
    INACTIVITY_NODE,
    PARTY_NODE,
    ROLE_NODE_OFFSET,
    SIDE_NODE_OFFSET,
    TEAM_SIZE_NODE,
)
from hnstream.model.gradient import GradientMatrix, compute_contrast_scale, get_row_slice, get_size
from hnstream.model.graph import (
    Graph,
    find_mode_node,
    get_experience_basis,
    get_participant_slice,
    get_team_slice,
    prefetch_upcoming_games,
)
from hnstream.model.loss import compute_row_weight
from hnstream.model.outcomes import (
    compute_winner_lead,
    count_score_direction,
    observe_margin,
    update_margin_statistics,
)
from hnstream.model.participation import (
    can_update_node,
    compute_activity,
    compute_full_weight,
    compute_game_size,
    compute_team_size,
    update_player_counters,
)
from hnstream.model.settings import KernelParameters

_compute_inactivity = inline_kernel(formulas.compute_inactivity)
_compute_team_scale = inline_kernel(formulas.compute_team_scale)


@kernel
def append_games(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    outcomes: Array,
    order: Array,
) -> None:
    """Append the games whose indexes are in `order`, and advance their players' counters.

    Consecutive games of equal time see the same counters, so their relative order has no effect.
    """
    for game_index in order:
        game = history.games[game_index]
        if game.team_count == 2 and game.weight > 0:
            statistics, teams = (
                graph.margin_statistics[game.mode],
                history.teams[get_team_slice(game)],
            )
            count_score_direction(statistics, teams, outcomes[game.first_team])
    start = 0
    for stop in range(1, len(order) + 1):
        if len(order) > 1:
            prefetch_upcoming_games(graph, history, order, stop)
        time = history.games[order[start]].time
        if stop < len(order) and history.games[order[stop]].time == time:
            continue
        for game_index in order[start:stop]:
            _append_edge(matrix, graph, parameters, history, outcomes, game_index)
        for game_index in order[start:stop]:
            update_margin_statistics(graph.margin_statistics[history.games[game_index].mode])
            update_player_counters(graph, parameters, history, game_index)
        start = stop


@inline_kernel
def _append_edge(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    outcomes: Array,
    game_index: int,
) -> None:
    game, size = history.games[game_index], get_size(matrix)
    edge = matrix.edges[size.edge_count]
    edge.time, edge.game, edge.has_quitter = game.time, game_index, False
    edge.first_row, edge.row_count = size.row_count, game.team_count
    size.edge_count += 1
    size.row_count += game.team_count
    teams, rows = history.teams[get_team_slice(game)], matrix.rows[get_row_slice(edge)]
    features = matrix.features[get_row_slice(edge)]
    game_full_weight, mean_team_size = compute_game_size(parameters, history, game)
    uses_sides = False
    for team in teams:
        uses_sides |= team.side != teams[0].side and parameters.has_extra_features

    for index in range(len(teams)):
        team, row = teams[index], rows[index]
        participants = history.participants[get_participant_slice(team)]
        for participant in participants:
            edge.has_quitter |= participant.has_quit and parameters.penalises_quitting
        full_weight = compute_full_weight(participants, game_full_weight)
        team_size = compute_team_size(team, participants, full_weight)
        scale = 1.0 if parameters.sums_skills else _compute_team_scale(team_size, mean_team_size)
        row.first_entry = size.entry_count
        for bot in history.bots[team.first_bot : team.first_bot + team.bot_count]:
            _add_to_entry(matrix, row.first_entry, FIRST_BOT_NODE + bot.number, scale)
        scale /= full_weight
        side = team.side if uses_sides else 0
        _append_entries(matrix, graph, parameters, game, participants, side, scale, row)
        row.weight = game.weight * compute_row_weight(parameters, game.team_count)
        row.field_size_factor = (game.team_count - 2) / (game.team_count - 1)
        row.outcome, row.fixed_difference = outcomes[game.first_team + index], 0.0
        for context in range(CONTEXT_NODE_COUNT):
            features[index, context] = 0
        size_feature = _compute_size_feature(parameters, team_size, mean_team_size)
        features[index, TEAM_SIZE_NODE] = size_feature
        if parameters.has_extra_features:
            _add_participant_features(features[index], graph, game, participants, scale)

    _subtract_means(features, matrix.last_feature_means)
    _set_margins(rows, teams, graph.margin_statistics[game.mode], parameters)


@inline_kernel
def _append_entries(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    game: Any,
    participants: Array,
    side: int,
    scale: float,
    row: Any,
) -> None:
    """Append a team's free entries and then its frozen ones, and store where they end in `row`.

    A participant's coefficient is their weight multiplied by `scale`.
    """
    size = get_size(matrix)
    for pass_index in range(2):
        is_free_pass = pass_index == 0
        row.first_frozen_entry = size.entry_count
        for participant in participants:
            base_node = graph.base_nodes[participant.player]
            is_free = can_update_node(game, graph.nodes[base_node])
            if is_free == is_free_pass and participant.weight > 0:
                _append_entry(matrix, base_node, scale * participant.weight)
                if game.mode and parameters.has_mode_nodes:
                    mode_node = find_mode_node(graph.nodes, base_node, game.mode)
                    _append_entry(matrix, mode_node, scale * participant.weight)
        if is_free_pass and parameters.has_extra_features:
            first_role_entry = size.entry_count
            for participant in participants:
                if participant.role and participant.weight > 0:
                    role_node = ROLE_NODE_OFFSET + participant.role
                    _add_to_entry(matrix, first_role_entry, role_node, scale * participant.weight)
        if side and is_free_pass:
            _append_entry(matrix, SIDE_NODE_OFFSET + side, 1.0)
    row.end_entry = size.entry_count


@inline_kernel
def _append_entry(matrix: GradientMatrix, node: int, coefficient: float) -> None:
    size = get_size(matrix)
    matrix.entry_nodes[size.entry_count] = node
    matrix.coefficients[size.entry_count] = coefficient
    size.entry_count += 1


@inline_kernel
def _add_to_entry(matrix: GradientMatrix, first_entry: int, node: int, coefficient: float) -> None:
    """Keep one entry for a repeated `node`, because the filter treats entries as independent."""
    for entry in range(np.int64(first_entry), get_size(matrix).entry_count):
        if matrix.entry_nodes[entry] == node:
            matrix.coefficients[entry] += coefficient
            return
    _append_entry(matrix, node, coefficient)


@inline_kernel
def _compute_size_feature(parameters: KernelParameters, size: float, mean_size: float) -> float:
    if not parameters.sums_skills:
        return math.log(size / mean_size)
    # Skills are measured from the paper's centre q, so q appears only as this feature's node.
    # Sizes that differ only by rounding error must not make the game uneven.
    return 0.0 if abs(size - mean_size) < 1e-6 * mean_size else size - mean_size


@inline_kernel
def _add_participant_features(
    features: Array, graph: Graph, game: Any, participants: Array, scale: float
) -> None:
    for participant in participants:
        coefficient = scale * participant.weight
        node = graph.nodes[graph.base_nodes[participant.player]]
        for curve in range(EXPERIENCE_CURVE_COUNT):
            basis = get_experience_basis(node, curve)
            features[FIRST_EXPERIENCE_NODE + curve] += coefficient * basis
        inactivity = _compute_inactivity(node.game_count, compute_activity(node, game.time))
        features[INACTIVITY_NODE] += coefficient * inactivity
        if participant.party:
            party_size = 0
            for other in participants:
                party_size += other.party == participant.party
            features[PARTY_NODE] += coefficient * math.log(party_size)


@inline_kernel
def _subtract_means(features: Array, means: Array) -> None:
    for context in range(CONTEXT_NODE_COUNT):
        means[context] = 0
        for index in range(len(features)):
            means[context] += features[index, context] / len(features)
        for index in range(len(features)):
            features[index, context] -= means[context]


@inline_kernel
def _set_margins(
    rows: Array, teams: Array, margin_statistics: Any, parameters: KernelParameters
) -> None:
    mean_score = 0.0
    for team in teams:
        mean_score += team.score / len(teams)
    has_scores = not math.isnan(mean_score)
    margin = 0.0
    has_margin = len(teams) == 2 and has_scores and not parameters.has_quadratic_loss
    if has_margin and rows[0].outcome != 0.5:
        margin = observe_margin(margin_statistics, compute_winner_lead(teams, rows[0].outcome))
    for index in range(len(teams)):
        row = rows[index]
        row.has_margin = has_margin
        signed_outcome = 2 * row.outcome - 1
        if not parameters.has_quadratic_loss:
            row.margin = signed_outcome * margin
        elif parameters.uses_score_difference and has_scores:
            difference = compute_contrast_scale(len(teams)) * abs(teams[index].score - mean_score)
            row.margin = math.copysign(difference, signed_outcome) if signed_outcome else 0.0
        else:
            row.margin = signed_outcome
