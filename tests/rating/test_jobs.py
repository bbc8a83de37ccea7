"""A job runs in another thread, so its pool may change between its creation and its use."""

import msgspec
import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game
from harness.settings import FIXED_SETTINGS
from hnstream.history.admission import BatchBuilder
from hnstream.history.ledger import Ledger
from hnstream.history.prefix import CompactedGame
from hnstream.messages.decoding import convert_message
from hnstream.model.solve import COARSE_TOLERANCE_POINTS, EXACT_TOLERANCE_POINTS
from hnstream.rating.compaction_job import install_compaction, prepare_compaction
from hnstream.rating.leaderboards import LeaderboardBuilder
from hnstream.rating.offline import apply_batch
from hnstream.rating.options import EligibilityRules, PoolOptions
from hnstream.rating.player_history import PlayerHistoryJob
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.results.store import MemoryResultStore
from tests.support.factories import make_mixed_games
from tests.support.ratings import assert_same_ratings

NOW = START_TIME + 2000 * DAY_SECONDS
OPTIONS = PoolOptions(eligibility=EligibilityRules(placement_games=1), window=400)
"""A compaction covers the first 100 participants: about 20 games, and the start of `SEASON`."""

SEASON = {"op": "season", "name": "two", "time": START_TIME + 5 * DAY_SECONDS}
INITIAL_GAMES = make_mixed_games(seed=1)
LATER_GAMES = [
    game | {"time": game["time"] + 500 * DAY_SECONDS}
    for game in make_mixed_games(seed=2, game_count=20, player_count=16)
]


class PoolDriver:
    """Changes a pool as the daemon does. It starts with solved games, and a few unsolved ones."""

    def __init__(self):
        self._compacted_games = {}
        self._results = MemoryResultStore()
        self.pool = Pool(PoolOptions(FIXED_SETTINGS), self._results, Ledger(archive=self))
        self.ingest_messages([SEASON, *INITIAL_GAMES[:50]])
        self.solve_pool()
        self.ingest_messages(INITIAL_GAMES[50:])

    def ingest_messages(self, messages):
        builder = BatchBuilder(self.pool.ledger)
        assert not builder.admit_messages(list(map(convert_message, messages)), NOW).rejected
        apply_batch(self.pool, builder.build_batch(), self._results)

    def solve_pool(self):
        install_solution(self.pool, prepare_solve(self.pool).run(EXACT_TOLERANCE_POINTS))

    def compact_pool(self, concurrent_messages=()):
        """Ingest `concurrent_messages` after preparing the compaction and before installing it."""
        job = prepare_compaction(self.pool, OPTIONS)
        self.ingest_messages(concurrent_messages)
        result = job.run()
        assert result.compaction.active_mask.all()
        for number, game_id in enumerate(result.game_ids, job.snapshot.prefix.game_count):
            self._compacted_games[game_id] = CompactedGame(number, active_number=number)
        install_compaction(self.pool, result)
        self.pool.ledger.release_game_ids(result.game_ids)

    def read_ratings(self):
        return msgspec.to_builtins(PoolQueries(self.pool).read_all_ratings())

    def find_games(self, game_ids):
        """Serve as the ledger's archive of compacted games."""
        compacted = self._compacted_games
        return {game_id: compacted[game_id] for game_id in game_ids if game_id in compacted}


# Each of these creates a job, and returns a function that runs it and returns comparable values.


def create_solve_job(pool):
    job = prepare_solve(pool)

    def run_job():
        solution = job.run(COARSE_TOLERANCE_POINTS)
        nodes, period_values = solution.skills.graph.nodes, solution.trajectories.values
        return nodes.tolist(), period_values.tolist(), solution.convergence

    return run_job


def create_compaction_job(pool):
    job = prepare_compaction(pool, OPTIONS)

    def run_job():
        result = job.run()
        prefix, priors, active_mask = result.compaction
        fingerprint, final_rows = result.final_leaderboards["(before)"]
        return (
            (prefix, result.game_ids, active_mask.tolist(), priors.nodes.tolist()),
            (fingerprint, final_rows.tolist()),
            [column.values.tobytes() for column in result.retained_columns],
        )

    return run_job


