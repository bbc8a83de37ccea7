"""The online update: for each game, predict it, run the filter and record each rating delta.

`matchmaking.formulas` has the prediction's equations, and `filtering` those of the update.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History, HistoryPosition
from hnstream.jit import inline_kernel, kernel
from hnstream.matchmaking import formulas
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.messages import limits
from hnstream.model.assembly import append_games
from hnstream.model.calibration import get_calibration, update_calibration
from hnstream.model.estimates import ROW_ESTIMATE
from hnstream.model.features import CONTEXT_NODE_COUNT, compute_capacity
from hnstream.model.filtering import NO_SOLUTION, SolvedPeriods, run_filter
from hnstream.model.gradient import GradientMatrix, get_size
from hnstream.model.graph import (
    Graph,
    compute_rating_logits,
    find_mode_node,
    get_participant_range,
    get_participant_slice,
    get_team_slice,
    prefetch_upcoming_games,
)
from hnstream.model.levels import LevelTracker, update_skills_from_levels
from hnstream.model.participation import compute_full_weight, compute_game_size, is_rated
from hnstream.model.settings import KernelParameters

_RATING_STEP = np.dtype([("rating_before", "f4"), ("rating_after", "f4"), ("game_count", "i4")])
RATING_UPDATE = np.dtype(
    [
        ("delta", "f4"),  # From the result.
        ("stats_delta", "f4"),  # From the statistics.
        ("weight", "f4"),  # The game's weight times their share, or 0 if it did not rate them.
        ("main", _RATING_STEP),
        ("in_mode", _RATING_STEP),  # Equal to `main` if the game has no mode node.
    ]
)
"""What the online update did to one participant, in points."""
NO_RATING_UPDATES = np.empty(0, RATING_UPDATE)

_GAME_PREDICTION = np.dtype([("game", "i8"), ("draw", "f8"), ("min_game_count", "i8")])
_PREVIOUS_VALUES = np.dtype(
    [
        ("rating", "f8"),
        ("mean", "f8"),
        ("quit_offset", "f8"),
        ("mode_offset", "f8"),
        ("mode_node", "i8"),
        ("delta", "f8"),
        ("stats_delta", "f8"),
    ]
)

# The experience terms may offset a game's update to a base node, but leave at least this fraction.
_MIN_DELTA_FRACTION = 0.25

_compute_attenuation = inline_kernel(formulas.compute_attenuation)
_compute_draw_probability = inline_kernel(formulas.compute_draw_probability)
_compute_win_probabilities = inline_kernel(formulas.compute_win_probabilities)
_convert_strength_to_points = inline_kernel(formulas.convert_strength_to_points)


class PredictionBatch(NamedTuple):
    """Predictions for several games, each made before the update from that game."""

    games: Array
    """Each game's index, its draw probability, and the lowest game count among its players."""
    win_probabilities: Array
    """One per team, game after game, as are `strengths`."""
    strengths: Array

    @classmethod
    def allocate(cls, history: History, game_indexes: Array) -> PredictionBatch:
        games = np.empty(len(game_indexes), _GAME_PREDICTION)
        games["game"] = game_indexes
        team_count = history.games["team_count"][game_indexes].sum()
        return cls(games, np.empty(team_count), np.empty(team_count))


class UpdateWorkspace(NamedTuple):
    """Buffers for one game of the largest size allowed."""

    matrix: GradientMatrix
    estimates: Array
    previous_values: Array
    no_solution: SolvedPeriods
    """A kernel cannot create even an empty array."""

    @classmethod
    def allocate(cls) -> UpdateWorkspace:
        count = limits.MAX_PARTICIPANTS
        capacity = compute_capacity(HistoryPosition(1, count, count, 0, count))
        return cls(
            GradientMatrix.allocate(capacity),
            np.empty(capacity.row_count, ROW_ESTIMATE),
            np.empty(limits.MAX_PARTICIPANTS, _PREVIOUS_VALUES),
            NO_SOLUTION,
        )


@kernel
def update_online(
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    outcomes: Array,
    order: Array,
    workspace: UpdateWorkspace,
    tracker: LevelTracker,
    calibration: Array,
    predictions: PredictionBatch,
    updates: Array,
) -> None:
    """Process the games whose indexes are in `order`.

    Fills in `predictions` and, unless it is empty, `updates`, whose last element is for the last
    participant of `history`.
    """
    matrix, nodes, size = workspace.matrix, graph.nodes, get_size(workspace.matrix)
    first_team = 0
    for position in range(len(order)):
        prefetch_upcoming_games(graph, history, order, position)
        game, prediction = history.games[order[position]], predictions.games[position]
        start, stop = get_participant_range(history, game)
        prediction.min_game_count = 1 << 31
        for participant in range(start, stop):
            base_node = graph.base_nodes[history.participants[participant].player]
            previous = workspace.previous_values[participant - start]
            previous.rating = compute_rating_logits(nodes, base_node)
            previous.mean, previous.quit_offset = (
                nodes[base_node].mean,
                nodes[base_node].quit_offset,
            )
            previous.mode_node = find_mode_node(nodes, base_node, game.mode) if game.mode else 0
            previous.mode_offset = _get_mode_offset(nodes, previous.mode_node)
            prediction.min_game_count = min(prediction.min_game_count, nodes[base_node].game_count)

        size.edge_count = size.row_count = size.entry_count = 0
        append_games(matrix, graph, parameters, history, outcomes, order[position : position + 1])
        common_strength = 0.0
        for context in range(CONTEXT_NODE_COUNT):
            common_strength += matrix.last_feature_means[context] * nodes[context].mean
        estimates = workspace.estimates[: game.team_count]
        edges = matrix.edges[:1]
        run_filter(
            matrix, graph, parameters, history, edges, estimates, False, workspace.no_solution
        )

        game_outcomes = outcomes[game.first_team : game.first_team + game.team_count]
        probabilities = predictions.win_probabilities[first_team : first_team + game.team_count]
        strengths = predictions.strengths[first_team : first_team + game.team_count]
        first_team += game.team_count
        prediction.draw = _predict_outcome(
            calibration, game, estimates, game_outcomes, strengths, probabilities
        )
        full_weight, mean_team_size = compute_game_size(parameters, history, game)
        for team in range(game.team_count):
            strengths[team] = _convert_strength_to_points(
                strengths[team] + common_strength, mean_team_size, parameters.sums_skills
            )
        previous_values = workspace.previous_values
        _clamp_rating_deltas(graph, parameters, history, game, game_outcomes, previous_values)
        for index in range(update_skills_from_levels(tracker, graph, parameters, history, edges)):
            previous_values[index].stats_delta = tracker.observations[index].skill_delta
        if len(updates):
            game_updates = updates[start - len(history.participants) + len(updates) :]
            _fill_updates(
                graph, parameters, history, game, full_weight, previous_values, game_updates
            )


