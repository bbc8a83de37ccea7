"""The recognised column names, in normalised form. docs/files.md describes the fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hnstream.files.header import FieldColumns, TableSchema, find_columns, normalise_column_name
from hnstream.files.records import MalformedFileError

SIDES = ("home", "away", "red", "blue", "white", "black", "radiant", "dire")
ROLE_NAMES = ("role", "hero", "heroid", "champion", "championid", "character", "playerposition")

# Each table maps a field to its space-separated column names, in order of precedence.
_COMMON_GAME_NAMES = {
    "id": "gameid matchid gamekey matchkey matchuuid raceid id key uuid match game race",
    "date": "date gamedate matchdate enddate dateplayed tourneydate utcdate",
    "time": "endtime endedat finishedat playedat timestamp datetime time gametime matchtime "
    "starttime startedat createdat utctime",
    "mode": "mode gamemode gametype queue playlist",
    "game_weight": "gameweight matchweight",
    "revision": "revision",
    "result": "win won iswin iswinner victory result outcome wl ftr",
    "baseline_win": "baselinewin",
}
_ROW_PER_GAME_NAMES = _COMMON_GAME_NAMES | {
    "draw": "draw drawn isdraw tie tied",
    "neutral": "neutral neutralvenue neutralsite",
}
_PLAYER_NAMES = "playerid userid accountid driverid player playername username user driver name"
_ROW_PER_PARTICIPANT_NAMES = _COMMON_GAME_NAMES | {
    "player": _PLAYER_NAMES,
    "team": "teamid team teamname squad",
    "side": "side faction",
    "rank": "placement place finish finishposition position rank",
    "score": "teamscore score points",
    "weight": "weight",
    "party": "partyid party",
    "quit": "quit leaver abandoned",
    "role": " ".join(ROLE_NAMES),
    "bot": "botlabel",
}
_RATING_NAMES = {
    "player": f"{_PLAYER_NAMES} id",
    "rating": "mu mean rating elo mmr glicko skill r",
    "sigma": "lastsigma sigma rd ratingdeviation deviation uncertainty",
    "games": "games gamesplayed matches matchesplayed",
    "points": "points",
    "time": "lastplayed lastplayedat time date updatedat",
}

# With one row per game, each team has a **team field** that lists its players: `winner`, `loser`,
# one of `SIDES`, or `team1`, `team2` and so on. Its score is in the field `<team field>_score`.
_TEAM_ALIASES = {
    "winners": "winner",
    "winning": "winner",
    "losers": "loser",
    "losing": "loser",
    "visitor": "away",
    "visiting": "away",
}
_TEAM_PREFIX = "|".join(
    [*_TEAM_ALIASES, "winner", "loser", *SIDES, r"(?:team|player|p)(?:\d\d?|[ab])"]
)
_TEAM_COLUMN = re.compile(
    rf"(?P<team>{_TEAM_PREFIX})(?:team)?(?P<player>(?:players?|p)?\d*)(?P<suffix>id|name|)\d*"
)
_SCORE_COLUMN = re.compile(
    rf"(?P<leading_team>{_TEAM_PREFIX})(?:team)?(?:score|goals|points|pts)"
    rf"|score(?P<trailing_team>{_TEAM_PREFIX}|[ab\d])"
)
_NUMBERED_TEAM = re.compile(r"(?:team|player|p)?(?P<number>\d+|[ab])")
_TEAM_NUMBERS_BY_LETTER = {"a": 1, "b": 2}
_SCORE_ALIASES = {"fthg": "homescore", "ftag": "awayscore"}
_SUFFIX_PRECEDENCE = {"name": 0, "": 1, "id": 2}


class _ColumnPrecedence(NamedTuple):
    """Of the columns that match a team field, only those with the highest precedence are read."""

    is_player_column: bool = False
    """True for `red1` or `red_players`, and false for `red_team`, which may be the team's name."""
    suffix_precedence: int = 0


def list_team_fields(fields: Iterable[str]) -> list[str]:
    """Return the team fields in `fields`, in the order to which a result such as 1-0 refers.

    If there are two or more sides or numbered teams, `winner` is the result and not a team.
    """
    team_fields = [field for field in fields if _TEAM_COLUMN.fullmatch(field)]
    side_or_numbered = [field for field in team_fields if field not in ("winner", "loser")]
    if len(side_or_numbered) > 1:
        return sorted(side_or_numbered, key=_get_team_order)
    return ["winner", "loser"] if "winner" in team_fields and "loser" in team_fields else []


def identify_player_column(name: str) -> tuple[str, str] | None:
    """Return the team field and the player's number, if any, of a normalised name like `red2id`."""
    if not (match := _TEAM_COLUMN.fullmatch(name)):
        return None
    return _get_team_field(match["team"]), "".join(filter(str.isdigit, name[match.end("team") :]))


