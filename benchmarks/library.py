"""Time the solver, `Rater` and the client against reference systems.

Run `python -m benchmarks.library [PART ...]`. Each part yields the `Timing` rows of one table.
"""

import itertools
import json
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trueskillthroughtime as ttt
from kickscore.kernel import Constant, Wiener
from openskill.models import PlackettLuce
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from benchmarks.data_sets import DataSet
from benchmarks.tables import (
    measure_alternately,
    measure_median_seconds,
    measure_seconds,
    print_table,
)
from benchmarks.whole_history import create_kickscore_model, fit_kickscore_model, sort_teams_by_rank
from harness.daemon import DaemonFactory
from harness.games import iter_simulated_games, simulate_games
from harness.redis_client import connect_redis
from harness.redis_server import RedisServer
from hnstream import Rater
from hnstream.client import Ratings
from hnstream.history.admission import BatchBuilder
from hnstream.jit import kernel, prefetch
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.messages.decoding import convert_message
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.model.newton import Objective, minimise_objective
from hnstream.model.periods import split_into_periods
from hnstream.model.settings import PAPER_SCALE, Settings
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, assemble_matrix, solve_history
from hnstream.rating.options import PoolOptions
from hnstream.rating.pool import Pool
from hnstream.rating.warm_up import warm_up
from hnstream.results.store import MemoryResultStore

TEAM_SIZE = 5
GAME_SIZE = 2 * TEAM_SIZE
PREFETCH_DISTANCE_GAMES = 16
SOLVE_ROUND_COUNT = 5
RATER_ROUND_COUNT = 50
CLIENT_ROUND_COUNT = 25

MINIMAL_PASS_NODE = np.dtype([("value", "f4"), ("product", "f4")])


class Timing(NamedTuple):
    task: str
    seconds: float
    reference_system: str
    reference_seconds: float

    def format_cells(self):
        return [
            self.task,
            f"{self.seconds:.2f}",
            self.reference_system,
            f"{self.reference_seconds:.2f}",
            f"{self.reference_seconds / self.seconds:.2f}x",
        ]


def create_history_snapshot(games):
    """Return the `HistorySnapshot` of `games`, without rating them."""
    pool = Pool(PoolOptions(), MemoryResultStore())
    for chunk in itertools.batched(map(convert_message, games), 5_000, strict=False):
        builder = BatchBuilder(pool.ledger)
        builder.admit_messages(chunk, time.time())
        pool.record_batch(builder.build_batch())
    return pool.create_history_snapshot()


@kernel
def run_minimal_pass(game_players, nodes):
    """Add G^T G `value` to `product`, for teams of five, in single precision and with no weights.

    Its duration is a lower bound for one iteration of any solver.
    """
    for game in range(len(game_players)):
        upcoming_game = min(game + PREFETCH_DISTANCE_GAMES, len(game_players) - 1)
        for index in range(GAME_SIZE):
            prefetch(nodes, game_players[upcoming_game, index])
        difference = np.float32(0)
        for index in range(TEAM_SIZE):
            player, opponent = game_players[game, index], game_players[game, index + TEAM_SIZE]
            difference += nodes[player].value - nodes[opponent].value
        for index in range(TEAM_SIZE):
            player, opponent = game_players[game, index], game_players[game, index + TEAM_SIZE]
            nodes[player].product += difference
            nodes[opponent].product -= difference


