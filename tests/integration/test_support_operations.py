"""Merges, adjustments, refunds and exports of a running pool, as support staff use them."""

import json
from functools import partial

import pytest

from harness.cli import run_hnstream
from harness.daemon import DaemonFactory
from harness.games import make_game, simulate_games
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.operations import make_merge, make_operation, make_unmerge
from tests.support.ratings import assert_same_ratings

OPTIONS = *FIXED_OPTIONS, "--placement-games", 1


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with DaemonFactory(tmp_path_factory.mktemp("support")) as factory:
        yield factory.start(*OPTIONS, "--window", 10_000)


@pytest.fixture
def daemon(shared_daemon, topic):
    """The shared daemon, addressing a new pool."""
    shared_daemon.pool = topic
    return shared_daemon


@pytest.fixture
def run_command(daemon):
    def run(*arguments, **options):
        return run_hnstream(*arguments, "--url", daemon.url, "--pool", daemon.pool, **options)

    return run


def get_points(daemon, *players):
    ratings = daemon.get("ratings?" + "&".join(f"player={player}" for player in players))["ratings"]
    return {player: rating["points"] for player, rating in ratings.items()}


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def export_ratings(daemon):
    return {rating["player"]: rating for rating in parse_lines(daemon.get("export/ratings"))}


def test_commands_merge_adjust_and_list_operations(daemon, run_command):
    seed = make_operation("seed", "alt", rating=1600, reason="import")
    daemon.post_messages([seed, make_game("alt", "bo"), make_game("ann", "bo", mode="ctf")])
    output = run_command("merge", "alt", "alt", "--into", "ann", "--reason", "same person").stdout
    assert output == "Merged alt into ann.\nalt was already merged into ann.\n"
    assert "cycle" in run_command("merge", "ann", "--into", "alt", exit_code=1).stderr

    expected_points = get_points(daemon, "ann")["ann"] - 50
    adjust = partial(run_command, "adjust", "alt", "-50", "--id", "t-81", "--reason", "\x1b[2J")
    assert adjust().stdout == f"alt now has {expected_points:,} points.\n"
    assert "already applied" in adjust().stdout
    assert get_points(daemon, "ann") == {"ann": expected_points}

    header, *rows = run_command("operations", "--player", "ann").stdout.splitlines()
    assert header.split() == ["time", "op", "fields", "reason"]
    assert [row.split()[1:] for row in rows] == [
        ["adjust", "id=t-81", "player=alt", "points=-50", r"\x1b[2J"],
        ["merge", "player=alt", "into=ann", "same", "person"],
        ["seed", "player=alt", "rating=1600.0", "sigma=100.0", "games=0", "import"],
    ]
    output = run_command("unmerge", "alt", "bo").stdout
    assert output == "Unmerged alt.\nbo is not merged into another id, so nothing changed.\n"


def test_operations_are_paged_and_filtered(daemon, run_command):
    voids = [{"op": "void", "id": number, "reason": f"case {number}"} for number in range(1_200)]
    daemon.post_messages([{"op": "season", "name": "spring"}, *voids, {"op": "unvoid", "id": 7}])
    result = run_command("operations", "--op", "void", "--limit", 1_100, "--format", "jsonl")
    reasons = [operation["reason"] for operation in parse_lines(result.stdout)]
    assert reasons == [void["reason"] for void in reversed(voids[100:])]
    assert "Raise --limit" in result.stderr

    page = daemon.get("operations?game=7")
    assert ([entry["op"] for entry in page["operations"]], page["next"]) == (
        ["unvoid", "void"],
        None,
    )
    [season] = daemon.get("operations?op=season")["operations"]
    assert season["time"] == season["start"] == daemon.get_status()["seasons"]["spring"]
    assert daemon.get("operations?player=nobody")["operations"] == []
    for query in "op=kick", "cursor=1", "cursor=-1-1", "limit=0":
        assert daemon.request(f"operations?{query}").status == 400


def test_refund_and_export_cover_merged_ids_and_compacted_games(daemon, run_command):
    old_games = [make_game("smurf", "ann", id="old", day=0), make_game("bo", "smurf", day=0)]
    placement_game = make_game("ann bo", "cy di", mode="ctf", day=0)
    daemon.post_messages([placement_game, *old_games, *simulate_games(50, 1_100)])
    wait_until(lambda: daemon.get_status()["folded"], "a compaction")
    games = [make_game("cheater", "cy", id="new", mode="ctf"), make_game("ann", "bo")]
    correction = make_game("cheater", "cy di", id="new", mode="ctf", revision=1)
    daemon.post_messages([*games, correction, make_merge("smurf", "cheater")])

    points_before = get_points(daemon, "ann", "bo", "cy", "di")
    void = partial(run_command, "void", "--player", "smurf", "--keep-gains")
    table = void("--dry-run").stdout.partition("would get points back.\n")[2]
    refunds = {row[0]: int(row[1]) for row in map(str.split, table.splitlines()[1:])}
    assert refunds.keys() == {"ann", "cy", "di", "cheater"}
    assert min(refunds.values()) > 0
    assert get_points(daemon, *points_before) == points_before
    assert "Voided 3 games." in void("--reason", "aimbot").stdout
    expected = {player: points + refunds.get(player, 0) for player, points in points_before.items()}
    assert get_points(daemon, *points_before) == expected

    account, *lines = parse_lines(run_command("export", "player", "smurf").stdout)
    assert (account["kind"], account["ids"]) == ("account", ["cheater", "smurf"])
    assert [line["operation"]["op"] for line in lines if line["kind"] == "operation"] == ["merge"]
    results = (
        daemon.get("results?after=1&limit=2")["results"]
        + daemon.get("results?after=1103")["results"]
    )
    expected_results = [result for result in results if result["game"] != games[1]["id"]]
    assert [line["result"] for line in lines if line["kind"] == "result"] == expected_results
    assert [(line["game"]["id"], line["status"]) for line in lines if line["kind"] == "game"] == [
        *[("old", "voided"), (old_games[1]["id"], "voided")],
        *[("new", "superseded"), ("new", "voided")],
    ]
    daemon.post_messages(make_operation("erase", "cheater"))
    assert daemon.request("export/player?player=smurf").status == 404


