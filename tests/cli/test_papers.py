"""The commands that implement the methods of the hypernode-graph and hb-graph papers."""

import json

import numpy as np
import pytest

from harness.cli import run_hnstream
from harness.games import simulate_games, write_json_lines
from tests.support.factories import make_mixed_games


@pytest.fixture
def doubles_file(tmp_path):
    return write_json_lines(tmp_path / "games.jsonl", simulate_games(30, 200, team_size=2))


def read_json_output(*arguments):
    """Run `hnstream` with `arguments`, and decode each line of its standard output."""
    return list(map(json.loads, run_hnstream(*arguments).stdout.splitlines()))


def read_ratings(games_file, model):
    rows = read_json_output("rate", games_file, "--format=jsonl", "--model", model)
    return {row["player"]: row["rating"] for row in rows}


def test_svr_ratings_are_sorted_and_on_the_scale_of_the_paper_model(doubles_file):
    svr_ratings = read_ratings(doubles_file, "svr")
    paper_ratings = read_ratings(doubles_file, "paper")
    svr_values = list(svr_ratings.values())
    assert svr_values == sorted(svr_values, reverse=True)
    slope, _ = np.polyfit([paper_ratings[player] for player in svr_ratings], svr_values, 1)
    # SVR underestimates each outcome by its epsilon of 0.1.
    assert slope == pytest.approx(0.8, abs=0.01)


def test_paper_protocol_reports_and_plots_error_rates(doubles_file, tmp_path):
    plot_file = tmp_path / "errors.png"
    options = "--protocol=paper", "--model=svr", "--json", "--plot", plot_file
    [report] = read_json_output("evaluate", doubles_file, *options)
    assert len(report["shares"]) == 9
    assert list(report["shares"][0]["errors"]) == ["H-SVR", "Elo duelling", "TrueSkill"]
    assert plot_file.read_bytes().startswith(b"\x89PNG")


def test_evaluating_svr_requires_the_paper_protocol(doubles_file):
    result = run_hnstream("evaluate", doubles_file, "--model=svr", exit_code=2)
    assert "needs --protocol paper" in result.stderr


def test_paper_protocol_rejects_games_of_more_than_two_teams(tmp_path):
    games_file = write_json_lines(tmp_path / "games.jsonl", make_mixed_games(1))
    result = run_hnstream("evaluate", games_file, "--protocol=paper", exit_code=1)
    assert "games have more" in result.stderr


def test_central_prints_a_ranking_for_the_pool_and_for_each_mode(tmp_path):
    games_file = write_json_lines(tmp_path / "games.jsonl", make_mixed_games(1))
    rankings = read_json_output("central", games_file, "--by=mode", "--top=3", "--json")
    assert {ranking["name"] for ranking in rankings} == {None, "ctf", "koth"}
    assert all(len(ranking["players"]) == len(ranking["games"]) == 3 for ranking in rankings)
    assert "In the mode ctf" in run_hnstream("central", games_file, "--by=mode").stdout
