"""Ratings imported from another system must help, however overconfident it is."""

import json
import random
from collections import defaultdict
from statistics import fmean

import pytest
from openskill.models import PlackettLuce

from harness.cli import run_hnstream
from hnstream.analysis.evaluation import Evaluation, ScoreSummary
from hnstream.files.records import read_records
from hnstream.messages.decoding import convert_message, decode_message
from hnstream.rating.options import PoolOptions
from tests.support.paths import require_external_data
from tests.support.populations import Population, solve_with_default_settings


def measure_log_loss(messages, scored_game_count):
    evaluation = Evaluation(PoolOptions())
    assert not evaluation.ingest_messages(messages)
    return ScoreSummary.from_scores(evaluation.compute_scores()[-scored_game_count:]).log_loss


def rate_with_openskill(games):
    model = PlackettLuce()
    ratings = defaultdict(model.rating)
    for game in games:
        lineups = [team.players for team in game.teams]
        ranks = [-team.score if team.rank is None else team.rank for team in game.teams]
        updated = model.rate(
            [[ratings[player] for player in team] for team in lineups], ranks=ranks
        )
        for lineup, team_ratings in zip(lineups, updated, strict=True):
            ratings.update(zip(lineup, team_ratings, strict=True))
    return ratings


def import_with_seed_command(ratings):
    rows = [f"{player},{rating.mu},{rating.sigma}" for player, rating in ratings.items()]
    arguments = "seed", "-", "--from=openskill", "--time=before"
    output = run_hnstream(*arguments, input="\n".join(["player,mu,sigma", *rows])).stdout
    return [json.loads(line) for line in output.splitlines()]


def import_as_in_first_release(ratings):
    """Return the seeds that 0.1.0 made for teams of five, which journals still hold."""
    return [
        {"op": "seed", "player": player, "rating": 1500 + 112 * (r.mu - 25), "sigma": 105 * r.sigma}
        for player, r in ratings.items()
    ]


@pytest.mark.parametrize("import_ratings", [import_with_seed_command, import_as_in_first_release])
@pytest.mark.parametrize("name", ["cod-pro", "wnba"])
def test_openskill_seeds_predict_real_games_better_than_no_seeds(name, import_ratings):
    with require_external_data(f"{name}.jsonl.gz").open("rb") as file:
        games = [decode_message(record.value) for record in read_records(file)]
    earlier, later = games[: len(games) // 2], games[len(games) // 2 :]
    seeds = list(map(convert_message, import_ratings(rate_with_openskill(earlier))))
    assert measure_log_loss(seeds + later, len(later)) < measure_log_loss(later, len(later))


@pytest.mark.parametrize("import_ratings", [import_with_seed_command, import_as_in_first_release])
def test_openskill_seeds_recover_half_the_value_of_the_history(import_ratings):
    games = list(map(convert_message, Population(600).play_games(12_000, [3, 3])))
    earlier, later = games[:9_000], games[9_000:]
    seeds = list(map(convert_message, import_ratings(rate_with_openskill(earlier))))
    cold, seeded, full = (
        measure_log_loss(start + later, len(later)) for start in ([], seeds, earlier)
    )
    assert cold - seeded > (cold - full) / 2 > 0.005


@pytest.mark.parametrize("exaggeration", [0.5, 1, 4])
def test_pool_learns_the_scale_of_its_seeds(exaggeration):
    population, rng = Population(300), random.Random(1)
    seeds = [
        {"op": "seed", "player": player, "rating": 1500 + exaggeration * (skill + rng.gauss(0, 20))}
        for player, skill in [*population.skills.items(), *((f"idle{n}", 200) for n in range(20))]
    ]
    seeds = [seed | {"sigma": 60} for seed in seeds]
    rater = solve_with_default_settings(seeds + population.play_games(4_000))
    idle_ratings = [rater.rating(f"idle{number}").rating for number in range(20)]
    assert fmean(idle_ratings) == pytest.approx(1700, abs=35)
