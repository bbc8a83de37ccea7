"""Compute how ratings and points would change if some games were voided."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from hnstream.arrays import Array
from hnstream.history.registries import StoredId, format_player_id
from hnstream.model.solve import EXACT_TOLERANCE_POINTS
from hnstream.rating.rating_rows import read_all_rating_rows
from hnstream.rating.solve_job import SolveJob
from hnstream.results.records import Result

_MIN_SHIFT_POINTS = 0.5
_SHIFTS_PER_CHUNK = 10_000  # Converting a chunk to Python values holds the GIL.


class RatingShift(Struct, gc=False):
    player: str
    before: float
    after: float | None
    """None if the player would have no game left."""


class PointsShift(Struct):
    player: str
    change: int = 0
    """Of the points across all modes."""
    modes: dict[str, int] = {}


class PointsTotals:
    """Sums the points changes of results, by player."""

    def __init__(self) -> None:
        self._shifts: dict[str, PointsShift] = {}

    def add_results(self, results: Iterable[Result]) -> None:
        for result in results:
            for entry in [*team.players for team in result.teams]:
                shift = self._shifts.setdefault(entry.player, PointsShift(entry.player))
                change = entry.points_change or 0
                shift.change += (entry.main_points_change or 0) if result.mode else change
                if result.mode and change:
                    shift.modes[result.mode] = shift.modes.get(result.mode, 0) + change

    def list_shifts(self) -> list[PointsShift]:
        """Return those that change anything, largest first."""
        shifts = (s for s in self._shifts.values() if s.change or any(s.modes.values()))
        return sorted(shifts, key=lambda shift: -abs(shift.change))


def compute_rating_shifts(
    job: SolveJob, voided_indexes: Array, player_ids: Sequence[StoredId]
) -> list[RatingShift]:
    """Solve with and without the games. Return shifts of half a point or more, largest first."""
    active_mask = job.snapshot.active_mask.copy()
    active_mask[voided_indexes] = False
    job_without = replace(job, snapshot=job.snapshot._replace(active_mask=active_mask))
    before, after = (
        read_all_rating_rows(variant.run(EXACT_TOLERANCE_POINTS).skills.graph)
        for variant in (job, job_without)
    )
    distances = np.where(after["is_rated"], np.abs(after["rating"] - before["rating"]), np.inf)
    is_alias = job.snapshot.merges.resolve_players(before["player"]) != before["player"]
    distances[(before["mode"] > 0) | ~before["is_rated"] | is_alias] = 0
    order = np.argsort(-distances)[: np.count_nonzero(distances >= _MIN_SHIFT_POINTS)]
    return [
        RatingShift(format_player_id(player_ids, player), old, new if is_rated else None)
        for chunk in np.array_split(order, 1 + len(order) // _SHIFTS_PER_CHUNK)
        for (player, old), (is_rated, new) in zip(
            before[["player", "rating"]][chunk].tolist(),
            after[["is_rated", "rating"]][chunk].tolist(),
            strict=True,
        )
    ]
