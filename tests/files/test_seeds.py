"""`hnstream seed` keeps the order of another system's ratings."""

import json
import random
from typing import NamedTuple

import pytest

from harness.cli import run_hnstream
from harness.games import make_game
from hnstream import Rater
from tests.support.factories import make_rater

ELO_OPTIONS = "--from=elo", "--team-size=1"


class SourceSystem(NamedTuple):
    column_names: str
    centre: float
    rating_deviation: float
    sigma_range: tuple[float, float]


SOURCE_SYSTEMS = {
    "trueskill": SourceSystem("mu,sigma", 25, 5, (0.8, 9)),
    "openskill": SourceSystem("mu,sigma", 25, 5, (0.8, 9)),
    "elo": SourceSystem("elo,unused", 1500, 250, (0, 0)),
    "glicko": SourceSystem("rating,RD", 1500, 250, (40, 350)),
}


class SeedOutput(NamedTuple):
    seeds: list[dict]
    stderr: str


def run_seed(content, *options, exit_code=0):
    """Run `hnstream seed` on `content`, with `--time=before` unless `options` overrides it."""
    arguments = "seed", "-", "--time=before", *options
    result = run_hnstream(*arguments, input=content, exit_code=exit_code)
    return SeedOutput(list(map(json.loads, result.stdout.splitlines())), result.stderr)


@pytest.mark.parametrize("team_size", [1, 5])
@pytest.mark.parametrize("system_name", SOURCE_SYSTEMS)
def test_order_is_kept_and_sigma_is_at_most_a_newcomers(system_name, team_size):
    system, rng = SOURCE_SYSTEMS[system_name], random.Random(team_size)
    source_ratings = {
        f"p{number}": rng.gauss(system.centre, system.rating_deviation) for number in range(250)
    }
    rows = [
        f"{player},{rating},{rng.uniform(*system.sigma_range)},{rng.randrange(900)}"
        for player, rating in source_ratings.items()
    ]
    content = "\n".join([f"player,{system.column_names},games", *rows])
    seeds, rater = run_seed(content, "--from", system_name, "--team-size", team_size).seeds, Rater()
    assert max(seed["sigma"] for seed in seeds) <= rater.settings["spread"]
    rater.add(seeds)
    assert list(rater.ratings()) == sorted(source_ratings, key=source_ratings.get, reverse=True)

    # These results have nothing to do with the seeds, so the learned scale is near 0.
    active_players = list(source_ratings)[:100]
    rater.add(make_game(*rng.sample(active_players, 2)) for _ in range(2_000))
    rater.solve()
    idle_players = [player for player in rater.ratings() if player not in active_players]
    assert idle_players == sorted(idle_players, key=source_ratings.get, reverse=True)


def test_centre_option_is_required_if_the_mean_rating_is_far_from_the_default():
    content = "\n".join(["name,elo", *(f"p{number},{900 + number}" for number in range(201))])
    assert "mean rating is 1000" in run_seed(content, *ELO_OPTIONS, exit_code=1).stderr
    assert run_seed(content, *ELO_OPTIONS, "--centre=1000").seeds[100]["rating"] == 1500


@pytest.mark.parametrize("system_name", ["elo", "glicko"])
def test_team_size_option_is_required_if_the_scale_depends_on_it(system_name):
    output = run_seed("player,rating,sigma\nann,30,2", "--from", system_name, exit_code=2)
    assert not output.seeds
    assert "--team-size" in output.stderr


def test_time_option_is_required_without_last_played_and_selects_the_games_that_count():
    content, games = "player,mu,sigma\nann,30,2", [make_game("ann", "bo", day=0)]
    result = run_hnstream("seed", "-", "--from=trueskill", input=content, exit_code=1)
    assert not result.stdout
    assert "--time before" in result.stderr
    for time, expected_game_count in {"2026-01-04T12:00Z": 0, "2020-01-01": 1, "before": 1}.items():
        seeds = run_seed(content, "--from=trueskill", "--time", time).seeds
        assert make_rater(seeds + games).rating("ann").games == expected_game_count
    invalid_time_output = run_seed(content, "--from=trueskill", "--time=soon", exit_code=1)
    assert "--time takes" in invalid_time_output.stderr


def test_json_and_decimal_comma_csv_produce_the_same_seeds_and_invalid_rows_are_reported():
    json_content = '{"id": 7, "mu": 28.25, "sigma": 2.5, "last_played": "2026-03-14"}\n'
    csv_content = "ID;Mu;Sigma;Last played\n7;28,25;2,5;14.03.2026\n8;;1;\n7;1;1;\nTotal;29,25;4,5;"
    output = run_seed(csv_content, "--from=trueskill", exit_code=1)
    assert output.seeds == run_seed(json_content, "--from=trueskill").seeds != []
    assert ":3: the row is missing" in output.stderr
    assert ":4: duplicate player: already rated on line 2" in output.stderr
    assert ":5: the last row appears to be a summary" in output.stderr
