"""Correct the diagonal posterior variance of players who keep playing in the same team.

The games of a fixed group measure only the sum of its skills, but the diagonal filter lowers each
member's variance as if they had played separately. For member i with filtered variance v[i]:

    u[i] = the variance from their other games alone
    q    = 1 / v[i] - 1 / u[i], the precision that the group's games added
    corrected variance = 1 / (1 / u[i] + q / (1 + q (sum(u) - u[i])))

Groups are found from the lineups, so they need not be declared as parties. Two players **share**
the games that they played as teammates, less those that they played as opponents. Each frequent
teammate forms a group with the player, as do all who share most of the player's games. A node's
`group_variance` is the largest excess of the corrected variance over v[i], among these groups.
"""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.model.graph import Graph, get_prior_variance
from hnstream.model.levels import compute_level_prior
from hnstream.model.lineups import Lineups
from hnstream.model.settings import KernelParameters

# The cost is quadratic in the size of a team. A larger one says little about any one member anyway.
_MAX_TEAM_SIZE = 64
# Sharing less of a player's games than this would add under 3% to their sigma.
_MIN_SHARED_FRACTION = 0.25


class _TeamIndex(NamedTuple):
    """The teams of each player: those of player p are `teams[starts[p] : starts[p + 1]]`."""

    starts: Array
    teams: Array


class _Teammates(NamedTuple):
    """A buffer for one player's teammates."""

    players: Array
    shared_counts: Array
    """By player. It is 0 for everyone who is not in `players`."""


def set_group_variances(graph: Graph, parameters: KernelParameters, lineups: Lineups) -> None:
    player_count = len(graph.base_nodes)
    index = _TeamIndex(np.zeros(player_count + 2, np.int32), np.empty_like(lineups.players))
    _build_team_index(lineups, index)
    teammates = _Teammates(*np.zeros((2, player_count + 1), np.int32))
    _correct_variances(graph, parameters, lineups, index, teammates)


@kernel
def _build_team_index(lineups: Lineups, index: _TeamIndex) -> None:
    """A counting sort. Filling advances each `starts[p + 1]` from the start of p to its end."""
    for is_filling in (False, True):
        for team in range(len(lineups.team_games)):
            start, stop = lineups.team_starts[team], lineups.team_starts[team + 1]
            for player in lineups.players[
                start : stop if 1 < stop - start <= _MAX_TEAM_SIZE else start
            ]:
                if is_filling:
                    index.teams[index.starts[player + 1]] = team
                index.starts[player + 2 - is_filling] += 1
        for player in range(0 if is_filling else len(index.starts) - 1):
            index.starts[player + 1] += index.starts[player]


@kernel
def _correct_variances(
    graph: Graph,
    parameters: KernelParameters,
    lineups: Lineups,
    index: _TeamIndex,
    buffer: _Teammates,
) -> None:
    counts = buffer.shared_counts
    for player in range(len(graph.base_nodes)):
        teams = index.teams[index.starts[player] : index.starts[player + 1]]
        min_count = max(len(teams) * _MIN_SHARED_FRACTION, 2)
        teammates = buffer.players[: _count_teammates(lineups, index, player, min_count, buffer)]
        if len(teammates):
            _subtract_opponents(lineups, teams, counts)
        for teammate in teammates:
            shared_count = counts[teammate]
            if shared_count < min_count:
                continue
            other_variance, is_regular = 0.0, 2 * shared_count > len(teams)
            for member in teammates:
                if member == teammate or (is_regular and counts[member] >= shared_count):
                    other_variance += _compute_solo_variance(
                        graph, parameters, member, shared_count
                    )
            _raise_group_variance(graph, parameters, player, shared_count, other_variance)
        for teammate in teammates:
            counts[teammate] = 0


@inline_kernel
def _count_teammates(
    lineups: Lineups, index: _TeamIndex, player: int, min_count: float, buffer: _Teammates
) -> int:
    """Fill `buffer` with those who were teammates `min_count` times, and return their number."""
    counts, teammate_count, last_position = buffer.shared_counts, 0, index.starts[-1] - 1
    for position in range(index.starts[player], index.starts[player + 1]):
        prefetch(lineups.team_starts, index.teams[min(position + 16, last_position)])
        prefetch(
            lineups.players, lineups.team_starts[index.teams[min(position + 8, last_position)]]
        )
        team = index.teams[position]
        for other in lineups.players[lineups.team_starts[team] : lineups.team_starts[team + 1]]:
            buffer.players[teammate_count] = other
            teammate_count += counts[other] == 0
            counts[other] += 1
    frequent_count = 0
    for other in buffer.players[:teammate_count]:
        if counts[other] >= min_count and other != player:
            buffer.players[frequent_count] = other
            frequent_count += 1
        else:
            counts[other] = 0
    return frequent_count


@inline_kernel
def _subtract_opponents(lineups: Lineups, teams: Array, counts: Array) -> None:
    for team in teams:
        game = lineups.team_games[team]
        start, stop = lineups.game_starts[game], lineups.game_starts[game + 1]
        for position in range(start, stop if stop - start <= 2 * _MAX_TEAM_SIZE else start):
            is_opponent = not lineups.team_starts[team] <= position < lineups.team_starts[team + 1]
            if is_opponent and counts[lineups.players[position]]:
                counts[lineups.players[position]] -= 1


@inline_kernel
def _raise_group_variance(
    graph: Graph,
    parameters: KernelParameters,
    player: int,
    shared_count: int,
    other_variance: float,
) -> None:
    node = graph.nodes[graph.base_nodes[player]]
    solo_variance = _compute_solo_variance(graph, parameters, player, shared_count)
    precision = 1 / node.variance - 1 / solo_variance
    variance = 1 / (1 / solo_variance + precision / (1 + precision * other_variance))
    node.group_variance = max(node.group_variance, variance - node.variance)


@inline_kernel
def _compute_solo_variance(
    graph: Graph, parameters: KernelParameters, player: int, shared_count: int
) -> float:
    """Return u, assuming that each of the player's games added the same precision."""
    index = graph.base_nodes[player]
    node = graph.nodes[index]
    prior_precision = 1 / get_prior_variance(node, parameters)
    if len(graph.levels):  # Statistics measure each member of a group separately.
        _, variance = compute_level_prior(parameters, graph.levels[index])
        prior_precision = max(prior_precision, 1 / variance)
    added_precision = max(1 / node.variance - prior_precision, 0.0)
    group_fraction = shared_count / max(int(node.game_count), shared_count)
    return float(1 / (1 / node.variance - added_precision * group_fraction))
