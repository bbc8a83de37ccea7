"""Measure unusual pools, each in a daemon with real Redis.

Run `python -m benchmarks.unusual_pools [CASE ...]`. Each case yields pairs of a label and a result.
"""

import sys
import tempfile
import threading
from functools import partial
from itertools import batched, islice
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.interfaces import measure_command
from benchmarks.tables import measure_seconds, print_table
from benchmarks.throughput import (
    TIMEOUT_SECONDS,
    TOPIC,
    generate_records,
    measure_freshness,
    produce_records,
    read_peak_memory_gb,
    wait_until_visible,
)
from harness.daemon import DaemonFactory
from harness.games import simulate_games
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.redis_client import connect_redis
from harness.redis_server import RedisServer

PLAYER_COUNT = 10_000
GAMES_PER_REQUEST = 500
BAN_COUNT = 1_000
BAN_DELAY_SECONDS = 5
LEADERBOARD_KEY = "hn:{games}:board"


def format_result(ingestion, convergence_seconds, daemon):
    return (
        f"ingestion {ingestion}, time to converge {convergence_seconds:.1f} s, "
        f"peak memory {read_peak_memory_gb(daemon):.2f} GB"
    )


def measure_ingestion(daemon, games_by_pool):
    """Post each list of games to the pool that is named by its index, and format the result."""
    requests = [
        (f"/v1/pools/{pool}/games", b"\n".join(chunk))
        for pool, games in enumerate(games_by_pool)
        for chunk in batched(map(msgspec.json.encode, games), GAMES_PER_REQUEST, strict=False)
    ]

    def post_games():
        for path, body in requests:
            daemon.post(path, body)

    def wait_for_every_pool():
        for pool, games in enumerate(games_by_pool):
            daemon.pool = pool
            daemon.wait_until_converged(len(games), TIMEOUT_SECONDS)

    rate = sum(map(len, games_by_pool)) / measure_seconds(post_games)
    return format_result(f"{rate:,.0f} games/s", measure_seconds(wait_for_every_pool), daemon)


def measure_usual_pool(daemons, redis, game_count=100_000):
    daemon, games = daemons.start(redis=redis), simulate_games(PLAYER_COUNT, game_count)
    yield f"{game_count:,} five-a-side games", measure_ingestion(daemon, [games])


def measure_player_in_every_game(daemons, redis, game_count=100_000):
    games, daemon = simulate_games(PLAYER_COUNT, game_count), daemons.start(redis=redis)
    for game in games:
        game["teams"][0]["players"][-1] = "frequent"
    yield "The same, with one player in every game", measure_ingestion(daemon, [games])
    seconds = measure_seconds(partial(daemon.get, "players/frequent"))
    yield "Reading that player's rating curve", f"{1000 * seconds:.0f} ms"


def measure_free_for_all(daemons, redis, game_count=20_000):
    games = simulate_games(PLAYER_COUNT, game_count, team_size=1, team_count=64)
    result = measure_ingestion(daemons.start(redis=redis), [games])
    yield f"{game_count:,} free-for-all games of 64 players", result


def measure_many_pools(daemons, redis, pool_count=50, game_count=2_000):
    games_by_pool = [simulate_games(200, game_count, seed) for seed in range(pool_count)]
    result = measure_ingestion(daemons.start(redis=redis), games_by_pool)
    yield f"{pool_count} pools of {game_count:,} games", result


def measure_bulk_ban(
    daemons, redis, player_count=50_000, history_count=200_000, rate=2_000, stream_seconds=15
):
    """Send three streams: one to warm up, one without bans, and one during which the bans occur."""
    kafka = daemons.enter_context(KafkaServer(daemons.directory / "kafka"))
    client, stream_size, ban_durations = connect_redis(redis), rate * stream_seconds, []
    records = generate_records(player_count, history_count + 3 * stream_size)
    produce_records(kafka, records, history_count)
    daemon = daemons.start(kafka=kafka, topic=TOPIC, redis=redis)
    wait_until_visible(client, history_count)
    daemon.wait_until_converged(history_count)

    def ban_top_players():
        players = client.zrevrange(LEADERBOARD_KEY, 0, BAN_COUNT - 1)
        daemon.post_messages([{"op": "ban", "player": player} for player in players])
        wait_until(lambda: not any(client.zmscore(LEADERBOARD_KEY, players)), "the bans")

    def measure_p99_ms():
        return measure_freshness(kafka, client, list(islice(records, stream_size)), rate).p99_ms

    measure_p99_ms()
    p99_without_bans = measure_p99_ms()
    timer = threading.Timer(
        BAN_DELAY_SECONDS, lambda: ban_durations.append(measure_seconds(ban_top_players))
    )
    timer.start()
    p99_with_bans = measure_p99_ms()
    timer.join()
    result = (
        f"removed from the leaderboard in {ban_durations[0]:.1f} s; p99 freshness "
        f"{p99_with_bans:.0f} ms with the bans and {p99_without_bans:.0f} ms without them"
    )
    yield f"{BAN_COUNT:,} bans at {rate:,} games/s", result


def measure_seed_import(daemons, redis, player_count=3_000_000):
    daemon, ratings_file = daemons.start(redis=redis), daemons.directory / "ratings.csv"
    rng = np.random.default_rng(0)
    means, sigmas = rng.normal(25, 5, player_count), rng.uniform(1, 8, player_count)
    table = np.c_[np.arange(player_count), means, sigmas]
    np.savetxt(ratings_file, table, "%d,%.3f,%.3f", header="player,mu,sigma", comments="")
    options = "--from=trueskill", "--time=before", f"--url={daemon.url}"
    ingestion_seconds = measure_command("seed", ratings_file, *options)
    convergence_seconds = measure_seconds(partial(daemon.wait_until_converged, 0, TIMEOUT_SECONDS))
    assert connect_redis(redis).hlen("hn:{games}:ratings") == player_count
    result = format_result(f"{ingestion_seconds:.0f} s", convergence_seconds, daemon)
    yield f"`seed` of {player_count:,} players", result


CASES = {
    "usual": measure_usual_pool,
    "one_player": measure_player_in_every_game,
    "free_for_all": measure_free_for_all,
    "fifty_pools": measure_many_pools,
    "bulk_ban": measure_bulk_ban,
    "seeds": measure_seed_import,
}


def main(*case_names):
    rows = []
    for name in case_names or CASES:
        with (
            tempfile.TemporaryDirectory() as directory,
            RedisServer(Path(directory, "redis")) as redis,
            DaemonFactory(Path(directory)) as daemons,
        ):
            rows += CASES[name](daemons, redis)
    print_table(["Case", "Result"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
