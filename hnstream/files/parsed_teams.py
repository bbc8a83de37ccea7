"""What the parsers of both CSV layouts share."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

from hnstream.files.csv_table import BotLabel, CsvTable
from hnstream.messages.schema import Id, Team


class ParsedTeams(NamedTuple):
    teams: list[Team]
    baseline_win: list[float] | None
    """The baseline's win probability for each team, or None unless every team has one."""


def add_player_details(table: CsvTable, team: Team, get_texts: Callable[[str], list[str]]) -> None:
    """Set `roles` and `stats`, and then move the bots from `players` to `bots`.

    `get_texts` returns a field's text for each of `team.players`.
    """
    is_player = [type(player_id) is not BotLabel for player_id in team.players]
    if table.has_values("role"):
        roles = list(map(table.parse_role, compress(get_texts("role"), is_player)))
        team.roles = [*roles] if any(roles) else None
    statistics = {}
    for name, field in table.statistic_fields.items():
        values = [table.parse_statistic(field, t) for t in compress(get_texts(field), is_player)]
        if values.count(None) < len(values):
            statistics[name] = values
    team.stats = statistics or None
    if not all(is_player):
        team.bots = [str(label) for label in team.players if type(label) is BotLabel]
        team.players = _remove_bots(team.players)
        team.weights = list(compress(team.weights or (), is_player)) or None
        team.quit = _remove_bots(team.quit or []) or None
        team.parties = list(filter(None, map(_remove_bots, team.parties or ()))) or None


def _remove_bots(player_ids: list[Id]) -> list[Id]:
    return [player_id for player_id in player_ids if type(player_id) is not BotLabel]
