"""Failover between the daemons of a group, with real Kafka and Redis servers."""

import json
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

from confluent_kafka import Producer

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import create_admin_client, get_committed_offsets, produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from hnstream.client import Ratings
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings


def get_owners(daemon, pools):
    """Return the owner URL by pool as `daemon` reports it, or `None` if any pool is unavailable."""
    responses = {pool: daemon.request(f"/v1/pools/{pool}") for pool in pools}
    if any(response.status != 200 for response in responses.values()):
        return None
    return {pool: response.body["owner"] for pool, response in responses.items()}


def wait_until_balanced(members, pools):
    """Block until `members` own equal numbers of `pools`, and return the owner URL by pool."""
    expected_counts = Counter({member.url: len(pools) // len(members) for member in members})

    def get_balanced_owners():
        owners = get_owners(members[-1], pools)
        return owners if owners and Counter(owners.values()) == expected_counts else None

    return wait_until(get_balanced_owners, f"a balanced assignment over {len(members)} daemons")


@contextmanager
def repeat_in_background(function):
    """Call `function` every 0.1 s in a thread, and assert on exit that it never raised."""
    stop_event = threading.Event()
    errors = []

    def run_loop():
        try:
            while not stop_event.wait(0.1):
                function()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    assert errors == []


def test_pools_rebalance_without_data_loss_after_kill_pause_and_join(
    daemons, real_kafka, redis, topic
):
    group = topic
    pools = [f"{topic}-{index}" for index in range(6)]
    games = {pool: simulate_games(40, 3_000, seed) for seed, pool in enumerate(pools)}
    clients = {pool: Ratings(redis.url, pool) for pool in pools}
    sent_count = 200
    for pool in pools:
        produce_messages(real_kafka, pool, games[pool][:sent_count])
    options = [
        *FIXED_OPTIONS,
        f"--kafka={real_kafka.address}",
        f"--group={group}",
        "--topic",
        ",".join(pools),
    ]
    killed, paused, stable, joining = (
        daemons.create(*options, name=name, redis=redis)
        for name in ("killed", "paused", "stable", "joining")
    )
    initial_members, final_members = [killed, paused, stable], [paused, stable, joining]
    for member in initial_members:
        member.spawn()
    initial_owners = wait_until_balanced(initial_members, pools)
    for pool in pools:
        stable.pool = pool
        stable.wait_until_converged(sent_count)
    producer = Producer({"bootstrap.servers": real_kafka.address, "enable.idempotence": True})

    def read_ratings_and_send_games():
        nonlocal sent_count
        for pool, client in clients.items():
            assert client.rating(1).games
            for game in games[pool][sent_count : sent_count + 3]:
                producer.produce(pool, json.dumps(game), key=str(game["id"]))
        sent_count += 3

    with repeat_in_background(read_ratings_and_send_games):
        time.sleep(1)
        killed.stop(signal.SIGKILL)
        owners_after_kill = wait_until_balanced([paused, stable], pools)
        for pool, owner in initial_owners.items():
            assert owner == killed.url or owners_after_kill[pool] == owner
        paused.process.send_signal(signal.SIGSTOP)
        joining.spawn()
        wait_until_balanced([stable, joining], pools)
        paused.process.send_signal(signal.SIGCONT)
        final_owners = wait_until_balanced(final_members, pools)
        time.sleep(1)
    assert producer.flush(30) == 0

    for pool in pools:
        non_owner = next(member for member in final_members if member.url != final_owners[pool])
        non_owner.pool = pool
        http_game = make_game("1", "2", time=games[pool][-1]["time"])
        assert non_owner.post_messages([http_game, games[pool][0]])["duplicates"] == 1
        kafka_games = games[pool][:sent_count]
        non_owner.wait_until_converged(len(kafka_games) + 1)
        reference_rater = make_rater([*kafka_games, http_game])
        assert_same_ratings(read_published_ratings(redis, pool), reference_rater)
        offsets = get_committed_offsets(real_kafka, group, pool)
        assert sum(max(offset, 0) for offset in offsets) == len(kafka_games)
    wait_until(
        lambda: len(list(paused.data_directory.glob("*/*.journal"))) == 2,
        "deletion of the replicas of reassigned pools",
    )
    assert not any("Traceback" in member.read_log() for member in [killed, *final_members])
    assert paused.stop(signal.SIGTERM) == 0
    admin = create_admin_client(real_kafka)
    assert len(admin.describe_consumer_groups([group])[group].result().members) == 2


def test_standalone_pool_joins_group_and_is_restored_on_empty_disk(
    daemons, real_kafka, redis, topic, tmp_path
):
    games = simulate_games(40, 400)
    erasure = {"op": "erase", "player": 3}
    connections = {"kafka": real_kafka, "topic": topic, "redis": redis}
    produce_messages(real_kafka, topic, games[:200])
    standalone = daemons.start(*FIXED_OPTIONS, **connections)
    standalone.post_messages([*games[200:300], erasure])
    standalone.wait_until_converged(300)
    standalone.stop()

    data_options = ["--data-dir", standalone.data_directory]
    group_options = [f"--kafka={real_kafka.address}", f"--group={topic}"]
    result = run_hnstream("serve", *data_options, *group_options, exit_code=1)
    assert "hnstream join" in result.stderr
    run_hnstream("backup", tmp_path / "backup", *data_options)
    run_hnstream("join", *data_options, *group_options)
    result = run_hnstream("join", *group_options, "--data-dir", tmp_path / "backup", exit_code=1)
    assert "already hold" in result.stderr

    produce_messages(real_kafka, topic, games[300:])
    member = daemons.start(*FIXED_OPTIONS, f"--group={topic}", name="member", **connections)
    assert member.wait_until_converged(400)["duplicates"] == 0
    assert_same_ratings(read_published_ratings(redis, topic), make_rater([*games, erasure]))
    assert member.request("/v1/pools/other/games", make_game("a", "b")).status == 404


def test_fenced_owner_does_not_republish_to_redis(daemons, real_kafka, redis, topic):
    connections = {"kafka": real_kafka, "topic": topic, "redis": redis}
    produce_messages(real_kafka, topic, simulate_games(20, 50))
    old_owner = daemons.start(f"--group={topic}", name="old-owner", **connections)
    old_owner.wait_until_converged(50)
    old_owner.process.send_signal(signal.SIGSTOP)
    new_owner = daemons.start(f"--group={topic}", name="new-owner", **connections)
    new_owner.wait_until_converged(50)
    new_owner.process.send_signal(signal.SIGSTOP)
    connect_redis(redis).flushall()
    log_length = len(old_owner.read_log())
    old_owner.process.send_signal(signal.SIGCONT)
    wait_until(
        lambda: "another daemon" in old_owner.read_log()[log_length:],
        "the old owner to log its loss of ownership",
    )
    time.sleep(1)
    assert connect_redis(redis).keys() == []


def test_deleted_changelog_closes_only_its_pool_and_keeps_local_replica(daemons, real_kafka, topic):
    group_options = f"--kafka={real_kafka.address}", f"--group={topic}"
    produce_messages(real_kafka, topic, simulate_games(20, 50))
    daemon = daemons.start(*group_options, f"--topic={topic}=games,{topic}=b")
    daemon.wait_until_converged(50)
    assert daemon.stop(signal.SIGTERM) == 0
    admin = create_admin_client(real_kafka)
    for deletion in admin.delete_topics([f"{topic}.games.games", f"{topic}.games.state"]).values():
        deletion.result()
    daemon.spawn()
    daemon.wait_for_readiness_error("lost part of its journal")
    assert daemon.request("").status == 503
    wait_until(lambda: daemon.request("/v1/pools/b").status == 200, "pool b to open")
    assert daemon.stop(signal.SIGTERM) == 0

    # A member with an empty data directory writes a new changelog, which the replica predates.
    new_member = daemons.start(*group_options, f"--topic={topic}=games", name="new-member")
    new_member.wait_until_converged(50)
    daemon.spawn()
    wait_until(
        lambda: "keeping the local copy" in daemon.read_log(),
        "a replica mismatch error",
    )
    assert (daemon.data_directory / f"group-{topic}" / "games.journal").exists()
