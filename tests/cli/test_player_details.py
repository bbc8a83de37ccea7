"""Statistics, roles and bots in the commands that read and write files."""

import csv
import json
from operator import itemgetter

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, make_team, write_json_lines

CSV_GAMES = """game,team,player,win,Kills,hero
1,1,ann,W,3,tank
1,2,AI,L,1,
1,2,AI,L,2,
2,1,ann,W,4,tank
2,2,bo,L,,medic
"""


def test_evaluate_reports_weights_and_the_gain_over_no_statistics():
    options = "--players=300", "--games=1500", "--roles", "--bots"
    games = run_hnstream("simulate", *options, "--stats").stdout
    report = json.loads(run_hnstream("evaluate", "-", "--json", input=games).stdout)
    plain_games = run_hnstream("simulate", *options).stdout
    plain = json.loads(run_hnstream("evaluate", "-", "--json", input=plain_games).stdout)

    assert plain["statistics"] is None
    assert report["systems"]["hnstream without statistics"] == plain["second_half"]
    statistics = report["statistics"]
    gain = plain["second_half"]["log_loss"] - report["second_half"]["log_loss"]
    assert statistics["gain"] == pytest.approx(gain)
    assert gain > statistics["margin"] > 0
    assert len(statistics["weights"]) == 8
    assert statistics["weights"]["kills"] > abs(statistics["weights"]["distance"])


def test_evaluate_compares_the_same_games_despite_duplicates_conflicts_and_corrections(tmp_path):
    def make_duel(kill_count, **fields):
        return make_game(make_team("ann", stats={"kills": [kill_count]}), "bo", **fields)

    games = [make_duel(1, id="a"), make_duel(1, id="a"), make_duel(2, id="a")]
    games += [make_duel(3, id="a", revision=1), *map(make_duel, range(6))]
    path = write_json_lines(tmp_path / "games.jsonl", games)
    output = run_hnstream("evaluate", path, exit_code=1).stdout
    assert "hnstream without statistics" in output
    assert "\nkills " in output
    assert "which is not significant" in output


def test_rate_omits_bots_and_reports_a_bot_that_matches_nobody():
    options = "--stat=kills", "--bot=AI", "--bot=Hard", "--format=jsonl"
    result = run_hnstream("rate", "-", *options, input=CSV_GAMES)
    assert [json.loads(line)["player"] for line in result.stdout.splitlines()] == ["ann", "bo"]
    assert "role from `hero`; stat:kills from `Kills`" in result.stderr
    assert "--bot Hard: no player has that id" in result.stderr
    assert "--bot AI" not in result.stderr


def test_stat_option_is_an_error_for_json():
    game = json.dumps(make_game("ann", "bo"))
    result = run_hnstream("rate", "-", "--stat=kills", input=game, exit_code=1)
    assert "--stat and --bot apply only to CSV" in result.stderr


def test_csv_is_sent_corrected_and_exported(daemons):
    daemon = daemons.start()
    options = "--stat=kills", "--bot=AI", "--url", daemon.url
    run_hnstream("send", "-", *options, input=CSV_GAMES)
    run_hnstream("correct", "-", *options, input=CSV_GAMES.replace("W,4,", "W,40,"))
    exported = run_hnstream("export", "games", "--format=csv", "--url", daemon.url).stdout
    columns = itemgetter("player", "bot_label", "role", "stat:kills")
    assert list(map(columns, csv.DictReader(exported.splitlines()))) == [
        ("ann", "", "tank", "3"),
        ("", "AI", "", ""),
        ("", "AI", "", ""),
        ("ann", "", "tank", "40"),
        ("bo", "", "medic", ""),
    ]
