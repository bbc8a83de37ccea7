"""Mutual exclusion and cooldowns of the jobs that share the solver, on a simulated clock."""

import asyncio

import pytest

from hnstream.runtime.solver_throttle import SolverThrottle
from tests.support.clock import SimulatedClock


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def throttle(clock):
    return SolverThrottle(clock)


@pytest.fixture
def run_job(clock):
    """A function that holds a reservation for some seconds, and returns when it was granted."""

    async def hold_reservation(reservation, seconds):
        async with reservation:
            start_time = clock.get_time()
            await clock.sleep(seconds)
            return start_time

    with asyncio.Runner() as runner:
        yield lambda reservation, seconds: runner.run(hold_reservation(reservation, seconds))


def test_solve_waits_for_a_cooldown_as_long_as_the_previous_solve(throttle, run_job):
    start_times = [
        run_job(throttle.reserve_solver(wait_for_cooldown=True), seconds) for seconds in (3, 5, 1)
    ]
    assert start_times == [0, 2 * 3, 2 * (3 + 5)]


def test_idle_time_counts_towards_the_current_cooldown_only(throttle, run_job, clock):
    run_job(throttle.reserve_solver(), 3)
    clock.advance_time(100)
    assert run_job(throttle.reserve_solver(wait_for_cooldown=True), 2) == 103
    assert run_job(throttle.reserve_solver(wait_for_cooldown=True), 2) == 107


def test_query_starts_during_the_cooldown_and_does_not_shorten_it(throttle, run_job):
    run_job(throttle.reserve_solver(wait_for_cooldown=True), 10)
    assert run_job(throttle.reserve_solver(), 2) == 10
    assert run_job(throttle.reserve_solver(wait_for_cooldown=True), 1) == 20


def test_series_of_queries_delays_a_solve_by_only_the_last_cooldown(throttle, run_job):
    for _ in range(100):
        run_job(throttle.reserve_solver(), 3)
    assert run_job(throttle.reserve_solver(wait_for_cooldown=True), 1) == 303


def test_compaction_neither_waits_for_nor_extends_the_cooldown(throttle, run_job):
    run_job(throttle.reserve_solver(wait_for_cooldown=True), 10)
    assert run_job(throttle.reserve_without_cooldown(), 4) == 10
    assert run_job(throttle.reserve_solver(wait_for_cooldown=True), 1) == 20


def test_reservations_are_mutually_exclusive(throttle):
    reservations = {
        "solve": throttle.reserve_solver(wait_for_cooldown=True),
        "compaction": throttle.reserve_without_cooldown(),
        "query": throttle.reserve_solver(),
    }
    events = []

    async def record_job(name):
        async with reservations[name]:
            events.append(f"start {name}")
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            events.append(f"end {name}")

    async def run_concurrently():
        await asyncio.gather(*map(record_job, reservations))

    asyncio.run(run_concurrently())
    assert events == [f"{event} {name}" for name in reservations for event in ("start", "end")]
