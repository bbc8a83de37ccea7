"""Fixtures and configuration for the whole test suite."""

import asyncio
import inspect
import os
import uuid

import pytest
from hypothesis import settings

from harness.daemon import DaemonFactory
from harness.kafka_server import KafkaServer, MockKafkaServer
from harness.redis_server import RedisServer

pytest.register_assert_rewrite("tests.support")

# A test broker runs for minutes, too briefly for the JVM's optimising compiler to repay its cost.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--real-kafka", action="store_true", help="Fail instead of using the mock Kafka broker."
    )


def pytest_configure(config):
    if config.getoption("--real-kafka") and not KafkaServer.is_available():
        raise pytest.UsageError("--real-kafka requires Java and the JARs of scripts/fetch-servers")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an `async def` test on a new event loop."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    names = inspect.signature(test).parameters
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True


def pytest_collection_modifyitems(items):
    """Start the soak first. It is long, so at the end of a run it would leave the cores idle."""
    items.sort(key=lambda item: item.path.name != "test_soak.py")


def pytest_terminal_summary(terminalreporter):
    if not KafkaServer.is_available():
        terminalreporter.write_line(
            "Java or the Kafka JARs are missing: Kafka tests used librdkafka's MOCK broker."
        )


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker shared by all tests of one worker: real if available, otherwise the mock."""
    is_real = KafkaServer.is_available()
    with KafkaServer(tmp_path_factory.mktemp("kafka")) if is_real else MockKafkaServer() as broker:
        yield broker


@pytest.fixture
def real_kafka(kafka):
    """The shared broker. Skips the test if that is the mock."""
    if isinstance(kafka, MockKafkaServer):
        pytest.skip("requires a real Kafka broker")
    return kafka


@pytest.fixture
def redis(tmp_path):
    """An empty Redis server."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def topic():
    """A unique name for a topic, pool or consumer group."""
    return f"games-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def daemons(tmp_path):
    """A factory of daemon processes, which are killed at teardown."""
    with DaemonFactory(tmp_path) as factory:
        yield factory