class ScipySolver:
    """Solves the paper model, (G^T G + ridge I) s = G^T 1, with Jacobi-preconditioned CG.

    s has the skills. G has one row per game, with 1 for each winner and -1 for each loser.
    """

    def __init__(self, snapshot, ridge):
        self.entry_players = snapshot.history.participants["player"].copy()
        signs = np.repeat(2 * snapshot.outcomes - 1, TEAM_SIZE).astype(float)
        # With 64-bit indexes, SciPy is a third slower.
        row_offsets = np.arange(0, len(signs) + 1, GAME_SIZE, np.int32)
        self._matrix = sparse.csr_array((signs, self.entry_players, row_offsets))
        self._transpose = self._matrix.T
        game_count, player_count = self._matrix.shape
        shape, diagonal = (player_count, player_count), np.bincount(self.entry_players) + ridge
        self._solve = partial(
            cg,
            LinearOperator(shape, lambda skills: self.multiply(skills) + ridge * skills),
            self._transpose @ np.ones(game_count),
            M=LinearOperator(shape, lambda residual: residual / diagonal),
        )
        self.exact_skills, _ = self._solve(rtol=1e-12)

    def compute_differences(self, skills):
        """Return G^T G `skills`."""
        return self._transpose @ (self._matrix @ skills)

    def compute_error(self, skills):
        return np.abs(skills - self.exact_skills).max()

    def count_iterations(self, max_error):
        """Return the iteration count after which the error is first at most `max_error`."""
        errors = []
        self._solve(rtol=1e-12, callback=lambda skills: errors.append(self.compute_error(skills)))
        return next(count for count, error in enumerate(errors, 1) if error <= max_error)

    def run_iterations(self, iteration_count):
        self._solve(rtol=0, maxiter=iteration_count)


def time_paper_solve(player_count=1_000_000, game_count=2_000_000):
    """Each solver starts from its assembled matrix. SciPy stops once it is as accurate."""
    snapshot = create_history_snapshot(iter_simulated_games(player_count, game_count))
    settings = Settings(model="paper")
    skills, matrix = assemble_matrix(snapshot, settings, snapshot.sort_rated_games())
    matrix, chains = split_into_periods(matrix, skills.graph, skills.parameters)
    objective, values = Objective(matrix, chains, skills.parameters), np.zeros(len(chains.previous))

    def solve_from_zero():
        values[:] = 0
        return minimise_objective(objective, values, EXACT_TOLERANCE_POINTS / POINTS_PER_LOGIT)

    iteration_count = solve_from_zero().iterations
    scipy_solver = ScipySolver(snapshot, settings.ridge)
    error = scipy_solver.compute_error(values[skills.graph.base_nodes] / PAPER_SCALE)
    scipy_iteration_count = scipy_solver.count_iterations(error)
    solve_with_scipy = partial(scipy_solver.run_iterations, scipy_iteration_count)
    seconds, scipy_seconds = measure_median_seconds(
        SOLVE_ROUND_COUNT, solve_from_zero, solve_with_scipy
    )
    yield Timing(
        f"Cold-start `paper` solve of {game_count:,} games, {iteration_count} iterations",
        seconds,
        f"SciPy's Jacobi-preconditioned conjugate gradients, {scipy_iteration_count} iterations",
        scipy_seconds,
    )
    yield time_matrix_passes(scipy_solver, scipy_iteration_count)


def time_matrix_passes(scipy_solver, pass_count):
    skills = scipy_solver.exact_skills
    nodes = np.ones(len(skills), MINIMAL_PASS_NODE)
    game_players = scipy_solver.entry_players.view(np.uint32).reshape(-1, GAME_SIZE)
    seconds, scipy_seconds = measure_median_seconds(
        SOLVE_ROUND_COUNT,
        lambda: [run_minimal_pass(game_players, nodes) for _ in range(pass_count)],
        lambda: [scipy_solver.multiply(skills) for _ in range(pass_count)],
    )
    task = f"{pass_count} minimal matrix passes over those games"
    return Timing(task, seconds, "SciPy's sparse matrix products", scipy_seconds)


def time_whole_history_fit():
    games = sorted(DataSet("atp-doubles").games, key=lambda game: game.time)
    task = "Whole-history fit of `atp-doubles`"
    solve = partial(
        solve_history, create_history_snapshot(games), Settings(), EXACT_TOLERANCE_POINTS
    )
    assert solve().convergence.iterations > 0
    [seconds] = measure_median_seconds(SOLVE_ROUND_COUNT, solve)

    teams = list(map(sort_teams_by_rank, games))
    days = [game.time / SECONDS_PER_DAY for game in games]

    def fit_trueskill_through_time():
        history = ttt.History(teams, times=list(map(int, days)), sigma=1, gamma=0.02)
        history.convergence(epsilon=0.01, iterations=30, verbose=False)

    model = create_kickscore_model(Constant(1 / 4) + Wiener(1e-4, days[0] - 1), games)
    fit_kickscore_model(model, max_iterations=1)  # This keeps compilation out of the timing.
    trueskill_seconds = measure_seconds(fit_trueskill_through_time)
    yield Timing(task, seconds, "`trueskillthroughtime`", trueskill_seconds)
    yield Timing(task, seconds, "`kickscore`", measure_seconds(partial(fit_kickscore_model, model)))


