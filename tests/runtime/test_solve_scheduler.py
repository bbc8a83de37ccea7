"""When the next solve is due after one that ended at time 0, on a simulated clock."""

import asyncio
from functools import partial

import pytest

from harness.games import make_game
from hnstream.runtime.solve_scheduler import CompletedSolve
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.runtime import create_runtime, ingest_messages

SOLVE_SECONDS = 10
STREAM_SECONDS = 100
GAMES_PER_SECOND = 10


async def measure_wait(
    journal, solved_game_count=0, idle_interval=(0, 0), void_time=None, kafka_lag=0
):
    """Return the simulated time at which `wait_until_solve_is_due` returns.

    Games arrive at a constant rate, except in `idle_interval`. A void arrives at `void_time`.
    """
    clock, (idle_start, idle_end) = SimulatedClock(), idle_interval
    runtime = create_runtime(journal, clock)
    await ingest_messages(runtime, [make_game("ann", "bo") for _ in range(solved_game_count)])
    runtime.health.kafka_lag = kafka_lag
    for number in range(1, STREAM_SECONDS * GAMES_PER_SECOND):
        arrival_time, message = number / GAMES_PER_SECOND, make_game("ann", "bo", id=number)
        if arrival_time == void_time:
            message = {"op": "void", "id": "1"}
        if not idle_start < arrival_time <= idle_end:
            clock.schedule_callback(arrival_time, partial(ingest_messages, runtime, [message]))
    last_solve = CompletedSolve(
        next_game_number=solved_game_count, history_version=0, duration=SOLVE_SECONDS, end_time=0
    )
    await runtime.scheduler.wait_until_solve_is_due(last_solve)
    await runtime.close()
    return clock.get_time()


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "games.journal")


def test_cooldown_is_four_solve_durations_while_games_arrive(journal):
    assert asyncio.run(measure_wait(journal)) == 4 * SOLVE_SECONDS


def test_cooldown_is_nine_solve_durations_if_few_games_are_new(journal):
    assert asyncio.run(measure_wait(journal, solved_game_count=10_000)) == 9 * SOLVE_SECONDS


def test_stall_shorter_than_a_tenth_of_the_solve_duration_does_not_end_the_cooldown(journal):
    assert asyncio.run(measure_wait(journal, idle_interval=(5, 5.7))) == 4 * SOLVE_SECONDS


def test_idle_stream_ends_the_cooldown(journal):
    assert asyncio.run(measure_wait(journal, idle_interval=(5, STREAM_SECONDS))) == 6


def test_void_ends_the_cooldown(journal):
    assert asyncio.run(measure_wait(journal, void_time=2.5)) == 3


def test_void_does_not_end_the_cooldown_while_kafka_has_a_backlog(journal):
    assert asyncio.run(measure_wait(journal, void_time=2.5, kafka_lag=10**6)) == 4 * SOLVE_SECONDS
