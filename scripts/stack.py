"""`make stack`: run `hnstream demo` against real Kafka, Redis and Prometheus servers.

Command-line arguments are forwarded to `hnstream demo`.
"""

import signal
import sys
import tempfile
from pathlib import Path

from harness.kafka_server import KafkaServer
from harness.prometheus_server import PrometheusServer
from harness.redis_server import RedisServer
from harness.server import find_free_port
from hnstream.cli import main


def run_stack(demo_arguments):
    if not KafkaServer.is_available():
        sys.exit("Kafka requires Java 25 and Maven 3.10. `make demo` runs without them.")
    # Raise KeyboardInterrupt on SIGTERM too, so that the context managers stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    listen_address = f"127.0.0.1:{find_free_port()}"
    print("Starting Kafka, Redis and Prometheus", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="hnstream-stack-") as directory,
        KafkaServer(Path(directory, "kafka")) as kafka,
        RedisServer(Path(directory, "redis")) as redis,
        PrometheusServer(Path(directory, "prometheus"), listen_address) as prometheus,
    ):
        print(f"Kafka is at {kafka.address}, Redis at {redis.url}", flush=True)
        print(f"Prometheus is at http://{prometheus.address}", flush=True)
        options = ["--kafka", kafka.address, "--redis", redis.url, "--listen", listen_address]
        main(["demo", *options, *demo_arguments])


if __name__ == "__main__":
    run_stack(sys.argv[1:])
