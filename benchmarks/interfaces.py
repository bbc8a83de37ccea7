"""Time each command, route and method on a small pool and a large one.

Run `python -m benchmarks.interfaces`. Each `time_*` function yields pairs of a label and seconds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.tables import measure_median_seconds, measure_seconds, print_table
from harness.daemon import DaemonFactory
from harness.games import simulate_games, write_json_lines
from harness.redis_server import RedisServer
from hnstream import Rater
from hnstream.client import Ratings

GAME_COUNTS = 2_000, 200_000
GAMES_PER_PLAYER = 10
MODES = "abc"
REPEAT_COUNT = 9
FILE_COMMANDS = ["rate", "rate --model svr", "evaluate", "tune", "central --by mode"]
DAEMON_COMMANDS = [
    "status",
    "export ratings",
    "compare 1 2",
    "void --player 1 --dry-run",
    "erase 99",
]
HTTP_PATHS = [
    "ratings?player=1",
    "games/7",
    "players/1",
    "leaderboard",
    "leaderboard?overall=true",
    "/metrics",
]


def measure_command(*arguments, output_path=os.devnull, **run_options):
    """Return the seconds that `hnstream` takes with `arguments`, including process start-up."""
    command = [sys.executable, "-m", "hnstream", *map(str, arguments)]
    with Path(output_path).open("wb") as output:
        run_command = partial(subprocess.run, command, stdout=output, check=True, **run_options)
        return measure_seconds(run_command)


def measure_call(function, *arguments):
    """Return the median seconds of `REPEAT_COUNT` calls."""
    [seconds] = measure_median_seconds(REPEAT_COUNT, partial(function, *arguments))
    return seconds


def time_file_commands(directory, games_file):
    yield "`--help`", measure_command("--help")
    empty_cache_environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "empty-cache")}
    seconds = measure_command("rate", games_file, env=empty_cache_environment)
    yield "`rate`, first run, including compilation", seconds
    for command in FILE_COMMANDS:
        yield f"`{command}`", measure_command(*command.split(), games_file)


def time_daemon_commands(directory, games_file, daemon, game_count):
    url_option, csv_file = f"--url={daemon.url}", directory / "games.csv"
    yield "`send`", measure_command("send", games_file, url_option)
    daemon.wait_until_converged(game_count)
    seconds = measure_command("export", "games", "--format=csv", url_option, output_path=csv_file)
    yield "`export games --format csv`", seconds
    yield "`rate` of that CSV", measure_command("rate", csv_file)
    for command in DAEMON_COMMANDS:
        yield f"`{command}`", measure_command(*command.split(), url_option)
        daemon.wait_until_converged(game_count)
    seconds = measure_command("void", 5, url_option)
    seconds += measure_seconds(partial(daemon.wait_until_converged, game_count - 1))
    yield "`void`, until Redis has converged ratings", seconds
    seconds = measure_command("backup", directory / "backup", "--data-dir", daemon.data_directory)
    yield "`backup`", seconds


def time_http_routes(daemon):
    for path in HTTP_PATHS:
        yield f"HTTP `{path}`", measure_call(daemon.get, path)
    yield "HTTP `predict`", measure_call(daemon.post, "predict", {"teams": [[1, 2], [3, 4]]})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def load_dashboard():
            page.goto(daemon.url)
            page.wait_for_selector("#recent-games tr")

        seconds = measure_seconds(load_dashboard)
    yield "Dashboard, until its data has loaded", seconds


def time_reader_methods(reader):
    """`reader` is a `Ratings` or a `Rater`."""
    name = type(reader).__name__
    yield f"`{name}.predict`", measure_call(reader.predict, [range(5), range(5, 10)])
    yield f"`{name}.leaderboard`", measure_call(reader.leaderboard)
    yield f"`{name}.overall`", measure_call(reader.overall)
    for size in 10, 16, 200:
        yield f"`{name}.balance` of {size} players", measure_call(reader.balance, range(size))


def time_interfaces(directory, game_count):
    games = [
        game | {"mode": MODES[game["id"] % len(MODES)]}
        for game in simulate_games(game_count // GAMES_PER_PLAYER, game_count, seed=7)
    ]
    games_file, rater = write_json_lines(directory / "games.jsonl", games), Rater()
    yield from time_file_commands(directory, games_file)
    with RedisServer(directory / "redis") as redis, DaemonFactory(directory) as daemons:
        daemon = daemons.start(redis=redis)
        yield from time_daemon_commands(directory, games_file, daemon, game_count)
        yield from time_http_routes(daemon)
        yield from time_reader_methods(Ratings(redis.url))
    rater.add(games)
    yield from time_reader_methods(rater)


def format_duration(seconds):
    """Use milliseconds, with two significant digits, below one second."""
    return f"{seconds:.1f} s" if seconds >= 1 else f"{float(f'{1000 * seconds:.2g}'):g} ms"


def main():
    columns = []
    for game_count in GAME_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            columns.append(dict(time_interfaces(Path(directory), game_count)))
    rows = [
        [label, *(format_duration(column[label]) for column in columns)] for label in columns[0]
    ]
    print_table(["Call", *(f"{game_count:,} games" for game_count in GAME_COUNTS)], rows)


if __name__ == "__main__":
    main()
