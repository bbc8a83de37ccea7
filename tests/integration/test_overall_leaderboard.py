"""The overall leaderboard and player comparison, through the library, HTTP, Redis and the CLI."""

import itertools
import json

import pytest

from harness.cli import run_hnstream
from harness.games import make_game
from harness.polling import wait_until
from harness.redis_client import connect_redis
from harness.settings import FIXED_OPTIONS
from hnstream.client import Ratings
from tests.support.factories import make_rater

OVERALL_KEY = "hn:{games}:overall"


def make_round_robin(mode, ranked_players):
    """Return 8 games per pair of `ranked_players`, each won by the player who is listed first."""
    pairs = list(itertools.combinations(ranked_players.split(), 2))
    return [make_game(*pair, mode=mode, day=0) for pair in pairs * 8]


GAMES = make_round_robin("ctf", "ann bo cy di") + make_round_robin("koth", "bo ann ed cy")


def get_players(entries):
    return [entry.player for entry in entries]


def test_mode_weights_determine_overall_order():
    rater = make_rater(GAMES)
    assert get_players(rater.overall(2, weights={"ctf": 2})) == ["ann", "bo"]
    assert get_players(rater.overall(2, weights={"koth": 2})) == ["bo", "ann"]
    ctf_players = get_players(rater.leaderboard(mode="ctf"))
    assert get_players(rater.overall(weights={"koth": 0})) == ctf_players
    first, second, *remaining = rater.overall()
    assert first.score == second.score
    assert get_players(remaining) == ["ed", "cy", "di"]


def test_overall_leaderboard_is_empty_without_modes_or_eligible_players():
    assert make_rater(make_round_robin(None, "a b c")).overall() == []
    assert make_rater([make_game("a", "b", mode="ctf")]).overall() == []


def test_overall_leaderboard_is_republished_after_key_loss_ban_and_erasure(
    daemons, redis, tmp_path
):
    config_path = tmp_path / "weights.toml"
    config_path.write_text('mode_weight = ["koth=2", "a=b=0"]')
    daemon = daemons.start(*FIXED_OPTIONS, "--config", config_path, redis=redis)
    client = connect_redis(redis)

    def assert_overall_order(expected):
        wait_until(
            lambda: client.zrevrange(OVERALL_KEY, 0, -1) == expected,
            f"{expected} at {OVERALL_KEY}",
            timeout=30,
        )
        entries = daemon.get("leaderboard?overall=true")["places"]
        assert [entry["player"] for entry in entries] == expected
        assert get_players(Ratings(redis.url).overall(2, 1)) == expected[1:3]

    daemon.post_messages(GAMES)
    assert_overall_order(["bo", "ann", "ed", "cy", "di"])
    client.delete(OVERALL_KEY)
    assert_overall_order(["bo", "ann", "ed", "cy", "di"])
    daemon.post_messages([{"op": "ban", "player": "bo"}, {"op": "erase", "player": "ed"}])
    assert_overall_order(["ann", "cy", "di"])


def test_compare_command_matches_rater_and_reports_errors(daemons):
    daemon = daemons.start(*FIXED_OPTIONS)
    games = [*GAMES, make_game("far/&", "away", day=0)]
    daemon.post_messages(games)
    daemon.wait_until_converged(len(games))

    def run_compare(*arguments, exit_code=0):
        return run_hnstream("compare", *arguments, f"--url={daemon.url}", exit_code=exit_code)

    expected = make_rater(games).compare("bo", "cy", "koth")
    actual = json.loads(run_compare("bo", "cy", "--mode=koth", "--json").stdout)
    assert (actual["points"], actual["sigma"]) == pytest.approx(
        (expected.points, expected.sigma), rel=1e-3
    )
    assert "opponents 16 times" in run_compare("ann", "bo").stdout
    assert "No chain of games" in run_compare("ann", "far/&").stdout
    assert "'zed' has no rating" in run_compare("ann", "zed", exit_code=1).stderr
    assert daemon.request("compare?one=ann").status == 400


@pytest.mark.parametrize("mode_weight", ["ctf", "ctf=-1", "ctf=nan"])
def test_invalid_mode_weight_is_rejected(mode_weight, tmp_path):
    result = run_hnstream("serve", "--mode-weight", mode_weight, exit_code=1, cwd=tmp_path)
    assert result.stderr.startswith("Error: --mode-weight takes MODE=WEIGHT")
