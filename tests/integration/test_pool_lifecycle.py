"""The creation, isolation, idling and deletion of a single daemon's pools."""

import resource
import shutil
import signal
from pathlib import Path

import pytest

from harness.cli import run_hnstream
from harness.games import make_game
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings

requires_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")


def post_game(daemon, pool, winner="ann"):
    return daemon.request(f"/v1/pools/{pool}/games", make_game(winner, "bo"))


def delete_pool(daemon, pool):
    return daemon.request(f"/v1/pools/{pool}", method="DELETE")


def list_pool_files(daemon, pool):
    return sorted(daemon.data_directory.glob(f"{pool}.*"))


def wait_until_published(redis, pool, player):
    wait_until(lambda: player in read_published_ratings(redis, pool), f"{player} in {pool}")


def test_pool_exists_from_its_first_accepted_message_until_its_deletion(daemons, redis):
    daemon = daemons.start("--read-token=reader", "--write-token=writer", redis=redis)
    daemon.headers, daemon.pool = {"Authorization": "Bearer writer"}, "typo"
    client = connect_redis(redis)

    def assert_pool_is_absent():
        assert daemon.get("/v1/pools") == {"pools": ["games"]}
        assert daemon.request("").status == 404
        assert 'pool="typo"' not in daemon.get("/metrics")
        assert list_pool_files(daemon, "typo") == client.keys("hn:{typo}:*") == []

    future_game = make_game("a", "b", time="2999-01-01")
    bodies = [b"nonsense", make_game("a", "a"), future_game, [], b""]
    assert [daemon.request("games", body).status for body in bodies] == [422, 422, 422, 200, 200]
    assert_pool_is_absent()

    games = [make_game("ann", "bo", mode="ctf") for _ in range(6)]
    daemon.post_messages([{}, *games, {"op": "erase", "player": "cy"}])
    post_game(daemon, "games")
    assert daemon.wait_until_converged(6)["rejected"] == 1
    assert daemon.get_metric("pool_open") == 1

    command = "delete-pool", "typo", "--url", daemon.url
    run_hnstream(*command, "--token=writer", input="n\n", exit_code=1)
    assert "403" in run_hnstream(*command, "--yes", "--token=reader", exit_code=1).stderr
    assert daemon.get_status()["games"] == 6
    run_hnstream(*command, "--yes", "--token=writer")
    assert_pool_is_absent()
    assert delete_pool(daemon, "typo").status == 404
    assert read_published_ratings(redis).keys() == {"ann", "bo"}

    assert daemon.post_messages(games[0])["accepted"] == 1
    daemon.wait_until_converged(1)
    redis.stop()
    assert delete_pool(daemon, "typo").status == 503
    daemon.wait_for_readiness_error("pool typo: redis")
    assert daemon.get_status()["games"] == 1


def test_pool_of_another_daemon_is_refused_and_closes_alone(daemons, redis, kafka, topic):
    owner = daemons.create(name="owner", redis=redis)
    other = daemons.create(name="other", kafka=kafka, topic=topic, redis=redis)
    other.spawn()
    post_game(owner.start(), "games")
    wait_until_published(redis, "games", "ann")
    wait_until(lambda: post_game(other, topic).status == 200, "the other daemon's pool")
    assert delete_pool(other, topic).status == 409

    status, body = post_game(other, "games", winner="stray")
    assert (status, "another daemon is publishing" in body["error"]) == (409, True)
    assert list_pool_files(other, "games") == []

    # While Redis is unreachable, the daemon cannot know whose pool this is.
    client = connect_redis(redis)
    client.acl_setuser("default", enabled=True, commands=["-hmget"])
    assert post_game(other, "games", winner="stray").status == 200
    client.acl_setuser("default", enabled=True, commands=["+hmget"])
    other.wait_for_readiness_error("pool games: closed: ")
    wait_until(lambda: other.get_metric("pool_failures_total", pool="games") > 1, "a retry")
    assert other.get_metric("pool_open", pool="games") == 0
    assert other.get_metric("pool_open") == 1
    assert post_game(other, "games").status == 503
    assert post_game(other, topic).status == 200

    assert delete_pool(other, "games") == (200, {"deleted": "games"})
    assert "pool games:" not in other.request("/readyz").body
    assert read_published_ratings(redis).keys() == {"ann", "bo"}
    assert owner.get_metric("pool_failures_total") == 0


