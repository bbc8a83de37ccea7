"""Requests that are large, malformed or past a limit, sent to one shared daemon."""

import gzip
import json
import socket
import uuid
import zlib
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import pytest

from harness.daemon import DaemonFactory
from harness.games import make_game
from harness.kafka_client import produce_messages
from harness.memory import measure_memory_growth
from harness.polling import wait_until
from harness.settings import FIXED_OPTIONS

MEBIBYTE = 2**20
TOKEN = "secret-token"


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with DaemonFactory(tmp_path_factory.mktemp("limits")) as daemons:
        daemon = daemons.start(*FIXED_OPTIONS, "--write-token", TOKEN)
        daemon.headers["Authorization"] = f"Bearer {TOKEN}"
        yield daemon


@pytest.fixture
def daemon(shared_daemon, topic):
    """The shared daemon, addressing a new pool with one game."""
    shared_daemon.pool = topic
    shared_daemon.post_messages(make_game("a", "b"))
    return shared_daemon


def send_raw_request(daemon, request):
    """Return the status and the JSON body of the response to the bytes in `request`."""
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=60) as connection:
        connection.sendall(request)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def test_rejected_messages_are_not_kept_in_memory(daemon):
    invalid_games = json.dumps([make_game("a", "a", padding="x" * 100_000)] * 200).encode()
    oversized_games = json.dumps([make_game("a", "b", padding="x" * 5 * MEBIBYTE)] * 4).encode()
    with measure_memory_growth(daemon.process.pid) as growth:
        statuses = {daemon.request("games", b).status for b in [invalid_games, oversized_games] * 8}
    assert statuses == {422}
    assert daemon.get_status()["rejected"] == 8 * 204
    assert growth.peak_bytes < 100 * MEBIBYTE


@pytest.mark.parametrize("separator", [b",", b"\n"])
def test_concurrent_bodies_with_too_many_messages_are_refused_in_bounded_memory(daemon, separator):
    game = json.dumps(make_game("a", "b")).encode()
    body = game + (separator + b"1") * 30 * MEBIBYTE
    body = gzip.compress(b"[%b]" % body if separator == b"," else body, compresslevel=1)

    def post_body(_):
        return daemon.request("games", body, {"Content-Encoding": "gzip"})

    with measure_memory_growth(daemon.process.pid) as growth, ThreadPoolExecutor(6) as executor:
        responses = list(executor.map(post_body, range(6)))
    assert responses == [(413, {"error": "the body has over 1,000,000 messages"})] * 6
    assert daemon.get_status()["games"] == 1
    assert growth.peak_bytes < 250 * MEBIBYTE


def test_response_lists_only_the_first_rejects(daemon):
    receipt = daemon.post_messages([*[1] * 4_500, make_game("a", "b")])
    assert [reject["index"] for reject in receipt["rejected"]] == list(range(2_000))
    assert (receipt["accepted"], receipt["unlisted_rejects"]) == (1, 2_500)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body, wbits=-zlib.MAX_WBITS)),
        ("zstd", zstd.compress),
    ],
)
def test_body_is_decompressed_up_to_the_size_limit(daemon, encoding, compress):
    headers = {"Content-Encoding": encoding}
    body = compress(json.dumps(make_game("a", "b", padding="x" * MEBIBYTE)).encode())
    assert daemon.request("games", body[:-9], headers).status == 400
    assert daemon.request("games", body, headers).body["accepted"] == 1
    assert daemon.request("predict", body, headers) == (
        413,
        {"error": "the body is over 1,048,576 bytes"},
    )


def test_content_encoding_that_names_no_compression_is_ignored(daemon):
    game = make_game("a", "b")
    assert daemon.request("games", game, {"Content-Encoding": "br"}).status == 415
    assert daemon.request("games", game, {"Content-Encoding": "UTF-8"}).body["accepted"] == 1


def test_unfinished_upload_at_the_size_limit_delays_no_other_body(daemon):
    head = f"POST /v1/pools/{daemon.pool}/games HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {TOKEN}\r\nContent-Length: {64 * MEBIBYTE}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=60) as connection:
        connection.sendall(head.encode() + b" " * (64 * MEBIBYTE - 1))
        assert daemon.post_messages(b" " * 20 * MEBIBYTE)["accepted"] == 0
        connection.sendall(b" ")
        assert connection.makefile("rb").readline() == b"HTTP/1.1 200 OK\r\n"


