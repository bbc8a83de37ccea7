"""A running pool divides large work into steps, and keeps the disk off the event loop."""

import asyncio
import threading
import time
from contextlib import closing

import msgspec
import pytest

from harness.games import make_game, make_team
from hnstream.arrays import GrowableArray
from hnstream.history.admission import BatchBuilder
from hnstream.runtime.clock import Clock
from hnstream.runtime.stalls import StallMonitor
from hnstream.runtime.tasks import cancel_tasks
from hnstream.runtime.workers import run_in_worker
from hnstream.storage.archive import CompactionArchive
from hnstream.storage.journal import Journal, PartitionCheckpoint
from tests.support.runtime import create_runtime, ingest_messages


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "games.journal")) as journal:
        yield journal


def record_calls(monkeypatch, owner, name):
    """Return a list that gets the thread and the arguments of each call of the method `name`."""
    calls, method = [], getattr(owner, name)

    def call_method(instance, *arguments):
        calls.append((threading.current_thread(), arguments))
        return method(instance, *arguments)

    monkeypatch.setattr(owner, name, call_method)
    return calls


def test_large_games_are_committed_apart_with_rejects_and_offsets_last(journal, monkeypatch):
    teams = {"players": [*range(5_000)]}, {"players": [*range(5_000, 10_000)]}
    games = [make_game(*teams) for _ in range(5)]
    messages, checkpoints = [{}, *games, {}, games[0]], {("games", 0): PartitionCheckpoint(8)}
    commits = record_calls(monkeypatch, Journal, "commit_batch")
    result = asyncio.run(ingest_messages(create_runtime(journal, Clock()), messages, checkpoints))
    assert (result.game_message_indexes, result.duplicate_count) == ([1, 2, 3, 4, 5], 1)
    assert [index for index, _ in result.rejected] == [0, 6]
    assert [
        (len(batch.game_ids), [reject.source for reject in rejects], offsets)
        for _, (batch, rejects, offsets, _) in commits
    ] == [(2, [], {}), (2, [], {}), (1, ["0", "6"], checkpoints)]


@pytest.mark.parametrize(
    ("messages", "is_on_event_loop"),
    [
        ([make_game("a", "b", id=1), {}, make_game("a", "b", id=1)], True),
        ([make_game("a", "b", id=1)] * 1_000, False),
        ([{"op": "ban", "player": "a"}], False),
        ([make_game({"players": [*range(30_000)]}, "b")], False),
        ([make_game("a", "b", mode="new")], False),
        ([make_game({"players": ["a"], "side": "new"}, "b")], False),
    ],
    ids=["ordinary", "duplicates", "operation", "large game", "new mode", "new side"],
)
def test_only_ordinary_batches_are_admitted_on_the_event_loop(
    journal, monkeypatch, messages, is_on_event_loop
):
    calls = record_calls(monkeypatch, BatchBuilder, "admit_messages")
    asyncio.run(ingest_messages(create_runtime(journal, Clock()), messages))
    assert [thread is threading.main_thread() for thread, _ in calls] == [is_on_event_loop]


def test_operations_are_committed_in_smaller_batches(journal, monkeypatch):
    commits = record_calls(monkeypatch, Journal, "commit_batch")
    voids = [{"op": "void", "id": index} for index in range(1_200)]
    asyncio.run(ingest_messages(create_runtime(journal, Clock()), voids))
    assert [len(batch.operations) for _, (batch, *_) in commits] == [500, 500, 200]


def test_batches_shrink_when_players_have_many_modes(journal, monkeypatch):
    teams = {"players": [*range(50)]}, {"players": [*range(50, 100)]}
    commits = record_calls(monkeypatch, Journal, "commit_batch")

    async def ingest_twice(runtime):
        for _ in range(2):
            await ingest_messages(runtime, [make_game(*teams, mode=mode) for mode in range(90)])

    asyncio.run(ingest_twice(create_runtime(journal, Clock())))
    assert [len(batch.game_ids) for _, (batch, *_) in commits] == [90, 50, 40]


def test_batches_shrink_with_many_statistics_or_bots(journal, monkeypatch):
    stats = {f"s{number}": [1] * 2_000 for number in range(50)}
    teams = {"players": [*range(2_000)], "stats": stats}, {"bots": ["easy"] * 12_000}
    commits = record_calls(monkeypatch, Journal, "commit_batch")
    games = [make_game(team, "a") for team in teams for _ in range(3)]
    asyncio.run(ingest_messages(create_runtime(journal, Clock()), games))
    assert [len(batch.game_ids) for _, (batch, *_) in commits] == [2, 2, 2]


