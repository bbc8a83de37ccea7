"""A running pool's results are durable, visible only once committed, and never recomputed."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

from harness.games import START_TIME, make_game
from harness.settings import FIXED_SETTINGS
from hnstream.errors import FatalError
from hnstream.rating.options import EligibilityRules
from hnstream.results import seasons
from hnstream.runtime import result_log
from hnstream.runtime.clock import Clock
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.journal import Journal
from tests.support.factories import make_mixed_games, make_rater
from tests.support.results import list_entries, make_ranked_messages, sum_points
from tests.support.runtime import create_runtime, ingest_messages

OPTIONS = {
    "fixed_settings": FIXED_SETTINGS,
    "eligibility": EligibilityRules(placement_games=2),
    "season_reset": 0.5,
}


@asynccontextmanager
async def run_pool(directory, **options):
    runtime = create_runtime(Journal(directory / "games.journal"), Clock(), **OPTIONS | options)
    tasks = list(map(asyncio.create_task, runtime.create_background_loops()))
    try:
        yield runtime
    finally:
        await cancel_tasks(tasks)
        await runtime.close()


async def wait_until_converged(runtime):
    async with asyncio.timeout(60):
        while not runtime.is_converged:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def read_points(runtime):
    return {
        (player, mode): points
        for player, rating in runtime.queries.read_all_ratings().items()
        for mode, points in [
            (None, rating.points),
            *((m, r.points) for m, r in rating.modes.items()),
        ]
        if points is not None
    }


def make_seeds(count):
    return [
        {"op": "seed", "player": f"p{number}", "rating": 1500, "points": 1600 + 2 * number}
        for number in range(count)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_results_and_points_survive_restarts_compaction_and_lost_caches(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(result_log, "_RESULTS_PER_CHAIN_READ", 7)

    async def run_test():
        messages, published = make_ranked_messages(seed), []
        for start in range(0, len(messages), 35):
            async with run_pool(tmp_path, window=160) as runtime:
                assert await runtime.results.read_results(0, 1_000) == published
                for index in range(start, start + 35, 7):
                    await ingest_messages(runtime, messages[index : index + 7])
                await wait_until_converged(runtime)
                published = await runtime.results.read_results(0, 1_000)
                assert read_points(runtime).items() <= sum_points(published).items()
                assert read_points(runtime)
                compacted_count = runtime.queries.ledger.prefix.game_count
            for path in tmp_path.glob(["*.snapshot", "*.none", "*.folded*"][(seed + start) % 3]):
                path.unlink()
        assert compacted_count > 20

        async with run_pool(tmp_path, window=160) as runtime:
            for game_id in {result.game for result in published} - {None}:
                expected = [result for result in published if result.game == game_id]
                assert await runtime.results.read_game_results(game_id) == expected
            for player, player_id in enumerate(runtime.queries.ledger.players.stored_ids):
                expected = [result for result in published if list_entries([result], player_id)]
                assert await runtime.results.read_player_results(player, 1_000) == expected[::-1]
                sequences = (await runtime.results.list_player_sequences(player))[::-1]
                pages = runtime.results.iterate_results(sequences)
                assert [*page async for page in pages] == expected

    asyncio.run(run_test())


def test_operation_reports_the_rating_after_the_earlier_games_of_its_batch(tmp_path):
    adjustment = {"op": "adjust", "id": "t1", "player": "ann", "points": 50}

    async def run_test():
        async with run_pool(tmp_path) as runtime:
            await ingest_messages(runtime, [make_game("ann", "bo"), adjustment])
            rated, adjusted = list_entries(await runtime.results.read_results(0, 2), "ann")
            assert adjusted.rating == rated.rating > 1500

    asyncio.run(run_test())


def test_last_game_keeps_its_published_changes_without_a_snapshot(tmp_path):
    async def run_test():
        async with run_pool(tmp_path) as runtime:
            for start in range(0, 60, 20):
                await ingest_messages(runtime, make_mixed_games(1)[start : start + 20])
                await wait_until_converged(runtime)
            published = runtime.queries.read_all_ratings()
        (tmp_path / "games.snapshot").unlink()
        async with run_pool(tmp_path) as runtime:
            for player, rating in runtime.queries.read_all_ratings().items():
                assert rating.last_game == published[player].last_game
                assert rating.last_game.points_change is not None

    asyncio.run(run_test())


def test_nothing_of_a_batch_is_visible_until_it_is_committed(tmp_path, monkeypatch):
    is_committing, may_commit, commit = threading.Event(), threading.Event(), Journal.commit_batch

    def commit_slowly(*arguments):
        is_committing.set()
        assert may_commit.wait(30)
        commit(*arguments)

    async def run_test():
        earlier, later = make_mixed_games(1), make_mixed_games(2, player_count=40)
        later += [game | {"mode": "new", "id": index} for index, game in enumerate(later[:9])]
        runtime = create_runtime(Journal(tmp_path / "games.journal"), Clock(), **OPTIONS)
        queries = runtime.queries
        await ingest_messages(runtime, earlier)
        visible = queries.read_all_ratings(), queries.get_constants(), queries.player_nodes
        monkeypatch.setattr(Journal, "commit_batch", commit_slowly)
        ingestion = asyncio.create_task(ingest_messages(runtime, later))
        assert await asyncio.to_thread(is_committing.wait, 30)
        assert (
            queries.read_all_ratings(),
            queries.get_constants(),
            queries.player_nodes,
        ) == visible
        assert await runtime.results.read_results(len(earlier), 10) == []
        may_commit.set()
        await ingestion
        await runtime.close()
        rater = make_rater([], solve=False, placement_games=2)
        rater._runner._next_solve_game_count = 1_000
        rater.add(earlier + later)
        assert queries.read_all_ratings() == rater.ratings()

    asyncio.run(run_test())


def test_season_reset_resumes_after_a_failed_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(seasons, "_TRACKS_PER_STEP", 10)
    commit = Journal.commit_batch

    def fail_third_step(journal, batch, rejects, checkpoints, results):
        if results.first_sequence == 35 + 3:
            raise FatalError("the disk is full")
        commit(journal, batch, rejects, checkpoints, results)

    async def run_test():
        async with run_pool(tmp_path) as runtime:
            await ingest_messages(runtime, make_seeds(35))
            with monkeypatch.context() as patch:
                patch.setattr(Journal, "commit_batch", fail_third_step)
                with pytest.raises(FatalError):
                    await ingest_messages(runtime, [{"op": "season", "name": "spring"}])
        async with run_pool(tmp_path) as runtime:
            await ingest_messages(runtime, [make_game("a", "b")])
            results = await runtime.results.read_results(0, 1_000)
            assert [result.type for result in results[35:]] == ["season"] * 4 + ["rated"]
            assert sum_points(results) == {(f"p{n}", None): 1550 + n for n in range(35)}

    asyncio.run(run_test())


def test_scheduled_season_starts_without_a_message(tmp_path):
    async def run_test():
        async with run_pool(tmp_path) as runtime:
            season = {"op": "season", "name": "spring", "time": time.time() + 1}
            await ingest_messages(runtime, [*make_seeds(1), season])
            await runtime.results.wait_for_results(1, 30)
            assert time.time() >= season["time"]
            assert runtime.queries.rating("p0").points == 1550

    asyncio.run(run_test())


@pytest.mark.parametrize(("account", "pending_count"), [("renamed", 0), ("p2", 1)])
def test_merge_of_compacted_games_needs_a_rebuild_unless_it_is_a_rename(
    tmp_path, account, pending_count
):
    games = [game | {"time": START_TIME + index} for index, game in enumerate(make_mixed_games(3))]
    merge = {"op": "merge", "player": "p1", "into": account}

    async def run_test():
        async with run_pool(tmp_path, window=160) as runtime:
            await ingest_messages(runtime, games)
            await wait_until_converged(runtime)
            before = runtime.queries.rating("p1")
            await ingest_messages(runtime, [merge])
            if not pending_count:
                assert runtime.queries.rating(account) == before
            await wait_until_converged(runtime)
            assert runtime.queries.pending_merge_count == pending_count
            if not pending_count:
                assert runtime.queries.rating(account).rating == pytest.approx(
                    before.rating, abs=0.1
                )
        for path in [*tmp_path.glob("*.folded*"), *tmp_path.glob("*.snapshot")]:
            path.unlink()
        async with run_pool(tmp_path, window=160) as runtime:
            await wait_until_converged(runtime)
            assert runtime.queries.pending_merge_count == 0
            assert (
                runtime.queries.rating(account).games
                == make_rater([*games, merge]).rating(account).games
            )

    asyncio.run(run_test())
