"""Points and tiers in the commands that need no daemon, run in the test's own process."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from harness.games import make_game, simulate_games, write_json_lines
from hnstream import Rater
from hnstream.cli import main
from hnstream.rating.options import PoolOptions
from hnstream.storage.journal import Journal
from hnstream.storage.pool_store import PoolStore

GAMES = [*simulate_games(20, 100, team_size=2), make_game("newcomer", "0")]


def run_command(*arguments, exit_code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture
def games_file(tmp_path):
    return write_json_lines(tmp_path / "games.jsonl", GAMES)


def test_rate_prints_the_points_and_tiers_of_rater_and_seed_imports_them(games_file, tmp_path):
    tiers = {"Silver II": 1480, "+gold": 1540}
    rater = Rater(placement_games=2, tiers=tiers)
    rater.add(GAMES)
    expected = {id_: (rating.points, rating.tier) for id_, rating in rater.ratings().items()}
    assert {tier for _, tier in expected.values()} == {None, *tiers}
    arguments = "rate", games_file, "--placement-games=2", "--tier=+gold=1540, Silver II=1480"

    lines = run_command(*arguments, "--format=jsonl", "--leaderboard-by=points").stdout
    ratings = list(map(json.loads, lines.splitlines()))
    assert {row["player"]: (row["points"], row["tier"]) for row in ratings} == expected
    *placed_points, last_points = [row["points"] for row in ratings]
    assert (placed_points, last_points) == (sorted(placed_points, reverse=True), None)

    table = run_command(*arguments, "--format=csv").stdout
    assert {row["tier"] for row in csv.DictReader(io.StringIO(table))} == {
        "",
        "Silver II",
        "'+gold",
    }
    for content in table, lines:
        (path := tmp_path / "ratings").write_text(content)
        output = run_command("seed", path, "--from=hnstream").stdout
        seeds = {
            seed["player"]: seed.get("points") for seed in map(json.loads, output.splitlines())
        }
        assert seeds == {id_: points for id_, (points, _) in expected.items()}


def test_seed_keeps_the_scale_of_points_and_rejects_a_fraction(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("player,mu,sigma,Points\nann,30,2,1850\nbo,20,2,12.5\n")
    arguments = "seed", path, "--from=openskill", "--time=before"
    result = run_command(*arguments, exit_code=1)
    assert json.loads(result.stdout)["points"] == 1850
    assert "`points` must be an integer, not 12.5" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tier=gold"], "--tier takes NAME=MIN_POINTS"),
        (["--tier=1600=gold"], "--tier takes NAME=MIN_POINTS"),
        (["--tier=gold=1,600"], "--tier takes NAME=MIN_POINTS"),
        (["--tier=gold=1600.5"], "--tier takes NAME=MIN_POINTS"),
        (["--tier==1600"], "--tier takes NAME=MIN_POINTS"),
        (["--tier=a=1", "--tier=a=2"], "--tier gives the tier 'a' twice"),
        (["--tier=a=1", "--tier=b=1"], "the tiers 'a' and 'b' both start at 1 points"),
        (["--season-reset=nan"], "`season_reset` must be a number from 0 to 1"),
    ],
)
def test_invalid_option_is_reported(games_file, options, message):
    assert message in run_command("rate", games_file, *options, exit_code=1).stderr


def test_rebuild_reads_tiers_from_a_variable_a_file_or_the_journal(tmp_path):
    store = PoolStore(Journal(tmp_path / "games.journal"), PoolOptions())
    store.load_pool()
    store.close()
    arguments = "rebuild", "--data-dir", tmp_path
    expected = "season_reset 0.5, tier {'Gold II': 1600, 'Gold I': 1700}, leaderboard_by points"

    variables = {
        "HNSTREAM_TIER": "Gold II=1600 Gold I=1700",
        "HNSTREAM_SEASON_RESET": "0.5",
        "HNSTREAM_LEADERBOARD_BY": "points",
    }
    assert expected in run_command(*arguments, env=variables).stdout
    assert expected in run_command(*arguments).stdout
    for tiers in '["Gold I=1700", "Gold II=1600"]', '{"Gold I" = 1700, "Gold II" = 1600}':
        config_path = tmp_path / "config.toml"
        config_path.write_text(f'tier = {tiers}\nseason-reset = 0.5\nleaderboard_by = "points"')
        assert expected in run_command(*arguments, "--config", config_path).stdout
