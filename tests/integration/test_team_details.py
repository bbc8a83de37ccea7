"""Statistics, roles and bots through whole daemons."""

import asyncio
import json
import shutil
import signal

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, make_team, write_json_lines
from harness.kafka_client import produce_messages
from harness.redis_client import read_published_ratings
from harness.settings import FIXED_OPTIONS
from hnstream.client import AsyncRatings, Ratings
from hnstream.messages import limits
from tests.support.factories import make_rater
from tests.support.paths import MINIMAL_JOURNAL_DIRECTORY
from tests.support.ratings import assert_same_ratings
from tests.support.team_details import make_detailed_games, make_predict_arguments

GAMES = make_detailed_games(400)


def export_lines(daemon, path):
    return [json.loads(line) for line in daemon.get(f"export/{path}").splitlines()]


def read_last_games(redis, pool):
    return {id_: rating["last_game"] for id_, rating in read_published_ratings(redis, pool).items()}


def test_fields_reach_every_reader_and_survive_restart_and_restore(
    daemons, kafka, redis, topic, tmp_path
):
    produce_messages(kafka, topic, GAMES[:300], partition=0)
    daemon = daemons.start(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    remote_options = "--url", daemon.url, "--pool", topic
    daemon.wait_until_converged(300)
    daemon.post_messages(GAMES[300:])
    weights = daemon.wait_until_converged(400)["statistic_weights"]
    assert_same_ratings(read_published_ratings(redis, topic), make_rater(GAMES), 0.1)
    assert weights.keys() == {"kills", "deaths", "assists", "accuracy"}
    assert weights["kills"] == daemon.get_metric("statistic_weight", statistic="kills") > 5
    assert f"deaths {weights['deaths']:.1f}" in run_hnstream("status", *remote_options).stdout

    assert export_lines(daemon, "games") == export_lines(daemon, "all") == GAMES
    bot_game = next(game for game in GAMES if len(game["teams"]) > 2)
    report = daemon.get(f"games/{bot_game['id']}")
    assert report["game"] == bot_game
    assert report["results"][0]["teams"][-1]["players"] == []
    own_games = [game for game in GAMES if '"p1"' in json.dumps(game)]
    lines = export_lines(daemon, "player?player=p1")
    assert [line["game"] for line in lines if line["kind"] == "game"] == own_games

    last_games, report = read_last_games(redis, topic), daemon.get("players/p1")
    assert len(report["games"]) == len(own_games)
    for field in "change", "stats_change":
        exact = report["rating"]["last_game"][field]
        assert last_games["p1"][field] == round(exact, 2) != 0
        assert report["games"][0][field] == exact
    assert Ratings(redis.url, topic).rating("p1").last_game.stats_change == round(exact, 2)

    run_hnstream("backup", tmp_path / "backup", "--data-dir", daemon.data_directory)
    daemon.stop(signal.SIGKILL)
    assert daemon.start().wait_until_converged(400)["statistic_weights"] == pytest.approx(weights)
    assert read_last_games(redis, topic) == last_games
    daemon.stop()
    shutil.rmtree(daemon.data_directory)
    run_hnstream("restore", tmp_path / "backup", "--data-dir", daemon.data_directory)
    assert daemon.start().wait_until_converged(400)["statistic_weights"] == pytest.approx(weights)
    assert read_last_games(redis, topic) == last_games

    corrected = GAMES[0] | {"teams": bot_game["teams"]}
    run_hnstream("correct", write_json_lines(tmp_path / "fix.jsonl", [corrected]), *remote_options)
    assert export_lines(daemon, "games")[-1] == corrected | {"revision": 1}
    daemon.post_messages({"op": "erase", "player": "p1"})
    daemon.wait_until_converged(400)
    assert '"p1"' not in daemon.get("export/all")
    expected = make_rater([corrected, *GAMES[1:], {"op": "erase", "player": "p1"}])
    assert_same_ratings(read_published_ratings(redis, topic), expected, 0.1)
    assert daemon.post_messages(GAMES)["duplicates"] == len(GAMES)


def test_every_interface_predicts_as_the_daemon_does(daemons, redis):
    daemon = daemons.start(*FIXED_OPTIONS, redis=redis)
    daemon.post_messages(GAMES)
    daemon.wait_until_converged(400)
    game = next(game for game in GAMES if len(game["teams"]) > 2)
    arguments = make_predict_arguments(game)

    async def predict_asynchronously():
        client = AsyncRatings(redis.url)
        async with client.redis:
            return await client.predict(**arguments)

    predictions = Ratings(redis.url).predict(**arguments), asyncio.run(predict_asynchronously())
    wins = [daemon.post("predict", arguments)["win"], *(p.win for p in predictions)]
    daemon.post_messages(game | {"id": "again", "time": GAMES[-1]["time"]})
    [result] = daemon.get("games/again")["results"]
    assert wins == [pytest.approx([team["win"] for team in result["teams"]], abs=5e-4)] * 3

    for bots, message in ([[], ["x"] * 50_001], "at most 50,000"), ([["x"], []], "or a bot"):
        status, body = daemon.request("predict", {"teams": [["a"], []], "bots": bots})
        assert status == 400
        assert message in body["error"]


def test_unusable_fields_are_counted_and_never_reject_a_game(daemons):
    daemon = daemons.create()
    daemon.data_directory.mkdir(parents=True)
    shutil.copy(MINIMAL_JOURNAL_DIRECTORY / "games.journal", daemon.data_directory)
    daemon.start()
    old_games = export_lines(daemon, "games")
    for team in (*game["teams"] for game in old_games):
        size = len(team["players"])
        team |= {"stats": {"kills": [1] * size}, "roles": ["tank"] * size, "bots": ["easy"]}
    assert daemon.post_messages(old_games)["duplicates"] == len(old_games) > 0
    assert daemon.get_metric("ignored_fields_total", field="stats") == 0

    long_label, odd_label = "x" * (limits.MAX_LABEL_LENGTH + 1), 'a"\\\n\x1b[0m'
    invalid_values = {
        "stats": [7, {"kills": 7}, {"kills": [1, 2]}, {"kills": ["7"]}, {long_label: [1]}],
        "roles": ["tank", ["tank", "tank"], [{}], [long_label]],
        "bots": [2, [None], [long_label]],
    }
    games = [
        make_game(make_team("a", **{field: value}), "b", day=0)
        for field, values in invalid_values.items()
        for value in values
    ]
    assert daemon.post_messages(games)["accepted"] == len(games)
    assert daemon.post_messages(games)["duplicates"] == len(games)
    exported_teams = [game["teams"][0] for game in export_lines(daemon, "games")[len(old_games) :]]
    assert exported_teams == [{"players": ["a"], "rank": 1}] * len(games)
    daemon.post_messages(make_game(make_team("a", stats={odd_label: [1]}), "b"))
    counts = daemon.get_status()["ignored_fields"]
    for field, values in invalid_values.items():
        assert (
            counts[field] == daemon.get_metric("ignored_fields_total", field=field) == len(values)
        )
    assert daemon.get_metric("statistic_weight", statistic=odd_label) == 0
    output = run_hnstream("status", "--url", daemon.url).stdout
    assert "stats 5, roles 4, bots 3" in output
    assert r'a"\\n\x1b[0m +0.0' in output


def test_group_member_with_an_empty_disk_recovers_the_fields(daemons, real_kafka, redis, topic):
    """The last game's values span several Kafka records."""
    labels = [f"s{number}" for number in range(limits.MAX_STATISTICS - 4)]
    lineups = ([f"{side}{number}" for number in range(3_000)] for side in "ab")
    teams = [{"players": ids, "stats": dict.fromkeys(labels, [1] * len(ids))} for ids in lineups]
    games = [*GAMES, make_game(*teams, time=GAMES[-1]["time"])]
    produce_messages(real_kafka, topic, GAMES, partition=0)
    daemon = daemons.start(
        *FIXED_OPTIONS, f"--group={topic}", kafka=real_kafka, topic=topic, redis=redis
    )
    daemon.wait_until_converged(400)
    daemon.post_messages(games[-1])
    weights = daemon.wait_until_converged(401)["statistic_weights"]
    expected = read_published_ratings(redis, topic)
    daemon.stop()
    shutil.rmtree(daemon.data_directory)
    assert daemon.start().wait_until_converged(401)["statistic_weights"] == pytest.approx(weights)
    assert export_lines(daemon, "games") == games
    assert_same_ratings(read_published_ratings(redis, topic), expected, 0.05)
