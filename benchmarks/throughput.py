"""Compare the daemon with an OpenSkill consumer, from real Kafka to real Redis.

Run `python -m benchmarks.throughput`. The daemon first ingests a history. Then each system, running
alone, processes the same backlog and a steady stream. The daemon processes two streams: one
immediately after the backlog, while leaderboard updates and a solve are pending, and one after it
has converged, which lasts long enough for a refit, a compaction and a snapshot. Freshness is
measured externally, from sending a game until Redis reports it as visible.
"""

import argparse
import json
import signal
import sys
import tempfile
import threading
import time
import uuid
from contextlib import closing
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import openskill_consumer
from benchmarks.tables import measure_alternately, measure_seconds, print_table
from harness.daemon import DaemonFactory
from harness.games import iter_simulated_games
from harness.kafka_client import produce_messages
from harness.kafka_server import DEFAULT_PARTITION_COUNT, KafkaServer
from harness.polling import wait_until
from harness.redis_client import connect_redis
from harness.redis_server import RedisServer
from harness.server import ServerProcess
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

TOPIC = openskill_consumer.TOPIC
TIMEOUT_SECONDS = 900
SEND_INTERVAL_SECONDS = 0.005
POLL_INTERVAL_SECONDS = 0.002
RECORDS_PER_FLUSH = 50_000
TIMED_BATCH_COUNT = 100
GAMES_PER_BATCH = 200
SMALL_POOL_GAME_COUNT = 100_000
ERROR_SAMPLE_GAME_COUNT = 20_000


class Freshness(NamedTuple):
    median_ms: float
    p99_ms: float


class StreamResult(NamedTuple):
    freshness: Freshness
    completed_tasks: list[str]
    """The background tasks that the daemon completed during the stream."""
    rating_error: float


class OpenSkillProcess(ServerProcess):
    def __init__(self, directory, *arguments):
        super().__init__(directory)
        self.arguments = list(map(str, arguments))

    def build_command(self):
        return [sys.executable, openskill_consumer.__file__, *self.arguments]

    def is_ready(self):
        return "ready" in self.read_log()


def generate_records(player_count, game_count, id_type="integer", has_statistics=False):
    """Yield simulated games as JSON. `id_type` is "integer" or "uuid"."""
    for game in iter_simulated_games(player_count, game_count, has_statistics=has_statistics):
        game.id = game.id if id_type == "integer" else str(uuid.uuid4())
        yield msgspec.json.encode(game)


def produce_records(kafka, records, record_count):
    """Send the next `record_count` items of the iterator `records`."""
    for start in range(0, record_count, RECORDS_PER_FLUSH):
        chunk = islice(records, min(RECORDS_PER_FLUSH, record_count - start))
        produce_messages(kafka, TOPIC, chunk, config={"linger.ms": 50})


def produce_uncommitted(kafka, records):
    """Write `records` in an open transaction, and return the producer.

    Committing the transaction makes them all visible at once, as a backlog.
    """
    config = {
        "bootstrap.servers": kafka.address,
        "transactional.id": TOPIC,
        "transaction.timeout.ms": 1000 * TIMEOUT_SECONDS,
        "linger.ms": 50,
        "log_level": 0,
    }
    producer = Producer(config)
    producer.init_transactions(60)
    producer.begin_transaction()
    for index, record in enumerate(records):
        producer.produce(TOPIC, record)
        if not index % RECORDS_PER_FLUSH:
            producer.flush()
    producer.flush()
    return producer


def fetch_end_offsets(kafka):
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "unused"})
    partitions = [TopicPartition(TOPIC, index) for index in range(DEFAULT_PARTITION_COUNT)]
    return [consumer.get_watermark_offsets(partition)[1] for partition in partitions]


def read_visible_game_count(redis_client, pool_name):
    return int(redis_client.hget(f"hn:{{{pool_name}}}:meta", "games") or 0)