@requires_linux
def test_disk_error_closes_only_its_pool_until_a_retry_succeeds(daemons, tmp_path):
    daemon = daemons.start()
    for pool in "games", "corrupt", "large":
        post_game(daemon, pool)
    daemon.stop(signal.SIGTERM)
    journal_path = daemon.data_directory / "corrupt.journal"
    shutil.copy(journal_path, tmp_path / "intact")
    journal_path.write_bytes(b"junk" * 999)

    daemon.spawn()
    daemon.wait_for_readiness_error("pool corrupt: closed: the journal")
    wait_until(lambda: post_game(daemon, "games").status == 200, "the intact pool")
    status, body = daemon.request("/v1/pools/corrupt/leaderboard")
    assert (status, "not a database" in body["error"]) == (503, True)
    assert daemon.get_metric("pool_open", pool="corrupt") == 0
    assert daemon.get("/v1/pools") == {"pools": ["corrupt", "games", "large"]}
    (tmp_path / "intact").replace(journal_path)
    wait_until(daemon.is_ready, "the retry")
    assert daemon.get("/v1/pools/corrupt")["games"] == 1

    pid, unlimited = daemon.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (300_000, unlimited))
    large_batch = [make_game(f"{index:0>200}", "bo") for index in range(2_000)]
    assert daemon.request("/v1/pools/large/games", large_batch).status == 503
    assert post_game(daemon, "games").status == 200
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(daemon.is_ready, "the retry")
    assert daemon.get_metric("pool_failures_total", pool="large") == 1
    assert daemon.post("/v1/pools/large/games", large_batch)["accepted"] == 2_000


@requires_linux
def test_idle_pools_share_one_redis_connection_and_stay_published(daemons, redis):
    daemon, client = daemons.create(redis=redis), connect_redis(redis)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        daemon.spawn()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    wait_until(daemon.is_ready, "readiness")
    pools = [f"pool{index}" for index in range(30)]
    assert {post_game(daemon, pool).status for pool in pools} == {200}

    def read_meta(pool, field):
        return int(client.hget(f"hn:{{{pool}}}:meta", field))

    wait_until(lambda: len(client.client_list()) == 2, "the pools to disconnect")
    assert len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())) < 3 * len(pools) + 30
    sequence, heartbeat = read_meta("pool0", "sequence"), read_meta("pool0", "heartbeat")

    post_game(daemon, "pool1", winner="cy")
    client.delete("hn:{pool2}:ratings")
    client.delete(*client.keys("hn:{pool3}:*"))
    for pool, player in ("pool1", "cy"), ("pool2", "ann"), ("pool3", "ann"):
        wait_until_published(redis, pool, player)
    wait_until(lambda: read_meta("pool0", "heartbeat") > heartbeat, "a heartbeat")
    assert read_meta("pool0", "sequence") == sequence

    redis.stop()
    daemon.wait_for_readiness_error("pool pool0: redis")
    redis.start()
    wait_until_published(redis, "pool0", "ann")


def test_deletion_removes_the_keys_that_the_pool_had_on_another_host(daemons, redis):
    old_daemon, daemon = daemons.start(name="old", redis=redis), daemons.create(redis=redis)
    post_game(old_daemon, "games")
    wait_until_published(redis, "games", "ann")
    old_daemon.stop(signal.SIGTERM)
    old_daemon.data_directory.rename(daemon.data_directory)
    daemon.spawn()
    wait_until(lambda: daemon.request("").status == 200, "the pool to open")
    assert delete_pool(daemon, "games").status == 200
    assert connect_redis(redis).keys() == []
