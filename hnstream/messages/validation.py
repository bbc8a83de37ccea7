"""Checks that the schema cannot express, and normalisation of ids and times.

A validated message has its time in epoch seconds, and its ids and labels as strings. The exception
is a game's player ids, which may instead all be integers: most never need converting.
"""

from array import array
from typing import Any

from msgspec.structs import replace

from hnstream.messages import limits
from hnstream.messages.schema import (
    PRESEASON_NAME,
    Adjust,
    BadMessage,
    Game,
    Id,
    Merge,
    Operation,
    Season,
    Seed,
    Team,
    Time,
    Unvoid,
    Void,
)
from hnstream.messages.team_details import invalidate_bots, normalise_details
from hnstream.messages.times import parse_time


def validate_game(game: Game) -> Game:
    """Return the normalised game, which may be `game` modified in place. Raises BadMessage."""
    game.id = game_id = _normalise_id(game.id)
    game.time = _normalise_time(game.time, game_id)
    if game.mode is not None:
        game.mode = str(game.mode)
    player_ids: list[Any] = []
    unranked_count = unscored_count = bot_count = 0
    for team in game.teams:
        player_ids += team.players
        unranked_count += team.rank is None
        unscored_count += team.score is None
        if team.side is not None:
            team.side = str(team.side)
        if team.stats is not None or team.roles is not None or team.bots is not None:
            normalise_details(team)
            bot_count += len(team.bots or ())
        if not (team.players or team.bots):
            path = f"$.teams[{game.teams.index(team)}].players"
            raise BadMessage("invalid", f"a team needs a player or a bot - at `{path}`", game_id)
    if not player_ids:
        raise BadMessage("invalid", "the game has only bots, and needs a player", game_id)
    if len(player_ids) + bot_count > limits.MAX_PARTICIPANTS:
        invalidate_bots(game)
    if len(player_ids) > limits.MAX_PARTICIPANTS:
        raise BadMessage("limit", f"the game has over {limits.MAX_PARTICIPANTS:,} players", game_id)
    if not _has_uniform_type(player_ids):
        return validate_game(_normalise_player_ids(game))
    if len(set(player_ids)) < len(player_ids):
        path = _find_duplicate_player(game)
        raise BadMessage("invalid", f"a player appears twice - at `{path}`", game_id)
    for team in game.teams:
        has_details = team.weights is not None or team.parties or team.quit
        if has_details and (reason := _find_team_error(team)):
            # `players` may have 7 where `parties` or `quit` has "7".
            if game != (normalised := _normalise_player_ids(game)):
                return validate_game(normalised)
            path = f"$.teams[{game.teams.index(team)}]"
            raise BadMessage("invalid", f"{reason} - at `{path}`", game_id)
    if unranked_count and (unranked_count < len(game.teams) or unscored_count):
        reason = "every team needs a `rank`, or else every team a `score`"
        raise BadMessage("invalid", reason, game_id)
    if game.baseline_win is not None and len(game.baseline_win) != len(game.teams):
        raise BadMessage("invalid", "`baseline_win` needs one probability for each team", game_id)
    return game


def validate_operation(operation: Operation) -> Operation:
    """Normalise `operation` in place and return it. Raises BadMessage."""
    if isinstance(operation, Season | Seed):
        operation.time = _normalise_time(operation.time, None)
    if isinstance(operation, Season):
        operation.name = _normalise_id(operation.name)
        if operation.name == PRESEASON_NAME:
            reason = f"`name` {PRESEASON_NAME} is reserved for the time before the first season"
            raise BadMessage("invalid", reason)
    elif isinstance(operation, Void | Unvoid):
        operation.id = _normalise_id(operation.id)
    else:
        operation.player = _normalise_id(operation.player)
    if isinstance(operation, Merge):
        operation.into = _normalise_id(operation.into)
        if operation.into == operation.player:
            raise BadMessage("invalid", "`player` and `into` are the same id")
    elif isinstance(operation, Adjust):
        operation.id = _normalise_id(operation.id)
        operation.mode = None if operation.mode in (None, "") else str(operation.mode)
    return operation


def _has_uniform_type(player_ids: list[Any]) -> bool:
    """Return whether `player_ids` are all strings, or all unsigned 64-bit integers."""
    try:
        _ = "".join(player_ids) if type(player_ids[0]) is str else array("Q", player_ids)
    except TypeError, OverflowError:
        return False
    return True


def _normalise_player_ids(game: Game) -> Game:
    def normalise_ids(player_ids: list[Id]) -> list[Id]:
        return list(map(_normalise_id, player_ids))

    teams = [
        replace(
            team,
            players=normalise_ids(team.players),
            parties=team.parties and list(map(normalise_ids, team.parties)),
            quit=team.quit and normalise_ids(team.quit),
        )
        for team in game.teams
    ]
    return replace(game, teams=teams)


def _find_team_error(team: Team) -> str | None:
    if team.weights is not None:
        if len(team.weights) != len(team.players):
            return "`weights` needs one weight for each player"
        if max(team.weights, default=0) < 1e-9 and not team.bots:
            return "`weights` are all 0, so nobody played for the team"
    if team.quit and not set(team.quit).issubset(team.players):
        return "`quit` names a player who is not in the team"
    if team.parties:
        unassigned = set(team.players)
        try:
            for party in team.parties:
                for player_id in party:
                    unassigned.remove(player_id)
        except KeyError:
            return "`parties` names a player " + (
                "twice" if player_id in team.players else "who is not in the team"
            )
    return None


def _find_duplicate_player(game: Game) -> str:
    """Return the JSON path of the first player id that repeats an earlier one."""
    seen = set()
    for team_index, team in enumerate(game.teams):
        for index, player_id in enumerate(team.players):
            if player_id in seen:
                return f"$.teams[{team_index}].players[{index}]"
            seen.add(player_id)
    raise AssertionError("no player appears twice")


def _normalise_id(value: Id) -> str:
    text = str(value)
    if len(text) > limits.MAX_ID_LENGTH:
        raise BadMessage("limit", f"an id is over {limits.MAX_ID_LENGTH} characters")
    return text


def _normalise_time(time: Time | None, game_id: str | None) -> float | None:
    try:
        return None if time is None else parse_time(time)
    except ValueError as error:
        raise BadMessage("time", f"`time` {error}", game_id) from None
