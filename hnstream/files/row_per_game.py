"""Parse a game's teams from one row: a winner and a loser, or sides with scores or a result."""

import re
from functools import cache, partial
from itertools import compress, repeat

from hnstream.files import cells
from hnstream.files.column_names import SIDES, list_team_fields
from hnstream.files.csv_table import CsvTable
from hnstream.files.parsed_teams import ParsedTeams, add_player_details
from hnstream.messages.schema import Team

_DRAW_VALUES = {"draw", "drawn", "tie", "tied", "d", "x", "1/2-1/2", "½-½", "0.5-0.5"}
_SCORE_PAIR = re.compile(r"(\d+) ?[-:\u2013] ?(\d+)")

_list_team_fields_cached = cache(list_team_fields)


def parse_teams(table: CsvTable, row_index: int) -> ParsedTeams:
    """Raises ValueError for an invalid game, and MalformedFileError for an ambiguous table."""
    team_fields = _list_team_fields_cached(tuple(table.fields))
    teams = [_parse_team(table, field, row_index) for field in team_fields]

    result = table.get_text("result", row_index)
    if table.parse_boolean("draw", row_index):
        _assign_ranks(teams, winner_index=None)
    elif "winner" in team_fields:
        _assign_ranks(teams, winner_index=None if result.lower() in _DRAW_VALUES else 0)
    elif len(teams) == 2 and not cells.is_missing(result):
        _apply_result(teams, team_fields, result)
    elif any(team.score is None for team in teams):
        raise ValueError("the game has no result")

    if table.has_player_details:
        first_column = 0
        for team, team_field in zip(teams, team_fields, strict=True):
            player_cells = table.split_cells(team_field, row_index)
            get_texts = partial(_align_texts, table, row_index, player_cells, first_column)
            add_player_details(table, team, get_texts)
            first_column += len(player_cells)

    probability = table.parse_number("baseline_win", row_index) if len(teams) == 2 else None
    return ParsedTeams(teams, None if probability is None else [probability, 1 - probability])


def _parse_team(table: CsvTable, team_field: str, row_index: int) -> Team:
    player_ids = table.parse_player_ids(team_field, [row_index])
    if not player_ids:
        raise ValueError(f"the team `{team_field}` has no players")
    has_side = team_field in SIDES and not table.parse_boolean("neutral", row_index)
    score = table.parse_number(f"{team_field}_score", row_index)
    return Team([*player_ids], score=score, side=team_field if has_side else None)


def _align_texts(
    table: CsvTable, row_index: int, player_cells: list[list[str]], first_column: int, field: str
) -> list[str]:
    """Return the text of `field` for each player. `first_column` is the team's, in that field."""
    aligned: list[str] = []
    field_cells = table.split_cells(field, row_index)[first_column:]
    for player_texts, texts in zip(player_cells, field_cells, strict=False):
        if any(texts) and len(texts) != len(player_texts):
            raise ValueError(
                f"{table.format_columns(field)}: a cell has {len(texts)} values "
                f"for {len(player_texts)} players"
            )
        aligned += compress(texts if any(texts) else repeat("", len(player_texts)), player_texts)
    return aligned


def _assign_ranks(teams: list[Team], winner_index: int | None) -> None:
    """A `winner_index` of None is a draw."""
    for index, team in enumerate(teams):
        team.rank = 1 if winner_index in (None, index) else 2


def _apply_result(teams: list[Team], team_fields: list[str], result: str) -> None:
    """Rank two teams by a `result` that is the winning team or player, a draw, or both scores."""
    value = cells.parse_id(result).casefold()
    possible_winners: set[int | None] = {
        index
        for index, (team, team_field) in enumerate(zip(teams, team_fields, strict=True))
        if _refers_to_team(value, team, team_field, index)
    }
    if value in _DRAW_VALUES:
        possible_winners.add(None)
    elif match := _SCORE_PAIR.fullmatch(value):
        first_score, second_score = map(int, match.groups())
        if first_score == second_score:
            possible_winners.add(None)
        else:
            possible_winners.add(0 if first_score > second_score else 1)
        if "white" not in team_fields:  # In chess, 1-0 is a result and not a score margin.
            teams[0].score, teams[1].score = first_score, second_score
    if len(possible_winners) != 1:
        raise ValueError(f"cannot determine the winner from the result {result!r}")
    _assign_ranks(teams, possible_winners.pop())


def _refers_to_team(value: str, team: Team, team_field: str, team_index: int) -> bool:
    """Return whether `value` is one of the team's players, or a name such as `h` or `team a`."""
    if team_field in SIDES:
        pattern = f"{team_field}|{team_field[0]}"
    else:
        number, letter = team_index + 1, "ab"[team_index]
        pattern = f"(team|player)?[ _]?[{number}{letter}]"
    if re.fullmatch(pattern, value):
        return True
    return any(value == str(player_id).casefold() for player_id in team.players)
