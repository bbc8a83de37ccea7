"""Convert validated games to the record arrays of a `History`, and back."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched, count
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import GAME, PARTICIPANT, TEAM, History
from hnstream.history.detail_packing import DetailPacker
from hnstream.history.labels import LabelNumbers
from hnstream.history.ledger import Ledger
from hnstream.history.prefix import CompactedGame
from hnstream.history.registries import StoredId, format_player_id
from hnstream.messages.schema import Game, Id, Team

type AdmittedGame = tuple[Any, float, bool, LabelNumbers]
"""A validated game, its time, `is_first_revision`, and the numbers for its labels.

A named tuple is too slow to build here.
"""

_TEAM_PREFIX = TEAM[list(TEAM.names or ())[:6]]
"""The fields up to `side`. The rest are 0 unless a team has statistics or bots."""


class NameTables(NamedTuple):
    """The player ids and labels that a history's numbers stand for."""

    player_ids: Sequence[StoredId]
    modes: Sequence[str]
    sides: Sequence[str]
    statistics: Sequence[str]
    roles: Sequence[str]
    bots: Sequence[str]

    @classmethod
    def from_ledger(cls, ledger: Ledger) -> NameTables:
        """Return live views of the ledger's tables, which are valid for its active games."""
        return cls(ledger.players.stored_ids, *(field.labels for field in ledger.labels.values()))

    @classmethod
    def for_known_game(
        cls, ledger: Ledger, game_id: str, compacted: CompactedGame | None
    ) -> NameTables:
        """Return the tables for a game's highest revision, even a voided one. Labels are copied."""
        return cls.for_game_number(ledger, ledger.get_latest_number(game_id, compacted))

    @classmethod
    def for_game_number(cls, ledger: Ledger, number: int) -> NameTables:
        tables = (registry.list_labels_at(number) for registry in ledger.labels.values())
        return cls(ledger.players.stored_ids, *tables)

    def copy(self) -> NameTables:
        return NameTables(*map(tuple, self))  # type: ignore[arg-type]


def pack_games(games: Iterable[AdmittedGame]) -> tuple[History, list[Id]]:
    """Return the games as a history, and the player id of each participant.

    The caller sets the participants' `player` numbers.
    """
    game_fields, team_fields, first_team = list[Any](), list[Any](), 0
    player_ids, detailed_teams = list[Id](), dict[int, Team]()
    details = DetailPacker()
    for game, time, is_first, numbers in games:
        weight, mode = 1 if game.weight is None else game.weight, numbers.mode[game.mode or ""]
        revision, has_time, team_count = game.revision or 0, game.time is not None, len(game.teams)
        game_fields += time, revision, weight, first_team, team_count, mode, has_time, is_first
        for index, team in enumerate(game.teams):
            start, side = len(player_ids), numbers.side[team.side or ""]
            baseline_win = game.baseline_win and game.baseline_win[index]
            team_fields += team.score, team.rank, baseline_win, start, len(team.players), side
            player_ids += team.players
            if team.weights or team.parties or team.quit:
                detailed_teams[start] = team
            if team.stats or team.roles or team.bots:
                details.add_team(team, first_team + index, start, numbers)
        first_team += team_count
    teams = np.zeros(first_team, TEAM)
    teams.view(_TEAM_PREFIX)[:] = _build_records(team_fields, _TEAM_PREFIX)
    participants = _pack_participants(len(player_ids), detailed_teams)
    history = details.build_history(_build_records(game_fields, GAME), teams, participants)
    return history, player_ids


