"""Shared options, failure isolation and deletion of pools in a group."""

import signal
import socket

from confluent_kafka.admin import NewTopic

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import create_admin_client, produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis


def wait_for_owner(member, pool, owner):
    def is_served_by_owner():
        status, body = member.request(f"/v1/pools/{pool}")
        return status == 200 and body["owner"] == owner.url

    wait_until(is_served_by_owner, f"{owner.url} to serve {pool}")


def test_takeover_keeps_the_groups_options_until_the_version_increases(
    daemons, real_kafka, redis, topic
):
    connections = {"kafka": real_kafka, "topic": topic, "redis": redis}
    produce_messages(real_kafka, topic, simulate_games(20, 100))
    first = daemons.start(f"--group={topic}", name="first", **connections)
    second = daemons.start(
        f"--group={topic}", "--placement-games=999", name="second", **connections
    )
    first.wait_until_converged(100)
    assert [member.get_metric("pool_open") for member in (first, second)] == [1, 0]

    def count_leaderboard_entries():
        return connect_redis(redis).zcard(f"hn:{{{topic}}}:board")

    first.stop(signal.SIGTERM)
    wait_for_owner(second, topic, second)
    assert second.wait_until_converged(100)["ignored_options"] == ["--placement-games"]
    assert second.get_metric("ignored_options") == 1
    assert count_leaderboard_entries() == second.get("leaderboard")["players"] == 20

    second.stop(signal.SIGTERM)
    second.options.append("--settings-version=1")
    assert second.start().wait_until_converged(100)["ignored_options"] == []
    assert count_leaderboard_entries() == 0


def test_failed_pool_moves_or_closes_alone_and_unconfigured_pool_is_deleted(
    daemons, real_kafka, redis, topic
):
    group, admin, client = topic, create_admin_client(real_kafka), connect_redis(redis)
    produce_messages(real_kafka, topic, [make_game("ann", "bo")])
    small_topic = NewTopic(
        f"{group}.misconfigured.games",
        1,
        config={"retention.ms": "-1", "max.message.bytes": "9999"},
    )
    admin.create_topics([small_topic])[small_topic.topic].result()

    def create_member(name, *pools):
        topics = ",".join(f"{topic}={pool}" for pool in pools)
        options = f"--kafka={real_kafka.address}", f"--group={group}", f"--topic={topics}"
        return daemons.create(*options, name=name, redis=redis)

    first = create_member("first", "misconfigured", "games", "corrupt", "retired")
    replica_directory = first.data_directory / f"group-{group}"
    replica_directory.mkdir(parents=True)
    (replica_directory / "corrupt.journal").write_bytes(b"junk" * 999)
    first.spawn()
    first.wait_for_readiness_error("needs max.message.bytes=1000000")
    first.wait_for_readiness_error("pool corrupt: closed: the journal")
    for pool in "retired", "games":
        first.pool = pool
        first.wait_until_converged(1)
    states = {
        p: first.get_metric("pool_open", pool=p) for p in ("misconfigured", "corrupt", "games")
    }
    assert states == {"misconfigured": 0, "corrupt": 0, "games": 1}

    second = create_member("second", "games", "corrupt").start()
    assert second.request("/v1/pools/retired", method="DELETE").status == 409
    first.stop(signal.SIGTERM)
    second.stop(signal.SIGTERM)

    # Its replica gets the restarted member the pool again, until the pool fails there.
    first = create_member("first", "corrupt")
    first.spawn()
    first.wait_for_readiness_error("pool corrupt: closed: the journal")
    wait_for_owner(second.start(), "corrupt", second)
    assert list(replica_directory.glob("retired.*"))
    assert client.keys("hn:{retired}:*")

    run_hnstream("delete-pool", "retired", "--yes", "--url", second.url)
    assert list(replica_directory.glob("retired.*")) == client.keys("hn:{retired}:*") == []
    retired_topics = {f"{group}.retired.games", f"{group}.retired.state"}
    wait_until(lambda: retired_topics.isdisjoint(admin.list_topics().topics), "topic deletion")
    assert second.request("/v1/pools/retired", method="DELETE").status == 404
    assert second.wait_until_converged(1)["owner"] == second.url


def test_member_that_starts_without_kafka_exports_its_pools_as_closed(daemons):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        member = daemons.create(f"--kafka={address}", "--group=group", "--topic=one,two")
        member.spawn()
        member.wait_for_readiness_error("cannot join the group")
    assert [member.get_metric("pool_open", pool=pool) for pool in ("one", "two")] == [0, 0]
