"""The phases of `PublishSession`, run one at a time with real Redis and a simulated clock."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest

from harness.games import make_game
from harness.redis_client import connect_redis, read_published_ratings
from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.redis.config import PublisherConfig
from hnstream.redis.connection import connect_to_primary
from hnstream.redis.lease import HEARTBEAT_SECONDS, RedisLease
from hnstream.redis.session import KeyMissingError, Phase, PublishSession
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.publishing import (
    LEADERBOARD_KEY,
    META_KEY,
    RATINGS_KEY,
    create_publishing_runtime,
    read_leaderboard_members,
)
from tests.support.runtime import ingest_messages

REFILL_PHASES = [Phase.CLAIM, Phase.REFILL, Phase.STREAM]
RESUME_PHASES = [Phase.CLAIM, Phase.RESUME, Phase.STREAM]
FALLBACK_PHASES = [Phase.CLAIM, Phase.RESUME, Phase.REFILL, Phase.STREAM]


class RedisObservation(NamedTuple):
    state: str | None
    rating_count: int
    leaderboard_members: set[str]


class ObservingLease(RedisLease):
    """Calls `after_write` after each transaction, to expose every state that a reader can see."""

    def __init__(self, *arguments, after_write):
        super().__init__(*arguments)
        self._after_write = after_write

    async def write_transaction(self, commands, **meta_fields):
        await super().write_transaction(commands, **meta_fields)
        self._after_write()


class SessionDriver:
    """A synchronous interface to one pool and its session. Nothing runs between calls."""

    def __init__(self, runner, redis, data_directory):
        self._runner, self._redis, self._resources = runner, redis, AsyncExitStack()
        self.data_directory = data_directory
        self.clock = SimulatedClock()

    def start(self, must_refill=False):
        """Load the pool from `data_directory` and create a session, as a starting daemon does."""
        self.data_directory.mkdir(exist_ok=True)
        journal, keys = Journal(self.data_directory / "games.journal"), RedisKeys("games")
        self.runtime = runtime = create_publishing_runtime(journal, self.clock)
        self._resources.push_async_callback(runtime.close)
        connection = connect_to_primary(self._redis.url, keys.meta)
        client = self._runner.run(self._resources.enter_async_context(connection))
        config = PublisherConfig(self._redis.url, daemon_id="daemon")
        lease = ObservingLease(client, keys, journal, config, after_write=self._observe_redis)
        self.session = PublishSession(
            client, lease, runtime, runtime.outbox, self.clock, must_refill
        )
        self.observations = []

    def stop(self):
        self._runner.run(self._resources.aclose())

    def restart(self, must_refill=False):
        self.stop()
        self.start(must_refill)

    def ingest_messages(self, *messages):
        assert not self._runner.run(ingest_messages(self.runtime, messages)).rejected

    def run_phase(self):
        self._runner.run(self.session.run_phase())

    def run_until_streaming(self):
        """Return each phase that the session entered. The last is STREAM, which has not run."""
        phases = [self.session.phase]
        while self.session.phase is not Phase.STREAM:
            self.run_phase()
            phases.append(self.session.phase)
        return phases

    def get_observed_states(self):
        return {observation.state for observation in self.observations}

    def _observe_redis(self):
        client = connect_redis(self._redis)
        state, rating_count = client.hget(META_KEY, "state"), client.hlen(RATINGS_KEY)
        members = read_leaderboard_members(self._redis)
        self.observations.append(RedisObservation(state, rating_count, members))


@pytest.fixture
def driver(redis, tmp_path):
    """A session in the CLAIM phase, for a pool with one game. Redis is empty."""
    with asyncio.Runner() as runner:
        driver = SessionDriver(runner, redis, tmp_path / "data")
        driver.start()
        driver.ingest_messages(make_game("ann", "bo"))
        yield driver
        driver.stop()


@pytest.fixture
def streaming_driver(driver):
    """A session in the STREAM phase that has published the game between ann and bo."""
    driver.run_until_streaming()
    driver.run_phase()
    return driver


def assert_published_players(redis, expected):
    assert read_published_ratings(redis).keys() == expected
    assert read_leaderboard_members(redis) == expected


def test_empty_redis_is_loading_during_refill_and_ready_once_streaming(driver, redis):
    assert driver.run_until_streaming() == REFILL_PHASES
    assert driver.get_observed_states() == {"loading"}
    assert driver.observations[0].rating_count == 0
    assert_published_players(redis, {"ann", "bo"})
    driver.run_phase()
    assert driver.session.phase is Phase.STREAM
    assert connect_redis(redis).hmget(META_KEY, "state", "games") == ["ready", "1"]


def test_redis_that_lacks_only_the_latest_games_is_resumed_and_never_loading(
    streaming_driver, redis
):
    streaming_driver.ingest_messages(make_game("cy", "bo"))
    streaming_driver.restart()
    assert streaming_driver.run_until_streaming() == RESUME_PHASES
    game_counts = {id_: rating["games"] for id_, rating in read_published_ratings(redis).items()}
    assert game_counts == {"ann": 1, "bo": 2, "cy": 1}
    streaming_driver.run_phase()
    assert streaming_driver.get_observed_states() == {"ready"}
    assert connect_redis(redis).hget(META_KEY, "games") == "2"
    assert_published_players(redis, {"ann", "bo", "cy"})


def test_resume_falls_back_to_refill_if_ratings_are_missing(streaming_driver, redis):
    connect_redis(redis).hdel(RATINGS_KEY, "ann")
    streaming_driver.restart()
    assert streaming_driver.run_until_streaming() == FALLBACK_PHASES
    assert streaming_driver.get_observed_states() == {"loading"}
    assert_published_players(redis, {"ann", "bo"})


def test_resume_falls_back_to_refill_if_redis_is_ahead_of_the_journal(driver, redis, tmp_path):
    driver.stop()
    backup_directory = shutil.copytree(driver.data_directory, tmp_path / "backup")
    driver.start()
    driver.ingest_messages(make_game("cy", "bo"))
    driver.run_until_streaming()
    driver.run_phase()
    assert_published_players(redis, {"ann", "bo", "cy"})

    driver.data_directory = backup_directory
    driver.restart()
    assert driver.run_until_streaming() == FALLBACK_PHASES
    assert_published_players(redis, {"ann", "bo"})
    assert read_published_ratings(redis)["bo"]["games"] == 1


def test_must_refill_skips_resume(streaming_driver):
    streaming_driver.restart(must_refill=True)
    assert streaming_driver.run_until_streaming() == REFILL_PHASES


@pytest.mark.parametrize("key", [RATINGS_KEY, LEADERBOARD_KEY])
def test_deleted_key_raises_key_missing_error_at_the_next_periodic_check(
    streaming_driver, redis, key
):
    connect_redis(redis).delete(key)
    streaming_driver.clock.advance_time(2 * HEARTBEAT_SECONDS)
    with pytest.raises(KeyMissingError, match="was evicted or deleted"):
        streaming_driver.run_phase()


@pytest.mark.parametrize("must_refill", [False, True], ids=["resume", "refill"])
def test_orphans_are_removed_and_unrelated_keys_are_kept(streaming_driver, redis, must_refill):
    client = connect_redis(redis)
    orphan_keys = [f"{LEADERBOARD_KEY}:unknown-mode", "hn:{games}:season:unknown:board"]
    unrelated_keys = ["hn:{other}:board", "hn:{games}:application-key"]
    client.hset(RATINGS_KEY, "orphan", "{}")
    for key in LEADERBOARD_KEY, *orphan_keys, *unrelated_keys:
        client.zadd(key, {"orphan": 1})
    streaming_driver.restart(must_refill)
    streaming_driver.run_until_streaming()
    if not must_refill:  # After RESUME, the scan is background work of STREAM.
        streaming_driver.run_phase()
    assert_published_players(redis, {"ann", "bo"})
    assert client.exists(*orphan_keys) == 0
    assert client.exists(*unrelated_keys) == len(unrelated_keys)


def test_leaderboard_entries_wait_for_their_round_but_ratings_and_bans_do_not(
    streaming_driver, redis
):
    streaming_driver.ingest_messages(make_game("cy", "di"))
    streaming_driver.clock.advance_time(0.2)
    streaming_driver.run_phase()  # This round delays the next one.
    streaming_driver.ingest_messages(make_game("ed", "flo"))
    streaming_driver.run_phase()
    assert read_published_ratings(redis).keys() == {"ann", "bo", "cy", "di", "ed", "flo"}
    assert read_leaderboard_members(redis) == {"ann", "bo", "cy", "di"}

    streaming_driver.ingest_messages({"op": "ban", "player": "ann"})
    streaming_driver.run_phase()
    assert read_leaderboard_members(redis) == {"bo", "cy", "di"}

    streaming_driver.clock.advance_time(0.2)
    streaming_driver.run_phase()
    assert read_leaderboard_members(redis) == {"bo", "cy", "di", "ed", "flo"}


def test_leaderboard_entries_do_not_wait_for_the_orphan_scan(streaming_driver, redis):
    orphan_count = 20_000  # The scan needs about ten pages for these.
    orphans = {f"orphan{number}": "{}" for number in range(orphan_count)}
    connect_redis(redis).hset(RATINGS_KEY, mapping=orphans)
    streaming_driver.restart()
    assert streaming_driver.run_until_streaming() == RESUME_PHASES
    streaming_driver.ingest_messages(make_game("cy", "bo"))
    streaming_driver.run_phase()
    first_with_entry = next(
        observation
        for observation in streaming_driver.observations
        if "cy" in observation.leaderboard_members
    )
    assert first_with_entry.rating_count > orphan_count / 2
    assert_published_players(redis, {"ann", "bo", "cy"})


@pytest.mark.parametrize(("lag", "expected_seconds"), [(2_000, 0), (10**6, HEARTBEAT_SECONDS)])
def test_writes_are_delayed_only_during_a_backlog(streaming_driver, redis, lag, expected_seconds):
    driver, start_time = streaming_driver, streaming_driver.clock.get_time()
    driver.runtime.health.kafka_lag = lag
    driver.ingest_messages(make_game("cy", "di"))
    driver.run_phase()
    assert driver.clock.get_time() - start_time == pytest.approx(expected_seconds, abs=0.05)
    assert read_published_ratings(redis).keys() == {"ann", "bo", "cy", "di"}
