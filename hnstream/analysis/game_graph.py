"""A pool's games as the paper's hypernode graph, with its outcome, lazy and regulariser nodes.

For player skills s, the row of the gradient matrix for a game of weight w evaluates to

    sqrt(w) * (a . s - o + (1 - sum(a)) l)

where a has the winners' coefficients and the negatives of the losers', o is the value of the
game's outcome node, and l that of the lazy node, which keeps the row in equilibrium. Each player i
also has a row sqrt(ridge) * (r - s[i]), where r is the value of the regulariser node.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from hnstream.analysis.hypernodes import HypernodeGraph
from hnstream.arrays import Array
from hnstream.model.gradient import GradientMatrix
from hnstream.model.settings import PAPER_SCALE, Settings
from hnstream.model.solve import HistorySnapshot, assemble_matrix
from hnstream.rating.pool import Pool


@dataclass(frozen=True)
class GameGraph:
    """The nodes are the players, one outcome node per value, the lazy node and the regulariser.

    The hyperedges are the games in time order, and then one from each player to the regulariser.
    """

    graph: HypernodeGraph
    players: Array
    """By player node, the player's number in the pool."""
    names: list[str]
    """By player node, the player's id."""
    known: dict[int, float]
    """By node, the fixed value of each outcome node and of the lazy node, which is 0."""

    @classmethod
    def of(cls, pool: Pool, game_mask: Array | None = None) -> GameGraph:
        """Build the graph of the games in `game_mask`, which defaults to the active games.

        Games with bots are omitted. Raises ValueError if there are no others.
        """
        snapshot, settings = create_paper_snapshot(pool, game_mask), get_paper_settings(pool)
        game_indexes = snapshot.sort_rated_games()
        if not len(game_indexes):
            raise ValueError("there are no games")
        skills, matrix = assemble_matrix(snapshot, settings, game_indexes)
        entry_players = skills.graph.nodes["player"][matrix.entry_nodes]
        players, entry_columns = np.unique(entry_players, return_inverse=True)
        coefficients, outcomes, weights = _build_game_rows(matrix, entry_columns)
        outcome_values, outcome_columns = np.unique(outcomes, return_inverse=True)

        outcome_block = -sparse.eye_array(len(outcome_values), format="csr")[outcome_columns]
        lazy_block = sparse.csr_array(1 - coefficients.sum(axis=1)[:, None])
        row_scales = sparse.diags_array(np.sqrt(weights))
        sqrt_ridge = settings.ridge**0.5
        ridge_block = -sqrt_ridge * sparse.eye_array(len(players))
        regulariser_block = np.full((len(players), 1), sqrt_ridge)
        blocks = [
            [row_scales @ coefficients, row_scales @ outcome_block, row_scales @ lazy_block, None],
            [ridge_block, None, None, regulariser_block],
        ]
        registry = pool.ledger.players
        return cls(
            graph=HypernodeGraph(sparse.block_array(blocks)),
            players=players,
            names=list(map(registry.format_id, players.tolist())),
            known=dict(enumerate([*outcome_values.tolist(), 0.0], start=len(players))),
        )


def create_paper_snapshot(pool: Pool, game_mask: Array | None) -> HistorySnapshot:
    """`game_mask` sets the active games. The paper has no seeds or bots, so both are omitted."""
    snapshot = pool.create_history_snapshot().resolve_merges()
    active_mask = snapshot.active_mask if game_mask is None else game_mask
    games, teams, *_ = snapshot.history
    team_games = np.repeat(np.arange(len(games)), games["team_count"])
    active_mask = active_mask & (np.bincount(team_games, teams["bot_count"], len(games)) == 0)
    return snapshot._replace(
        active_mask=active_mask, seeds=snapshot.seeds[:0], node_layout=snapshot.node_layout[:0]
    )


def get_paper_settings(pool: Pool) -> Settings:
    """Return the pool's settings, with the paper model selected."""
    return replace(pool.settings, model="paper")


class _GameRows(NamedTuple):
    """Each field has one row per hyperedge."""

    coefficients: Any
    """The sparse matrix of a, with one column per player node."""
    outcomes: Array
    weights: Array


def _build_game_rows(matrix: GradientMatrix, entry_columns: Array) -> _GameRows:
    """A game of two teams has one hyperedge. In a larger one, each team has one against the rest.

    `entry_columns` has the player node of each entry of `matrix`.
    """
    edges, rows = matrix.edges, matrix.rows
    row_offsets = np.append(rows["first_entry"], len(entry_columns))
    team_coefficients = sparse.csr_array((matrix.coefficients, entry_columns, row_offsets))
    row_edges = np.repeat(np.arange(len(edges)), edges["row_count"])
    team_counts = edges["row_count"][row_edges]
    membership = sparse.eye_array(len(edges), format="csr")[row_edges]
    game_totals = membership @ (membership.T @ team_coefficients)

    # Among T teams, a team minus the mean of the others is (T * team - total) / (T - 1).
    numerators = sparse.diags_array(team_counts.astype(float)) @ team_coefficients - game_totals
    signs = np.where(rows["margin"] < 0, -1, 1)
    coefficients = sparse.diags_array(signs / (team_counts - 1)) @ numerators

    # The two rows of a two-team game are now equal, so the first represents both.
    is_first_row = np.arange(len(rows)) == edges["first_row"][row_edges]
    kept_rows = np.flatnonzero((team_counts > 2) | is_first_row)
    weights = PAPER_SCALE**2 * rows["weight"].astype(float) * np.where(team_counts == 2, 2, 1)
    outcomes = np.abs(rows["margin"]).astype(float).round(6)
    return _GameRows(coefficients.tocsr()[kept_rows], outcomes[kept_rows], weights[kept_rows])
