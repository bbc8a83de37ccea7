"""A player's rating and a pool's constants, as Redis stores them. Values are in rating points."""

import math
from bisect import bisect_right
from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from hnstream.matchmaking import formulas
from hnstream.messages.schema import PRESEASON_NAME
from hnstream.messages.times import SECONDS_PER_DAY

ModelName = Literal["live", "paper"]


class ModeRating(Struct, gc=False):
    rating: float
    sigma: float
    games: int
    points: int | None = None
    tier: str | None = None


class LastGame(Struct, gc=False):
    id: str
    change: float
    points_change: int | None = None
    """What the game did to the points across all modes, if the player had any after it."""
    stats_change: float = 0.0
    """What the game's statistics did to the rating. `change` is what its result did."""


class Rating(Struct, gc=False):
    rating: float
    sigma: float
    games: int
    last_played: datetime | None
    last_game: LastGame | None
    modes: dict[str, ModeRating]
    activity: float
    """The player's game count as of `last_played`, with each game weighted by its recency."""
    points: int | None = None
    """The number to show the player. It is None until they have played the placement games."""
    tier: str | None = None
    skill: float | UnsetType = UNSET
    """Under the paper model, its s(i)."""
    last_sigma: float | UnsetType = UNSET
    """Set once drift has been added to `sigma`: the value that it had at `last_played`."""


class LeaderboardEntry(Struct):
    rank: int
    player: str
    score: float
    """The value by which the leaderboard is ordered."""
    rating: float
    sigma: float
    games: int
    points: int | None = None
    tier: str | None = None


class Calibration(Struct):
    temperature: float
    draw_odds: float


class Constants(Struct):
    """Everything that a reader needs in addition to the stored ratings."""

    model: ModelName
    latest_game_time: float | None = field(name="clock")
    newcomer: Rating
    daily_drift: float
    mode_spread: float
    season_spread: float
    seasons: dict[str, float]
    inactivity_weight: float = field(name="rust")
    party_weight: float = field(name="party")
    team_size_weight: float = field(name="team_size")
    side_advantages: dict[str, float] = field(name="sides")
    two_team_calibration: dict[str, Calibration] = field(name="two_teams")
    """By mode. The entry for "" applies to games with no mode, and to modes that are absent."""
    many_team_calibration: dict[str, Calibration] = field(name="many_teams")
    role_strengths: dict[str, float] = field(name="roles", default_factory=dict)
    """What each role adds to the rating of whoever has it, in predictions only."""
    bot_ratings: dict[str, float] = field(name="bots", default_factory=dict)
    """A label that is absent has the rating 1500."""
    tiers: dict[str, int] = {}
    """The minimum points of each tier, lowest first."""
    ranked_by_points: list[str] = []
    """The seasons whose leaderboards are scored by points."""

    @property
    def sums_skills(self) -> bool:
        return self.model == "paper"

    def list_season_names(self) -> list[str]:
        """Return the ended seasons, followed by the current one."""
        return [PRESEASON_NAME, *self.seasons]

    def find_tier(self, points: int | None) -> str | None:
        """Return the highest tier that `points` reach, or None if they reach none."""
        if points is None:
            return None
        return next((name for name, start in reversed(self.tiers.items()) if points >= start), None)

    def compute_idle_days(self, stored: Rating) -> float:
        if stored.last_played is None or self.latest_game_time is None:
            return 0.0
        return max(self.latest_game_time - stored.last_played.timestamp(), 0.0) / SECONDS_PER_DAY

    def compute_current_rating(self, stored: Rating | None, mode: str | None = None) -> Rating:
        """Return `stored` with drift up to `latest_game_time`, and in `mode` if one is given."""
        stored = stored or self.newcomer
        drift = self.compute_drift_variance(stored, self.compute_idle_days(stored))
        modes = {
            name: replace(in_mode, sigma=math.sqrt(in_mode.sigma**2 + drift))
            for name, in_mode in stored.modes.items()
        }
        rating, variance, games = self.select_mode(stored, mode)
        sigma, last_sigma = math.sqrt(variance + drift), math.sqrt(variance)
        current = replace(
            stored, rating=rating, sigma=sigma, games=games, modes=modes, last_sigma=last_sigma
        )
        if mode:
            in_mode = modes.get(mode)
            current.points, current.tier = (
                (in_mode.points, in_mode.tier) if in_mode else (None, None)
            )
        return current

    def select_mode(self, stored: Rating, mode: str | None) -> tuple[float, float, int]:
        """Return the rating in `mode`, its variance as of the last game, and the game count."""
        if not mode:
            return stored.rating, stored.sigma**2, stored.games
        if in_mode := stored.modes.get(mode):
            return in_mode.rating, in_mode.sigma**2, in_mode.games
        return stored.rating, stored.sigma**2 + self.mode_spread**2, 0

    def compute_drift_variance(self, stored: Rating, idle_days: float) -> float:
        season_count = 0
        if self.seasons and stored.last_played:
            starts = list(self.seasons.values())
            season_count = len(starts) - bisect_right(starts, stored.last_played.timestamp())
        return formulas.compute_drift_variance(
            self.daily_drift**2,
            idle_days,
            self.season_spread**2,
            season_count,
            self.newcomer.sigma**2,
        )


type StoredRatings = tuple[Constants, dict[str, Rating | None]]
"""A pool's constants and, by player id, the rating as of their last game or None."""


def compute_current_ratings(stored: StoredRatings, mode: str | None) -> dict[str, Rating]:
    constants, ratings = stored
    return {
        player_id: constants.compute_current_rating(rating, mode)
        for player_id, rating in ratings.items()
    }
