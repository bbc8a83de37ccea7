"""List an account's active games from the stored results of all its ids."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from msgspec import UNSET

from hnstream.history.ledger import Ledger
from hnstream.rating.player_history import PlayerGame, RatedGame
from hnstream.results.records import PlayerResult, Result, TeamResult
from hnstream.runtime.result_log import ResultLog

# Each id of the account has this many in memory at a time, and a result can be large.
_MAX_RESULTS_PER_READ = 100
_REVISION_TYPES = "rated", "corrected"


class _Appearance(NamedTuple):
    result: Result
    team: TeamResult
    entry: PlayerResult


async def read_recorded_games(
    log: ResultLog, ledger: Ledger, account: int, limit: int
) -> list[RatedGame]:
    """Return each game once, as of its highest revision, in reverse order of that one's arrival."""
    players, games = ledger.merges.list_members(account), list[RatedGame]()
    player_ids = ledger.players.get_ids(players)
    read_size = max(min(limit, _MAX_RESULTS_PER_READ) // len(players), 1)
    async with aclosing(_iterate_results(log, players, read_size)) as results:
        async for result in results:
            if result.type not in _REVISION_TYPES or not _may_count(ledger, result, account):
                continue
            appearance = _find_appearance(result, player_ids)
            if not appearance or appearance.team.rank is None:  # A correction removed the player.
                continue
            game_results = await _read_game_results(log, ledger, result)
            if not any(_supersedes(other, result) for other in game_results):
                games.append(_build_game(appearance, game_results, player_ids))
            if len(games) == limit:
                break
    return games


async def _iterate_results(
    log: ResultLog, players: list[int], read_size: int
) -> AsyncGenerator[Result]:
    """Merge the results of `players`, latest first, without repeats."""
    queues = {player: deque(await log.read_player_results(player, read_size)) for player in players}
    while heads := [queue[0] for queue in queues.values() if queue]:
        yield (latest := max(heads, key=lambda result: result.sequence))
        for player, queue in queues.items():
            if queue and queue[0].sequence == latest.sequence:
                queue.popleft()
                if not queue:
                    queue += await log.read_player_results(player, read_size, latest.sequence)


async def _read_game_results(log: ResultLog, ledger: Ledger, result: Result) -> list[Result]:
    """Skip the read for a game that is known to have one revision, as most have."""
    index = ledger.find_game_index(game_id := result.game or "")
    if index is not None and ledger.history.games["is_first_revision"][index]:
        return [result]
    return await log.read_game_results(game_id)


def _may_count(ledger: Ledger, result: Result, account: int) -> bool:
    """A result also names an account for the games of an alias that has since been unmerged."""
    if result.game in ledger.void_reasons:
        return False
    if (index := ledger.find_game_index(result.game or "")) is None:
        return True
    players = ledger.history.slice_games(index, index + 1).participants["player"]
    return account in ledger.merges.resolve_players(players)


def _supersedes(other: Result, result: Result) -> bool:
    return other.sequence > result.sequence and other.revision != result.revision


def _find_appearance(result: Result, player_ids: Sequence[str]) -> _Appearance | None:
    """If several of `player_ids` played, the first one counts."""
    found = {
        entry.player: _Appearance(result, team, entry)
        for team in result.teams
        for entry in team.players
        if entry.player in player_ids
    }
    return next((found[player_id] for player_id in player_ids if player_id in found), None)


def _build_game(
    appearance: _Appearance, game_results: list[Result], player_ids: Sequence[str]
) -> RatedGame:
    """The changes in points are the net ones, over all of `game_results`."""
    result, team, entry = appearance
    is_rated = result.type == "rated"
    game = PlayerGame(
        id=result.game or "",
        time=result.time,
        mode=result.mode,
        outcome=_compute_outcome(result, team),
        win_probability=team.win if is_rated else None,
        online_delta=round(entry.rating_change - entry.stats_change, 2) if is_rated else 0.0,
        stats_delta=entry.stats_change if is_rated else 0.0,
        solve_delta=0.0,
        sequence=result.sequence,
        points=entry.points,
        main_points=entry.points if entry.main_points is UNSET else entry.main_points,
    )
    for other in filter(None, (_find_appearance(other, player_ids) for other in game_results)):
        change, main_change = other.entry.points_change, other.entry.main_points_change
        if other.result.mode == result.mode:
            game.points_change = _add_changes(game.points_change, change)
        main_change = change if main_change is UNSET else main_change
        game.main_points_change = _add_changes(game.main_points_change, main_change)
    if not result.mode:
        game.points_change = game.main_points_change
    return RatedGame(game, entry.rating if is_rated else None)


def _add_changes(total: int | None, change: int | None) -> int | None:
    return total if change is None else (total or 0) + change


def _compute_outcome(result: Result, team: TeamResult) -> float:
    own_rank = team.rank or 0
    ranks = [other.rank for other in result.teams if other.rank is not None and other is not team]
    return sum((rank > own_rank) + (rank == own_rank) / 2 for rank in ranks) / len(ranks)
