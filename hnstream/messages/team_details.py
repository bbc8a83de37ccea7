"""Normalise a team's `stats`, `roles` and `bots`, which never cause a game to be rejected.

A value of the wrong shape is replaced by one with a label that is too long. Admission then removes
and counts the field, as it does any such label, even if the message was encoded again in between.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from hnstream.messages import limits
from hnstream.messages.schema import Game, Team

_INVALID_LABEL = "(invalid)".ljust(limits.MAX_LABEL_LENGTH + 1)
_DETAIL_DECODERS = {
    field.name: msgspec.json.Decoder(field.type).decode
    for field in msgspec.structs.fields(Team)
    if field.name in ("stats", "roles", "bots")
}


class _RawTeam(Team, gc=False):
    stats: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]
    roles: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]
    bots: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]


class _RawGame(Game, gc=False):
    teams: Annotated[list[_RawTeam], Meta(min_length=2, max_length=limits.MAX_PARTICIPANTS)]  # type: ignore[assignment]


_parse_raw_game = msgspec.json.Decoder(_RawGame).decode


def parse_game_leniently(record: bytes | bytearray) -> Game:
    """Raise msgspec's errors only for fields other than `stats`, `roles` and `bots`."""
    fields = msgspec.structs.asdict(_parse_raw_game(record))
    fields["teams"] = list(map(_convert_team, fields["teams"]))
    return Game(**fields)


def normalise_details(team: Team) -> None:
    """Make each field None if it is empty, and its labels strings."""
    player_count, stats, roles = len(team.players), team.stats, team.roles
    team.stats = stats if stats and player_count else None
    if stats and ("" in stats or set(map(len, stats.values())) != {player_count}):
        team.stats = _create_invalid_value("stats")
    if roles and len(roles) != player_count:
        team.roles = _create_invalid_value("roles")
    elif roles is not None:
        labels: list[Any] = [role if role is None else str(role) or None for role in roles]
        team.roles = labels if any(labels) else None
    if team.bots and len(team.bots) > limits.MAX_PARTICIPANTS:
        team.bots = _create_invalid_value("bots")
    elif team.bots is not None:
        team.bots = list(map(str, team.bots)) or None


def invalidate_bots(game: Game) -> None:
    for team in game.teams:
        team.bots = team.bots and _create_invalid_value("bots")


def _convert_team(raw_team: _RawTeam) -> Team:
    fields = msgspec.structs.asdict(raw_team)
    for name, decode in _DETAIL_DECODERS.items():
        try:
            fields[name] = decode(fields[name])
        except msgspec.ValidationError, UnicodeError:
            fields[name] = _create_invalid_value(name)
    return Team(**fields)


def _create_invalid_value(field: str) -> Any:
    return {_INVALID_LABEL: []} if field == "stats" else [_INVALID_LABEL]