def test_lobby_of_a_thousand_uuids_is_read(daemon):
    players = [str(uuid.uuid4()) for _ in range(1_000)]
    daemon.post_messages(make_game({"players": players[:500]}, {"players": players[500:]}))
    ratings = daemon.get("ratings?" + urlencode({"player": players}, doseq=True))["ratings"]
    assert {player: rating["games"] for player, rating in ratings.items()} == dict.fromkeys(
        players, 1
    )


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_error"),
    [
        ("ratings?" + "player=a&" * 1_001, None, 400, "at most 1,000 players"),
        ("ratings?" + "a&" * 2_000, None, 414, "over 2,000 parameters"),
        ("/" * 100_000, None, 414, "the path is over 4,096 bytes"),
        ("predict", {"teams": [[*range(50_000)], [-1]]}, 400, "at most 50,000 players"),
        ("balance", {"players": [*range(1_001)]}, 400, "at most 1,000 players"),
    ],
    ids=["ratings", "parameters", "path", "predict", "balance"],
)
def test_error_names_the_limit(daemon, path, body, expected_status, expected_error):
    status, response = daemon.request(path, body)
    assert status == expected_status
    assert expected_error in response["error"]


def test_malformed_request_gets_json_error_and_is_not_quoted_in_the_log(daemon):
    path, token = f"/v1/pools/{daemon.pool}/players/mallory".encode(), TOKEN.encode()
    headers = b"Host: localhost\r\nConnection: close\r\nAuthorization: Bearer " + token
    for request in [
        b"GET %b with spaces HTTP/1.1\r\n%b\r\n\r\n" % (path, headers),
        b"GET %b HTTP/1.1\r\n%b\x00\r\n\r\n" % (path, headers),
        b"GET %b HTTP/1.1\r\n%b%b\r\n\r\n" % (path, headers, b"x" * 9_000),
        b"GET %b\xff HTTP/1.1\r\n%b\r\n\r\n" % (path, headers),
        b"GET http://[mallory/ HTTP/1.1\r\n%b\r\n\r\n" % headers,
        b"GET http://localhost:mallory/ HTTP/1.1\r\n%b\r\n\r\n" % headers,
        b"GET http://localhost:99999%b HTTP/1.1\r\n%b\r\n\r\n" % (path, headers),
        b"POST /v1/pools/games/games HTTP/1.1\r\n%b\r\n%b"
        % (headers, b"Transfer-Encoding: chunked\r\n\r\nmallory\r\n"),
    ]:
        status, body = send_raw_request(daemon, request)
        assert (status, list(body)) == (400, ["error"]), request
    log = daemon.read_log()
    assert "a malformed request from 127.0.0.1" in log
    assert "mallory" not in log
    assert TOKEN not in log


def test_ids_with_newlines_are_found(daemon):
    daemon.post_messages(make_game({"players": ["a\nb\n"]}, "c", id="\ng"))
    assert daemon.get("players/" + quote("a\nb\n"))["rating"]["games"] == 1
    assert daemon.get("games/" + quote("\ng"))["status"] == "rated"


def test_games_at_the_size_limit_are_rated_read_and_exported(daemon):
    players = list(map(str, range(50_000)))
    teams = {"players": players[:25_000]}, {"players": players[25_000:]}
    games = [make_game(*teams, time="2024-01-01T00:00:00Z") for _ in range(3)]
    assert daemon.post_messages(games)["accepted"] == 3
    assert daemon.get(f"games/{games[1]['id']}")["game"] == games[1]
    assert list(map(json.loads, daemon.get("export/games").splitlines()))[1:] == games
    assert daemon.post("predict", {"teams": [players[:2_000], players[-2_000:]]})["win"][0] > 0.5


def test_export_of_a_deleted_pool_is_truncated_without_a_traceback(daemon):
    players = [f"{index:x>250}" for index in range(100)]
    teams = {"players": players[:50]}, {"players": players[50:]}
    daemon.post_messages([make_game(*teams) for _ in range(2_400)])
    url = f"{daemon.url}/v1/pools/{daemon.pool}/export/games"
    with urlopen(Request(url, headers=daemon.headers)) as response:
        assert daemon.request("", method="DELETE").status == 200
        with pytest.raises(IncompleteRead):
            response.read()
    log = daemon.read_log()
    assert "a response to 127.0.0.1 was interrupted" in log
    assert "Traceback" not in log


def test_group_member_forwards_compressed_bodies_and_long_urls(daemons, real_kafka, topic):
    produce_messages(real_kafka, topic, [])
    options = {"kafka": real_kafka, "topic": topic}
    owner = daemons.start(f"--group={topic}", name="owner", **options)
    owner.wait_until_converged(0)
    member = daemons.start(f"--group={topic}", name="member", **options)
    wait_until(lambda: member.request("").body.get("owner") == owner.url, "a forwarded request")
    body = gzip.compress(json.dumps(make_game({"players": ["a\nb"]}, "c")).encode())
    assert member.request("games", body, {"Content-Encoding": "gzip"}).body["accepted"] == 1
    assert member.get("players/a%0Ab")["rating"]["games"] == 1
    query = urlencode({"player": [str(uuid.uuid4()) for _ in range(1_000)]}, doseq=True)
    assert len(member.get(f"ratings?{query}")["ratings"]) == 1_000
    with measure_memory_growth(member.process.pid) as growth:
        response = member.request("games", b" " * 70 * MEBIBYTE)
    assert response == (413, {"error": "the body is over 67,108,864 bytes"})
    assert growth.peak_bytes < 30 * MEBIBYTE
