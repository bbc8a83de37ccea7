"""Find regions: sets of players who mostly play each other, and rarely anyone else.

Independent priors would fix the mean skill of a region of n players to within spread / sqrt(n), and
the few games between regions could not overcome that. So a region gets an offset (see `factors`),
whose prior variance grows with the evidence that its record against outsiders is not chance.

Each player starts with a pseudo-random vector, which is then averaged over their games repeatedly.
That makes the vectors of one region almost equal, and leaves different regions far apart. Players
who meet in a game with similar vectors are joined, and a component is a region if its
**conductance** is low: the fraction of its participations that are in games with outsiders.

The initial vectors are hashes of the players' results, so the regions depend on neither ids nor the
order of arrival.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.model.disjoint_sets import flatten_sets, merge_sets
from hnstream.model.lineups import Lineups

_DIMENSION = 6
_ZERO_VECTOR = (np.float32(0),) * _DIMENSION
# Chebyshev iteration: these passes damp every eigenvalue of the averaging below 0.8 by 1,000.
_PASS_COUNT = 8
_DAMPED_EIGENVALUE = 0.8
_MAX_RELATIVE_SQUARED_DISTANCE = 0.1

_MIN_PLAYER_COUNT = 4
# The variance changes gradually over these ranges, so that one more game changes little.
_CONDUCTANCE_RANGE = 0.04, 0.1
_GAMES_PER_PLAYER_RANGE = 7.0, 12.0  # With fewer, the components are unstable.
_SQUARED_SCORE_RANGE = 1.0, 14.0
_MAX_VARIANCE = 0.4

_EXTERNAL_RECORD = np.dtype(
    [("participation_count", "f8"), ("team_count", "f8"), ("surplus", "f8")]
)
"""A region's games with outsiders. `surplus` is the sum of its teams' outcomes, less 1/2 each."""


class Regions(NamedTuple):
    nodes: Array
    """The base nodes of the players who are in a region."""
    labels: Array
    """For each of `nodes`, the index of its region."""
    variances: Array
    """By region, the prior variance of its offset."""
    played_nodes: Array
    """The base nodes of all players of the games, in a region or not."""


NO_REGIONS = Regions(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, int))


def find_regions(lineups: Lineups, base_nodes: Array, min_variance: float) -> Regions:
    """Two halves of a pool differ with at least `min_variance`, even without evidence."""
    player_count = len(base_nodes)
    game_counts = np.bincount(lineups.players, minlength=player_count)
    roots, records = np.arange(player_count), np.zeros(player_count, _EXTERNAL_RECORD)
    vectors = _diffuse_vectors(lineups, game_counts)
    _merge_similar_players(lineups, vectors, np.empty(_DIMENSION), roots)
    _fill_external_records(lineups, roots, records)

    sizes = np.bincount(roots, minlength=player_count)
    volumes = np.bincount(roots, game_counts, player_count)
    squared_scores = 4 * records["surplus"] ** 2 / np.maximum(records["team_count"], 1)
    variances = np.interp(squared_scores, _SQUARED_SCORE_RANGE, [0, _MAX_VARIANCE])
    variances = np.maximum(variances, min_variance)
    conductances = records["participation_count"] / np.maximum(volumes, 1)
    variances *= np.interp(conductances, _CONDUCTANCE_RANGE, [1, 0])
    variances *= np.interp(volumes / np.maximum(sizes, 1), _GAMES_PER_PLAYER_RANGE, [0, 1])
    # A large region cannot be far from the population's mean.
    variances *= 1 - sizes / max(int(np.count_nonzero(game_counts)), 1)

    is_region = (variances > 0) & (conductances > 0) & (sizes >= _MIN_PLAYER_COUNT)
    players = np.flatnonzero(is_region[roots])
    labels = (is_region.cumsum() - 1)[roots[players]]
    nodes, played_nodes = base_nodes[players].astype(np.int64), base_nodes[game_counts > 0]
    return Regions(nodes, labels, variances[is_region], played_nodes.astype(np.int64))


def _diffuse_vectors(lineups: Lineups, game_counts: Array) -> Array:
    outcomes = np.repeat(np.rint(1024 * lineups.outcomes), np.diff(lineups.team_starts))
    outcome_totals = np.bincount(lineups.players, outcomes, len(game_counts))
    bits = (outcome_totals.astype(np.uint64) << np.uint64(24)) + game_counts.astype(np.uint64)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    vectors = bits.view(np.int8).reshape(-1, 8)[:, :_DIMENSION].astype(np.float32)
    vectors -= game_counts @ vectors / max(len(lineups.players), 1)

    # A pass reads the first half of a row and adds to the second, to share cache misses.
    state, previous = np.hstack([vectors, np.zeros_like(vectors)]), np.zeros_like(vectors)
    for pass_index in range(_PASS_COUNT):
        _add_game_means(lineups.players.view(np.uint32), lineups.game_starts.view(np.uint32), state)
        _advance_recurrence(state, previous, game_counts, np.float32(2 if pass_index else 1))
    return state[:, :_DIMENSION]


@kernel
def _add_game_means(players: Array, game_starts: Array, state: Array) -> None:
    for game in range(len(game_starts) - 1):
        start, stop = game_starts[game], game_starts[game + 1]
        total = _ZERO_VECTOR
        for index in range(start, stop):
            prefetch(state, players[min(index + 32, len(players) - 1)])
            total = _add_vectors(total, state[players[index]])
        scale = np.float32(1) / np.float32(stop - start)
        for index in range(start, stop):
            row = state[players[index]]
            for axis in range(_DIMENSION):
                row[_DIMENSION + axis] += scale * total[axis]


@inline_kernel
def _add_vectors(a: Any, b: Any) -> Any:
    """Return a tuple, which unlike an array stays in registers."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5]


