"""H-SVR: support vector regression from the known nodes to the players, in the graph's kernel K.

The regression fits a dual coefficient a[k] for each known node k, and an intercept b. Then

    skill[i] = sum(K[i, k] a[k] over k) + b

K is formed only among the known nodes, at the cost of one sparse solve for each.
"""

import numpy as np
from msgspec.structs import replace
from sklearn.svm import SVR

from hnstream.analysis.game_graph import GameGraph
from hnstream.arrays import Array
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import Rating
from hnstream.model.settings import PAPER_SCALE
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries

MAX_OUTCOMES = 1_000
MAX_DENSE_ENTRIES = 200_000_000


def svr_skills(games: GameGraph, soft_margin: float = 1.0) -> Array:
    """Return the skill of each player node of `games`.

    A known node's `soft_margin` is multiplied by the count of hyperedges that contain it. Raises
    ValueError above `MAX_OUTCOMES` outcome nodes, or if their flows exceed `MAX_DENSE_ENTRIES`.
    """
    graph, known = games.graph, games.known
    hyperedge_count, node_count = graph.gradient.shape
    outcome_count = len(known) - 1
    max_outcome_count = min(MAX_OUTCOMES, MAX_DENSE_ENTRIES // hyperedge_count)
    if outcome_count > max_outcome_count:
        raise ValueError(
            f"H-SVR accepts at most {max_outcome_count:,} distinct outcomes "
            f"in a history of this size, not {outcome_count:,}"
        )
    flows = np.array([graph.flow({node: 1}) for node in known])
    hyperedge_counts = np.bincount(graph.gradient.indices, minlength=node_count)
    sample_weights = hyperedge_counts[list(known)].clip(1)
    regressor = SVR(kernel="precomputed", C=soft_margin)
    regressor.fit(flows @ flows.T, list(known.values()), sample_weight=sample_weights)
    combined_flow = regressor.dual_coef_[0] @ flows[regressor.support_]
    skills: Array = graph.potential(combined_flow)[: len(games.players)] + regressor.intercept_[0]
    return skills


def compute_svr_ratings(pool: Pool, soft_margin: float = 1.0) -> dict[str, Rating]:
    """Return ratings by player id, highest first, on the paper model's scale.

    H-SVR estimates no uncertainty, so each `sigma` is the pool's own.
    """
    pool_ratings = PoolQueries(pool).read_all_ratings()
    if not pool_ratings:
        return {}
    games = GameGraph.of(pool)
    skills = svr_skills(games, soft_margin)
    points = BASE_RATING + POINTS_PER_LOGIT * PAPER_SCALE * (skills - skills.mean())
    ratings = {}
    for node in np.argsort(-skills, kind="stable").tolist():
        if (player_id := games.names[node]) in pool_ratings:
            ratings[player_id] = replace(
                pool_ratings[player_id],
                rating=float(points[node]),
                skill=float(skills[node]),
                last_game=None,
            )
    return ratings
