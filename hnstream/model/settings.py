"""The model's settings as users give them, and as kernels read them."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import ModelName

PAPER_SCALE = 2.0
"""The paper model is solved with outcomes and skills multiplied by this. The problem is unchanged,
and one unit of skill becomes about one logit, so that both models share a scale of points."""

TUNABLE_RANGES = {
    "spread": (10.0, 1000.0),
    "mode_spread": (0.0, 1000.0),
    "daily_drift": (0.0, 500.0),
    "game_drift": (0.0, 100.0),
    "season_spread": (0.0, 1000.0),
    "margin": (0.0, 2.0),  # Above 2.19, a draw could gain more rating than a narrow win.
    "margin_slope": (0.3, 3.0),
    "podium": (0.0, 2.0),
}
"""The settings of the live model. A pool fits each one that the user has not fixed."""

# This keeps a precision finite when a spread is fixed at 0.
_MIN_VARIANCE = 1e-12
# A bot may be far weaker or stronger than any player.
_BOT_SPREAD_POINTS = 400.0


class KernelParameters(NamedTuple):
    """What distinguishes one model from another, in logits. No kernel knows a model's name."""

    has_quadratic_loss: bool
    """If false, the loss is logistic."""
    sums_skills: bool
    """Whether a team's strength is the weighted sum of its skills, and not their scaled mean."""
    has_extra_features: bool
    """Whether a team's strength includes its side, experience, inactivity, parties and roles,
    and whether statistics inform skills."""
    has_mode_nodes: bool
    has_drift: bool
    penalises_quitting: bool
    is_robust: bool
    """Whether `influence`, `regions` and `seeds` adapt the weights and priors to the games."""
    uses_score_difference: bool
    """Whether the quadratic loss targets the score difference, and not 1 for a win."""
    margin_scale: float
    margin_slope: float
    podium_convexity: float
    prior_variance: float
    mode_prior_variance: float
    bot_prior_variance: float
    team_size_prior_mean: float
    team_size_prior_variance: float
    temperature_prior_variance: float
    daily_drift_variance: float
    game_drift_variance: float
    season_variance: float
    explained_variance: float = 0.0
    """The part of `prior_variance` that statistics can reveal: E in levels.py."""
    noise_ratio: float = 1.0
    """m in levels.py."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Spreads and drifts are standard deviations in rating points. See docs/model.md."""

    model: ModelName = "live"
    spread: float = 125.0
    mode_spread: float = 40.0
    daily_drift: float = 2.0
    game_drift: float = 5.0
    season_spread: float = 40.0
    margin: float = 1.5
    margin_slope: float = 1.0
    podium: float = 1.0
    ridge: Annotated[float, Meta(ge=1e-6, le=1e9)] = 16.0
    outcome: Literal["win", "score"] = "win"

    @classmethod
    def from_mapping(cls, overrides: Mapping[str, object]) -> Settings:
        """Return the defaults with `overrides` applied. Raises ValueError, naming the setting."""
        try:
            settings = msgspec.convert(overrides, cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"bad model setting: {error}") from None
        for name, (minimum, maximum) in TUNABLE_RANGES.items():
            if not minimum <= getattr(settings, name) <= maximum:
                bounds = f"from {minimum:g} to {maximum:g}"
                raise ValueError(f"bad model setting: `{name}` must be {bounds}")
        if unused := sorted(overrides.keys() - settings.to_dict().keys()):
            raise ValueError(f"the {settings.model} model has no setting `{unused[0]}`")
        return settings

    @property
    def is_tunable(self) -> bool:
        return self.model == "live"

    def to_dict(self) -> dict[str, str | float]:
        """Return the model's name and the settings that this model uses."""
        names = TUNABLE_RANGES if self.is_tunable else ("ridge", "outcome")
        return {name: getattr(self, name) for name in ("model", *names)}

    def to_kernel_parameters(
        self, explained_variance: float = 0.0, noise_ratio: float = 1.0
    ) -> KernelParameters:
        parameters = _PARAMETER_BUILDERS[self.model](self)
        return parameters._replace(
            prior_variance=parameters.prior_variance + explained_variance,
            explained_variance=explained_variance,
            noise_ratio=noise_ratio,
        )


class SettingsTransition(NamedTuple):
    """A linear change from `old` to `new` settings, between two game counts of a pool."""

    old: Settings
    new: Settings
    start_game_count: int
    end_game_count: int

    def interpolate_settings(self, game_count: int) -> Settings:
        if game_count >= self.end_game_count:
            return self.new
        fraction = (game_count - self.start_game_count) / (
            self.end_game_count - self.start_game_count
        )
        values = {}
        for name in TUNABLE_RANGES:
            old, new = getattr(self.old, name), getattr(self.new, name)
            values[name] = old if old == new else float(f"{old + fraction * (new - old):.4g}")
        return msgspec.structs.replace(self.old, **values)


def _build_live_parameters(settings: Settings) -> KernelParameters:
    def to_variance(spread_points: float) -> float:
        return max((spread_points / POINTS_PER_LOGIT) ** 2, _MIN_VARIANCE)

    return KernelParameters(
        has_quadratic_loss=False,
        sums_skills=False,
        has_extra_features=True,
        has_mode_nodes=True,
        has_drift=True,
        penalises_quitting=True,
        is_robust=True,
        uses_score_difference=False,
        margin_scale=settings.margin,
        margin_slope=settings.margin_slope,
        podium_convexity=settings.podium - 1,
        prior_variance=to_variance(settings.spread),
        mode_prior_variance=to_variance(settings.mode_spread),
        bot_prior_variance=to_variance(_BOT_SPREAD_POINTS),
        team_size_prior_mean=3.0,
        team_size_prior_variance=0.75,
        temperature_prior_variance=0.1,
        daily_drift_variance=to_variance(settings.daily_drift),
        game_drift_variance=to_variance(settings.game_drift),
        season_variance=to_variance(settings.season_spread),
    )


def _build_paper_parameters(settings: Settings) -> KernelParameters:
    return KernelParameters(
        has_quadratic_loss=True,
        sums_skills=True,
        has_extra_features=False,
        has_mode_nodes=False,
        has_drift=False,
        penalises_quitting=False,
        is_robust=False,
        uses_score_difference=settings.outcome == "score",
        margin_scale=PAPER_SCALE,
        margin_slope=1.0,
        podium_convexity=0.0,
        prior_variance=PAPER_SCALE**2 / settings.ridge,
        mode_prior_variance=0.0,
        bot_prior_variance=PAPER_SCALE**2 / settings.ridge,
        team_size_prior_mean=0.0,
        team_size_prior_variance=1.0,
        temperature_prior_variance=1.0,
        daily_drift_variance=0.0,
        game_drift_variance=0.0,
        season_variance=0.0,
    )


_PARAMETER_BUILDERS = {"live": _build_live_parameters, "paper": _build_paper_parameters}
