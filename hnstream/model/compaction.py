"""Bound memory by replacing the oldest games with priors for their players.

The oldest games are solved alone, from the previous priors, and each node's posterior mean and
variance become its new prior. No game is counted twice. The loss is that later games can no longer
revise the estimates for the compacted period.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import TEAM_OFFSET_FIELDS
from hnstream.history.prefix import CompactedPrefix
from hnstream.model.features import FIRST_PLAYER_NODE, SEED_SCALE_NODE
from hnstream.model.graph import Graph
from hnstream.model.merging import update_prior_accounts
from hnstream.model.settings import Settings
from hnstream.model.skills import SkillCheckpoint
from hnstream.model.solve import HistorySnapshot, solve_history

_COMPACTIONS_PER_WINDOW = 4
_TOLERANCE_POINTS = 0.1
_VALUES_PER_PARTICIPANT = 8


class Compaction(NamedTuple):
    prefix: CompactedPrefix
    priors: SkillCheckpoint
    active_mask: Array
    """For each newly compacted game, whether the priors include it."""

    @property
    def game_count(self) -> int:
        return len(self.active_mask)


def measure_window_usage(participant_count: Any, value_count: Any, bot_count: Any) -> Any:
    """Return how many participants these counts, or arrays of them, are worth in the window."""
    return np.maximum(participant_count + bot_count, value_count // _VALUES_PER_PARTICIPANT)


def compact_oldest_games(snapshot: HistorySnapshot, settings: Settings, window: int) -> Compaction:
    """Compact a quarter of `window` participants. The cut depends only on the games, not timing."""
    games, teams, *_ = snapshot.history
    old_prefix, seeds = snapshot.prefix, snapshot.seeds
    offsets = (teams[field][games["first_team"]] for field in TEAM_OFFSET_FIELDS)
    game_count = int(
        measure_window_usage(*offsets).searchsorted(max(window // _COMPACTIONS_PER_WINDOW, 1))
    )
    active_mask = snapshot.active_mask & (np.arange(len(games)) < game_count)
    seeds = seeds[seeds["next_game_number"] <= old_prefix.game_count + len(games)]
    # The oldest games alone may hold too little evidence of the regions that the window shows.
    region_games = snapshot.sort_rated_games()
    oldest = snapshot._replace(active_mask=active_mask, seeds=seeds, region_games=region_games)
    skills = solve_history(oldest, settings, _TOLERANCE_POINTS).skills
    _convert_posteriors_to_priors(skills.graph)

    latest_time = games["time"].max(where=active_mask, initial=old_prefix.latest_game_time)
    prefix = CompactedPrefix(
        game_count=old_prefix.game_count + game_count,
        active_game_count=old_prefix.active_game_count + int(np.count_nonzero(active_mask)),
        latest_game_time=float(latest_time),
    )
    priors = skills.to_checkpoint()._replace(
        first_game_number=prefix.game_count,
        game_count=0,
        accounts=update_prior_accounts(snapshot.priors, snapshot.merges),
    )
    return Compaction(prefix, priors, active_mask[:game_count])


def _convert_posteriors_to_priors(graph: Graph) -> None:
    nodes = graph.nodes
    has_played = nodes["last_game"][graph.base_nodes[nodes["player"]]] >= 0
    is_updated = has_played & (nodes["game_count"] > 0)
    is_updated[:FIRST_PLAYER_NODE] = True
    if not nodes["game_count"][SEED_SCALE_NODE]:  # It is unmeasured, so its prior must still adapt.
        is_updated[SEED_SCALE_NODE], nodes["prior_variance"][SEED_SCALE_NODE] = False, 0
    nodes["has_seed_prior"] &= ~is_updated
    variances = nodes["variance"] + nodes["group_variance"]
    np.copyto(nodes["prior_mean"], nodes["mean"] + nodes["quit_offset"], where=is_updated)
    np.copyto(nodes["prior_variance"], variances, where=is_updated)
    np.copyto(nodes["prior_time"], nodes["variance_time"], where=is_updated)
    graph.levels["prior_distrust"] = graph.levels["distrust"]
    nodes["last_game"], nodes["last_participant"], nodes["group_variance"] = -1, 0, 0
