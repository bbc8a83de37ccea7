"""Points, tiers and merged ids read the same from Redis, the client, HTTP and exports."""

import csv
import io
import json
import signal
import time

import msgspec
import pytest

from harness.cli import run_hnstream
from harness.games import make_game
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from hnstream.client import Ratings

OPTIONS = *FIXED_OPTIONS, "--placement-games=1", "--leaderboard-by=points"
PREFIX = "hn:{games}:"


def read_matching_entries(daemon, client, **selection):
    """Assert that HTTP and Redis have the same leaderboard, and return its entries."""
    query = "".join(f"&{name}={value}" for name, value in selection.items())
    http_entries = daemon.get(f"leaderboard?limit=100{query}")["places"]
    expected, actual = (
        [(entry["rank"], entry["player"], entry["points"], entry["tier"]) for entry in entries]
        for entries in (http_entries, msgspec.to_builtins(client.leaderboard(**selection)))
    )
    assert actual == expected
    return actual


def test_interfaces_agree_on_points_through_a_season_reset_and_changed_options(daemons, redis):
    daemon = daemons.start(*OPTIONS, "--season-reset=1", "--tier=gold=1501", redis=redis)
    client, raw_client = Ratings(redis.url), connect_redis(redis)
    game_time = time.time() - 100
    daemon.post_messages(
        [
            make_game("ann éa Zed 10 9", "bo cy di ed fay", mode="ctf", time=game_time),
            make_game("ann", "bo", time=game_time + 1),
            {"op": "adjust", "id": "ticket", "player": "cy", "points": 300},
        ]
    )
    daemon.wait_until_converged(2)

    entries = read_matching_entries(daemon, client)
    assert [player for _, player, *_ in entries[:6]] == ["cy", "ann", "éa", "Zed", "9", "10"]
    published = read_published_ratings(redis)
    exported = run_hnstream("export", "ratings", "--format=csv", "--url", daemon.url).stdout
    exported_rows = {row["player"]: row for row in csv.DictReader(io.StringIO(exported))}
    for rank, player, points, tier in entries:
        assert tier == ("gold" if points > 1500 else None)
        assert (published[player]["points"], published[player]["tier"]) == (points, tier)
        assert exported_rows[player]["points"] == str(points)
        assert raw_client.zscore(PREFIX + "board", player) == points
        assert client.rank(player) == rank
    assert daemon.get("players/9")["rank"] == 5
    [match] = daemon.get("leaderboard?search=zed")["places"]
    assert match["rank"] == 4
    [last_result] = daemon.get("results?after=1&limit=1")["results"]
    points_change = last_result["teams"][0]["players"][0]["points_change"]
    assert client.rating("ann").last_game.points_change == points_change > 0

    mode_entries = read_matching_entries(daemon, client, mode="ctf")
    for _, player, points, tier in mode_entries:
        in_mode = client.rating(player, "ctf")
        assert (in_mode.points, in_mode.tier) == (points, tier)
    assert client.rating("cy", "ctf").points < 1500 < client.rating("cy").points
    assert client.rating("cy", "unplayed").points is None

    daemon.post_messages({"op": "season", "name": "spring", "time": game_time + 50})
    wait_until(lambda: client.rating("cy").points == 1500, "the season reset")
    wait_until(lambda: raw_client.exists(PREFIX + "season:(before):board"), "the ended season")
    daemon.post_messages(make_game("fay", "ann", time=game_time + 2))
    daemon.wait_until_converged(3)
    assert read_matching_entries(daemon, client, season="(before)") == entries

    daemon.stop(signal.SIGTERM)
    daemon.options += ["--leaderboard-by=rating", "--tier=bronze=0"]
    daemon.start().wait_until_converged(3)
    assert read_published_ratings(redis)["bo"]["tier"] == "bronze"
    final_entries = daemon.get("leaderboard?season=(before)")["places"]
    assert {e["player"]: e["points"] for e in final_entries} == {e[1]: e[2] for e in entries}
    scores = dict(raw_client.zrange(PREFIX + "season:(before):board", 0, -1, withscores=True))
    expected = {entry["player"]: entry["rating"] - 2 * entry["sigma"] for entry in final_entries}
    assert scores == pytest.approx(expected, abs=0.01)

    daemon.stop(signal.SIGTERM)
    run_hnstream("rebuild", "--data-dir", daemon.data_directory)
    del daemon.options[-2:]
    daemon.start().wait_until_converged(3)
    assert read_matching_entries(daemon, client, season="(before)") == entries
    assert read_matching_entries(daemon, client, season="(before)", mode="ctf") == mode_entries

    final_key = PREFIX + "season:(before):board"
    daemon.post_messages({"op": "merge", "player": "cy", "into": "cyrus"})
    wait_until(lambda: raw_client.zscore(final_key, "cyrus"), "the rename in the ended season")
    daemon.wait_until_converged(3)
    renamed_entries = [(1, "cyrus", *entries[0][2:]), *entries[1:]]
    assert read_matching_entries(daemon, client, season="(before)") == renamed_entries
    assert client.rank("cy", season="(before)") == 1
    daemon.post_messages({"op": "unmerge", "player": "cy"})
    wait_until(lambda: raw_client.zscore(final_key, "cy"), "the unmerge in the ended season")
    assert read_matching_entries(daemon, client, season="(before)") == entries


