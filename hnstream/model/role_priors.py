"""Keep a role from taking the credit that belongs to its players.

Results cannot tell a strong role from strong players who never have another, and a role's strength
is not part of `rating`. So its prior variance is scaled by its **mixing**: the mean, over its
participants, of the fraction of that player's games in which they had another role or none.

Likewise, a level is relative to the role's other players, and says little if there are few.
"""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.messages import limits
from hnstream.model.features import FIRST_BOT_NODE, ROLE_NODE_OFFSET
from hnstream.model.graph import ROLE_PRIOR_VARIANCE, Graph

_NUMBER_COUNT = limits.MAX_ROLES + 1
_MIN_SCALE = 1e-3
_FULL_MIXING = 0.5
_DOMINANT_FRACTION = 0.25


class RoleCounts(NamedTuple):
    """How often each player had each role, including number 0. Empty if nobody had one."""

    players: Array
    roles: Array
    counts: Array

    @classmethod
    def from_history(cls, history: History, game_indexes: Array) -> RoleCounts:
        keys = np.empty(0, np.int64)
        if history.participants["role"].any():
            mask = history.mask_teams(game_indexes).repeat(history.teams["participant_count"])
            keys = history.participants["player"][mask].astype(np.int64) * _NUMBER_COUNT
            keys += history.participants["role"][mask]
        keys, counts = np.unique(keys, return_counts=True)
        return cls(keys // _NUMBER_COUNT, keys % _NUMBER_COUNT, counts)


def set_role_priors(nodes: Array, role_counts: RoleCounts) -> None:
    """`nodes` are at their priors, and are left at their new ones."""
    players, roles, counts = role_counts
    if not roles.any():
        return
    other_fractions = 1 - counts / np.bincount(players, counts)[players]
    totals = np.bincount(roles, counts, _NUMBER_COUNT)[1:]
    mixing = np.bincount(roles, counts * other_fractions, _NUMBER_COUNT)[1:] / np.maximum(totals, 1)

    # A compacted prior includes the scale of its time, which `activity` holds unless it was 1.
    role_nodes = nodes[ROLE_NODE_OFFSET + 1 : FIRST_BOT_NODE]
    old_scales = np.where(role_nodes["activity"], role_nodes["activity"], 1.0)
    scales = np.where(totals, (mixing / _FULL_MIXING).clip(_MIN_SCALE, 1), old_scales)
    precisions = 1 / role_nodes["variance"] + (1 / scales - 1 / old_scales) / ROLE_PRIOR_VARIANCE
    role_nodes["mean"] /= role_nodes["variance"] * precisions
    role_nodes["prior_mean"], role_nodes["activity"] = role_nodes["mean"], scales
    role_nodes["prior_variance"] = role_nodes["variance"] = 1 / precisions


def distrust_rare_roles(graph: Graph, role_counts: RoleCounts) -> None:
    """Raise the `distrust` of players who make up much of the roles that they have."""
    players, roles, counts = role_counts
    if roles.any() and len(graph.levels):
        role_fractions = (roles > 0) * counts / np.bincount(roles, counts)[roles]
        fractions = (
            np.bincount(players, counts * role_fractions)[players]
            / np.bincount(players, counts)[players]
        )
        distrust = np.minimum(fractions / _DOMINANT_FRACTION, 1) ** 2
        np.maximum.at(graph.levels["distrust"], graph.base_nodes[players], distrust)
