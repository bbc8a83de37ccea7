"""What the start of a season does to points.

A reset changes every player, so it is committed in steps of bounded size. No message is ingested
until the last step, and after a crash the results say where to continue.
"""

from collections.abc import Collection, Mapping

import numpy as np

from hnstream.history.merges import MergeTable
from hnstream.matchmaking.formulas import BASE_RATING
from hnstream.messages.schema import PRESEASON_NAME
from hnstream.results.block import ResultBlock, ResultKind
from hnstream.results.writer import ResultWriter, create_operation_result

_PLAYERS_PER_RESULT = 1_000
_TRACKS_PER_STEP = 25_000


class SeasonProgress:
    """Which seasons have results."""

    def __init__(self, next_players: Mapping[str, int] = frozendict()) -> None:
        self.next_players = dict(next_players)
        """By season: where its reset continues, or 0 if that is complete."""

    def find_due_season(self, start_times: Mapping[str, float], now: float) -> str | None:
        """Return the earliest season that has started, but has not had all its steps."""
        if len(self.next_players) == len(start_times) and not any(self.next_players.values()):
            return None
        due = (name for name, start in start_times.items() if start <= now)
        unfinished = (name for name, player in self.next_players.items() if player)
        return next(unfinished, None) or next((n for n in due if n not in self.next_players), None)

    def apply_results(self, block: ResultBlock) -> None:
        for index in np.flatnonzero(block.results["kind"] == ResultKind.SEASON).tolist():
            self.next_players[block.subjects[index]] = int(block.results["next_player"][index])


def find_ended_season(
    name: str, start_times: Mapping[str, float], started_names: Collection[str], now: float
) -> str | None:
    """Return the season that was current until `name`, or None if a later one has started too.

    Points are not reset for such a season, which is history that was declared late.
    """
    names = [other for other, start in start_times.items() if start <= now]
    if names[-1] != name:
        return None
    return next((other for other in names[-2::-1] if other in started_names), PRESEASON_NAME)


def append_season_step(
    writer: ResultWriter,
    name: str,
    start_time: float,
    first_player: int,
    fraction: float,
    merges: MergeTable,
) -> None:
    """Move the points of some players, from `first_player` on, by `fraction` towards 1500."""
    table, blocks = writer.table, list[ResultBlock]()
    player_count = len(table.tracks.main_indexes) if fraction else 0
    stop = first_player + max(_TRACKS_PER_STEP * player_count // int(table.tracks.size[0]), 1)
    tracks = table.list_tracks(range(first_player, min(stop, player_count)))
    is_account = merges.resolve_players(tracks["player"]) == tracks["player"]
    tracks = tracks[tracks["is_placed"] & is_account]
    for mode in np.unique(tracks["mode"]).tolist():
        in_mode = tracks[tracks["mode"] == mode]
        for start in range(0, len(in_mode), _PLAYERS_PER_RESULT):
            chunk, label = in_mode[start : start + _PLAYERS_PER_RESULT], table.labels[mode]
            block = create_operation_result(
                ResultKind.SEASON, start_time, chunk["player"], label, name
            )
            block.own_changes["change"] = np.round(fraction * (BASE_RATING - chunk["points"]))
            blocks.append(block)
    for block in blocks or [create_operation_result(ResultKind.SEASON, start_time, [], "", name)]:
        block.results["next_player"] = stop if stop < player_count else 0
        writer.append_changes(block)
