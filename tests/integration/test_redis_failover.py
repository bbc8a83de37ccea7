"""Failover of a Redis Sentinel or Redis Cluster primary, with a daemon and both clients."""

import asyncio
from typing import NamedTuple

import pytest
from redis.exceptions import RedisClusterException, RedisError

from harness.cli import run_hnstream
from harness.games import simulate_games
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.redis_server import SENTINEL_SERVICE, RedisServer, SentinelServer
from harness.server import find_free_port
from harness.settings import FIXED_OPTIONS
from hnstream.client import AsyncRatings, NotReady, Ratings
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings

NO_SYNC_DELAY_OPTIONS = "--repl-diskless-sync-delay", "0"


class RedisTopology(NamedTuple):
    url: str
    primary: RedisServer
    replica: RedisServer


def is_replicating(replica):
    return connect_redis(replica).info("replication").get("master_link_status") == "up"


def start_sentinel_topology(exit_stack, directory):
    """Start a primary, a replica and a Sentinel. The URL lists a stopped Sentinel first."""
    primary = exit_stack.enter_context(RedisServer(directory / "primary", *NO_SYNC_DELAY_OPTIONS))
    replica_options = "--replicaof", "127.0.0.1", str(primary.port)
    replica = exit_stack.enter_context(RedisServer(directory / "replica", *replica_options))
    wait_until(lambda: is_replicating(replica), "replication to start")
    stopped_sentinel = exit_stack.enter_context(SentinelServer(directory / "stopped", primary))
    stopped_sentinel.stop()
    sentinel = exit_stack.enter_context(SentinelServer(directory / "sentinel", primary))
    wait_until(
        lambda: connect_redis(sentinel).sentinel_slaves(SENTINEL_SERVICE),
        "Sentinel to discover the replica",
    )
    url = f"redis+sentinel://{stopped_sentinel.address},{sentinel.address}/{SENTINEL_SERVICE}"
    return RedisTopology(url, primary, replica)


def start_cluster_topology(exit_stack, directory):
    """Start three primaries. The first owns all but two hash slots and has the only replica."""
    options = [*NO_SYNC_DELAY_OPTIONS, "--cluster-enabled", "yes", "--cluster-node-timeout", "1500"]
    bus_ports = [str(find_free_port()) for _ in range(4)]
    nodes = [
        exit_stack.enter_context(RedisServer(directory / port, *options, "--cluster-port", port))
        for port in bus_ports
    ]
    primary, replica = nodes[0], nodes[3]
    clients = list(map(connect_redis, nodes))
    for client, slot_range in zip(clients[:3], [(2, 16_383), (0, 0), (1, 1)], strict=True):
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slot_range)
    for client in clients[1:]:
        client.execute_command("CLUSTER", "MEET", "127.0.0.1", primary.port, bus_ports[0])

    def is_reported_by_all(subcommand, text):
        return all(text in str(client.execute_command("CLUSTER", subcommand)) for client in clients)

    wait_until(lambda: is_reported_by_all("INFO", "cluster_state:ok"), "the cluster to form")
    primary_id = clients[0].execute_command("CLUSTER", "MYID")
    clients[3].execute_command("CLUSTER", "REPLICATE", primary_id)
    wait_until(
        lambda: is_replicating(replica) and is_reported_by_all("NODES", "slave"),
        "all nodes to discover the replica",
    )
    return RedisTopology(f"redis+cluster://{primary.address},{nodes[1].address}", primary, replica)


def retry_during_failover(read):
    """Return the first truthy result of `read`, retrying after Redis errors and `NotReady`."""

    def try_read():
        try:
            return read()
        except RedisError, RedisClusterException, NotReady:
            return None

    return wait_until(try_read, "a successful read from the new primary")


@pytest.mark.parametrize(
    "start_topology", [start_sentinel_topology, start_cluster_topology], ids=["sentinel", "cluster"]
)
def test_writes_lost_in_failover_are_republished(daemons, tmp_path, start_topology):
    url, primary, replica = start_topology(daemons, tmp_path)
    games = simulate_games(40, 600)
    daemon = daemons.start(*FIXED_OPTIONS, f"--redis={url}")
    daemon.post_messages(games[:200])
    daemon.wait_until_converged(200)
    sync_client, async_client = Ratings(url), AsyncRatings(url)
    runner = daemons.enter_context(asyncio.Runner())
    assert sync_client.leaderboard(3) == runner.run(async_client.leaderboard(3)) != []

    # Break replication, so that games 200 to 399 reach only the primary that is about to fail.
    assert connect_redis(primary).wait(1, 4_000) == 1
    connect_redis(replica).config_set("masterauth", "wrong")
    connect_redis(primary).client_kill_filter(_type="replica")
    daemon.post_messages(games[200:400])
    daemon.wait_until_converged(400)
    assert not is_replicating(replica)
    primary.stop()
    daemon.post_messages(games[400:])
    retry_during_failover(lambda: connect_redis(replica).hget("hn:{games}:meta", "games") == "600")
    daemon.wait_until_converged(600)

    reference_rater = make_rater(games)
    assert_same_ratings(read_published_ratings(replica), reference_rater)
    expected_count = reference_rater.rating(1).games
    assert retry_during_failover(lambda: sync_client.rating(1)).games == expected_count
    assert retry_during_failover(lambda: runner.run(async_client.rating(1))).games == expected_count


def test_invalid_url_error_omits_password(tmp_path):
    url = "redis+sentinel://:s3cret@127.0.0.1:1"
    result = run_hnstream("serve", f"--redis={url}", exit_code=1, cwd=tmp_path)
    assert "/SERVICE" in result.stderr
    assert "s3cret" not in result.stderr
