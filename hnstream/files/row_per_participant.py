"""Parse a game's teams from the rows of its participants."""

from collections.abc import Callable
from functools import partial

from hnstream.files import cells
from hnstream.files.csv_table import BotLabel, CsvTable
from hnstream.files.parsed_teams import ParsedTeams, add_player_details
from hnstream.files.records import MalformedFileError
from hnstream.messages.schema import Id, Team

_WIN_RANK, _DRAW_RANK, _LOSS_RANK = 1, 2, 3
_WIN_VALUES = ["w", "win", "won", "winner", "victory", "true", "yes", "y", "1", "1.0"]
_DRAW_VALUES = ["d", "draw", "drawn", "tie", "tied", "0.5"]
_LOSS_VALUES = ["l", "loss", "lose", "lost", "loser", "defeat", "false", "no", "n", "0", "0.0"]
_RANKS_BY_RESULT = (
    dict.fromkeys(_WIN_VALUES, _WIN_RANK)
    | dict.fromkeys(_DRAW_VALUES, _DRAW_RANK)
    | dict.fromkeys(_LOSS_VALUES, _LOSS_RANK)
)


def parse_teams(table: CsvTable, row_indexes: list[int]) -> ParsedTeams:
    """Raises ValueError for an invalid game, and MalformedFileError for an ambiguous table."""
    grouping_field = next(filter(table.has_values, ("team", "side")), None)
    has_ranks = table.has_values("rank")
    if not grouping_field and not has_ranks and table.has_values("result") and len(row_indexes) > 2:
        raise MalformedFileError(
            f"line {table.line_numbers[row_indexes[0]]}: cannot determine the teams of a game "
            "with more than two players: give --column team=HEADER, where HEADER can be the "
            "result column, or the player column if each player is a team"
        )
    rows_by_team = _group_rows_by_team(table, grouping_field, row_indexes)
    probabilities = [
        _parse_team_value(table, "baseline_win", team_rows, table.parse_number)
        for team_rows in rows_by_team
    ]
    teams = [_parse_team(table, team_rows) for team_rows in rows_by_team]
    if not has_ranks:
        result_ranks = [team.rank for team in teams]
        if grouping_field and result_ranks.count(_WIN_RANK) > 1:
            raise ValueError(f"more than one {grouping_field} is marked as the winner")
        if set(result_ranks) == {_LOSS_RANK}:
            raise ValueError("every team is marked as a loser: for a draw, write D")
    baseline_win = [probability for probability in probabilities if probability is not None]
    return ParsedTeams(teams, baseline_win if len(baseline_win) == len(teams) else None)


def _group_rows_by_team(
    table: CsvTable, grouping_field: str | None, row_indexes: list[int]
) -> list[list[int]]:
    """Group rows by their label in `grouping_field`. If none has a label, each row is a team."""
    labels = table.parse_labels(grouping_field, row_indexes) if grouping_field else []
    if not any(labels):
        return [[row_index] for row_index in row_indexes]
    if not all(labels):
        raise ValueError(f"some players have no {grouping_field}")
    rows_by_label: dict[str | None, list[int]] = {}
    for row_index, label in zip(row_indexes, labels, strict=True):
        rows_by_label.setdefault(label, []).append(row_index)
    return list(rows_by_label.values())


def _parse_team(table: CsvTable, row_indexes: list[int]) -> Team:
    player_ids = _parse_one_player_per_row(table, row_indexes)
    team = Team(
        player_ids,
        rank=_parse_rank(table, row_indexes),
        score=_parse_team_value(table, "score", row_indexes, table.parse_number),
        side=_parse_team_value(table, "side", row_indexes, table.parse_label),
    )
    if table.has_values("weight"):
        weights = [table.parse_number("weight", row_index) for row_index in row_indexes]
        team.weights = [1 if weight is None else weight for weight in weights]
    if table.has_values("quit"):
        team.quit = [
            player_id
            for player_id, row_index in zip(player_ids, row_indexes, strict=True)
            if table.parse_boolean("quit", row_index)
        ]
    if table.has_values("party"):
        team.parties = _group_parties(player_ids, table.parse_labels("party", row_indexes))
    if table.has_player_details:
        add_player_details(
            table, team, lambda field: list(map(table.get_column(field).__getitem__, row_indexes))
        )
    return team


def _parse_one_player_per_row(table: CsvTable, row_indexes: list[int]) -> list[Id]:
    player_ids = table.parse_player_ids("player", row_indexes)
    column = table.get_column("player")
    if len(player_ids) != len(row_indexes) or "" in [column[index] for index in row_indexes]:
        return [_parse_player_or_bot(table, row_index) for row_index in row_indexes]
    return [*player_ids]


def _parse_player_or_bot(table: CsvTable, row_index: int) -> str:
    match table.parse_player_ids("player", [row_index]):
        case [player_id]:
            return player_id
        case [] if label := table.get_text("bot", row_index):
            return BotLabel(cells.parse_id(label))
    raise ValueError(f"line {table.line_numbers[row_index]} must have exactly one player id")


def _group_parties(player_ids: list[Id], party_labels: list[str | None]) -> list[list[Id]]:
    """A player whose label is missing or `0` is in no party."""
    parties: dict[str, list[Id]] = {}
    for player_id, label in zip(player_ids, party_labels, strict=True):
        if label and label != "0":
            parties.setdefault(label, []).append(player_id)
    return list(parties.values())


def _parse_rank(table: CsvTable, row_indexes: list[int]) -> float | None:
    """Return the team's `rank` field, or else the rank that its `result` field implies."""
    rank = _parse_team_value(table, "rank", row_indexes, table.parse_number)
    result_rank = _parse_team_value(table, "result", row_indexes, partial(_parse_result, table))
    if rank is None:
        return result_rank
    if result_rank is not None and (rank == 1) != (result_rank != _LOSS_RANK):
        raise MalformedFileError(
            f"line {table.line_numbers[row_indexes[0]]}: the rank in "
            f"{table.format_columns('rank')} contradicts the result in "
            f"{table.format_columns('result')}: "
            "ignore one of them with --column rank= or --column result="
        )
    return rank


def _parse_result(table: CsvTable, field: str, row_index: int) -> int | None:
    text = table.get_text(field, row_index)
    rank = _RANKS_BY_RESULT.get(text.lower())
    if text and rank is None:
        raise ValueError(f"cannot determine the winner from the result {text!r}")
    return rank


def _parse_team_value[T](
    table: CsvTable, field: str, row_indexes: list[int], parse: Callable[[str, int], T | None]
) -> T | None:
    """Parse a `field` that must have the same value in all of a team's rows that have one."""
    if not table.has_values(field):
        return None
    distinct_rows = table.select_distinct_rows(field, row_indexes)
    values = {parse(field, row_index) for row_index in distinct_rows} - {None}
    if len(values) <= 1:
        return next(iter(values), None)
    reason = f"team-mates have different values of `{field}`"
    if field in ("score", "rank"):  # The column probably describes players, not teams.
        per_player_option = "--stat HEADER" if field == "score" else "--column role=HEADER"
        raise MalformedFileError(
            f"line {table.line_numbers[row_indexes[0]]}: {reason} in "
            f"{table.format_columns(field)}: select the team's column with "
            f"--column {field}=HEADER, or ignore the field with --column {field}=, "
            f"or read each player's value with {per_player_option}"
        )
    raise ValueError(reason)