@inline_kernel
def _predict_outcome(
    calibration: Array,
    game: Any,
    estimates: Array,
    outcomes: Array,
    strengths: Array,
    probabilities: Array,
) -> float:
    """Fill in `strengths` and `probabilities`, and return the probability of a draw.

    `outcomes` is used only afterwards, to update `calibration`.
    """
    skill_variance = 0.0
    for team in range(game.team_count):
        strengths[team] = estimates[team].strength + estimates[team].quit_offset
        skill_variance += estimates[team].skill_variance
    states = calibration[int(game.team_count > 2)]
    temperature, draw_odds = get_calibration(states, game.mode)
    slope = temperature * _compute_attenuation(2 * skill_variance / game.team_count)
    closeness = _compute_win_probabilities(strengths, game.team_count, slope, probabilities)
    draw_probability = _compute_draw_probability(draw_odds, closeness)

    winner = -1
    for team in range(game.team_count):
        if outcomes[team] == 1:
            winner = team
    if game.weight > 0:
        update_calibration(states, game.mode, probabilities, winner, closeness)
    for team in range(game.team_count):
        probabilities[team] *= 1 - draw_probability
    return draw_probability


@inline_kernel
def _clamp_rating_deltas(
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    game: Any,
    outcomes: Array,
    previous_values: Array,
) -> None:
    """Adjust base nodes so that winners' ratings rise, and losers' and quitters' ratings fall."""
    start, _ = get_participant_range(history, game)
    best = worst = outcomes[0]
    for outcome in outcomes:
        best, worst = max(best, outcome), min(worst, outcome)
    for team_index in range(game.team_count):
        team = history.teams[game.first_team + team_index]
        outcome_sign = int(outcomes[team_index] == best) - int(outcomes[team_index] == worst)
        for index in range(team.first_participant, team.first_participant + team.participant_count):
            participant, previous = history.participants[index], previous_values[index - start]
            base_node = graph.base_nodes[participant.player]
            node = graph.nodes[base_node]
            previous.delta = previous.stats_delta = 0.0
            if not is_rated(parameters, game, participant, node):
                continue
            delta = compute_rating_logits(graph.nodes, base_node) - previous.rating
            mean_delta = node.mean - previous.mean
            sign = outcome_sign or (1 if mean_delta > 0 else -1)
            if participant.has_quit and parameters.penalises_quitting:
                sign, mean_delta = -1, mean_delta + node.quit_offset - previous.quit_offset
            clamped = sign * max(sign * delta, sign * _MIN_DELTA_FRACTION * mean_delta, 0.0)
            node.mean += clamped - delta
            previous.delta = clamped


@inline_kernel
def _fill_updates(
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    game: Any,
    game_full_weight: float,
    previous_values: Array,
    updates: Array,
) -> None:
    """Both arrays start at the game's first participant."""
    nodes, position = graph.nodes, 0
    for team in history.teams[get_team_slice(game)]:
        participants = history.participants[get_participant_slice(team)]
        full_weight = compute_full_weight(participants, game_full_weight)
        for participant in participants:
            update, previous = updates[position], previous_values[position]
            position += 1
            node = nodes[graph.base_nodes[participant.player]]
            share = 1.0 if participant.has_quit else participant.weight / full_weight
            update.weight = game.weight * share * is_rated(parameters, game, participant, node)
            update.delta = POINTS_PER_LOGIT * previous.delta
            update.stats_delta = POINTS_PER_LOGIT * previous.stats_delta
            before = BASE_RATING + POINTS_PER_LOGIT * previous.rating
            after = before + POINTS_PER_LOGIT * (previous.delta + previous.stats_delta)
            update.main.rating_before, update.main.rating_after = before, after
            update.main.game_count = update.in_mode.game_count = node.game_count
            update.in_mode.rating_before = before + previous.mode_offset
            update.in_mode.rating_after = after + _get_mode_offset(nodes, previous.mode_node)
            if previous.mode_node:
                update.in_mode.game_count = nodes[previous.mode_node].game_count


@inline_kernel
def _get_mode_offset(nodes: Array, mode_node: int) -> float:
    """Return what the mode adds to the player's rating, in points."""
    node = nodes[mode_node]
    return POINTS_PER_LOGIT * (node.mean + node.quit_offset) if mode_node else 0.0
