"""The loss of accuracy when only a fraction of the history fits in the window."""

from itertools import batched

import numpy as np

from benchmarks.data_sets import compute_edge
from benchmarks.tables import print_table
from hnstream.analysis.evaluation import ScoreSummary
from hnstream.analysis.simulator import LadderSimulator
from hnstream.messages.decoding import convert_message
from hnstream.rating import offline
from hnstream.rating.compaction_job import install_compaction, is_compaction_due, prepare_compaction
from hnstream.rating.options import PoolOptions
from hnstream.rating.scoring import PredictedGames, score_predictions

GAMES_BETWEEN_COMPACTION_CHECKS = 100
WINDOW_DIVISORS = {"One half": 2, "One tenth": 10}


def evaluate_with_compaction(games, window):
    """Like `evaluate_games`, and compact as the daemon does above `window` participants."""
    runner, scores = offline.OfflineRunner(PoolOptions()), []
    pool = runner.pool
    for chunk in batched(games, GAMES_BETWEEN_COMPACTION_CHECKS, strict=False):
        for _, predictions in runner.ingest_messages(chunk):
            scores.append(score_predictions(PredictedGames.from_batch(pool, predictions)))
        while is_compaction_due(pool, window):
            result = prepare_compaction(pool, PoolOptions(window=window)).run()
            install_compaction(pool, result)
            pool.ledger.release_game_ids(result.game_ids)
    return ScoreSummary.from_second_half(np.concatenate(scores))


def print_compaction_table(data_sets, simulated_player_count=10_000, simulated_game_count=200_000):
    simulated_games = LadderSimulator(simulated_player_count).generate_games(simulated_game_count)
    histories = [data_set.basic_games for data_set in data_sets]
    histories.append(list(map(convert_message, simulated_games)))
    rows = {label: [label] for label in WINDOW_DIVISORS}
    for games in histories:
        participant_count = sum(len(team.players) for game in games for team in game.teams)
        uncompacted_edge = compute_edge(evaluate_with_compaction(games, participant_count))
        for label, divisor in WINDOW_DIVISORS.items():
            edge = compute_edge(evaluate_with_compaction(games, participant_count // divisor))
            rows[label].append(f"{edge / uncompacted_edge - 1:+.1%}")
    header = [
        "Fraction in the window",
        *(data_set.column_name for data_set in data_sets),
        f"Simulated, {simulated_game_count:,} games",
    ]
    print_table(header, rows.values())
