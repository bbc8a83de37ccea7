"""`--results-topic` on whole daemons, and the example that consumes it."""

import dataclasses
import json
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from harness.cli import run_hnstream
from harness.games import make_game
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.results_topic import read_results_topic
from hnstream.cli import main
from hnstream.cluster.shared_options import agree_on_options
from hnstream.daemon.config import DaemonConfig, list_member_options
from hnstream.errors import FatalError
from hnstream.kafka.config import BrokerConfig, SinkConfig, SourceConfig
from hnstream.storage.journal import Journal
from tests.support.paths import REPOSITORY_ROOT

EXAMPLE_PATH = REPOSITORY_ROOT / "examples" / "post_match_screen.py"
EXPIRY_PROPERTIES = {
    "transactional.id.expiration.ms": 1_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
    "producer.id.expiration.ms": 1_000,
    "producer.id.expiration.check.interval.ms": 200,
}


def wait_until_sent(daemon):
    def is_sent():
        status = daemon.get_status()["results_topic"]
        return not (status["lag"] or status["error"])

    wait_until(is_sent, "the results to be sent")


def read_example_output(kafka, topic, line_count):
    command = [sys.executable, EXAMPLE_PATH, kafka.address, topic]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        try:
            return [example.stdout.readline().split() for _ in range(line_count)]
        finally:
            example.kill()


@pytest.mark.skipif(not KafkaServer.is_available(), reason="requires a real broker")
def test_http_pool_catches_up_after_producer_expiry_and_a_broker_outage(daemons, tmp_path):
    with KafkaServer(tmp_path / "kafka", properties=EXPIRY_PROPERTIES) as kafka:
        options = f"--kafka={kafka.address}", "--no-topic", "--results-topic={pool}-results"
        daemon = daemons.start(*options)
        daemon.post_messages(make_game("a", "b"))
        wait_until_sent(daemon)
        # Only the coordinator's log shows the expiry, as a tombstone for the transactional id.
        [log_path] = kafka.directory.glob("data/__transaction_state-0/*.log")
        wait_until(lambda: log_path.read_bytes().endswith(b"\x01\x00"), "the expiry")
        daemon.post_messages(make_game("a", "b"))
        wait_until_sent(daemon)
        assert "cannot send" not in daemon.read_log()

        # A lone broker that stops before it writes a commit's markers may never write them.
        assert len(read_results_topic(kafka, "games-results")) == 2
        kafka.stop(signal.SIGTERM)
        daemon.post_messages(make_game("a", "b"))
        assert daemon.stop(signal.SIGTERM) == 0
        daemon.start()
        assert daemon.post_messages(make_game("a", "b"))["accepted"] == 1
        assert daemon.get_metric("results_up") == 0
        assert daemon.get_metric("results_lag") >= 2
        assert daemon.get("players/a")["rating"]["games"] == 4
        assert "results topic" in run_hnstream("status", "--url", daemon.url, exit_code=1).stderr

        kafka.start()
        wait_until_sent(daemon)
        assert (daemon.get_metric("results_up"), daemon.get_metric("results_lag")) == (1, 0)
        records = read_results_topic(kafka, "games-results")
    assert [json.loads(record.value) for record in records] == daemon.get("results")["results"]
    assert daemon.get_metric("pool_failures_total") == 0
    assert "Traceback" not in daemon.read_log()


def test_example_prints_a_post_match_screen(daemons, real_kafka, topic):
    options = f"--kafka={real_kafka.address}", "--no-topic", f"--results-topic={topic}"
    daemon = daemons.start(*options, "--placement-games=3")
    seed = {"op": "seed", "player": "ann", "rating": 1500, "sigma": 100, "points": 1500}
    daemon.post_messages(seed)
    daemon.post_messages(make_game("bo", "ann", ranks=[2, 1], id="final"))
    [result] = daemon.get("games/final")["results"]
    [loser, winner] = result["teams"]
    [ann] = winner["players"]
    assert read_example_output(real_kafka, topic, 5) == [
        line.split()
        for line in [
            "Game final",
            f"Rank 1, with a {winner['win']:.0%} chance to win",
            f"ann {ann['points']} (+{ann['points'] - 1500})",
            f"Rank 2, with a {loser['win']:.0%} chance to win",
            "bo in placement",
        ]
    ]
    assert len(EXAMPLE_PATH.read_text().splitlines()) < 50


def test_group_member_without_the_results_topic_cannot_take_the_pool_over(tmp_path):
    broker = BrokerConfig("127.0.0.1:1")
    without_sink = DaemonConfig(tmp_path, source=SourceConfig(broker, {"eu": "games"}))
    with_sink = dataclasses.replace(without_sink, sink=SinkConfig(broker, "{pool}-results"))
    with closing(Journal(tmp_path / "eu.journal")) as journal:
        agree_on_options(journal, list_member_options(with_sink)["eu"])
        with pytest.raises(FatalError, match="--results-topic eu-results, which this member lacks"):
            agree_on_options(journal, list_member_options(without_sink)["eu"])


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--results-topic=results", "--results-topic needs --kafka"),
        ("--kafka=127.0.0.1:1 --results-topic={pool}", "reads the topic games"),
        ("--kafka=127.0.0.1:1 --topic=a,a-out --results-topic={pool}-out", "reads the topic a-out"),
        ("--kafka=127.0.0.1:1 --group=g --results-topic=g.{pool}.state", "topic g.games.state"),
        ("--kafka=127.0.0.1:1 --results-topic={name}", "'{name}' is not a topic name"),
        ("--kafka=127.0.0.1:1 --no-topic --topic=a", "--topic cannot be used with --no-topic"),
    ],
)
def test_invalid_results_topic_options_are_refused(options, expected_error, tmp_path):
    result = CliRunner().invoke(main, ["serve", f"--data-dir={tmp_path}", *options.split()])
    assert result.exit_code == 1
    assert expected_error in result.output
