"""The options that determine a pool's ratings and leaderboards. This module imports no NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

type LeaderboardScore = Literal["rating", "points"]

LEADERBOARD_SCORES = ("rating", "points")

_MAX_TIER_NAME_LENGTH = 64
_MAX_TIER_POINTS = 10**9
_FIELDS_BY_NAME = {
    "season_reset": "season_reset",
    "tier": "tiers",
    "leaderboard_by": "leaderboard_by",
}


class EligibilityRules(NamedTuple):
    """What a player needs to be on a leaderboard."""

    placement_games: int = 5
    """The minimum count of games in the season."""
    active_days: float = 30.0
    """The maximum time since their last game."""


@dataclass(frozen=True)
class PoolOptions:
    fixed_settings: Mapping[str, object] = frozendict()
    """The model settings that the user gave. The pool fits the others."""
    eligibility: EligibilityRules = EligibilityRules()  # noqa: RUF009
    window: int = 20_000_000
    """How many participants stay in memory before the oldest games are compacted."""
    mode_weights: Mapping[str, float] = frozendict()
    """The weight of each mode in the overall leaderboard, if it is not 1."""
    season_reset: float = 0.0
    """The fraction of the distance to 1500 by which points move when a season starts."""
    tiers: Mapping[str, int] = frozendict()
    """The minimum points of each tier, by name, lowest first."""
    leaderboard_by: LeaderboardScore = "rating"

    def __post_init__(self) -> None:
        """Raises ValueError for an invalid `season_reset`, `tiers` or `leaderboard_by`."""
        reset, score = self.season_reset, self.leaderboard_by
        if isinstance(reset, bool) or not isinstance(reset, Real) or not 0 <= reset <= 1:
            raise ValueError(f"`season_reset` must be a number from 0 to 1, not {reset!r}")
        if score not in LEADERBOARD_SCORES:
            raise ValueError(f"`leaderboard_by` must be 'rating' or 'points', not {score!r}")
        object.__setattr__(self, "tiers", _validate_tiers(self.tiers))

    @classmethod
    def from_dict(
        cls, values: Mapping[str, Any], fixed_settings: Mapping[str, object]
    ) -> PoolOptions:
        """The inverse of `to_dict`. An absent option has its default. Raises ValueError."""
        rules = {name: values[name] for name in EligibilityRules._fields if name in values}
        fields = {field: values[name] for name, field in _FIELDS_BY_NAME.items() if name in values}
        window = values.get("window", cls.window)
        return cls(fixed_settings, EligibilityRules(**rules), window, **fields)

    def to_dict(self) -> dict[str, object]:
        """Return the options that a rebuild needs, under their command-line names.

        The options for points are omitted at their defaults, as in journals that predate them.
        """
        values = {**self.eligibility._asdict(), "window": self.window, **self.fixed_settings}
        for name, field in _FIELDS_BY_NAME.items():
            if (value := getattr(self, field)) != getattr(PoolOptions, field):
                values[name] = dict(value) if isinstance(value, Mapping) else value
        return values


def _validate_tiers(tiers: Mapping[str, int]) -> Mapping[str, int]:
    """Return an immutable copy, lowest tier first. Raises ValueError."""
    if not isinstance(tiers, Mapping):
        raise ValueError(f"`tiers` must map each name to its minimum points, not be {tiers!r}")
    names_by_points: dict[int, str] = {}
    for name, points in tiers.items():
        is_text = isinstance(name, str) and name.isprintable()
        if not (is_text and name.strip() and len(name) <= _MAX_TIER_NAME_LENGTH):
            raise ValueError(
                f"a tier's name must be 1 to {_MAX_TIER_NAME_LENGTH} printable characters, "
                f"not {name!r}"
            )
        is_integer = isinstance(points, Integral) and not isinstance(points, bool)
        if not is_integer or abs(points) > _MAX_TIER_POINTS:
            raise ValueError(
                f"the minimum points of the tier {name!r} must be an integer within "
                f"±{_MAX_TIER_POINTS:,}, not {points!r}"
            )
        if (other_name := names_by_points.setdefault(int(points), name)) != name:
            raise ValueError(f"the tiers {other_name!r} and {name!r} both start at {points} points")
    return frozendict({name: points for points, name in sorted(names_by_points.items())})
