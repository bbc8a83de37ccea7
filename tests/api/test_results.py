"""Stored results over HTTP: long polls, a game's results, and a player's games."""

import http.client
import json
import signal

import pytest

from harness.daemon import DaemonFactory
from harness.games import make_game
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.settings import FIXED_OPTIONS


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with DaemonFactory(tmp_path_factory.mktemp("results")) as daemons:
        yield daemons.start(*FIXED_OPTIONS, "--placement-games=1", "--window=100")


@pytest.fixture
def daemon(shared_daemon, topic):
    """The shared daemon, addressing a new pool with one game."""
    shared_daemon.pool = topic
    shared_daemon.post_messages(make_game("ann", "bo", id="first", day=0))
    return shared_daemon


def start_long_poll(daemon, after):
    """Return a function that waits for the response, for much less time than the poll's `wait`."""
    connection = http.client.HTTPConnection(daemon.address, timeout=60)
    connection.request("GET", f"/v1/pools/{daemon.pool}/results?after={after}&wait=300")
    daemon.get_status()  # The daemon reads its connections in order.

    def read_response():
        with connection.getresponse() as response:
            return response.status, json.load(response)

    return read_response


def list_sequences(body):
    return [result["sequence"] for result in body["results"]]


def test_results_are_paged_in_order_and_a_long_poll_returns_the_next(daemon):
    daemon.post_messages([make_game("ann", "bo") for _ in range(1_100)])
    assert list_sequences(daemon.get("results")) == [*range(1, 101)]
    assert list_sequences(daemon.get("results?after=50&limit=1000&wait=300")) == [*range(51, 1_051)]
    assert daemon.get("results?after=1101&wait=0.01") == {"results": []}
    assert daemon.get("results?after=5000") == {"results": []}

    read_response = start_long_poll(daemon, after=1_101)
    daemon.post_messages({"op": "void", "id": "first"})
    status, body = read_response()
    assert (status, list_sequences(body)) == (200, [1_102])
    assert list_sequences(daemon.get("games/first")) == [1, 1_102]
    assert daemon.get("games/unknown")["results"] == []


@pytest.mark.parametrize("query", ["after=-1", "after=x", "limit=1001", "wait=301", "wait=nan"])
def test_invalid_parameter_is_named(daemon, query):
    status, body = daemon.request(f"results?{query}")
    assert status == 400
    assert f"`$.{query.partition('=')[0]}`" in body["error"]


def test_long_poll_ends_when_its_pool_is_deleted(daemon):
    read_response = start_long_poll(daemon, after=1)
    assert daemon.request("", method="DELETE").status == 200
    assert read_response()[0] == 503


def test_player_report_pages_through_compacted_games_in_their_latest_revisions(daemon):
    games = [make_game("ann", "bo", id=f"g{day}", day=day) for day in range(1, 200)]
    daemon.post_messages(games)
    assert daemon.wait_until_converged(200)["folded"] > 100
    daemon.post_messages(
        [
            {"op": "void", "id": "g199"},
            make_game("cy", "bo", id="g198", day=198, revision=1),
            make_game("bo", "ann", id="g197", day=197, revision=1),
            make_game("bo", "cy", "ann", ranks=[1, 2, 2], id="last", day=200, mode="ctf"),
        ]
    )
    daemon.wait_until_converged(200)

    report = daemon.get("players/ann?limit=1000")
    last, corrected, *others = listed = report["games"]
    assert [game["id"] for game in others] == [*(f"g{day}" for day in range(196, 0, -1)), "first"]
    assert (last["beat"], last["main_points"]) == (0.25, report["rating"]["points"])
    assert last["points"] == report["rating"]["modes"]["ctf"]["points"]
    assert (corrected["beat"], corrected["chance"], corrected["change"]) == (0, None, 0)
    assert corrected["points_change"] < 0
    first_points = others[-1]["points"] - others[-1]["points_change"]
    assert first_points + sum(game["main_points_change"] for game in listed) == last["main_points"]
    assert daemon.get("players/ann?limit=3&offset=150")["games"] == listed[150:153]


def test_forwarded_long_poll_returns_a_result_and_ends_when_either_member_stops(
    daemons, real_kafka, topic
):
    produce_messages(real_kafka, topic, [make_game("ann", "bo")])
    owner, forwarder = (
        daemons.start(f"--group={topic}", name=name, kafka=real_kafka, topic=topic)
        for name in ("owner", "forwarder")
    )
    owner.wait_until_converged(1)
    wait_until(lambda: forwarder.request("").body.get("owner") == owner.url, "forwarding")

    read_response = start_long_poll(forwarder, after=1)
    owner.post_messages(make_game("ann", "bo"))
    assert list_sequences(read_response()[1]) == [2]

    for member in forwarder, owner:
        read_response = start_long_poll(member, after=2)
        member.stop(signal.SIGTERM)
        assert read_response() == (503, {"error": "the daemon is stopping; try again shortly"})
