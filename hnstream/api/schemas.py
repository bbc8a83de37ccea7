"""The types of query strings, request bodies and responses. Their encoded names are public."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from hnstream.matchmaking.ratings import LeaderboardEntry, Rating
from hnstream.messages.schema import Game, Id, Label, Time
from hnstream.rating.baseline import BaselineSummary
from hnstream.rating.player_history import CurvePoint, PlayerGame
from hnstream.results.records import Result


class LimitQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100


class PageQuery(LimitQuery):
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


class ResultsQuery(LimitQuery):
    after: Annotated[int, Meta(ge=0, le=2**62)] = 0
    """The sequence number of the last result that the caller has."""
    wait: Annotated[float, Meta(ge=0, le=300)] = 0
    """For how many seconds to wait if there is no later result."""


class LeaderboardQuery(PageQuery):
    mode: str | None = None
    season: str | None = None
    search: str | None = None
    overall: bool = False
    """Selects the overall leaderboard, and ignores `mode` and `season`."""


class CompareQuery(Struct):
    one: str
    other: str
    mode: str | None = None


class RatingsQuery(Struct):
    player: list[str]
    mode: str | None = None


class PredictRequest(Struct, forbid_unknown_fields=True):
    teams: list[list[Id]]
    mode: str | None = None
    sides: list[str | None] | None = None
    parties: list[list[Id]] = []
    roles: list[list[Label | None] | None] | None = None
    """For each team, the role of each player."""
    bots: list[list[Label] | None] | None = None
    """For each team, the label of each bot."""


class BalanceRequest(Struct, forbid_unknown_fields=True):
    players: list[Id]
    teams: int = 2
    mode: str | None = None
    parties: list[list[Id]] = []


class ReplayRequest(Struct, forbid_unknown_fields=True):
    start: Time = field(name="from", default="earliest")
    """`earliest`, or a time that is compared with the records' timestamps."""


class RejectedMessage(Struct):
    index: int
    reason: str


class IngestResponse(Struct):
    accepted: int = 0
    duplicates: int = 0
    rejected: list[RejectedMessage] = []
    unlisted_rejects: int | UnsetType = UNSET
    """How many more messages were rejected than `rejected` has room for."""
    pending: int | UnsetType = UNSET
    """How many of the messages name a compacted game, whose change needs `hnstream rebuild`."""


class PoolsResponse(Struct):
    pools: list[str]


class DeletionResponse(Struct):
    deleted: str


class ReplayResponse(Struct):
    topic: str
    offsets: int
    """How many remain to be read again. The status counts them in `lag`."""


class RatingsResponse(Struct):
    ratings: dict[str, Rating]


class LeaderboardResponse(Struct):
    player_count: int = field(name="players")
    entries: list[LeaderboardEntry] = field(name="places")
    scored_by: Literal["rating", "points"]
    """The pool's `--leaderboard-by`, or `rating` for an ended season that has no points."""


class ResultsResponse(Struct):
    results: list[Result]


class RejectEntry(Struct):
    time: str
    kind: str
    reason: str
    game_id: str | None
    source: str


class RejectsResponse(Struct):
    rejects: list[RejectEntry]


class GameResponse(Struct, omit_defaults=True):
    """A rated game can also have rejects, such as a copy with conflicting content."""

    id: str
    status: Literal["rated", "rejected", "voided", "unseen"]
    rejects: list[RejectEntry]
    results: list[Result]
    """Oldest first."""
    reason: str | None = None
    game: Game | None = None
    pending: bool = False
    """The game is compacted, so its void or correction reaches the ratings only by a rebuild."""


class PlayerResponse(Struct):
    player: str
    rating: Rating
    banned: bool
    account: str | None = None
    """The id that a merged `player` counts for. It is otherwise `player`, or None if unknown."""
    rank: int | None = None
    curve: list[CurvePoint] = []
    games: list[PlayerGame] = []


class FreshnessSummary(Struct):
    median: float | None
    p99: float | None


class PredictionQuality(Struct):
    accuracy: float | None
    log_loss: float | None
    brier: float | None
    calibration: list[tuple[float, float]]


class ResultsTopicStatus(Struct):
    topic: str
    lag: int
    """Results that are not yet committed to the topic."""
    error: str | None


class StatusResponse(Struct):
    """The counts of duplicates, rejects, skipped records and solves are since the pool opened."""

    pool: str
    games: int
    players: int
    compacted_game_count: int = field(name="folded")
    pending: int
    latest_game_time: str | None = field(name="clock")
    converged: bool
    settings: dict[str, str | float]
    fixed_settings: list[str] = field(name="pinned")
    modes: list[str]
    seasons: dict[str, str]
    ended_seasons: list[str]
    owner: str | None
    """In a group, the URL of the daemon that owns the pool."""
    ignored_options: list[str]
    """In a group, the owner's options that differ from the ones that the group uses."""
    topic: str | None
    lag: int
    health_errors: dict[str, str] = field(name="troubles")
    duplicates: int
    rejected: int
    skipped: int
    ignored_fields: dict[str, int]
    solves: int
    freshness_seconds: FreshnessSummary
    predictions: PredictionQuality
    baseline: BaselineSummary | None
    last_sequence: int = 0
    """The sequence number of the latest result."""
    results_topic: ResultsTopicStatus | None = None
    pending_merges: int = 0
    """Merges and unmerges of ids with compacted games, which need `hnstream rebuild`."""
    statistic_weights: dict[str, float] = {}
    """By statistic, the rating points that one standard deviation above other players is worth."""
