"""The results of the operations that name players: adjustments, seeds, merges and unmerges."""

from collections.abc import Iterator

import numpy as np

from hnstream.arrays import Array
from hnstream.history.batch import AdjustmentRecord, MergeRecord
from hnstream.results.block import RESULT, RESULT_TEAM, ResultBlock, ResultKind
from hnstream.results.writer import ResultWriter, create_operation_result


def append_adjustment(writer: ResultWriter, record: AdjustmentRecord, account: int) -> None:
    block = create_operation_result(
        ResultKind.ADJUSTED, record.sent_at, [account], record.mode or "", record.adjustment_id
    )
    block.own_changes["change"] = record.points
    writer.append_changes(block)


def append_seeds(writer: ResultWriter, seeds: Array, placement_games: int) -> None:
    """Append a result for each `SEED` that sets points. No two may be of the same account.

    One with no `points` of its own places a player at its rating if it has enough games, but never
    replaces points that anything other than a seed has changed.
    """
    tracks = writer.table.read_tracks(seeds["player"])
    is_replaceable = ~tracks["is_placed"] | tracks["is_from_seed"]
    has_enough_games = seeds["game_count"] >= max(placement_games, 1)
    sets_points = seeds["has_points"] | (is_replaceable & has_enough_games)
    if not sets_points.any():
        return
    seeds, tracks = seeds[sets_points], tracks[sets_points]
    results, teams = np.zeros(len(seeds), RESULT), np.zeros(len(seeds), RESULT_TEAM)
    results["kind"], results["time"], results["is_seed"] = (
        ResultKind.ADJUSTED,
        seeds["sent_at"],
        True,
    )
    results["team_count"], teams["entry_count"], teams["rank"] = 1, 1, np.nan
    block = create_operation_result(ResultKind.ADJUSTED, 0, seeds["player"])._replace(
        subjects=[""] * len(seeds), modes=[""] * len(seeds), results=results, teams=teams
    )
    points = np.where(seeds["has_points"], seeds["points"], seeds["rating"].round())
    block.entries["rating"], changes = seeds["rating"], block.main_changes
    changes["change"] = (points - tracks["points"]) * tracks["is_placed"]
    changes["points"], changes["is_placed"] = points + tracks["points"], True
    changes["is_placement"] = ~tracks["is_placed"]
    writer.append_changes(block)


def append_merge(writer: ResultWriter, record: MergeRecord, account: int) -> None:
    """The account inherits the alias's points wherever it has none of its own.

    Where the alias has none, any adjustments that wait for its placement go to the account.
    """
    table, players = writer.table, np.array([record.player, account])
    modes = table.list_tracks(range(record.player, record.player + 1))["mode"].tolist()
    [main_track] = table.read_tracks(players[1:])
    is_rename = not (main_track["last_sequence"] or main_track["is_placed"])
    for label in [table.labels[mode] for mode in sorted({0, *modes})]:
        block = create_operation_result(ResultKind.MERGED, record.sent_at, players, label)
        if is_rename:
            block.entries["rating"] = writer.read_ratings(players[:1])
        (alias, own), changes = table.read_tracks(players, label), block.own_changes
        if not alias["is_placed"]:
            changes["change"] = -alias["points"], alias["points"]
        elif not own["is_placed"]:
            changes["points"][1] = alias["points"] + own["points"]
            changes["is_placed"][1] = changes["is_placement"][1] = True
        if not label or changes["change"].any() or changes["is_placement"].any():
            writer.append_changes(block)


def append_unmerge(writer: ResultWriter, record: MergeRecord, account: int) -> None:
    """The alias has its points from before the merge.

    Wherever its former `account` inherited them, the alias also takes the changes since the merge,
    and the account is placed again by its next game.
    """
    players = np.array([record.player, account])
    inherited = {
        result.modes[0]: result.own_changes["points"]
        for result in _iterate_merge_results(writer, record.player)
        if result.entries["player"][1] == account and result.own_changes["is_placement"][1]
    }
    for label in sorted({"", *inherited}):
        block = create_operation_result(ResultKind.UNMERGED, record.sent_at, players, label)
        if label in inherited:
            alias_points, merged_points = inherited[label]
            [track], changes = writer.table.read_tracks(players[1:], label), block.own_changes
            changes["change"][0] = track["points"] - merged_points if track["is_placed"] else 0
            changes["points"][1], changes["is_placement"][1] = merged_points - alias_points, True
        if "" in inherited:  # The model holds the alias's estimate under the account's number.
            block.entries["rating"] = writer.read_ratings(players[1:])
        writer.append_changes(block)


def _iterate_merge_results(writer: ResultWriter, alias: int) -> Iterator[ResultBlock]:
    """Yield the results of the alias's merge, which are its latest."""
    sequence = int(writer.table.read_tracks(np.array([alias]))["last_sequence"][0])
    while sequence:
        result = writer.read_result(sequence)
        if result.results["kind"][0] != ResultKind.MERGED or result.entries["player"][0] != alias:
            return
        yield result
        sequence = int(result.entries["previous_sequence"][0])
