"""Ended seasons are solved one at a time, so that other pools get the solver between them."""

import asyncio

import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game
from hnstream.rating import final_leaderboard_job
from hnstream.runtime.solver_throttle import SolverThrottle
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.factories import make_rater
from tests.support.runtime import create_runtime, ingest_messages

SEASON_COUNT = 30
GAMES = [make_game(f"p{day % 5}", f"p{5 + day % 3}", day=day) for day in range(4 * SEASON_COUNT)]
SEASONS = [
    {"op": "season", "name": number, "time": START_TIME + 4 * number * DAY_SECONDS}
    for number in range(1, SEASON_COUNT + 1)
]


@pytest.mark.parametrize("window", [10**6, 200], ids=["solve", "compaction"])
def test_other_pool_reserves_the_solver_between_any_two_seasons(tmp_path, monkeypatch, window):
    clock, solve_history = SimulatedClock(), final_leaderboard_job.solve_history
    throttle, reservation_count, counts_at_solves = SolverThrottle(clock), 0, []

    def record_solve(*arguments):
        counts_at_solves.append(reservation_count)
        return solve_history(*arguments)

    async def run_pools():
        nonlocal reservation_count
        journal = Journal(tmp_path / "games.journal")
        runtime = create_runtime(journal, clock, throttle=throttle, window=window)
        await ingest_messages(runtime, GAMES + SEASONS)
        scheduler = asyncio.create_task(runtime.scheduler.run())
        async with asyncio.timeout(60):
            while not runtime.is_converged:
                async with throttle.reserve_solver():
                    reservation_count += 1
                    await asyncio.sleep(0)
        await cancel_tasks([scheduler])
        await runtime.close()
        return len(runtime.queries.get_final_leaderboards())

    monkeypatch.setattr(final_leaderboard_job, "solve_history", record_solve)
    assert asyncio.run(run_pools()) == SEASON_COUNT
    assert len(set(counts_at_solves)) == len(counts_at_solves) >= SEASON_COUNT


def test_final_leaderboard_equals_that_of_the_history_up_to_its_end():
    rater = make_rater(GAMES + SEASONS, placement_games=1)
    truncated = make_rater(GAMES[:40] + SEASONS[:9], placement_games=1)
    expected = {entry.player: entry.score for entry in truncated.leaderboard()}
    assert len(expected) == 7
    actual = {entry.player: entry.score for entry in rater.leaderboard(season="9")}
    assert actual == pytest.approx(expected, abs=0.05)