def create_player_history_job(pool):
    player = pool.ledger.players.find_number("p1")
    job = PlayerHistoryJob(pool, player, PoolQueries(pool).rating("p1"))
    return lambda: job.run(game_limit=100)


def create_leaderboard_builder(pool):
    rating_rows = PoolQueries(pool).read_all_rating_rows()
    builder = LeaderboardBuilder(pool.ledger, OPTIONS, NOW)

    def run_builder():
        rows = builder.select_listed_rows(rating_rows)
        leaderboards = [builder.rank_rows(rows, mode) for mode in (None, "ctf")]
        assert all(len(leaderboard.rows) for leaderboard in leaderboards)
        return (
            [leaderboard.rows.tolist() for leaderboard in leaderboards],
            builder.compute_listed_mask(rating_rows).tolist(),
        )

    return run_builder


def ingest_games(driver):
    # One large batch would reallocate the nodes first, which would hide a view of them in a job.
    for game in LATER_GAMES:
        driver.ingest_messages([game])


def ingest_voids_and_bans(driver):
    voids = [{"op": "void", "id": game["id"]} for game in INITIAL_GAMES[::2]]
    bans = [{"op": "ban", "player": f"p{number}"} for number in range(7)]
    driver.ingest_messages(voids + bans)


@pytest.mark.parametrize(
    "change_pool",
    [ingest_games, ingest_voids_and_bans, PoolDriver.solve_pool, PoolDriver.compact_pool],
)
@pytest.mark.parametrize(
    "create_job",
    [
        create_solve_job,
        create_compaction_job,
        create_player_history_job,
        create_leaderboard_builder,
    ],
)
def test_job_result_does_not_depend_on_later_changes_to_the_pool(create_job, change_pool):
    expected = create_job(PoolDriver().pool)()
    driver = PoolDriver()
    run_job = create_job(driver.pool)
    change_pool(driver)
    assert run_job() == expected


@pytest.mark.parametrize(
    "message",
    [
        {"op": "void", "id": INITIAL_GAMES[3]["id"]},
        make_game("p1", "p2", id=INITIAL_GAMES[3]["id"], revision=1),
    ],
    ids=["void", "correction"],
)
def test_change_to_a_game_during_its_compaction_becomes_pending(message):
    driver, unchanged = PoolDriver(), PoolDriver()
    driver.compact_pool(concurrent_messages=[message])
    unchanged.compact_pool()
    assert driver.pool.ledger.pending_game_ids == {message["id"]}
    assert driver.pool.ledger.active_game_count == len(INITIAL_GAMES)
    driver.solve_pool()
    unchanged.solve_pool()
    assert_same_ratings(driver.read_ratings(), unchanged.read_ratings(), tolerance=0.02)


def test_messages_during_a_compaction_have_the_same_effect_as_after_it():
    messages = [*LATER_GAMES, {"op": "void", "id": INITIAL_GAMES[-1]["id"]}]
    concurrent, sequential = PoolDriver(), PoolDriver()
    concurrent.compact_pool(concurrent_messages=messages)
    sequential.compact_pool()
    sequential.ingest_messages(messages)

    def read_state(driver):
        pool, ledger = driver.pool, driver.pool.ledger
        columns = *ledger.history, pool.outcomes, pool.win_probabilities, pool.rating_deltas
        column_bytes = [column.tobytes() for column in columns]
        return ledger.game_ids, ledger.active_mask.tolist(), column_bytes, driver.read_ratings()

    ledger = concurrent.pool.ledger
    assert ledger.prefix.game_count > 0
    assert ledger.active_game_count == len(INITIAL_GAMES) + len(LATER_GAMES) - 1
    assert not ledger.pending_game_ids
    assert read_state(concurrent) == read_state(sequential)
