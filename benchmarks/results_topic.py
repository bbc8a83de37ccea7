"""What the results topic costs, and how fast it is filled: `python -m benchmarks.results_topic`.

A daemon ingests the same backlog without a results topic and with one. The first daemon is then
restarted with one, so that it only sends.
"""

import argparse
import signal
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_table
from benchmarks.throughput import TIMEOUT_SECONDS, TOPIC, generate_records, produce_records
from harness.daemon import DaemonFactory
from harness.games import make_game
from harness.kafka_client import create_topic
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.results_topic import ResultsConsumer
from harness.settings import FIXED_OPTIONS

LATENCY_SAMPLE_COUNT = 50


def measure_backlog(daemon, game_count):
    """Start `daemon`, and return a table row once it has rated and sent `game_count` games."""

    def measure_rate(is_finished):
        wait_until(lambda: is_finished(daemon.get_status()), "the backlog", TIMEOUT_SECONDS)
        return f"{game_count / (time.perf_counter() - start_time):,.0f}"

    status, start_time, rated, sent = daemon.start().get_status(), time.perf_counter(), "", ""
    if status["last_sequence"] < game_count:
        rated = measure_rate(lambda status: status["last_sequence"] == game_count)
    if status["results_topic"]:
        sent = measure_rate(lambda status: not status["results_topic"]["lag"])
    return [rated, sent, f"{1000 * daemon.get_max_stall_seconds():.0f} ms"]


def measure_latencies(daemon, kafka, topic):
    """Return the seconds from posting a game until a consumer has its result."""
    consumer, latencies = ResultsConsumer(kafka, topic), []
    while not consumer.has_reached_end:
        consumer.poll_records()
    for _ in range(LATENCY_SAMPLE_COUNT):
        time.sleep(0.1)
        start_time = time.perf_counter()
        daemon.post_messages(make_game("a", "b"))
        while not consumer.poll_records(max_count=1):
            pass
        latencies.append(time.perf_counter() - start_time)
    consumer.close()
    return latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=300_000)
    game_count = parser.parse_args().games
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaServer(Path(directory, "kafka")) as kafka,
        DaemonFactory(Path(directory)) as daemons,
    ):
        produce_records(kafka, generate_records(game_count // 10, game_count, "uuid"), game_count)
        rows = []
        for label, name, results_topic in [
            ("Rating", "first", None),
            ("Sending", "first", "stored-results"),
            ("Rating and sending", "second", "new-results"),
        ]:
            daemon = daemons.create(*FIXED_OPTIONS, name=name, kafka=kafka, topic=TOPIC)
            if results_topic:
                create_topic(kafka, results_topic)
                daemon.options.append(f"--results-topic={results_topic}")
            rows.append([label, *measure_backlog(daemon, game_count)])
            daemon.wait_until_converged(game_count, TIMEOUT_SECONDS)
            daemon.stop(signal.SIGTERM)
        latencies = measure_latencies(daemon.start(), kafka, "new-results")
    print_table(
        ["Backlog", "Rated per second", "Sent per second", "Longest event-loop stall"], rows
    )
    print(f"Median latency from a POST to a consumer: {1000 * statistics.median(latencies):.0f} ms")


if __name__ == "__main__":
    main()