def _get_team_order(team_field: str) -> int:
    return SIDES.index(team_field) if team_field in SIDES else int(team_field.removeprefix("team"))


def _match_named_columns(names_by_field: Mapping[str, str], header: Sequence[str]) -> FieldColumns:
    present_names = set(map(normalise_column_name, header))
    matches: FieldColumns = {}
    for field, names in names_by_field.items():
        if name := next((name for name in names.split() if name in present_names), None):
            matches[field] = find_columns(header, name)
    return matches


def _match_team_columns(header: Sequence[str]) -> FieldColumns:
    """Match the team fields and their score fields."""
    candidates: dict[str, dict[_ColumnPrecedence, list[int]]] = {}
    for index, name in enumerate(map(normalise_column_name, header)):
        if match := _SCORE_COLUMN.fullmatch(_SCORE_ALIASES.get(name, name)):
            team_field = _get_team_field(match["leading_team"] or match["trailing_team"])
            field, precedence = f"{team_field}_score", _ColumnPrecedence()
        elif match := _TEAM_COLUMN.fullmatch(name):
            field = _get_team_field(match["team"])
            precedence = _ColumnPrecedence(
                is_player_column=bool(match["player"]),
                suffix_precedence=_SUFFIX_PRECEDENCE[match["suffix"]],
            )
        else:
            continue
        candidates.setdefault(field, {}).setdefault(precedence, []).append(index)
    return {field: by_precedence[max(by_precedence)] for field, by_precedence in candidates.items()}


def _get_team_field(team_prefix: str) -> str:
    if match := _NUMBERED_TEAM.fullmatch(team_prefix):
        number = match["number"]
        return f"team{_TEAM_NUMBERS_BY_LETTER.get(number) or int(number)}"
    return _TEAM_ALIASES.get(team_prefix, team_prefix)


def match_game_columns(header: Sequence[str]) -> FieldColumns:
    names_by_field = _ROW_PER_GAME_NAMES | _ROW_PER_PARTICIPANT_NAMES
    return _match_team_columns(header) | _match_named_columns(names_by_field, header)


def select_game_fields(matches: FieldColumns) -> FieldColumns:
    team_fields = list_team_fields(matches)
    if "winner" in matches and "winner" not in team_fields:
        matches = matches | {"result": matches["winner"]}
    if team_fields:
        fields = _list_row_per_game_fields(matches, team_fields)
    else:
        fields = _list_row_per_participant_fields(matches)
    selected = {field: matches[field] for field in fields if field in matches}
    _require_single_columns(selected, exempt_fields=team_fields)
    return selected


def _list_row_per_game_fields(matches: FieldColumns, team_fields: list[str]) -> list[str]:
    """Return the layout's fields. Raises MalformedFileError if `matches` lacks a required one."""
    score_fields = [f"{field}_score" for field in team_fields]
    has_winner = len(team_fields) == 2 and ("winner" in team_fields or "result" in matches)
    if not has_winner and not all(field in matches for field in score_fields):
        score_names = " and ".join(f"`{field}`" for field in score_fields)
        raise MalformedFileError(f"no result column: expected `winner`, or {score_names}")
    return [*team_fields, *score_fields, *_ROW_PER_GAME_NAMES]


def _list_row_per_participant_fields(matches: FieldColumns) -> list[str]:
    """Return the layout's fields. Raises MalformedFileError if `matches` lacks a required one."""
    if "player" not in matches:
        raise MalformedFileError(
            "no player columns: expected names such as `winner` and `loser`, or `player`"
        )
    if "id" not in matches:
        raise MalformedFileError(
            "no game id column: one row per participant requires one, such as `game_id`"
        )
    if matches.keys().isdisjoint({"result", "rank", "score"}):
        raise MalformedFileError(
            "no result column: expected a name such as `win`, or a numeric `rank` or `score`"
        )
    return list(_ROW_PER_PARTICIPANT_NAMES)


def _select_rating_fields(matches: FieldColumns) -> FieldColumns:
    for field in "player", "rating":
        if field not in matches:
            raise MalformedFileError(f"no `{field}` column")
    _require_single_columns(matches)
    return matches


def _require_single_columns(matches: FieldColumns, exempt_fields: Sequence[str] = ()) -> None:
    for field, indexes in matches.items():
        if len(indexes) > 1 and field not in exempt_fields:
            raise MalformedFileError(
                f"{len(indexes)} columns match the field `{field}`: rename all but one"
            )


RATING_SCHEMA = TableSchema(partial(_match_named_columns, _RATING_NAMES), _select_rating_fields)
