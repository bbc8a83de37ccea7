"""The uncertainty of the difference between two players' skills.

    variance = e' inverse(H) e

H is the Hessian of the solve's objective, and e is +1 at the first player's last periods and -1 at
the second's. This is the square of the H-ZGL paper's distance between them. Unlike the sum of two
variances, it reflects which games measured the difference itself.
"""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import kernel
from hnstream.model.disjoint_sets import flatten_sets, merge_sets
from hnstream.model.graph import list_player_nodes
from hnstream.model.lineups import Lineups
from hnstream.model.newton import compute_variance
from hnstream.model.periods import PeriodChains
from hnstream.model.solve import Problem


class DifferenceVariance(NamedTuple):
    prior: float
    posterior: float


def compute_skill_difference_variance(
    problem: Problem, players: Array, mode: int
) -> DifferenceVariance:
    """Return the variance for two `players` in `mode`, or overall for mode 0."""
    graph, chains = problem.skills.graph, problem.objective.chains
    direction = np.zeros(len(problem.values))
    for sign, player in zip((1, -1), players[:, None], strict=True):
        nodes = list_player_nodes(graph, player, len(graph.margin_statistics))
        direction[chains.last_periods[nodes[np.isin(graph.nodes["mode"][nodes], (0, mode))]]] = sign
    periods = np.flatnonzero(direction).tolist()
    return DifferenceVariance(
        prior=sum(_compute_prior_variance(chains, period) for period in periods),
        posterior=compute_variance(problem.objective, problem.values, direction),
    )


def are_connected(problem: Problem, players: Array) -> bool:
    """Return whether a path of games joins two `players`. All seeded players count as joined."""
    graph = problem.skills.graph
    parents = np.arange(len(graph.base_nodes))
    seeded_players = np.flatnonzero(graph.nodes["is_seeded"][graph.base_nodes])
    parents[seeded_players] = seeded_players[:1]
    _find_components(problem.lineups, parents)
    return bool(parents[players[0]] == parents[players[1]])


def _compute_prior_variance(chains: PeriodChains, period: int) -> float:
    variance = 0.0
    while period >= 0:
        variance, period = variance + 1 / float(chains.precision[period]), chains.previous[period]
    return variance


@kernel
def _find_components(lineups: Lineups, parents: Array) -> None:
    """Merge the players of each game, and leave each player's root in `parents`."""
    for game in range(len(lineups.game_starts) - 1):
        for index in range(lineups.game_starts[game] + 1, lineups.game_starts[game + 1]):
            merge_sets(parents, lineups.players[index - 1], lineups.players[index])
    flatten_sets(parents)
