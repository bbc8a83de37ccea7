"""The commands, run as subprocesses."""

import csv
import gzip
import io
import json
import math
import socket
import subprocess
import sys
import tomllib

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games, write_json_lines
from hnstream import Rater
from tests.support.factories import make_mixed_games
from tests.support.ratings import assert_same_ratings

LIST_IMPORTS_OF_HELP = """
import contextlib, runpy, sys
sys.argv = ["hnstream", "--help"]
with contextlib.suppress(SystemExit):
    runpy.run_module("hnstream", run_name="__main__")
print(*sys.modules, file=sys.stderr)
"""


@pytest.fixture
def games_file(tmp_path):
    games = simulate_games(40, 600, team_size=2) + make_mixed_games(1)
    return write_json_lines(tmp_path / "games.jsonl", games)


@pytest.fixture
def reserved_address():
    """The address of a socket that the test owns, and that refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("model", ["live", "paper"])
def test_rate_prints_the_ratings_of_rater_in_descending_order(games_file, model):
    result = run_hnstream("rate", games_file, "--format=jsonl", "--model", model)
    rows = parse_json_lines(result.stdout)
    rater = Rater(model)
    rater.add(parse_json_lines(games_file.read_text()))
    rater.solve()
    expected = [(player, rating.rating, rating.sigma) for player, rating in rater.ratings().items()]
    assert [(row["player"], row["rating"], row["sigma"]) for row in rows] == expected
    assert ("skill" in rows[0]) == (model == "paper")


def test_rate_reads_gzip_and_standard_input(games_file, tmp_path):
    compressed_file = tmp_path / "games.gz"
    compressed_file.write_bytes(gzip.compress(games_file.read_bytes()))
    table = run_hnstream("rate", games_file).stdout
    assert table.split()[:4] == ["player", "rating", "sigma", "games"]
    assert run_hnstream("rate", compressed_file).stdout == table
    assert run_hnstream("rate", "-", input=games_file.read_text()).stdout == table


def test_rate_reports_an_invalid_line_and_rates_the_valid_lines(tmp_path):
    games = [make_game("a", "b"), make_game("a", "a", id="invalid"), make_game("a", "c")]
    path = write_json_lines(tmp_path / "games.jsonl", games)
    result = run_hnstream("rate", path, "--format=jsonl", exit_code=1)
    assert f"{path}:2: game 'invalid': a player appears twice" in result.stderr
    assert parse_json_lines(result.stdout)[0]["games"] == 2


def test_rate_escapes_spreadsheet_formulas_and_terminal_controls_in_ids(tmp_path):
    player_ids = ["=1+1", "@x", "-1+2", 'a,"b"', "\x1b[31m", "-7", "名前"]
    game = make_game(*({"players": [player_id]} for player_id in player_ids))
    path = write_json_lines(tmp_path / "games.jsonl", [game])
    rows = csv.DictReader(io.StringIO(run_hnstream("rate", path, "--format=csv").stdout))
    assert [row["player"] for row in rows] == ["'=1+1", "'@x", "'-1+2", *player_ids[3:]]
    assert "\\x1b[31m" in run_hnstream("rate", path).stdout


def test_evaluate_prints_a_report_and_writes_predictions_and_a_plot(games_file, tmp_path):
    predictions_file, plot_file = tmp_path / "predictions.jsonl", tmp_path / "curves.png"
    options = "--json", "--predictions", predictions_file, "--plot", plot_file, "--compare"
    report = json.loads(run_hnstream("evaluate", games_file, *options).stdout)
    games = parse_json_lines(games_file.read_text())
    assert report["games"] == len(games)
    assert report["modes"].keys() == {"ctf", "koth"}
    assert 0 < report["newcomers"]["games"] < len(games)
    assert report["systems"].keys() == {"hnstream", "Elo", "TrueSkill", "OpenSkill"}
    assert report["baseline"] is None
    predictions = parse_json_lines(predictions_file.read_text())
    for game, prediction in zip(games, predictions, strict=True):
        assert prediction["id"] == str(game["id"])
        assert len(prediction["win"]) == len(prediction["strength"]) == len(game["teams"])
        assert sum(prediction["win"]) + prediction["draw"] == pytest.approx(1, abs=1e-12)
    assert plot_file.read_bytes().startswith(b"\x89PNG")
    assert f"{report['log_loss']:.4f}" in run_hnstream("evaluate", games_file).stdout


def test_evaluate_json_reports_the_comparison_with_baseline_win(tmp_path):
    games = [game | {"baseline_win": [0.5, 0.5]} for game in simulate_games(40, 600, team_size=1)]
    path = write_json_lines(tmp_path / "games.jsonl", games)
    report = json.loads(run_hnstream("evaluate", path, "--json").stdout)
    baseline = report["baseline"]
    assert 0 < baseline.pop("margin") < baseline["gain"]
    assert baseline == pytest.approx(
        {
            "games": sum(game["teams"][0]["rank"] != game["teams"][1]["rank"] for game in games),
            "log_loss": report["log_loss"],
            "baseline_log_loss": math.log(2),
            "accuracy": report["accuracy"],
            "baseline_accuracy": 0.5,
            "gain": math.log(2) - report["log_loss"],
            "better": "hnstream",
        },
        abs=1e-6,
    )


def test_tune_output_is_a_config_file_that_fixes_the_settings(tmp_path):
    games_file = write_json_lines(tmp_path / "games.jsonl", simulate_games(200, 4_000, team_size=1))
    tune_output = run_hnstream("tune", games_file).stdout
    tuned_settings = tomllib.loads(tune_output)
    assert tuned_settings != Rater().settings
    config_file = tmp_path / "tuned.toml"
    config_file.write_text('data-dir = "an option of another command"\n' + tune_output)
    result = run_hnstream("evaluate", games_file, "--json", "--config", config_file)
    assert json.loads(result.stdout)["settings"] == tuned_settings


def test_simulate_writes_games_and_true_skills(tmp_path):
    skills_file = tmp_path / "skills.jsonl"
    options = "--players=30", "--games=50", "--seed=4", "--truth", skills_file
    games = parse_json_lines(run_hnstream("simulate", *options).stdout)
    assert games == simulate_games(30, 50, seed=4)
    assert len(parse_json_lines(skills_file.read_text())) == 30


def test_send_delivers_to_a_daemon_and_is_idempotent(daemons, games_file):
    daemon = daemons.start("--model=paper")
    assert "accepted 660 messages" in run_hnstream("send", games_file, "--url", daemon.url).stdout
    pool_url = f"{daemon.url}/v1/pools/games/games"
    assert "ignored 660 duplicates" in run_hnstream("send", games_file, "--url", pool_url).stdout
    daemon.wait_until_converged(660)
    offline_result = run_hnstream("rate", games_file, "--model=paper", "--format=jsonl")
    expected = {row["player"]: row for row in parse_json_lines(offline_result.stdout)}
    response = daemon.get("ratings?" + "&".join(f"player={player}" for player in expected))
    assert_same_ratings(response["ratings"], expected, tolerance=0.01)


def test_demo_exits_after_its_duration_and_prints_the_correlation_with_true_skills():
    output = run_hnstream("demo", "--seconds=3", "--players=100", "--listen=127.0.0.1:0").stdout
    assert float(output.split("true skills:")[1].split()[0]) > 0.3


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["serve", "--listen=0.0.0.0:0"], "set --read-token, --write-token or both"),
        (["serve", "--listen=8400x"], "HOST:PORT"),
        (["serve", "--topic=t"], "--topic needs --kafka"),
        (["serve", "--kafka=missing port"], "--kafka takes HOST:PORT"),
        (["serve", "--kafka={address}", "--topic=a=../b"], "a name is up to 200"),
        (["serve", "--start=soon"], "--start takes"),
        (["serve", "--redis={address}"], "--redis must be a URL"),
        (["serve", "--margin=5"], "`margin` must be from 0 to 2"),
        (["serve", "--config=typo.toml"], "`sprad` is not an option"),
        (["simulate", "--players=4", "--team-size=5"], "need 10 players"),
        (["evaluate", "-"], "no games"),
    ],
)
def test_invalid_argument_exits_with_a_one_line_error(
    arguments, expected_error, reserved_address, tmp_path
):
    (tmp_path / "typo.toml").write_text("sprad = 1")
    arguments = [argument.format(address=reserved_address) for argument in arguments]
    [error_line] = run_hnstream(*arguments, exit_code=1, cwd=tmp_path, input="").stderr.splitlines()
    assert expected_error in error_line


def test_help_imports_neither_numpy_nor_numba_nor_aiohttp():
    command = [sys.executable, "-c", LIST_IMPORTS_OF_HELP]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = set(result.stderr.split())
    assert "Commands:" in result.stdout
    assert "hnstream.cli" in imported_modules
    assert not imported_modules & {"numpy", "numba", "aiohttp"}