def test_redis_follows_merges_unmerges_and_erasures_through_faults(daemons, redis):
    daemon = daemons.start(*OPTIONS, redis=redis)
    client, raw_client = Ratings(redis.url), connect_redis(redis)
    game_count = 0

    def send_messages(*messages):
        nonlocal game_count
        assert not daemon.post_messages(messages)["rejected"]
        game_count += sum("op" not in message for message in messages)

    def assert_published(accounts, aliases):
        assert daemon.wait_until_converged(game_count)["players"] == len(accounts)
        ratings = raw_client.hgetall(PREFIX + "ratings")
        assert ratings.keys() == accounts | aliases.keys()
        assert int(raw_client.hget(PREFIX + "meta", "players")) == len(ratings)
        assert raw_client.hgetall(PREFIX + "aliases") == aliases
        assert {entry[1] for entry in read_matching_entries(daemon, client)} == accounts
        for alias, account in aliases.items():
            assert ratings[alias] == ratings[account]
            assert client.rank(alias) == client.rank(account)
            assert client.neighbours(alias) == client.neighbours(account)
            expected_report = daemon.get(f"players/{account}") | {"player": alias}
            assert daemon.get(f"players/{alias}") == expected_report

    send_messages(make_game("alt", "bo"), make_game("main", "bo"), make_game("old", "bo"))
    send_messages({"op": "merge", "player": "alt", "into": "main"})
    send_messages({"op": "merge", "player": "old", "into": "new"})
    send_messages(make_game("main", "bo"), make_game("bo", "alt"))
    assert_published({"main", "new", "bo"}, {"alt": "main", "old": "new"})
    assert json.loads(raw_client.hget(PREFIX + "ratings", "alt"))["games"] == 4
    assert len(daemon.get("players/alt")["games"]) == 4
    first_win, second_win = daemon.post("predict", {"teams": [["alt"], ["main"]]})["win"]
    assert first_win == second_win == pytest.approx(client.predict([["alt"], ["main"]]).win[0])
    assert "one account" in daemon.request("compare?one=alt&other=main").body["error"]

    raw_client.delete(PREFIX + "aliases")
    wait_until(lambda: raw_client.hlen(PREFIX + "aliases") == 2, "the aliases to be rewritten")
    raw_client.save()

    send_messages({"op": "unmerge", "player": "old"})
    assert_published({"main", "old", "bo"}, {"alt": "main"})

    redis.stop()  # It restarts from the dump, which has the undone merge.
    send_messages({"op": "erase", "player": "alt"}, {"op": "merge", "player": "bo", "into": "bob"})
    daemon.stop()
    redis.start()
    daemon.start()
    assert_published({"old", "bob"}, {"bo": "bob"})