def unpack_game(
    names: NameTables, game_id: str, history: History, index: int, keep_digests: bool = False
) -> Game:
    """Return the game at `index` of `history` as a validated message.

    An erased player's id is `erased:N` or, with `keep_digests`, the digest.
    """
    time, revision, weight, first_team, team_count, mode, has_time, _ = history.games[index].item()
    game = Game(
        game_id,
        [],
        time=time if has_time else None,
        mode=names.modes[mode] or None,
        weight=None if weight == 1 else _widen_float32(weight),
        revision=revision or None,
    )
    for row in history.teams[first_team : first_team + team_count].tolist():
        score, rank, baseline_win, start, participant_count, side, *detail_fields = row
        participants = history.participants[start : start + participant_count]
        team = _unpack_team(names, participants, keep_digests)
        team.rank = None if math.isnan(rank) else _widen_float32(rank)
        team.score = None if math.isnan(score) else score
        team.side = names.sides[side] or None
        _unpack_details(names, history, participants, team, *detail_fields)
        game.teams.append(team)
        if not math.isnan(baseline_win):
            game.baseline_win = game.baseline_win or []
            game.baseline_win.append(_widen_float32(baseline_win))
    return game


def _build_records(fields: list[Any], dtype: np.dtype[Any]) -> Array:
    """Build records from a flat list of `fields`, in which None becomes NaN.

    The list is flat because a live tuple per record would trigger the garbage collector.
    """
    field_count = len(dtype.names or ())
    return np.fromiter(batched(fields, field_count, strict=True), dtype, len(fields) // field_count)


def _pack_participants(participant_count: int, detailed_teams: dict[int, Team]) -> Array:
    """`detailed_teams` has each team with weights, parties or quitters, by first participant."""
    participants = np.zeros(participant_count, PARTICIPANT)
    weights, parties = participants["weight"], participants["party"]
    quit_flags = participants["has_quit"]
    weights.fill(1)
    for start, team in detailed_teams.items():
        if team.weights:
            weights[start : start + len(team.players)] = team.weights
        indexes = dict(zip(team.players, count(start)))
        for party_number, party in enumerate(team.parties or (), 1):
            for player_id in party if len(party) > 1 else ():
                parties[indexes[player_id]] = party_number
        for player_id in team.quit or ():
            quit_flags[indexes[player_id]] = True
    return participants


def _unpack_team(names: NameTables, participants: Array, keep_digests: bool) -> Team:
    get_id: Any = getitem if keep_digests else format_player_id
    player_ids, quitter_ids, weights = list[Id](), list[Id](), list[float]()
    parties: dict[int, list[Id]] = {}
    for player, weight, party, has_quit, _ in participants.tolist():
        player_ids.append(player_id := get_id(names.player_ids, player))
        weights.append(weight)
        if party:
            parties.setdefault(party, []).append(player_id)
        if has_quit:
            quitter_ids.append(player_id)
    has_weights = weights.count(1) < len(weights)
    return Team(
        player_ids,
        weights=list(map(_widen_float32, weights)) if has_weights else None,
        parties=list(parties.values()) or None,
        quit=quitter_ids or None,
    )


def _unpack_details(
    names: NameTables, history: History, participants: Array, team: Team, *team_fields: int
) -> None:
    mask, first_value, first_bot, bot_count = team_fields
    if mask:
        labels = [label for number, label in enumerate(names.statistics) if mask >> number & 1]
        values = history.values["value"][first_value:][: len(labels) * len(participants)]
        values = values.reshape(len(labels), -1)
        rows = [row.tolist() for row in values]
        row_indexes, column_indexes = np.nonzero(values != values.round())
        for row, column in zip(row_indexes.data, column_indexes.data, strict=True):
            value = rows[row][column]
            rows[row][column] = None if math.isnan(value) else _widen_float32(value)
        team.stats = dict(zip(labels, rows, strict=True))
    if len(names.roles) > 1 and any(roles := participants["role"].tolist()):
        team.roles = [names.roles[role] or None for role in roles]
    if bot_count:
        team.bots = [names.bots[bot] for bot in history.bots["number"][first_bot:][:bot_count]]


def _widen_float32(value: float) -> float:
    """Return the shortest decimal that rounds to the float32 `value`: 0.1, not 0.10000000149."""
    return value if value.is_integer() else float(str(np.float32(value)))
