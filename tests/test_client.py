"""`hnstream.client`, reading what a real daemon published to Redis."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from harness.daemon import DaemonFactory
from harness.games import DAY_SECONDS, START_TIME, simulate_games
from harness.polling import wait_until
from harness.redis_client import connect_redis
from harness.redis_server import RedisServer
from hnstream.client import AsyncRatings, NotReady, Ratings
from tests.support.factories import make_mixed_games
from tests.support.paths import REPOSITORY_ROOT

MESSAGES = [
    *make_mixed_games(3, game_count=99),
    {"op": "season", "name": "two", "time": START_TIME + 500 * DAY_SECONDS},
]
PREDICT_REQUEST = {
    "teams": [["p1", "p2"], ["p3", 404]],
    "mode": "ctf",
    "sides": ["red", "blue"],
    "parties": [["p1", "p2"]],
}
BALANCE_REQUEST = {
    "players": [f"p{number}" for number in range(9)],
    "teams": 3,
    "parties": [["p1", "p2"]],
}


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def http_responses(shared_redis, tmp_path_factory):
    """The HTTP responses of a daemon that published `MESSAGES` to `shared_redis`, then stopped."""
    with DaemonFactory(tmp_path_factory.mktemp("client")) as daemons:
        daemon = daemons.start("--active-days=999", redis=shared_redis)
        daemon.post_messages(MESSAGES)
        daemon.wait_until_converged(99)
        return {
            "ratings": daemon.get("ratings?player=p1&player=404&mode=ctf")["ratings"],
            "predict": daemon.post("predict", PREDICT_REQUEST),
            "balance": daemon.post("balance", BALANCE_REQUEST),
            "leaderboard": daemon.get("leaderboard")["places"],
            "previous_leaderboard": daemon.get("leaderboard?season=(before)&mode=ctf")["places"],
        }


@pytest.fixture
def populated_redis(shared_redis, http_responses):
    """A Redis server with the ratings of `MESSAGES` and no running daemon."""
    return shared_redis


class BlockingClientAdapter:
    """Gives an `AsyncRatings` the interface of `Ratings` by running each call to completion."""

    def __init__(self, async_client, runner):
        self._async_client = async_client
        self._runner = runner

    def __getattr__(self, name):
        method = getattr(self._async_client, name)
        return lambda *arguments, **keywords: self._runner.run(method(*arguments, **keywords))


@pytest.fixture(params=["from_url", "from_redis_client", "async"])
def client(request, populated_redis):
    match request.param:
        case "from_url":
            yield Ratings(populated_redis.url)
        case "from_redis_client":
            yield Ratings(connect_redis(populated_redis))
        case "async":
            async_client = AsyncRatings(populated_redis.url)
            with asyncio.Runner() as runner:
                yield BlockingClientAdapter(async_client, runner)
                runner.run(async_client.redis.aclose())


def test_ratings_predictions_and_balancing_match_http_api(client, http_responses):
    for player, rating in client.lobby(["p1", 404], mode="ctf").items():
        http_rating = http_responses["ratings"][player]
        expected = [http_rating[field] for field in ("rating", "sigma", "games")]
        assert [rating.rating, rating.sigma, rating.games] == pytest.approx(expected, abs=0.03)
    assert client.rating("p1").games > client.rating("p1", mode="ctf").games > 0
    for field, value in msgspec.structs.asdict(client.predict(**PREDICT_REQUEST)).items():
        assert value == pytest.approx(http_responses["predict"][field], rel=1e-3)
    actual_teams = client.balance(**BALANCE_REQUEST).teams
    expected_teams = http_responses["balance"]["teams"]
    assert set(map(frozenset, actual_teams)) == set(map(frozenset, expected_teams))


def get_players(entries):
    return [entry.player for entry in entries]


def test_leaderboards_ranks_and_neighbours_match_http_api(client, http_responses):
    players = [entry["player"] for entry in http_responses["leaderboard"]]
    previous_players = [entry["player"] for entry in http_responses["previous_leaderboard"]]
    assert len(players) > 8
    page = [(entry.rank, entry.player) for entry in client.leaderboard(3, 2)]
    assert page == list(enumerate(players[2:5], 3))
    assert get_players(client.leaderboard(mode="ctf", season="(before)")) == previous_players != []
    assert client.leaderboard(season="two") == client.leaderboard()
    assert (client.rank(players[4]), client.rank("nobody")) == (5, None)
    assert get_players(client.neighbours(players[4], 2)) == players[2:7]
    assert get_players(client.neighbours(players[0], 2)) == players[:3]
    assert client.neighbours("nobody") == client.leaderboard(offset=99) == []
    with pytest.raises(ValueError, match="no leaderboard for a season named 'x'"):
        client.leaderboard(season="x")


@pytest.mark.parametrize("query", ["", "?max_connections=2"])
def test_calls_beyond_the_connection_limit_wait(populated_redis, query):
    sync_client = Ratings(populated_redis.url + query)

    async def read_concurrently():
        client = AsyncRatings(populated_redis.url + query)
        ranks = await asyncio.gather(*(client.rank("p1") for _ in range(300)))
        await client.redis.aclose()
        return ranks

    expected = [sync_client.rank("p1")] * 300
    assert asyncio.run(read_concurrently()) == expected
    connect_redis(populated_redis).client_pause(500)  # Every thread then holds its connection.
    with ThreadPoolExecutor(150) as executor:
        assert list(executor.map(sync_client.rank, ["p1"] * 300)) == expected


def test_balance_uses_one_redis_round_trip(populated_redis):
    client = Ratings(populated_redis.url)
    initial_read_count = client.redis.info("stats")["total_reads_processed"]
    client.balance(**BALANCE_REQUEST)
    # The second INFO command accounts for one of the two reads.
    assert client.redis.info("stats")["total_reads_processed"] == initial_read_count + 2


@pytest.mark.parametrize("delete_command", [["FLUSHALL"], ["DEL", "hn:{games}:ratings"]])
def test_client_raises_not_ready_instead_of_default_ratings_during_republish(
    daemons, redis, delete_command
):
    daemon = daemons.start(redis=redis)
    client = Ratings(redis.url)
    daemon.post_messages(simulate_games(40_000, 12_000))
    daemon.wait_until_converged(12_000)
    rated_players = [player.decode() for player in client.redis.hkeys("hn:{games}:ratings")[::400]]
    client.redis.execute_command(*delete_command)
    not_ready_count = 0
    while True:
        try:
            lobby = client.lobby(iter(rated_players))
            break
        except NotReady:
            not_ready_count += 1
    assert not_ready_count > 0
    assert all(rating.games for rating in lobby.values())
    wait_until(
        lambda: client.redis.hget("hn:{games}:meta", "state") == b"ready", "state 'ready' in Redis"
    )
    assert client.rating("unrated player").games == 0


def test_unknown_pool_raises_not_ready(populated_redis):
    with pytest.raises(NotReady, match="is a daemon publishing this pool"):
        Ratings(populated_redis.url, pool="gmaes").rating("p1")


def test_client_import_loads_neither_numba_nor_scipy():
    code = "import sys, hnstream.client; sys.exit(bool({'numba', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_example_matchmaker_produces_balanced_matches(populated_redis):
    tickets = ["p0 p1", *(f"p{number}" for number in range(2, 14)), "a b c", *map(str, range(12))]
    command = [sys.executable, REPOSITORY_ROOT / "examples" / "matchmaker.py", populated_redis.url]
    output = subprocess.check_output(command, input="\n".join(tickets), text=True)
    matches = [json.loads(line) for line in output.splitlines()]
    teams = [team for match in matches for team in match["teams"]]
    assert [len(team) for team in teams] == [5] * 4
    assert len(set().union(*teams)) == 20
    assert all(("p0" in team) == ("p1" in team) for team in teams)
    assert all(min(match["win"]) / sum(match["win"]) >= 0.45 for match in matches)


def test_async_balance_searches_off_the_event_loop(shared_redis, http_responses, monkeypatch):
    monkeypatch.setattr("hnstream.client.balance_teams", lambda *_: threading.current_thread())
    thread = asyncio.run(AsyncRatings(shared_redis.url).balance(["p1", "p2"]))
    assert isinstance(thread, threading.Thread)
    assert thread is not threading.main_thread()