def test_void_preview_names_accounts_and_not_their_aliases(daemon):
    games = [make_game("alt ann", "bo cy", id="g"), make_game("ann", "bo")]
    daemon.post_messages([*games, make_merge("alt", "ann")])
    shifts = daemon.post("void-preview", {"ids": ["g"]})["moves"]
    assert {shift["player"] for shift in shifts} == {"ann", "bo", "cy"}


def test_export_of_all_messages_recreates_the_pool(daemon):
    games = [make_game(*pair, mode="ctf", day=0) for pair in ["ab", "bc", "cd", "de", "ef", "fg"]]
    daemon.post_messages([make_operation("seed", "a", rating=1700, points=1850), *games])
    operations = [
        make_operation("seed", "g", rating=1400, points=1234, reason="switch-over"),
        make_operation("adjust", "g", id="t1", points=6, reason="outage"),
        make_operation("adjust", "a", id="t2", points=-5, mode="ctf"),
        {"op": "void", "id": games[0]["id"], "keep_gains": True},
        *[make_merge("b", "a"), make_merge("c", "a"), make_unmerge("c"), make_merge("d", "f")],
        make_operation("erase", "d"),
    ]
    assert daemon.post_messages(operations)["accepted"] == len(operations)
    daemon.wait_until_converged(5)
    exported, expected_ratings = daemon.get("export/all"), export_ratings(daemon)
    assert {"op": "void", "id": games[0]["id"], "keep_gains": True} in parse_lines(exported)

    daemon.pool += "-copy"
    assert daemon.post_messages(exported.encode())["rejected"] == []
    daemon.wait_until_converged(5)
    assert_same_ratings(export_ratings(daemon), expected_ratings, tolerance=0.05)
    assert get_points(daemon, "g") == {"g": 1240}
    assert len(daemon.get("operations?op=adjust")["operations"]) == 2


def test_restore_reapplies_merges_adjustments_and_kept_gains(daemons, redis, tmp_path):
    original = daemons.start(*OPTIONS, redis=redis)
    players = ["moved", "left!", "main", "other", "alt!", "gone!", "ann"]
    games = [make_game(player, "bo", id=number, day=0) for number, player in enumerate(players)]
    original.post_messages([*games, make_merge("moved", "main"), make_merge("left!", "main")])
    run_hnstream("backup", tmp_path / "backup", "--data-dir", original.data_directory)
    original.post_messages(
        [
            {"op": "void", "id": 6, "keep_gains": True},
            make_operation("adjust", "bo", id="t1", points=25),
            make_operation("adjust", "gone!", id="t2", points=25),
            *[make_unmerge("moved"), make_merge("moved", "other"), make_unmerge("left!")],
            *[make_merge("alt!", "gone!"), make_merge("other", "renamed")],
        ]
    )
    original.wait_until_converged(6)
    client, key = connect_redis(redis), "hn:{games}:operations"
    assert "gone!" in str(client.hgetall(key))
    original.post_messages([make_operation("erase", player) for player in ("left!", "alt!")])
    original.wait_until_converged(6)
    expected_fields, expected_ratings = client.hgetall(key), read_published_ratings(redis)
    assert "!" not in str(expected_fields)
    expected_points = get_points(original, "ann", "bo")
    original.stop()

    restored = daemons.create(*OPTIONS, name="restored", redis=redis)
    run_hnstream("restore", tmp_path / "backup", "--data-dir", restored.data_directory)
    assert restored.start().wait_until_converged(6)["rejected"] == 0
    assert_same_ratings(read_published_ratings(redis), expected_ratings, tolerance=0.05)
    assert get_points(restored, "ann", "bo") == expected_points
    assert client.hgetall(key).keys() == expected_fields.keys()
    [account, *_] = parse_lines(restored.get("export/player?player=moved"))
    assert (account["player"], len(account["ids"])) == ("renamed", 3)
    assert sorted(client.zrange("hn:{games}:board", 0, -1)) == ["bo", "main", "renamed"]