def test_history_columns_are_copied_off_the_event_loop(journal, monkeypatch):
    runtime, copying_threads = create_runtime(journal, Clock()), []
    ledger, reallocate = runtime.queries.ledger, GrowableArray._reallocate

    def record_reallocation(array, capacity):
        if array in ledger.columns:
            copying_threads.append(threading.current_thread())
        reallocate(array, capacity)

    monkeypatch.setattr(GrowableArray, "_reallocate", record_reallocation)
    team = make_team("a", stats={f"s{number}": [1] for number in range(9)}, bots=["easy"] * 9)
    asyncio.run(ingest_messages(runtime, [make_game(team, "b", day=day) for day in range(100)]))
    assert len(copying_threads) == len(ledger.columns)
    assert threading.main_thread() not in copying_threads


def test_rejects_keep_no_traceback(journal):
    messages = [{}, make_game("a", "a"), make_game("a", "b", id=1), make_game("b", "a", id=1)]
    result = asyncio.run(ingest_messages(create_runtime(journal, Clock()), messages))
    links = [(error.__traceback__, error.__context__) for _, error in result.rejected]
    assert links == [(None, None)] * 3


def test_compacted_games_are_read_off_the_event_loop(journal, monkeypatch):
    games = [make_game("a", "b", day=day) for day in range(100)]

    async def use_compacted_game():
        runtime = create_runtime(journal, Clock(), window=100)
        await ingest_messages(runtime, games)
        scheduler = asyncio.create_task(runtime.scheduler.run())
        while runtime.queries.ledger.prefix.game_count < 50:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await cancel_tasks([scheduler])
        lookups = record_calls(monkeypatch, CompactionArchive, "find_games")
        reads = record_calls(monkeypatch, CompactionArchive, "read_game")
        result = await ingest_messages(runtime, [games[0], {"op": "void", "id": games[1]["id"]}])
        assert (result.accepted_count, result.duplicate_count) == (1, 1)
        for game, duplicate_count in (games[0], 1), (make_game("a", "b"), 0):
            assert (await ingest_messages(runtime, [game])).duplicate_count == duplicate_count
        assert (await runtime.queries.read_game(games[2]["id"])).time == games[2]["time"]
        assert {game_number for _, (game_number,) in reads} == {0, 2}
        assert threading.main_thread() not in {thread for thread, _ in lookups + reads}

    asyncio.run(use_compacted_game())


def test_queries_in_chunks_equal_those_in_one_step(journal):
    teams = {"players": [*range(100)]}, {"players": [*range(100, 200)]}
    players = [*teams[0]["players"], *teams[1]["players"]]

    async def compare_queries():
        queries = (runtime := create_runtime(journal, Clock())).queries
        await ingest_messages(runtime, [make_game(*teams, mode=mode) for mode in range(200)])
        assert queries.limit_chunk_size(len(players)) < len(players) / 2
        ratings = await queries.lobbies.encode_ratings(players, "7")
        assert msgspec.json.encode(ratings) == msgspec.json.encode(queries.lobby(players, "7"))
        match = await queries.lobbies.balance_teams(players, 4, [[1, 2]], "7")
        assert match == queries.balance(players, 4, [[1, 2]], "7")
        page = await queries.read_leaderboard_page(
            offset=10, limit=150, mode=None, season=None, search=None, overall=False
        )
        assert page == (200, queries.read_page(await queries.build_leaderboard(), 10, 150))

    asyncio.run(compare_queries())


def test_blocked_queries_delay_neither_a_commit_nor_a_small_lobby(journal, monkeypatch):
    may_return = threading.Event()
    monkeypatch.setattr(Journal, "read_rejects", lambda *_: may_return.wait())

    async def run_with_blocked_threads():
        queries = (runtime := create_runtime(journal, Clock())).queries
        blocked_calls = asyncio.gather(
            *(queries.read_rejects(1) for _ in range(40)),
            *(run_in_worker(may_return.wait) for _ in range(40)),
            queries.lobbies.balance_teams(range(100), 2, (), None),
        )
        await asyncio.sleep(0)
        try:
            async with asyncio.timeout(20):
                result = await ingest_messages(runtime, [make_game("a", "b")])
                match = await queries.lobbies.balance_teams(range(10), 2, (), None)
        finally:
            may_return.set()
            await blocked_calls
        return result.accepted_count, list(map(len, match.teams))

    assert asyncio.run(run_with_blocked_threads()) == (1, [5, 5])


def test_monitor_measures_a_blocked_event_loop():
    async def block_event_loop(monitor):
        task = asyncio.create_task(monitor.run(lambda: True))
        await asyncio.sleep(0)
        time.sleep(0.3)  # noqa: ASYNC251
        while not monitor.durations.counts.any():  # noqa: ASYNC110
            await asyncio.sleep(0)
        await cancel_tasks([task])

    asyncio.run(block_event_loop(monitor := StallMonitor()))
    assert monitor.durations.total_seconds == monitor.max_seconds >= 0.24
