"""Track each player's **level**: their usual performance, adjusted for whom they played with.

A game is one more hyperedge between each participant and a **scope**. For performances z:

    z[i] - mean(z) = (l[i] + l[role of i]) - mean(l + l[role]) + noise

The means are over the whole lobby for one level, and over the player's team for a second. Both are
tracked by a Kalman filter. It is linear, so the level of a weighted sum of statistics is the
weighted sum of their levels, and a player needs one value per scope. `statistic_weights` runs the
same filter on each statistic separately, to find those weights.

The weights are in logits, so the sum L of a player's two levels predicts their skill. It takes the
place of a newcomer's prior N(0, spread² + E), which becomes

    N(L, spread² + min((1 - k) (1 - k + m k), 1) E)

E is the variance of skill that levels explain, and k the player's **knowledge**: the fraction of
their level's prior variance that games have removed. The factor of E is the filter's squared error
if performances are m times as noisy as it assumes. Results outweigh this prior as they do any
other, so statistics move a newcomer quickly and a veteran hardly at all.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.features import ROLE_NODE_OFFSET
from hnstream.model.filtering import NO_SOLUTION, run_filter
from hnstream.model.gradient import GradientMatrix, find_tie_end
from hnstream.model.graph import (
    LEVEL,
    Graph,
    compute_drift_between,
    get_participant_range,
    get_team_slice,
)
from hnstream.model.participation import can_update_node
from hnstream.model.performances import OBSERVATION, measure_performances
from hnstream.model.settings import KernelParameters

SCOPE_COUNT = 2

# These are relative to the noise of one game's performance, which has variance 1.
LEVEL_PRIOR_VARIANCE = 1.5
_ROLE_DRIFT_VARIANCE = 1e-5
# Relative to its prior variance, a level drifts by this fraction of what a skill does.
_DRIFT_RATIO = 0.5


_CACHED_PERFORMANCE = np.dtype([(name, "f4") for name in ("lobby", "team", "share", "coverage")])


class LevelTracker(NamedTuple):
    states: Array
    """A `LEVEL` record by node. It is empty if the pool has no statistics."""
    values: Array
    """By node, a row that starts with the levels, in the order of the columns of `residuals`."""
    weights: Array
    observations: Array
    """This and `residuals` are buffers, by participant of the games that are being processed."""
    residuals: Array
    cache: Array = np.empty(0, _CACHED_PERFORMANCE)
    """By participant of the history. If it is empty, each pass measures performances again."""

    @classmethod
    def from_graph(cls, graph: Graph, observations: Array, residuals: Array) -> LevelTracker:
        """Return a tracker that updates `graph.levels`."""
        levels, weights = graph.levels, graph.statistic_weights
        values = levels.view(float).reshape(len(levels), LEVEL.itemsize // 8)
        return cls(levels, values, weights, observations, residuals)


def create_caching_tracker(graph: Graph, history: History, edges: Array) -> LevelTracker:
    """Return a tracker of `graph.levels` for several passes over `edges`."""
    if not len(graph.levels):
        return LevelTracker.from_graph(graph, *allocate_level_buffers(0))
    buffers = allocate_level_buffers(count_tied_participants(edges, history))
    cache = np.zeros(len(history.participants), _CACHED_PERFORMANCE)
    tracker = LevelTracker.from_graph(graph, *buffers)._replace(cache=cache)
    _fill_cache(tracker, history, edges)
    return tracker


@kernel
def _fill_cache(tracker: LevelTracker, history: History, edges: Array) -> None:
    observations, performances = tracker.observations, tracker.residuals
    for edge in edges:
        game = history.games[edge.game]
        coverage = measure_performances(history, game, tracker.weights, observations, performances)
        start, stop = get_participant_range(history, game)
        for index in range(stop - start):
            cached = tracker.cache[start + index]
            cached.lobby, cached.team = performances[index, 0], performances[index, 1]
            cached.share, cached.coverage = observations[index].share, coverage


def allocate_level_buffers(
    participant_count: int, column_count: int = SCOPE_COUNT
) -> tuple[Array, Array]:
    """Return `observations` and `residuals`. Their untouched pages use no physical memory."""
    residuals = np.empty((participant_count, column_count))
    return np.empty(participant_count, OBSERVATION), residuals


def count_tied_participants(edges: Array, history: History) -> int:
    """Return the most participants that the games of any one time have."""
    starts = history.teams["first_participant"][history.games["first_team"]]
    counts = np.diff(starts, append=len(history.participants))[edges["game"]]
    return count_largest_tie(edges, counts)


def count_largest_tie(edges: Array, counts: Array) -> int:
    """Return the largest sum of `counts`, which is by edge, over edges of equal time."""
    tie_starts = np.flatnonzero(np.diff(edges["time"], prepend=-np.inf))
    return int(np.add.reduceat(counts, tie_starts).max(initial=0))


@inline_kernel
def compute_level_prior(parameters: KernelParameters, state: Any) -> tuple[float, float]:
    """Return the mean and variance of a player's skill, given only the `LEVEL` record `state`."""
    trust, knowledge = 1.0 - state.distrust, state.knowledge
    error = min((1 - knowledge) * (1 - knowledge + parameters.noise_ratio * knowledge), 1.0)
    variance = parameters.prior_variance - trust * (1 - error) * parameters.explained_variance
    return trust * (state.lobby + state.team), variance