def wait_until_visible(redis_client, game_count, pool_name=TOPIC):
    """Block until Redis reports `game_count` games, and return the elapsed seconds."""

    def is_visible():
        return read_visible_game_count(redis_client, pool_name) >= game_count

    return measure_seconds(partial(wait_until, is_visible, f"{game_count} games", TIMEOUT_SECONDS))


def measure_freshness(kafka, redis_client, records, rate, pool_name=TOPIC):
    """Send the list `records` at `rate` games per second, and return their `Freshness`."""
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 0})
    producer.list_topics(TOPIC)
    initial_count = read_visible_game_count(redis_client, pool_name)
    send_times, visible_times = [], []

    def send_records():
        start_time = time.perf_counter()
        while len(send_times) < len(records):
            now = time.perf_counter()
            for record in records[len(send_times) : int((now - start_time) * rate)]:
                producer.produce(TOPIC, record)
                send_times.append(now)
            producer.poll(0)
            time.sleep(SEND_INTERVAL_SECONDS)
        producer.flush()

    sender = threading.Thread(target=send_records)
    sender.start()
    while len(visible_times) < len(records):
        visible_count = read_visible_game_count(redis_client, pool_name) - initial_count
        visible_times += [time.perf_counter()] * (visible_count - len(visible_times))
        time.sleep(POLL_INTERVAL_SECONDS)
    sender.join()
    return Freshness(*1000 * np.percentile(np.array(visible_times) - send_times, [50, 99]))


