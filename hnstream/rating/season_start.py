"""Record the start of a season in a pool's results, one bounded step at a time."""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.ledger import Ledger
from hnstream.rating.pool import Pool
from hnstream.results.block import ResultBlock
from hnstream.results.seasons import append_season_step, find_ended_season
from hnstream.results.table import PointsTable

_SEASON_POINTS = np.dtype([("player", "i4"), ("points", "i4"), ("mode", "u1")])


class SeasonStep(NamedTuple):
    results: ResultBlock
    season_points: dict[str, Array]
    """In the first step, the entry for `Pool.season_points` of the season that has ended."""

    def install(self, pool: Pool) -> None:
        pool.season_points |= self.season_points
        pool.record_results(self.results)


def find_due_season(pool: Pool, now: float) -> str | None:
    return pool.season_progress.find_due_season(pool.ledger.seasons, now)


def compute_season_step(pool: Pool, name: str, now: float) -> SeasonStep:
    """Any thread may call this. Nothing else may change `pool` until the step is installed."""
    ledger, next_players = pool.ledger, pool.season_progress.next_players
    is_resumed, writer = name in next_players, pool.create_result_writer()
    ended = None if is_resumed else find_ended_season(name, ledger.seasons, next_players, now)
    append_season_step(
        writer,
        name,
        start_time=ledger.seasons[name],
        first_player=next_players.get(name, 0),
        fraction=pool.options.season_reset if is_resumed or ended else 0,
        merges=ledger.merges,
    )
    season_points = select_season_points(ended, pool.points, ledger) if ended else {}
    return SeasonStep(writer.build_block(), season_points)


def select_season_points(name: str, table: PointsTable, ledger: Ledger) -> dict[str, Array]:
    """Return the placed players' points under `name`, or nothing if there are none."""
    tracks = table.export_tracks()
    modes = np.array([ledger.modes.numbers.get(label, -1) for label in table.labels])[
        tracks["mode"]
    ]
    is_selected = tracks["is_placed"] & (modes >= 0)
    rows = np.empty(np.count_nonzero(is_selected), _SEASON_POINTS)
    rows["player"], rows["points"] = tracks["player"][is_selected], tracks["points"][is_selected]
    rows["mode"] = modes[is_selected]
    return {name: rows} if len(rows) else {}