@kernel
def update_skills_from_levels(
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    edges: Array,
) -> int:
    """Update levels from `edges`, which have one time, and replace their players' priors.

    Returns the count of observations, each of which then has its `skill_delta`.
    """
    count = observe_games(tracker, graph, parameters, history, edges) if len(tracker.states) else 0
    apply_observations(tracker, count)
    for observation in tracker.observations[:count]:
        node, observation.skill_delta = graph.nodes[observation.node], 0.0
        # Only a player's first observation has their prior from before all of `edges`.
        if observation.precision and not node.precision_delta:
            node.precision_delta = 1.0
            _replace_prior(node, parameters, tracker.states[observation.node], observation)
    for observation in tracker.observations[:count]:
        graph.nodes[observation.node].precision_delta = 0.0
    return count


@kernel
def run_filter_with_levels(
    matrix: GradientMatrix,
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    estimates: Array,
    merges_ties: bool,
) -> None:
    """Update from each game's result and then from its statistics, as the online update does."""
    start = 0
    while start < len(matrix.edges):
        edges = matrix.edges[
            start : find_tie_end(matrix.edges, start) if merges_ties else start + 1
        ]
        start += len(edges)
        run_filter(matrix, graph, parameters, history, edges, estimates, merges_ties, NO_SOLUTION)
        update_skills_from_levels(tracker, graph, parameters, history, edges)


@inline_kernel
def observe_games(
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    edges: Array,
) -> int:
    """Fill the buffers for the games of `edges` that have statistics, and return the row count.

    No level changes until `apply_observations`, so games of equal time do not see each other.
    """
    count = 0
    for edge in edges:
        game = history.games[edge.game]
        if has_statistics(history, game):
            count += _observe_game(tracker, graph, parameters, history, game, count)
    for observation in tracker.observations[:count]:
        # The less is known of the role, the less the residual says of the player, and vice versa.
        precision = observation.precision
        if precision and observation.role_node:
            variance = _get_variance(tracker.states[observation.node])
            role_variance = _get_variance(tracker.states[observation.role_node])
            observation.precision = precision / (1 + precision * role_variance)
            observation.role_precision = precision / (1 + precision * variance)
    return count


@inline_kernel
def apply_observations(tracker: LevelTracker, count: int) -> None:
    """Update the levels from the first `count` rows of the buffers."""
    for observation in tracker.observations[:count]:
        _add_precision(tracker.states[observation.node], observation.precision)
        _add_precision(tracker.states[observation.role_node], observation.role_precision)
    for index in range(count):
        observation = tracker.observations[index]
        _add_residual(tracker, index, observation.node, observation.precision)
        _add_residual(tracker, index, observation.role_node, observation.role_precision)


@inline_kernel
def compute_level_gain(tracker: LevelTracker, node: int, precision: float) -> float:
    """Return the fraction of a residual that `apply_observations` has added to the levels."""
    return precision * _get_variance(tracker.states[node])


