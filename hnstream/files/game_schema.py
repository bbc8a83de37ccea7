"""The fields of a table of games, including those that no fixed list of column names can match.

A statistic is the field `stat:NAME`. With one row per game, that field and `role` have a column for
each player column, in the order of `list_team_fields`.
"""

import difflib
import re
from collections.abc import Sequence

from hnstream.files import cells
from hnstream.files.column_names import (
    ROLE_NAMES,
    identify_player_column,
    list_team_fields,
    match_game_columns,
    select_game_fields,
)
from hnstream.files.csv_options import CsvOptions
from hnstream.files.header import (
    STATISTIC_PREFIX,
    FieldColumns,
    SampleRows,
    TableSchema,
    find_columns,
    normalise_column_name,
)
from hnstream.files.records import MalformedFileError

_RANK_CELL = re.compile(r"\W*[pt]?\d+([.,]\d+)?(st|nd|rd|th)?\W*", re.IGNORECASE)


class _GameSchema(TableSchema):
    def resolve_fields(
        self, header: Sequence[str], options: CsvOptions, sample_rows: SampleRows = ()
    ) -> FieldColumns:
        fields = super().resolve_fields(header, options, sample_rows)
        if "player" in fields:
            return fields | _match_participant_statistics(header, options)
        return fields | _match_team_details(header, options, fields)

    def disambiguate_header(
        self, header: Sequence[str], options: CsvOptions, sample_rows: SampleRows
    ) -> Sequence[str]:
        """A `position` of words is a role, and a statistic such as `score` is not the team's."""
        names = list(header)
        for index in find_columns(header, "position"):
            if _has_only_words([row[index].strip() for row in sample_rows if index < len(row)]):
                names[index] = "player_position"
        for name in options.statistic_names:
            for index in _find_statistic_columns(header, name):
                names[index] = ""
        return names


def _has_only_words(texts: list[str]) -> bool:
    return not all(map(cells.is_missing, texts)) and not any(map(_RANK_CELL.fullmatch, texts))


def _find_statistic_columns(header: Sequence[str], name: str) -> list[int]:
    """Prefer the closest spelling, since `Kills` and `Kills %` are equal once normalised."""
    for normalise in str.strip, lambda text: text.strip().casefold():
        if indexes := [i for i, text in enumerate(header) if normalise(text) == normalise(name)]:
            return indexes
    return find_columns(header, name) if normalise_column_name(name) else []


def _match_participant_statistics(header: Sequence[str], options: CsvOptions) -> FieldColumns:
    fields = {name: [i] for i, name in enumerate(header) if name.startswith(STATISTIC_PREFIX)}
    for name in options.statistic_names:
        field = STATISTIC_PREFIX + name
        indexes = fields.get(field) or _find_statistic_columns(header, name)
        if not indexes:
            raise MalformedFileError(
                f"--stat {name}: the header has no such column{_suggest_column(header, name)}"
            )
        if len(indexes) > 1:
            raise MalformedFileError(
                f"--stat {name}: {len(indexes)} columns have that name: rename all but one"
            )
        if indexes not in fields.values():
            fields[field] = indexes
    return fields


def _suggest_column(header: Sequence[str], name: str) -> str:
    if "," in name:
        return "; repeat --stat for each column"
    columns = {column.strip().lower(): column.strip() for column in header}
    matches = difflib.get_close_matches(name.lower(), columns, n=1)
    return f"; the closest is `{columns[matches[0]]}`" if matches else ""


def _match_team_details(
    header: Sequence[str], options: CsvOptions, fields: FieldColumns
) -> FieldColumns:
    """Match the role and the statistics of a table with one row per game."""
    players = _identify_players(header, fields)
    details: FieldColumns = {}
    disabled_names = {name for name, column in options.column_overrides if not column}
    for name in ROLE_NAMES if disabled_names.isdisjoint(ROLE_NAMES) else ():
        if indexes := _find_column_per_player(header, players, name):
            details.setdefault("role", indexes)
    for name, column in options.column_overrides:
        if column and name in ROLE_NAMES:
            raise _make_per_player_error(f"--column {name}={column}", players, name)
    for name in options.statistic_names:
        if not (indexes := _find_column_per_player(header, players, name)):
            raise _make_per_player_error(f"--stat {name}", players, name)
        details[STATISTIC_PREFIX + name] = indexes
    return details


def _identify_players(header: Sequence[str], fields: FieldColumns) -> list[tuple[str, str]]:
    """Return each player column's team field and number. A team's only column has no number."""
    players = []
    for team_field in list_team_fields(fields):
        indexes = fields[team_field]
        for position, index in enumerate(indexes, 1):
            _, number = identify_player_column(normalise_column_name(header[index])) or ("", "")
            players.append((team_field, (number or str(position)) if len(indexes) > 1 else ""))
    return players


def _find_column_per_player(
    header: Sequence[str], players: list[tuple[str, str]], name: str
) -> list[int] | None:
    """Return columns such as `red1_kills` or `kills_red1`, or None unless each player has one."""
    name, indexes_by_player = normalise_column_name(name), {}
    for index, column in enumerate(map(normalise_column_name, header)):
        for remainder in {column.removesuffix(name), column.removeprefix(name)} - {column}:
            indexes_by_player[identify_player_column(remainder)] = index
    if not all(player in indexes_by_player for player in players):
        return None
    return [indexes_by_player[player] for player in players]


def _make_per_player_error(
    option: str, players: list[tuple[str, str]], name: str
) -> MalformedFileError:
    columns = ", ".join(f"`{team_field}{number}_{name}`" for team_field, number in players)
    return MalformedFileError(
        f"{option}: with one row per game, each player needs a column, named as in {columns}"
    )


GAME_SCHEMA = _GameSchema(match_game_columns, select_game_fields)
