"""Compare `Rater`'s throughput and memory with eight statistics per player and with none.

Run `python -m benchmarks.statistics_cost`. Each measurement has a new process, so that its peak
memory is its own. The two variants alternate, and rate the same games.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import batched
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.tables import measure_seconds, print_table
from harness.games import iter_simulated_games
from hnstream import Rater
from hnstream.rating.warm_up import warm_up

GAMES_PER_CALL = 2_000
WARM_UP_GAME_COUNT = 500


class Cost(NamedTuple):
    games_per_second: float
    solve_seconds: float
    peak_memory_mb: float


ROW_LABELS = Cost(
    "Games per second, with scheduled solves",
    "Seconds for the final solve",
    "Growth of peak memory, MB",
)


def read_peak_memory_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure_cost(player_count, game_count, has_statistics):
    warm_up()
    Rater().add(iter_simulated_games(100, WARM_UP_GAME_COUNT, has_statistics=True))
    games = iter_simulated_games(player_count, game_count, has_statistics=has_statistics)
    rater, seconds, initial_memory_mb = Rater(), 0.0, read_peak_memory_mb()
    for chunk in batched(games, GAMES_PER_CALL, strict=False):
        seconds += measure_seconds(partial(rater.add, msgspec.to_builtins(chunk)))
    solve_seconds = measure_seconds(rater.solve)
    return Cost(game_count / seconds, solve_seconds, read_peak_memory_mb() - initial_memory_mb)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--players", type=int, default=50_000)
    parser.add_argument("--games", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    measure = partial(measure_cost, options.players, options.games)
    with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as executor:
        costs = [list(executor.map(measure, [False, True])) for _ in range(options.rounds)]
    rows = [
        [label, f"{baseline:,.1f}", f"{value:,.1f}", f"{value / baseline:.2f}x"]
        for label, baseline, value in zip(ROW_LABELS, *np.median(costs, axis=0), strict=True)
    ]
    print_table([f"{options.games:,} games", "No statistics", "Eight statistics", "Ratio"], rows)


if __name__ == "__main__":
    main()
