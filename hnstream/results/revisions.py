"""The results of voids, unvoids and corrections.

A game's **award** is the change in points that its latest revision earns a player. Its **net
change** is the sum of its results' changes: the award if it is active, only a positive award if it
is voided with `keep_gains`, and otherwise 0. Each result stores enough to recover both, so the next
one needs no earlier result.
"""

from collections.abc import Callable
from enum import Enum, auto
from itertools import count

import numpy as np

from hnstream.arrays import Array
from hnstream.results.block import RESULT_TEAM, ResultBlock, ResultKind

type AccountResolver = Callable[[Array], Array]


class GameState(Enum):
    ACTIVE = auto()
    VOIDED = auto()
    KEEPING_GAINS = auto()


def restate_game(previous: ResultBlock, state: GameState, resolve: AccountResolver) -> ResultBlock:
    """Return the result that brings a game from its `previous` result to `state`."""
    block = _copy_teams(previous, resolve)
    for changes in block.main_changes, block.mode_changes:
        _set_changes(changes, _get_net_changes(changes), _get_awards(changes), state)
    block.results["kind"] = ResultKind.UNVOIDED if state is GameState.ACTIVE else ResultKind.VOIDED
    return block


def reuse_prediction(
    previous: ResultBlock, revision: ResultBlock, resolve: AccountResolver
) -> None:
    """If the teams are the same, give `revision` the prediction from before the game was known."""
    old = _copy_teams(previous, resolve)
    old_wins = dict(zip(_list_lineups(old), old.teams["win"].tolist(), strict=True))
    lineups = _list_lineups(revision)
    if old_wins.keys() == set(lineups) and all(old_wins.values()):
        revision.teams["win"] = [old_wins[lineup] for lineup in lineups]


def correct_game(
    previous: ResultBlock | None, revision: ResultBlock, state: GameState, resolve: AccountResolver
) -> list[ResultBlock]:
    """Return the results that replace a game's `previous` result, if it has any.

    The changes of `revision` are its awards. A player for whom nothing differs keeps their own.
    """
    block, reversals = _copy_teams(revision, resolve), []
    old = _copy_teams(previous, resolve) if previous else block.slice_results(0, 0)
    block.results["kind"] = ResultKind.CORRECTED if previous else ResultKind.VOIDED
    if previous and previous.results["predates_results"][0]:  # What it earned is unknown.
        block.results["predates_results"] = True
        block.main_changes["change"] = block.mode_changes["change"] = 0
    if previous and previous.modes != revision.modes:
        reversals = [_remove_players(old.slice_results(0, 0), old, np.arange(len(old.entries)))]
        old = old.slice_results(0, 0)

    old_indexes = _match_players(block, old)
    is_matched = old_indexes >= 0
    matched, is_same = old_indexes[is_matched], is_matched.copy()
    is_same[is_matched] = _describe_stakes(block)[is_matched] == _describe_stakes(old)[matched]
    for changes, old_changes in (
        (block.main_changes, old.main_changes),
        (block.mode_changes, old.mode_changes),
    ):
        awards, net_changes = changes["change"].copy(), np.zeros(len(changes), int)
        awards[is_same] = _get_awards(old_changes)[old_indexes[is_same]]
        net_changes[is_matched] = _get_net_changes(old_changes)[matched]
        _set_changes(changes, net_changes, awards, state)
    removed = np.setdiff1d(np.arange(len(old.entries)), matched)
    return [*reversals, _remove_players(block, old, removed) if len(removed) else block]


def _copy_teams(result: ResultBlock, resolve: AccountResolver) -> ResultBlock:
    """Copy a result to follow it, without any players that a correction removed."""
    teams = result.teams[~np.isnan(result.teams["rank"])]
    entry_count, results = teams["entry_count"].sum(), result.results.copy()
    results["team_count"], results["previous_sequence"] = len(teams), result.first_sequence
    entries = result.entries[:entry_count].copy()
    is_named = ~entries["is_anonymous"]
    entries["player"][is_named] = resolve(entries["player"][is_named])
    entries["rating"] = entries["rating_change"] = entries["stats_change"] = 0
    entries["previous_sequence"] = 0
    changes = result.main_changes[:entry_count].copy(), result.mode_changes[:entry_count].copy()
    return ResultBlock(0, result.subjects, result.modes, results, teams, entries, *changes)


def _remove_players(block: ResultBlock, old: ResultBlock, indexes: Array) -> ResultBlock:
    """Add a team with no rank, which reverses the entries of `old` at `indexes`.

    If `block` has no result, the team is the only one of a result like `old`.
    """
    results = (block if block.subjects else old).results.copy()
    results["kind"], results["team_count"] = ResultKind.CORRECTED, len(block.teams) + 1
    team = np.zeros(1, RESULT_TEAM)
    team["rank"], team["entry_count"] = np.nan, len(indexes)
    changes = old.main_changes[indexes], old.mode_changes[indexes]
    for reversal in changes:
        _set_changes(reversal, _get_net_changes(reversal), np.zeros(len(indexes)), GameState.VOIDED)
    return ResultBlock(
        0,
        old.subjects,
        block.modes or old.modes,
        results,
        np.concatenate([block.teams, team]),
        np.concatenate([block.entries, old.entries[indexes]]),
        np.concatenate([block.main_changes, changes[0]]),
        np.concatenate([block.mode_changes, changes[1]]),
    )


def _match_players(block: ResultBlock, old: ResultBlock) -> Array:
    """Return the index in `old` of each entry's player, or -1."""
    players = old.entries[["player", "is_anonymous"]].tolist()
    indexes = {player: index for index, player in enumerate(players)}
    players = block.entries[["player", "is_anonymous"]].tolist()
    return np.array([indexes.pop(player, -1) for player in players], np.int64)


def _describe_stakes(result: ResultBlock) -> Array:
    """Return, for each entry, everything about the game itself that decides its award."""
    outcomes = result.teams["outcome"].repeat(result.teams["entry_count"])
    return np.rec.fromarrays([outcomes, result.entries["weight"], result.entries["has_quit"]])


def _list_lineups(result: ResultBlock) -> list[frozenset[int] | int]:
    """Teams that have only bots are identified by their order."""
    lineups = np.split(result.entries["player"], result.teams["entry_count"].cumsum()[:-1])
    bot_team_indexes = count()
    return [frozenset(lineup.tolist()) or next(bot_team_indexes) for lineup in lineups]


def _get_net_changes(changes: Array) -> Array:
    net_changes: Array = changes["earlier_change"] + changes["change"]
    return net_changes


def _get_awards(changes: Array) -> Array:
    awards: Array = _get_net_changes(changes) + changes["withheld_change"]
    return awards


def _set_changes(changes: Array, net_changes: Array, awards: Array, state: GameState) -> None:
    match state:
        case GameState.ACTIVE:
            targets = awards
        case GameState.KEEPING_GAINS:
            targets = np.maximum(awards, 0)
        case GameState.VOIDED:
            targets = np.zeros_like(awards)
    changes["earlier_change"], changes["change"] = net_changes, targets - net_changes
    changes["withheld_change"], changes["is_placement"] = awards - targets, False