@kernel
def _advance_recurrence(state: Array, previous: Array, game_counts: Array, factor: Any) -> None:
    """Apply T[k + 1] = 2 A T[k] - T[k - 1], where A maps the damped eigenvalues to -1 to 1."""
    for player in range(len(state)):
        row, scale = state[player], np.float32(2 / _DAMPED_EIGENVALUE / max(game_counts[player], 1))
        for axis in range(_DIMENSION):
            current, total = row[axis], row[_DIMENSION + axis]
            row[axis] = factor * (scale * total - current) - previous[player, axis]
            row[_DIMENSION + axis], previous[player, axis] = 0.0, current


@kernel
def _merge_similar_players(lineups: Lineups, vectors: Array, mean: Array, roots: Array) -> None:
    """In each game, merge the players whose vectors are near the game's mean."""
    for game in range(len(lineups.game_starts) - 1):
        players = lineups.players[lineups.game_starts[game] : lineups.game_starts[game + 1]]
        mean.fill(0.0)
        for player in players:
            for axis in range(_DIMENSION):
                mean[axis] += vectors[player, axis] / len(players)
        previous = -1
        for player in players:
            if _is_near(vectors, player, mean):
                if previous >= 0:
                    merge_sets(roots, previous, player)
                previous = player
    flatten_sets(roots)


@inline_kernel
def _is_near(vectors: Array, player: int, mean: Array) -> bool:
    squared_distance = squared_norm = 0.0
    for axis in range(_DIMENSION):
        squared_distance += (vectors[player, axis] - mean[axis]) ** 2
        squared_norm += mean[axis] ** 2
    return squared_distance < _MAX_RELATIVE_SQUARED_DISTANCE * squared_norm


@kernel
def _fill_external_records(lineups: Lineups, roots: Array, records: Array) -> None:
    is_mixed = False
    for team in range(len(lineups.team_games)):
        game, start = lineups.team_games[team], lineups.team_starts[team]
        if start == lineups.game_starts[game]:
            is_mixed = False
            for player in lineups.players[start : lineups.game_starts[game + 1]]:
                is_mixed |= roots[player] != roots[lineups.players[start]]
        players = lineups.players[start : lineups.team_starts[team + 1] if is_mixed else start]
        for player in players:
            record = records[roots[player]]
            record.participation_count += 1
            record.team_count += 1 / len(players)
            record.surplus += (lineups.outcomes[team] - 0.5) / len(players)
