"""The HTTP API of a daemon that runs without Kafka and Redis."""

import json
import time
from datetime import datetime
from urllib.parse import quote

import jsonschema
import msgspec
import pytest
from openapi_spec_validator import validate

from harness.cli import run_hnstream
from harness.daemon import DaemonFactory
from harness.games import make_game
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_mixed_games, make_rater


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with DaemonFactory(tmp_path_factory.mktemp("http")) as daemons:
        yield daemons.start(*FIXED_OPTIONS)


@pytest.fixture
def daemon(shared_daemon, topic):
    """The shared daemon, addressing a pool that is unique to the test."""
    shared_daemon.pool = topic
    return shared_daemon


def test_body_may_be_single_message_array_or_json_lines(daemon):
    games = [make_game("a", "b") for _ in range(5)]
    assert daemon.post_messages(json.dumps(games[0], indent=2).encode())["accepted"] == 1
    assert daemon.post_messages(games[:3]) == {"accepted": 2, "duplicates": 1, "rejected": []}
    assert daemon.post_messages("\r\n".join(map(json.dumps, games[3:])).encode())["accepted"] == 2
    status = daemon.get_status()
    assert (status["games"], status["players"]) == (5, 2)


def test_reject_index_spans_batches_and_fully_rejected_body_returns_422(daemon):
    valid_games = [make_game("a", "b") for _ in range(2_500)]
    receipt = daemon.post_messages([*valid_games, make_game("a", "a", id="invalid")])
    assert receipt["accepted"] == 2_500
    assert [reject["index"] for reject in receipt["rejected"]] == [2_500]
    assert "game 'invalid': a player appears twice" in receipt["rejected"][0]["reason"]
    status, receipt = daemon.request("games", b"nonsense\n{}")
    assert (status, receipt["accepted"], len(receipt["rejected"])) == (422, 0, 2)


def test_rating_is_readable_immediately_after_game_is_accepted(daemon):
    player = "é {a}:b&c=<i>\"'\x00"
    game = make_game({"players": [player]}, {"players": [7]})
    daemon.post_messages(game)
    ratings = daemon.get(f"ratings?player={quote(player)}&player=7&player=new")["ratings"]
    assert ratings[player]["rating"] > ratings["new"]["rating"] == 1500 > ratings["7"]["rating"]
    assert (ratings[player]["last_game"]["id"], ratings["new"]["games"]) == (game["id"], 0)
    last_played = datetime.fromisoformat(ratings["7"]["last_played"]).timestamp()
    assert last_played == pytest.approx(time.time(), abs=60)


def test_predict_balance_and_leaderboard_match_rater(daemon):
    games = make_mixed_games(2)
    daemon.post_messages(games)
    daemon.wait_until_converged(len(games))
    rater = make_rater(games)

    predict_request = {"teams": [["p1", "p2"], ["p3"]], "mode": "ctf", "sides": ["red", "blue"]}
    expected = msgspec.to_builtins(rater.predict(**predict_request))
    actual = daemon.post("predict", predict_request)
    assert actual["strength"] == pytest.approx(expected["strength"], abs=0.05)

    lobby = {"players": [f"p{number}" for number in range(8)], "parties": [["p1", "p2"]]}
    assert daemon.post("balance", lobby)["teams"] == rater.balance(**lobby).teams

    entries = daemon.get("leaderboard?limit=2&offset=1")["places"]
    assert [(entry["rank"], entry["player"]) for entry in entries] == [
        (entry.rank, entry.player) for entry in rater.leaderboard(2, 1)
    ]


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_error"),
    [
        ("/v1/pools/unknown", None, 404, "no pool named 'unknown'"),
        ("/v1/pools/..%2Fup/games", [], 400, "a pool's name is"),
        ("/v1/pools/games/games", b"[{},", 400, "array is malformed"),
        ("/v1/pools/games/ratings", None, 400, "name one or more players"),
        ("/v1/pools/games/predict", {"teams": [["a"]]}, 400, "two or more teams"),
        ("/v1/pools/games/predict", {"team": []}, 400, "unknown field `team`"),
        ("/v1/pools/games/balance", {"players": ["a"]}, 400, "cannot make 2 teams"),
        ("/v1/pools/games/leaderboard?limit=x", None, 400, "limit"),
        ("/v1/pools/games/leaderboard?season=x", None, 404, "no leaderboard for a season"),
    ],
)
def test_invalid_request_returns_status_and_error_message(
    daemon, path, body, expected_status, expected_error
):
    response = daemon.request(path, body)
    assert response.status == expected_status
    assert expected_error in response.body["error"]


