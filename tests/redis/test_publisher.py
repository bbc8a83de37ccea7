"""`Publisher` as a background task, with real Redis and a simulated clock."""

import asyncio
from contextlib import asynccontextmanager

from harness.games import make_game
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from hnstream.redis.config import PublisherConfig
from hnstream.redis.idle import IdleMonitor
from hnstream.redis.publisher import Publisher
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.publishing import (
    RATINGS_KEY,
    create_publishing_runtime,
    read_leaderboard_members,
)
from tests.support.runtime import ingest_messages


async def wait_in_thread(condition, description):
    """Poll `condition` without blocking the event loop, on which the publisher runs."""
    await asyncio.to_thread(wait_until, condition, description, timeout=20)


@asynccontextmanager
async def run_publisher(data_directory, redis, clock):
    """Yield the runtime once Redis is up to date."""
    journal = Journal(data_directory / "games.journal")
    runtime = create_publishing_runtime(journal, clock)
    config = PublisherConfig(redis.url, daemon_id="daemon")
    task = asyncio.create_task(Publisher(config, runtime, journal, IdleMonitor(), clock).run())
    try:
        await wait_in_thread(lambda: not runtime.health.errors, "the first write")
        yield runtime
    finally:
        await cancel_tasks([task])
        await runtime.close()


def test_queued_leaderboard_entries_are_published_without_a_further_message(tmp_path, redis):
    clock = SimulatedClock()

    async def wait_for_members(*expected):
        await wait_in_thread(lambda: read_leaderboard_members(redis) == set(expected), expected)

    async def run_scenario():
        async with run_publisher(tmp_path, redis, clock) as runtime:
            await ingest_messages(runtime, [make_game("ann", "bo")])
            await wait_for_members("ann", "bo")
            await ingest_messages(runtime, [make_game("cy", "di")])
            await wait_in_thread(lambda: "cy" in read_published_ratings(redis), "the new rating")
            await ingest_messages(runtime, [{"op": "ban", "player": "ann"}])
            await wait_for_members("bo")
            clock.advance_time(0.2)
            await wait_for_members("bo", "cy", "di")

    asyncio.run(run_scenario())


def test_deleted_key_is_republished_by_a_new_session(tmp_path, redis):
    clock = SimulatedClock()

    async def run_scenario():
        async with run_publisher(tmp_path, redis, clock) as runtime:
            await ingest_messages(runtime, [make_game("ann", "bo")])
            await wait_in_thread(lambda: read_leaderboard_members(redis), "the leaderboard")
            expected = read_published_ratings(redis)
            assert expected.keys() == {"ann", "bo"}
            connect_redis(redis).delete(RATINGS_KEY)
            clock.advance_time(2)
            await wait_in_thread(lambda: read_published_ratings(redis) == expected, "the refill")

    asyncio.run(run_scenario())
