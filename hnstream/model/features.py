"""The layout of nodes and features. Every buffer capacity is derived from it.

Kernels do no bounds checks, so a new feature must be counted here. Nodes are indexed in this order:

1. **Context nodes**, shared by all games. Each row of the gradient matrix has a dense feature
   value for each, and the feature's column is the node's index.
2. **Side nodes**, one for each possible side label.
3. The **seed scale node**, which is in no row. See `seeds`.
4. **Role nodes** and then **bot nodes**, one for each possible label.
5. **Player nodes**, in order of arrival: a base node for each player, and a mode node for each
   mode that they play. A player's skill in a mode is the sum of the two.
"""

from typing import NamedTuple

import numpy as np

from hnstream.history.columns import HistoryPosition
from hnstream.messages import limits

_EXPERIENCE_TIMESCALES_GAMES = np.array([4.0, 20.0, 100.0])

EXPERIENCE_BASIS = np.exp(-np.arange(1500)[:, None] / _EXPERIENCE_TIMESCALES_GAMES)
"""By game count n and curve k, exp(-n / timescale k): the part of that curve yet to be learned."""
EXPERIENCE_CURVE_COUNT = len(_EXPERIENCE_TIMESCALES_GAMES)

FIRST_EXPERIENCE_NODE = 0
EXPERIENCE_NODES = slice(FIRST_EXPERIENCE_NODE, FIRST_EXPERIENCE_NODE + EXPERIENCE_CURVE_COUNT)
INACTIVITY_NODE = EXPERIENCE_NODES.stop
PARTY_NODE = INACTIVITY_NODE + 1
TEAM_SIZE_NODE = PARTY_NODE + 1
CONTEXT_NODE_COUNT = TEAM_SIZE_NODE + 1

SIDE_NODE_OFFSET = CONTEXT_NODE_COUNT - 1
"""The node of side number s is `SIDE_NODE_OFFSET + s`. Side numbers start at 1."""
SEED_SCALE_NODE = CONTEXT_NODE_COUNT + limits.MAX_SIDES
ROLE_NODE_OFFSET = SEED_SCALE_NODE
"""Like `SIDE_NODE_OFFSET`, for roles."""
FIRST_BOT_NODE = ROLE_NODE_OFFSET + limits.MAX_ROLES + 1
"""The node of bot number 0, which is a bot without a label."""
FIRST_PLAYER_NODE = FIRST_BOT_NODE + limits.MAX_BOTS + 1

MAX_NODES_PER_PARTICIPANT = 2
"""The base node and a mode node."""
MAX_NODES_PER_TEAM = 1
"""The side node."""
MAX_ENTRIES_PER_PARTICIPANT = MAX_NODES_PER_PARTICIPANT + 1
"""The participant's own nodes, and that of their role."""


class MatrixCapacity(NamedTuple):
    edge_count: int
    row_count: int
    entry_count: int


def compute_capacity(size: HistoryPosition) -> MatrixCapacity:
    """Return the largest gradient matrix that a history of this size can produce."""
    entry_count = (
        MAX_ENTRIES_PER_PARTICIPANT * size.participant + MAX_NODES_PER_TEAM * size.team + size.bot
    )
    return MatrixCapacity(edge_count=size.game, row_count=size.team, entry_count=entry_count)
