"""Errors that the tests inject into the pools of an in-process daemon."""

import asyncio
import os
import time
import weakref

import pytest

from harness.games import make_game
from harness.polling import wait_until
from hnstream.api.errors import ApiError
from hnstream.daemon import pool_opener, pool_worker
from hnstream.daemon.config import DaemonConfig
from hnstream.daemon.supervisor import PoolSupervisor
from hnstream.errors import FatalError
from hnstream.messages.decoding import convert_message
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.solve_runner import SolveRunner


@pytest.fixture(autouse=True)
def _disable_gc_freeze(monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)


async def ingest_game(supervisor, pool_name):
    request = IngestRequest([convert_message(make_game("ann", "bo"))], [time.time()], str)
    return await supervisor.ingest_batch(pool_name, request)


async def wait_in_thread(condition, description):
    await asyncio.to_thread(wait_until, condition, description, timeout=30)


@pytest.mark.parametrize("error_type", [KeyError, asyncio.CancelledError])
def test_any_error_closes_its_pool_and_only_the_last_stops_the_daemon(
    tmp_path, monkeypatch, error_type
):
    failing_pools, run_solve = set(), SolveRunner.run_solve

    async def solve_or_fail(runner, *arguments):
        if pool_worker.current_pool_name.get() in failing_pools:
            raise error_type("secret-player-id")
        return await run_solve(runner, *arguments)

    monkeypatch.setattr(SolveRunner, "run_solve", solve_or_fail)
    monkeypatch.setattr(pool_worker, "_MIN_BACKOFF_SECONDS", 0.3)
    monkeypatch.setattr(pool_worker.log, "disabled", True)  # pytest would retain the traceback.

    async def run_scenario():
        supervisor = PoolSupervisor(DaemonConfig(tmp_path))
        async with supervisor.run_pools():
            await ingest_game(supervisor, "failing")
            closed_pipeline = weakref.ref(supervisor.get_pool("failing").pipeline)
            failing_pools.add("failing")
            await ingest_game(supervisor, "failing")
            await wait_in_thread(supervisor.list_errors, "the failure")
            assert "secret-player-id" not in str(supervisor.list_errors())
            assert (await ingest_game(supervisor, "games")).accepted_count == 1

            failing_pools.clear()
            await wait_in_thread(lambda: not supervisor.list_errors(), "the retry")
            assert supervisor.get_pool("failing").queries.ledger.active_game_count == 2
            await wait_in_thread(lambda: not closed_pipeline(), "the closed pool's collection")

            assert await supervisor.delete_pool("failing")
            failing_pools.add("games")
            await ingest_game(supervisor, "games")
            with pytest.raises(FatalError, match=r"internal error|ended unexpectedly"):
                await asyncio.wait_for(supervisor.watch_for_failure(), 30)

    asyncio.run(run_scenario())


def test_pool_is_not_created_near_the_descriptor_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_opener, "_DESCRIPTOR_TIMEOUT_SECONDS", 0)

    async def run_scenario():
        supervisor = PoolSupervisor(DaemonConfig(tmp_path))
        async with supervisor.run_pools():
            await supervisor.wait_until_loaded()
            limit = len(os.listdir("/dev/fd")) + 20  # noqa: PTH208
            monkeypatch.setattr("resource.getrlimit", lambda _: (limit, limit))
            with pytest.raises(ApiError, match=f"{limit:,} file descriptors"):
                await ingest_game(supervisor, "new")
            assert list(tmp_path.glob("new.*")) == supervisor.list_errors() == []
            assert (await ingest_game(supervisor, "games")).accepted_count == 1

    asyncio.run(run_scenario())
