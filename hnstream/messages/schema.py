"""The messages that a pool accepts. docs/messages.md describes their fields."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hnstream.messages import limits

Id = Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_LENGTH)] | int
Label = str | int  # Admission removes a label that is too long, and keeps its game.
Reason = Annotated[str, Meta(max_length=limits.MAX_REASON_LENGTH)]
Points = Annotated[int, Meta(ge=-limits.MAX_POINTS, le=limits.MAX_POINTS)]
Time = str | float

RejectKind = Literal["malformed", "invalid", "time", "limit", "conflict", "decoder", "gap"]
OperationName = Literal[
    "void", "unvoid", "ban", "unban", "erase", "merge", "unmerge", "adjust", "season", "seed"
]

PRESEASON_NAME = "(before)"
"""The season name of the time before a pool's first season."""


class BadMessage(ValueError):
    """A message that is rejected.

    `kind` is used as a metric label. `reason` identifies players by position and never by id, so
    that it can be stored and logged even if those players are erased later.
    """

    def __init__(self, kind: RejectKind, reason: str, game_id: str | None = None) -> None:
        super().__init__(kind, reason, game_id)
        self.kind = kind
        self.reason = reason
        self.game_id = game_id

    def __str__(self) -> str:
        return self.reason if self.game_id is None else f"game {self.game_id!r}: {self.reason}"

    def copy(self) -> BadMessage:
        """Return the error to store. A traceback would keep every frame's input in memory."""
        return BadMessage(self.kind, self.reason, self.game_id)


class Team(Struct, omit_defaults=True, gc=False):
    # With the factory `list`, msgspec would omit an empty value, which readers of exports expect.
    players: Annotated[list[Id], Meta(max_length=limits.MAX_PARTICIPANTS)] = field(
        default_factory=lambda: []  # noqa: PIE807
    )
    rank: Annotated[float, Meta(ge=-limits.MAX_RANK, le=limits.MAX_RANK)] | None = None
    score: Annotated[float, Meta(ge=-limits.MAX_SCORE, le=limits.MAX_SCORE)] | None = None
    side: Label | None = None
    weights: list[Annotated[float, Meta(ge=0, le=limits.MAX_PARTICIPANT_WEIGHT)]] | None = None
    parties: Annotated[list[list[Id]], Meta(max_length=limits.MAX_PARTIES)] | None = None
    quit: list[Id] | None = None
    stats: dict[str, list[float | None]] | None = None
    roles: list[Label | None] | None = None
    bots: list[Label] | None = None


class Game(Struct, omit_defaults=True, gc=False):
    id: Id
    teams: Annotated[list[Team], Meta(min_length=2, max_length=limits.MAX_PARTICIPANTS)]
    time: Time | None = None
    mode: Label | None = None
    weight: Annotated[float, Meta(ge=0, le=limits.MAX_GAME_WEIGHT)] | None = None
    revision: Annotated[int, Meta(ge=0, le=limits.MAX_REVISION)] | None = None
    baseline_win: list[Annotated[float, Meta(ge=0, le=1)]] | None = None
    # Declared so that an operation which also has a `teams` field never decodes as a game.
    op: None = None


# The lower-case name of each subclass is its `op` value on the wire.
class _Operation(Struct, tag_field="op", tag=str.lower, omit_defaults=True, kw_only=True):
    reason: Reason | None = None


class Void(_Operation):
    id: Id
    keep_gains: bool = False


class Unvoid(_Operation):
    id: Id


class Ban(_Operation):
    player: Id


class Unban(_Operation):
    player: Id


class Erase(_Operation):
    player: Id


class Merge(_Operation):
    player: Id
    into: Id


class Unmerge(_Operation):
    player: Id


class Adjust(_Operation):
    id: Id
    player: Id
    points: Points
    mode: Label | None = None


class Season(_Operation):
    name: Annotated[str, Meta(min_length=1, max_length=limits.MAX_LABEL_LENGTH)] | int
    time: Time | None = None


class Seed(_Operation):
    player: Id
    rating: Annotated[float, Meta(ge=-limits.MAX_SEED_RATING, le=limits.MAX_SEED_RATING)]
    sigma: Annotated[float, Meta(ge=0, le=limits.MAX_SEED_SIGMA)] = 100.0
    games: Annotated[int, Meta(ge=0, le=limits.MAX_SEED_GAMES)] = 0
    time: Time | None = None
    points: Points | None = None


Operation = Void | Unvoid | Ban | Unban | Erase | Merge | Unmerge | Adjust | Season | Seed
Message = Game | Operation