def rate_with_openskill(model, ratings, games):
    """Predict each game, and then update `ratings` from it."""
    for game in games:
        team_ratings = [[ratings[player] for player in team["players"]] for team in game["teams"]]
        model.predict_win(team_ratings)
        updated = model.rate(team_ratings, [team["rank"] for team in game["teams"]])
        for team, updated_ratings in zip(game["teams"], updated, strict=True):
            ratings.update(zip(team["players"], updated_ratings, strict=True))


def rate_with_hnstream(add_games, rater, games):
    add_games(rater, games)
    return rater.games  # A read applies the buffered games, so that they are timed too.


def add_each_game(rater, games):
    for game in games:
        rater.add(game)


def predict_then_add_each_game(rater, games):
    for game in games:
        rater.predict([team["players"] for team in game["teams"]])
        rater.add(game)


def time_against_openskill(games, add_functions):
    """`add_functions` maps a task's name to a function that adds games to a `Rater`."""
    model = PlackettLuce()
    systems = [partial(rate_with_openskill, model, defaultdict(model.rating))]
    systems += [partial(rate_with_hnstream, add, Rater()) for add in add_functions.values()]
    chunks = itertools.batched(games, len(games) // RATER_ROUND_COUNT, strict=False)
    rounds = ([partial(rate_games, chunk) for rate_games in systems] for chunk in chunks)
    openskill_seconds, *task_seconds = measure_alternately(rounds).sum(axis=0)
    for task, seconds in zip(add_functions, task_seconds, strict=True):
        yield Timing(f"{task}, {len(games):,} games", seconds, "OpenSkill", openskill_seconds)


def time_rater(player_count=50_000, game_count=500_000):
    games = simulate_games(player_count, game_count)
    add_functions = {
        "`Rater.add`": Rater.add,
        "One `add` call per game": add_each_game,
        "`predict_and_add`": Rater.predict_and_add,
    }
    yield from time_against_openskill(games, add_functions)
    yield from time_against_openskill(
        games[: game_count // 10], {"`predict` and then `add`": predict_then_add_each_game}
    )


def time_client(lobby_count=2_000):
    with (
        tempfile.TemporaryDirectory() as directory,
        RedisServer(Path(directory)) as redis,
        DaemonFactory(Path(directory)) as daemons,
    ):
        daemon = daemons.start(redis=redis)
        daemon.post_messages(simulate_games(player_count=1_000, game_count=10_000))
        daemon.wait_until_converged(game_count=10_000)
        daemon.stop()
        client, connection = Ratings(redis.url), connect_redis(redis)
        players = np.random.default_rng(0).integers(500, size=(lobby_count, GAME_SIZE))
        lobbies = players.astype(str).tolist()

        def read_with_hmget(lobby):
            return list(map(json.loads, connection.hmget("hn:{games}:ratings", lobby)))

        seconds, hmget_seconds = measure_median_seconds(
            CLIENT_ROUND_COUNT,
            lambda: list(map(client.lobby, lobbies)),
            lambda: list(map(read_with_hmget, lobbies)),
        )
    task = f"{lobby_count:,} client reads of ten-player lobbies"
    yield Timing(task, seconds, "`HMGET` and `json.loads`", hmget_seconds)


PARTS = {
    "paper_solve": time_paper_solve,
    "whole_history_fit": time_whole_history_fit,
    "rater": time_rater,
    "client": time_client,
}


def main(*part_names):
    warm_up()
    rows = [timing.format_cells() for name in part_names or PARTS for timing in PARTS[name]()]
    print_table(["Task", "Seconds", "Reference system", "Its seconds", "Speed-up"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