def read_peak_memory_gb(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1e6


def read_file_sizes(daemon):
    """Return the bytes of each of the pool's files by suffix, omitting SQLite's auxiliary files."""
    paths = sorted(daemon.data_directory.glob(f"{TOPIC}.*"))
    return {path.suffix: path.stat().st_size for path in paths if "-" not in path.suffix}


def measure_history_ingestion(daemon, redis_client, game_count):
    """Start `daemon`, print its progress, and return the seconds until all games are visible."""
    daemon.start()
    start_time, rows = time.perf_counter(), []
    for threshold in sorted({game_count // divisor for divisor in (100, 10, 2, 1)}):
        while daemon.get_status()["games"] < threshold:
            time.sleep(0.1 + threshold / 10**7)
        seconds = time.perf_counter() - start_time
        rows.append([f"{threshold:,}", f"{seconds:.1f}", f"{read_peak_memory_gb(daemon):.2f}"])
    print_table(["Games ingested", "Elapsed seconds", "Peak memory, GB"], rows)
    wait_until_visible(redis_client, game_count)
    return time.perf_counter() - start_time


def measure_batch_times(large_daemon, large_records, small_daemon, small_records):
    """Fill the small pool, and return the median milliseconds per batch in each pool."""
    for chunk in batched(islice(small_records, SMALL_POOL_GAME_COUNT), 10_000, strict=True):
        small_daemon.post_messages(b"\n".join(chunk))
    small_daemon.wait_until_converged(SMALL_POOL_GAME_COUNT)

    def prepare_post(daemon, records):
        return partial(daemon.post_messages, b"\n".join(islice(records, GAMES_PER_BATCH)))

    rounds = (
        [prepare_post(large_daemon, large_records), prepare_post(small_daemon, small_records)]
        for _ in range(TIMED_BATCH_COUNT)
    )
    return 1000 * np.median(measure_alternately(rounds), axis=0)


def open_journal(daemon):
    return closing(Journal(daemon.data_directory / f"{TOPIC}.journal"))


def schedule_refit(daemon, game_count):
    """Make a refit due just after `game_count` games. `daemon` must be stopped.

    A large pool refits only when its game count doubles, which no stream here is long enough for.
    """
    with open_journal(daemon) as journal:
        last_refit = journal.read_metadata(MetadataKey.FITTED_SETTINGS)
        last_refit["games"] = game_count // 2 + 1
        journal.write_metadata(MetadataKey.FITTED_SETTINGS, last_refit)


def read_task_markers(daemon):
    """Return, for each background task, a value that changes whenever the task completes."""
    status = daemon.get_status()
    with open_journal(daemon) as journal:
        last_refit = journal.read_metadata(MetadataKey.FITTED_SETTINGS)
    return {
        "solve": status["solves"],
        "refit": last_refit["games"],
        "compaction": status["folded"],
        "snapshot": (daemon.data_directory / f"{TOPIC}.snapshot").stat().st_mtime,
    }


def measure_rating_error(daemon, redis_client, records, game_count):
    """Return the rms difference between the currently published and the converged ratings.

    It covers the players of the last `records`, relative to their ratings' standard deviation.
    """
    games = map(json.loads, records[-ERROR_SAMPLE_GAME_COUNT:])
    players = list({*team["players"] for game in games for team in game["teams"]})

    def read_ratings():
        encoded_ratings = redis_client.hmget(f"hn:{{{TOPIC}}}:ratings", players)
        return np.array([json.loads(rating)["rating"] for rating in encoded_ratings])

    published = read_ratings()
    daemon.wait_until_converged(game_count, TIMEOUT_SECONDS)
    converged = read_ratings()
    return np.sqrt(np.mean((published - converged) ** 2)) / converged.std()


def measure_stream(daemon, kafka, redis_client, records, rate, final_game_count):
    """Stream `records` to `daemon`, and block until it has converged."""
    initial_markers = read_task_markers(daemon)
    freshness = measure_freshness(kafka, redis_client, records, rate)
    markers = read_task_markers(daemon)
    completed_tasks = [task for task in markers if markers[task] != initial_markers[task]]
    rating_error = measure_rating_error(daemon, redis_client, records, final_game_count)
    return StreamResult(freshness, completed_tasks, rating_error)


def print_comparison(id_type, backlog_rates, after_backlog, steady, reference):
    """`backlog_rates` has hnstream's and then OpenSkill's. The last three are `Freshness`."""
    measurements = {"Backlog throughput, games/s": backlog_rates}
    for name, freshness in (
        ("Freshness after the backlog", after_backlog),
        ("Steady freshness", steady),
    ):
        measurements[f"{name}, median ms"] = freshness.median_ms, reference.median_ms
        measurements[f"{name}, p99 ms"] = freshness.p99_ms, reference.p99_ms
    rows = [
        [name, f"{value:,.0f}", f"{reference_value:,.0f}", f"{value / reference_value:.2f}x"]
        for name, (value, reference_value) in measurements.items()
    ]
    print_table([f"With {id_type} ids", "hnstream", "OpenSkill consumer", "Ratio"], rows)


def run_benchmark(
    player_count, history_count, backlog_count, rate, stream_seconds, id_type, has_statistics
):
    steady_count = rate * stream_seconds
    stream_sizes = steady_count // 5, steady_count, steady_count // 2
    batch_game_count = TIMED_BATCH_COUNT * GAMES_PER_BATCH
    total_count = history_count + backlog_count + sum(stream_sizes) + batch_game_count
    records = generate_records(player_count, total_count, id_type, has_statistics)
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaServer(Path(directory, "kafka")) as kafka,
        RedisServer(Path(directory, "redis")) as redis,
        RedisServer(Path(directory, "small-redis")) as small_redis,
        DaemonFactory(Path(directory)) as daemons,
    ):
        # 1. The daemon ingests the history, and restarts.
        client, daemon = connect_redis(redis), daemons.create(kafka=kafka, topic=TOPIC, redis=redis)
        produce_records(kafka, records, history_count)
        ingestion_seconds = measure_history_ingestion(daemon, client, history_count)
        daemon.wait_until_converged(history_count, TIMEOUT_SECONDS)
        peak_memory_gb = read_peak_memory_gb(daemon)
        daemon.stop(signal.SIGTERM)
        schedule_refit(daemon, history_count + backlog_count + stream_sizes[0])
        restart_seconds = measure_seconds(daemon.start)
        daemon.wait_until_converged(history_count, TIMEOUT_SECONDS)

        # 2. It processes the backlog and two streams.
        backlog_offsets = fetch_end_offsets(kafka)
        backlog_producer = produce_uncommitted(kafka, islice(records, backlog_count))
        *daemon_streams, reference_stream = (list(islice(records, size)) for size in stream_sizes)
        backlog_producer.commit_transaction()
        game_count, stream_results = history_count + backlog_count, []
        backlog_rate = backlog_count / wait_until_visible(client, game_count)
        for stream in daemon_streams:
            game_count += len(stream)
            stream_results.append(measure_stream(daemon, kafka, client, stream, rate, game_count))

        # 3. Its time per batch is compared with a small pool's, and its resource use is read.
        small_count = SMALL_POOL_GAME_COUNT + batch_game_count
        small_records = generate_records(player_count, small_count, id_type, has_statistics)
        with daemons.create(name="small", redis=small_redis) as small_daemon:
            batch_ms, small_ms = measure_batch_times(daemon, records, small_daemon, small_records)
        peak_memory_gb = max(peak_memory_gb, read_peak_memory_gb(daemon))
        redis_bytes, file_sizes = client.info("memory")["used_memory"], read_file_sizes(daemon)
        daemon.stop()

        # 4. The OpenSkill consumer's backlog is every record after the history.
        arguments = kafka.address, redis.url, player_count, *backlog_offsets
        with OpenSkillProcess(Path(directory, "openskill"), *arguments):
            pool_name, record_count = openskill_consumer.POOL_NAME, game_count - history_count
            reference_rate = record_count / wait_until_visible(client, record_count, pool_name)
            reference = measure_freshness(kafka, client, reference_stream, rate, pool_name)

    after_backlog, steady = stream_results
    backlog_rates = backlog_rate, reference_rate
    print_comparison(id_type, backlog_rates, after_backlog.freshness, steady.freshness, reference)
    restart_speed_up = ingestion_seconds / restart_seconds
    results = {
        "Rating error under the steady load": f"{steady.rating_error:.1%}",
        "Rating error after the backlog": f"{after_backlog.rating_error:.1%}",
        "Tasks completed under the steady load": ", ".join(steady.completed_tasks),
        "Tasks completed after the backlog": ", ".join(after_backlog.completed_tasks),
        "Time from restart to ready": (
            f"{restart_seconds:.1f} s, {restart_speed_up:.0f}x faster than ingesting the history"
        ),
        f"Time for a batch of {GAMES_PER_BATCH} games": (
            f"{batch_ms:.1f} ms, {batch_ms / small_ms:.2f}x the time at "
            f"{SMALL_POOL_GAME_COUNT:,} games"
        ),
        "Peak memory of the daemon": f"{peak_memory_gb:.2f} GB",
        "Memory used by Redis": f"{redis_bytes / 1e9:.2f} GB",
    }
    for suffix, byte_count in file_sizes.items():
        results[f"Size of the `{suffix}` file"] = f"{byte_count / 1e9:.2f} GB"
    print_table(["Measurement", "Result"], results.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--players", type=int, default=10**6)
    parser.add_argument("--history", type=int, default=10**7, help="games ingested first")
    parser.add_argument("--backlog", type=int, default=10**6, help="games in the backlog")
    parser.add_argument("--rate", type=int, default=2_000, help="games per second in a stream")
    parser.add_argument("--seconds", type=int, default=300, help="duration of the steady stream")
    parser.add_argument("--ids", choices=["integer", "uuid"], default="integer")
    parser.add_argument("--stats", action="store_true", help="send eight statistics per player")
    options = parser.parse_args()
    run_benchmark(
        options.players,
        options.history,
        options.backlog,
        options.rate,
        options.seconds,
        options.ids,
        options.stats,
    )


if __name__ == "__main__":
    main()