def test_accepted_game_is_durable_and_deduplicated_after_sigkill(daemons):
    daemon = daemons.start()
    game = make_game("a", "b")
    assert [daemon.post_messages(game)["duplicates"] for _ in range(2)] == [0, 1]
    daemon.stop()
    assert daemon.start().post_messages(game)["duplicates"] == 1
    status, receipt = daemon.request("games", make_game("b", "a", id=game["id"]))
    assert status == 422
    assert "was accepted with different content" in receipt["rejected"][0]["reason"]
    assert daemon.get("ratings?player=a")["ratings"]["a"]["games"] == 1


def test_game_report_distinguishes_rated_rejected_voided_and_unseen(daemon):
    rated_game = make_game("a", "b", id="a/b c", time="2024-01-01T10:00:00Z", mode="ctf")
    daemon.post_messages(
        [
            rated_game,
            make_game("b", "a", id="a/b c"),
            make_game("a", "a", id="invalid"),
            make_game("a", "b", id="voided"),
            {"op": "void", "id": "voided", "reason": "crash"},
        ]
    )
    game_ids = ["a/b c", "invalid", "voided", "unknown"]
    reports = [daemon.get(f"games/{quote(game_id, safe='')}") for game_id in game_ids]
    assert [report["status"] for report in reports] == ["rated", "rejected", "voided", "unseen"]
    rated_report, rejected_report, voided_report, _ = reports
    assert (rated_report["game"], rated_report["rejects"][0]["kind"]) == (rated_game, "conflict")
    assert rejected_report["reason"].startswith("a player appears twice")
    assert voided_report["reason"] == "crash"


def test_player_report_accounts_for_rating_changes(daemon):
    win_probabilities, rating_deltas = [], []
    for index in range(40):
        day = index * 20
        daemon.post_messages(make_game("b", "c", day=day))
        daemon.wait_until_converged(2 * index + 1)
        win_probabilities.append(daemon.post("predict", {"teams": [["a"], ["b"]]})["win"][0])
        daemon.post_messages(make_game("a", "b", day=day, ranks=[1, 2] if index > 20 else [2, 1]))
        rating_deltas.append(daemon.get("ratings?player=a")["ratings"]["a"]["last_game"]["change"])
    daemon.wait_until_converged(80)

    report = daemon.get("players/a")
    games, curve = report["games"][::-1], report["curve"]
    assert [game["chance"] for game in games] == pytest.approx(win_probabilities, abs=1e-4)
    assert [game["change"] for game in games] == rating_deltas
    total_delta = sum(game["change"] + game["later"] for game in games)
    assert 1500 + total_delta == pytest.approx(report["rating"]["rating"], abs=5)
    assert any(abs(game["later"]) > 0.5 for game in games)
    assert curve[-1]["rating"] == report["rating"]["rating"] > curve[0]["rating"] + 30
    assert [point["time"] for point in curve] == sorted(point["time"] for point in curve)
    assert all(20 < point["sigma"] < 125 for point in curve)
    assert report["rank"] == daemon.get("leaderboard?search=A")["places"][0]["rank"]
    assert daemon.get("players/nobody")["games"] == []


def test_openapi_document_is_valid_and_matches_responses(daemon):
    daemon.post_messages([*make_mixed_games(1), {}])
    document = daemon.get("/openapi.json")
    validate(document)
    del document["paths"]["/v1/pools/{pool}/replay"]  # It needs a pool with a topic.
    query_strings = {"ratings": "?player=p1", "compare": "?one=p1&other=p2"}
    request_bodies = {
        "predict": {"teams": [[1], [2]]},
        "balance": {"players": [1, 2]},
        "void-preview": {"player": "p1"},
        "games": make_mixed_games(2),
    }
    checked_count = 0
    for path_template, operations in document["paths"].items():
        [operation] = (operations[method] for method in operations.keys() - {"delete"})
        if content := operation["responses"]["200"].get("content"):
            resource_id = "p1" if "players" in path_template else "m1-1"
            path = path_template.format(pool=daemon.pool, id=resource_id)
            last_segment = path_template.rpartition("/")[2]
            if last_segment in request_bodies:
                response_body = daemon.post(path, request_bodies[last_segment])
            else:
                response_body = daemon.get(path + query_strings.get(last_segment, ""))
            schema = content["application/json"]["schema"] | {"components": document["components"]}
            jsonschema.validate(response_body, schema)
            checked_count += 1
    assert checked_count == 14


def test_status_command_prints_table_and_log_is_json_lines(daemon):
    daemon.post_messages([make_game("a", "b"), make_game("a", "a", id="invalid")])
    lines = run_hnstream("status", "--url", daemon.url, "--pool", daemon.pool).stdout.splitlines()
    assert lines[2].split() == ["players", "2"]
    assert "a player appears twice" in lines[-1]
    log_records = [json.loads(line) for line in daemon.read_log().splitlines()]
    levels = [record["level"] for record in log_records if record.get("pool") == daemon.pool]
    assert levels == ["info", "warning"]
