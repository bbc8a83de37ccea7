"""Express a pool's shared nodes, settings and calibration as the constants that readers need."""

import math
from collections.abc import Sequence
from itertools import compress

from msgspec import UNSET

from hnstream.arrays import Array
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import Calibration, Constants, Rating
from hnstream.model.calibration import get_calibration
from hnstream.model.features import (
    EXPERIENCE_NODES,
    FIRST_BOT_NODE,
    INACTIVITY_NODE,
    PARTY_NODE,
    ROLE_NODE_OFFSET,
    SIDE_NODE_OFFSET,
    TEAM_SIZE_NODE,
)
from hnstream.model.settings import PAPER_SCALE
from hnstream.rating.leaderboards import list_season_spans
from hnstream.rating.pool import Pool

_LABEL_DECIMALS = 2
_PLAYING_TIME_LABEL = "(playing time)"


def build_constants(pool: Pool, now: float) -> Constants:
    ledger, graph, parameters = pool.ledger, pool.skills.graph, pool.skills.parameters
    means, roles, bots = graph.nodes["mean"], ledger.labels["roles"], ledger.labels["bots"]
    points = (POINTS_PER_LOGIT * means[: SIDE_NODE_OFFSET + len(ledger.sides)]).tolist()
    centre_skill = points[TEAM_SIZE_NODE] / POINTS_PER_LOGIT / PAPER_SCALE
    newcomer = Rating(
        rating=BASE_RATING + sum(points[EXPERIENCE_NODES]),
        sigma=_convert_to_spread(parameters.prior_variance),
        games=0,
        last_played=None,
        last_game=None,
        modes={},
        activity=0.0,
        skill=centre_skill if parameters.sums_skills else UNSET,
    )
    modes, sides = ledger.modes.numbers.items(), ledger.sides.numbers.items()
    two_team_calibration, many_team_calibration = (
        {label: Calibration(*get_calibration(states, mode)) for label, mode in modes}
        for states in pool.calibration
    )
    latest_game_time = ledger.compute_pool_clock(now)
    return Constants(
        model=pool.settings.model,
        latest_game_time=latest_game_time if math.isfinite(latest_game_time) else None,
        newcomer=newcomer,
        daily_drift=_convert_to_spread(parameters.daily_drift_variance),
        mode_spread=_convert_to_spread(parameters.mode_prior_variance),
        season_spread=_convert_to_spread(parameters.season_variance),
        seasons=ledger.get_started_seasons(now),
        inactivity_weight=points[INACTIVITY_NODE],
        party_weight=points[PARTY_NODE],
        team_size_weight=points[TEAM_SIZE_NODE],
        side_advantages={label: points[SIDE_NODE_OFFSET + side] for label, side in sides if side},
        two_team_calibration=two_team_calibration,
        many_team_calibration=many_team_calibration,
        role_strengths=_read_label_points(roles.labels[1:], means[ROLE_NODE_OFFSET + 1 :]),
        bot_ratings=_read_label_points(bots.labels, means[FIRST_BOT_NODE:], BASE_RATING),
        tiers=dict(pool.options.tiers),
        ranked_by_points=_list_seasons_ranked_by_points(pool, now),
    )


def _list_seasons_ranked_by_points(pool: Pool, now: float) -> list[str]:
    if pool.options.leaderboard_by != "points":
        return []
    *ended, current = (season.name for season in list_season_spans(pool.ledger, now))
    return [*(name for name in ended if name in pool.season_points), current]


def compute_statistic_weights(pool: Pool) -> dict[str, float]:
    """By statistic in use, return the rating points for a level one standard deviation higher."""
    ledger, effects = pool.ledger, pool.skills.graph.statistic_weights["effect"]
    is_used = ledger.compute_label_counts()["stats"][: len(effects)] > 0
    is_used[0] = effects[0] != 0  # The model derives this statistic from `weights`.
    labels = _PLAYING_TIME_LABEL, *ledger.labels["stats"].labels[1:]
    weights = zip(labels, (POINTS_PER_LOGIT * effects).tolist(), strict=False)
    return dict(compress(weights, is_used))


def _read_label_points(
    labels: Sequence[str], means: Array, origin: float = 0.0
) -> dict[str, float]:
    """Every lookup transfers these, so they are rounded, and those at `origin` are left out."""
    means = means[: len(labels)]
    points = (origin + POINTS_PER_LOGIT * means).round(_LABEL_DECIMALS).tolist()
    return dict(compress(zip(labels, points, strict=True), means.tolist()))


def _convert_to_spread(variance: float) -> float:
    return POINTS_PER_LOGIT * math.sqrt(variance)
