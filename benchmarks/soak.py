"""Games through real Kafka and Redis under random faults and bad inputs.

`python -m benchmarks.soak` fails unless every valid game is counted exactly once, every invalid
record is rejected exactly once, every rating ends within one point of a run without faults, and the
results have no gaps and never change. With `--group`, a group of daemons serves the pool.
"""

import argparse
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.tables import print_table
from harness.kafka_server import KafkaServer
from harness.soak import FULL_GAME_COUNT, list_injector_types, run_soak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", type=int, nargs="?", const=2, default=0, metavar="SIZE")
    parser.add_argument("--faults", type=int, help="By default, each kind three times.")
    defaults = {"players": 100_000, "games": FULL_GAME_COUNT, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.group == 1:
        parser.error("--group needs at least 2 daemons")
    names = list_injector_types(options.group)
    faults = list(islice(cycle(names), options.faults or 3 * len(names)))
    counts = options.players, options.games
    with tempfile.TemporaryDirectory() as directory, KafkaServer(Path(directory, "kafka")) as kafka:
        result = run_soak(Path(directory), kafka, *counts, faults, options.seed, options.group)
    rows = [[name.replace("_", " "), count] for name, count in result.fault_counts.items()]
    print_table(["Fault or input", "Injections"], rows)
    print(f"Each of {result.game_count:,} valid games was counted once.")
    by_type = ", ".join(f"{count:,} {name}" for name, count in result.result_counts.most_common())
    print(f"The results had no gaps and did not change: {by_type}.")
    print(f"Maximum rating error: {result.max_error:.3f} points")
    print(f"Longest event-loop stall: {1000 * result.max_stall_seconds:.0f} ms")
    print(f"Peak memory: {result.peak_memory_bytes / 2**20:,.0f} MiB")


if __name__ == "__main__":
    main()
