"""A Kafka broker subprocess, and a mock broker for machines without Java."""

import shutil
import subprocess

from harness.executables import TOOLS_DIRECTORY
from harness.server import ServerProcess, find_free_port

DEFAULT_PARTITION_COUNT = 4

_JAR_DIRECTORY = TOOLS_DIRECTORY / "kafka"
_JAVA_COMMAND = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", str(_JAR_DIRECTORY / "*")]


class KafkaServer(ServerProcess):
    """A single KRaft node with a PLAINTEXT listener.

    `listeners` names additional listeners by security protocol, and `ports` maps each name to its
    port. `properties` overrides `server.properties`. `format_options` are additional arguments of
    `kafka-storage format`.
    """

    def __init__(self, directory, listeners=(), properties=None, format_options=()):
        super().__init__(directory)
        self.ports = {"PLAINTEXT": self.port, **{name: find_free_port() for name in listeners}}
        self.controller_address = f"127.0.0.1:{find_free_port()}"
        properties = self._build_default_properties() | (properties or {})
        (self.directory / "server.properties").write_text(
            "".join(f"{name}={value}\n" for name, value in properties.items())
        )
        self._format_storage(format_options)

    @staticmethod
    def is_available():
        return _JAR_DIRECTORY.is_dir() and bool(shutil.which("java"))

    def spawn(self):
        # `is_ready` must not match the startup message of a previous run.
        self.log_path.write_text("")
        super().spawn()

    def build_command(self):
        return [*_JAVA_COMMAND, "kafka.Kafka", "server.properties"]

    def is_ready(self):
        return "Kafka Server started" in self.read_log()

    def _build_default_properties(self):
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items())
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.controller_address}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{self.controller_address}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self.ports)]
            ),
            "log.dirs": "data",
            "log.retention.ms": -1,
            "num.partitions": DEFAULT_PARTITION_COUNT,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.backoff.ms": 500,
            "log.segment.delete.delay.ms": 0,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }

    def _format_storage(self, options):
        arguments = ["format", "--cluster-id=hnstream-test-broker-Q", "--config=server.properties"]
        command = [*_JAVA_COMMAND, "kafka.tools.StorageTool", *arguments, *options]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)


class MockKafkaServer:
    """librdkafka's in-process mock broker. It creates topics with four partitions."""

    def __enter__(self):
        from confluent_kafka import Producer

        # The mock broker runs for the lifetime of the client that created it.
        self._client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._client.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        return self

    def __exit__(self, *_):
        del self._client
