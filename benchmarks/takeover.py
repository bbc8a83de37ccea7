"""Measure how long a pool in a group has no owner: `python -m benchmarks.takeover`.

A takeover is timed from the signal to the owner until Redis shows a game sent just after it.
"""

import signal
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks.tables import measure_seconds, print_table
from benchmarks.throughput import (
    TIMEOUT_SECONDS,
    TOPIC,
    generate_records,
    measure_freshness,
    produce_records,
    wait_until_visible,
)
from harness.daemon import DaemonFactory
from harness.kafka_server import KafkaServer
from harness.redis_client import connect_redis
from harness.redis_server import RedisServer

PLAYER_COUNT = 100_000
BACKLOG_GAME_COUNT = 1_000_000
GAMES_PER_SECOND = 2_000
STREAM_SECONDS = 20
TAKEOVER_SIGNALS = signal.SIGTERM, signal.SIGKILL


def measure_group(daemons, kafka, redis):
    """Yield the name and the formatted result of each measurement."""
    client, stream_size = connect_redis(redis), GAMES_PER_SECOND * STREAM_SECONDS
    game_count = BACKLOG_GAME_COUNT + stream_size
    records = generate_records(PLAYER_COUNT, game_count + len(TAKEOVER_SIGNALS) + 1)

    def start_member(name):
        return daemons.start("--group=ladders", name=name, kafka=kafka, topic=TOPIC, redis=redis)

    def send_game_and_wait():
        nonlocal game_count
        game_count += 1
        produce_records(kafka, records, 1)
        wait_until_visible(client, game_count)

    def restart_owner_and_wait():
        owner.stop(signal.SIGTERM)
        owner.spawn()
        send_game_and_wait()

    produce_records(kafka, records, BACKLOG_GAME_COUNT)
    owner = start_member("first")
    backlog_rate = BACKLOG_GAME_COUNT / wait_until_visible(client, BACKLOG_GAME_COUNT)
    yield "Backlog throughput", f"{backlog_rate:,.0f} games/s"

    owner.wait_until_converged(BACKLOG_GAME_COUNT, TIMEOUT_SECONDS)
    stream = list(islice(records, stream_size))
    median_ms, p99_ms = measure_freshness(kafka, client, stream, GAMES_PER_SECOND)
    name = f"Freshness at {GAMES_PER_SECOND:,} games/s"
    yield name, f"median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms"

    for stop_signal in TAKEOVER_SIGNALS:
        owner.wait_until_converged(game_count, TIMEOUT_SECONDS)
        standby = start_member(stop_signal.name)
        owner.process.send_signal(stop_signal)
        name = f"Takeover by a standby with an empty disk, after {stop_signal.name}"
        yield name, f"{measure_seconds(send_game_and_wait):.1f} s"
        owner = standby

    owner.wait_until_converged(game_count, TIMEOUT_SECONDS)
    name = "Restart of the owner, from its local copy and snapshot"
    yield name, f"{measure_seconds(restart_owner_and_wait):.1f} s"


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaServer(Path(directory, "kafka")) as kafka,
        RedisServer(Path(directory, "redis")) as redis,
        DaemonFactory(Path(directory)) as daemons,
    ):
        rows = list(measure_group(daemons, kafka, redis))
    print_table([f"Measurement, with {BACKLOG_GAME_COUNT:,} games", "Result"], rows)


if __name__ == "__main__":
    main()