@inline_kernel
def _replace_prior(node: Any, parameters: KernelParameters, state: Any, observation: Any) -> None:
    """Divide the node's Gaussian by the old level prior, and multiply it by the new one."""
    mean, variance = compute_level_prior(parameters, state)
    excess = max(node.variance - observation.previous_variance, 0.0)  # From the node's drift.
    old_precision = 1 / (observation.previous_variance + excess)
    precision = max(1 / (variance + excess), old_precision)
    node.variance = 1 / (1 / node.variance + precision - old_precision)
    observation.skill_delta = node.variance * (
        precision * (mean - node.mean) - old_precision * (observation.previous_mean - node.mean)
    )
    node.mean += observation.skill_delta


@inline_kernel
def has_statistics(history: History, game: Any) -> bool:
    mask = 0
    for team in history.teams[get_team_slice(game)]:
        mask |= team.statistic_mask
    return mask != 0


@inline_kernel
def _observe_game(
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    game: Any,
    first_row: int,
) -> int:
    start, stop = get_participant_range(history, game)
    rows = slice(first_row, first_row + stop - start)
    observations, residuals = tracker.observations[rows], tracker.residuals[rows]
    if len(tracker.cache):
        coverage = float(tracker.cache[start].coverage)
        for index in range(stop - start):
            cached = tracker.cache[start + index]
            residuals[index, 0], residuals[index, 1] = cached.lobby, cached.team
            observations[index].share = cached.share
    else:
        coverage = measure_performances(history, game, tracker.weights, observations, residuals)
    for index in range(stop - start):
        participant, observation = history.participants[start + index], observations[index]
        node = observation.node = graph.base_nodes[participant.player]
        role_node = ROLE_NODE_OFFSET + participant.role if participant.role else 0
        observation.role_node, observation.role_precision = role_node, 0.0
        observation.precision = 0.0
        prior = compute_level_prior(parameters, tracker.states[node])
        observation.previous_mean, observation.previous_variance = prior
        if coverage * observation.share and can_update_node(game, graph.nodes[node]):
            observation.precision = coverage * observation.share * min(game.weight, 1.0)
            _add_drift(tracker, graph, parameters, observation, game.time)
        for column in range(residuals.shape[1]):  # The levels of node 0 stay 0.
            residuals[index, column] -= (
                tracker.values[node, column] + tracker.values[role_node, column]
            )

    width = residuals.shape[1] // SCOPE_COUNT
    _subtract_means(observations, residuals, 0, width)
    for team in history.teams[get_team_slice(game)]:
        first = team.first_participant - start
        members = slice(first, first + team.participant_count)
        _subtract_means(observations[members], residuals[members], width, 2 * width)
    return stop - start


@inline_kernel
def _add_drift(
    tracker: LevelTracker, graph: Graph, parameters: KernelParameters, observation: Any, time: float
) -> None:
    state, drift = tracker.states[observation.node], parameters.game_drift_variance
    if time > state.time or not state.knowledge:
        drift += compute_drift_between(parameters, graph.season_starts, state.time, time)
        state.time = time
    state.knowledge = max(
        state.knowledge - _DRIFT_RATIO * max(drift, 0.0) / parameters.prior_variance, 0.0
    )
    if observation.role_node:
        state = tracker.states[observation.role_node]
        state.knowledge = max(state.knowledge - _ROLE_DRIFT_VARIANCE / LEVEL_PRIOR_VARIANCE, 0.0)


@inline_kernel
def _subtract_means(observations: Array, residuals: Array, start: int, stop: int) -> None:
    """Centre the columns from `start` up to `stop`."""
    total_share = 0.0
    for observation in observations:
        total_share += observation.share
    for column in range(start, stop if total_share else start):
        total = 0.0
        for index in range(len(observations)):
            total += observations[index].share * residuals[index, column]
        for index in range(len(observations)):
            residuals[index, column] -= total / total_share


@inline_kernel
def _get_variance(state: Any) -> float:
    return float(LEVEL_PRIOR_VARIANCE * (1.0 - state.knowledge))


@inline_kernel
def _add_precision(state: Any, precision: float) -> None:
    if precision:
        state.knowledge = 1 - (1.0 - state.knowledge) / (1 + precision * _get_variance(state))


@inline_kernel
def _add_residual(tracker: LevelTracker, index: int, node: int, precision: float) -> None:
    gain = compute_level_gain(tracker, node, precision)
    for column in range(tracker.residuals.shape[1] if precision else 0):
        tracker.values[node, column] += gain * tracker.residuals[index, column]
