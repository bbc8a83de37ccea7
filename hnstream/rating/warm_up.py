"""Compile the kernels or load them from the cache, so that the first real game does not wait."""

from hnstream.history.columns import HistoryPosition
from hnstream.messages.schema import Adjust, Game, Merge, Seed, Team
from hnstream.model.tuning import fit_settings
from hnstream.rating.comparison_job import prepare_comparison
from hnstream.rating.offline import OfflineRunner
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.scoring import PredictedGames, score_predictions


def warm_up() -> None:
    runner = OfflineRunner(PoolOptions())
    pool, queries = runner.pool, PoolQueries(runner.pool)
    teams = [Team(["a"], rank=1, stats={"kills": [9]}), Team(["b"], rank=2, stats={"kills": [1]})]
    # The second game gives the statistic a weight, without which a solve skips some kernels.
    games = [Game("first", teams, weight=100), Game("second", teams)]
    for _, predictions in runner.ingest_messages(games):
        score_predictions(PredictedGames.from_batch(pool, predictions))
    # The weight of 100 and a reversed warm start make the solver run its line search.
    pool.skills.graph.nodes["mean"] *= -1
    runner.solve_pool()
    # These reach the kernels that only operations, the daemon, refits and comparisons use.
    list(runner.ingest_messages([Seed(player="a", rating=1500, sigma=50)]))
    list(
        runner.ingest_messages([Adjust(id="1", player="b", points=1), Merge(player="a", into="c")])
    )
    pool.skills.capture(pool.ledger.history, pool.ledger.seeds)
    pool.points.import_tracks([""], pool.points.export_tracks())
    fit_settings(pool.create_history_snapshot(), pool.settings, (), round_count=0)
    prepare_comparison(pool, "c", "b", None).run()
    queries.read_stored_ratings(["a"])
    queries.read_all_ratings()
    pool.skills.drop_prefix(HistoryPosition(0, 0, 0))
