"""The faults that a soak run injects into its own daemons, Kafka broker and Redis server.

Each public method injects one fault, then performs only an operator's recovery steps.
"""

import itertools
import resource
import shutil
import signal
import time
from contextlib import contextmanager

import msgspec
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from harness.cli import run_hnstream
from harness.games import make_game
from harness.kafka_client import create_admin_client
from harness.kafka_server import DEFAULT_PARTITION_COUNT
from harness.polling import wait_until
from harness.redis_client import connect_redis
from harness.soak_system import JSON_HEADERS, TOPIC
from hnstream.rating.options import PoolOptions


class DaemonFaultInjector:
    def __init__(self, system):
        self._system, self._daemon, self._kafka = system, system.daemon, system.kafka

    def kill_daemon(self):
        self._system.stop_daemon(signal.SIGKILL)
        self._daemon.start()

    def terminate_daemon(self):
        assert self._system.stop_daemon(signal.SIGTERM) == 0
        self._daemon.start()

    def corrupt_snapshot(self):
        self._system.stop_daemon(signal.SIGKILL)
        snapshot_path = self._daemon.data_directory / f"{self._daemon.pool}.snapshot"
        snapshot_path.write_bytes(self._system.rng.randbytes(999))
        self._daemon.start()

    def fill_disk(self):
        self._system.record_measurements(self._daemon)
        resource.prlimit(self._daemon.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        # A duplicate forces a journal write, for its offset, without adding a game.
        self._system.produce_records([msgspec.json.encode(self._system.last_game)])
        assert self._daemon.wait_for_exit() != 0
        self._daemon.start()

    def start_second_daemon(self):
        data_directory = self._daemon.data_directory
        run_hnstream("serve", "--listen=127.0.0.1:0", "--data-dir", data_directory, exit_code=1)

    def start_without_kafka(self):
        self._system.stop_kafka()
        self._system.stop_daemon()
        self._daemon.spawn()
        self._daemon.wait_for_readiness_error("kafka")
        assert self._daemon.get_metric("kafka_up") == 0  # An alert needs this series to exist.
        self._kafka.start()
        wait_until(self._daemon.is_ready, "the daemon to reconnect")

    def compact_and_rebuild(self):
        """The rebuild undoes the compaction, so that the ratings are exact again."""
        system, daemon = self._system, self._daemon
        system.stop_daemon()
        daemon.options.append(system.select_small_window())
        daemon.start()
        system.wait_for_compaction()
        system.stop_daemon()
        daemon.options.pop()
        run_hnstream(
            "rebuild", "--data-dir", daemon.data_directory, f"--window={PoolOptions.window}"
        )
        daemon.start()


class GroupFaultInjector:
    def __init__(self, system):
        self._system, self._settings_versions = system, itertools.count(1)

    def kill_owner(self):
        with self._replace_owner() as owner:
            self._system.stop_daemon(signal.SIGKILL, owner)
        owner.start()

    def terminate_owner(self):
        with self._replace_owner() as owner:
            assert self._system.stop_daemon(signal.SIGTERM, owner) == 0
        owner.start()

    def pause_owner(self):
        """It resumes as a zombie, which has yet to find that it was fenced."""
        with self._replace_owner() as owner:
            self._system.pause_daemon(owner)
        owner.process.send_signal(signal.SIGCONT)

    def lose_every_disk(self):
        self._restart_members(delete_replicas=True)

    def compact_and_rebuild(self):
        """Without their replicas, the members rebuild the pool from the group's topics."""
        self._set_shared_options(self._system.select_small_window())
        self._restart_members(delete_replicas=False)
        self._system.wait_for_compaction()
        self._set_shared_options(f"--window={PoolOptions.window}")
        self._restart_members(delete_replicas=True)

    @contextmanager
    def _replace_owner(self):
        """Yield the owner, and then block until another member has taken over."""
        yield (owner := self._system.find_owner())
        self._system.find_owner([member for member in self._system.members if member is not owner])

    def _set_shared_options(self, *options):
        version = next(self._settings_versions)
        for member in self._system.members:
            member.options += [*options, f"--settings-version={version}"]  # The last value wins.

    def _restart_members(self, *, delete_replicas):
        for member in self._system.members:
            self._system.stop_daemon(signal.SIGKILL, member)
            if delete_replicas:
                shutil.rmtree(member.data_directory)
        for member in self._system.members:
            member.start()


class ServerFaultInjector:
    def __init__(self, system):
        self._system, self._kafka, self._redis = system, system.kafka, system.redis
        self._partition_counts = itertools.count(DEFAULT_PARTITION_COUNT + 1)

    def restart_kafka(self):
        self._system.stop_kafka()
        self._kafka.start()

    def add_partition(self):
        admin = create_admin_client(self._kafka)
        request = NewPartitions(TOPIC, next(self._partition_counts))
        admin.create_partitions([request])[TOPIC].result()

    def abort_transaction(self):
        config = {"bootstrap.servers": self._kafka.address, "transactional.id": TOPIC}
        producer = Producer(config | {"log_level": 0})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(
            TOPIC, msgspec.json.encode(make_game("aborted", "1")), headers=JSON_HEADERS
        )
        producer.flush()
        producer.abort_transaction(60)

    def flush_redis(self):
        connect_redis(self._redis).flushall()

    def exhaust_redis_memory(self):
        connect_redis(self._redis).config_set("maxmemory", 1)
        time.sleep(1.5)
        connect_redis(self._redis).config_set("maxmemory", 0)

    def restore_stale_redis_dump(self):
        connect_redis(self._redis).save()
        time.sleep(1.5)
        self._redis.stop()
        self._redis.start()
        wait_until(
            lambda: not connect_redis(self._redis).info("persistence")["loading"],
            "Redis to load the dump",
        )
