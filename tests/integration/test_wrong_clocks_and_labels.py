"""Wrong clocks and excess labels, through real Kafka and Redis servers and a change of owner."""

import json
import time

from confluent_kafka import Producer

from harness.games import make_game, make_team
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings

HOUR_SECONDS = 3_600


def test_group_survives_wrong_clocks_and_excess_labels(daemons, real_kafka, redis, topic):
    now, client, prefix = time.time(), connect_redis(redis), f"hn:{{{topic}}}:"
    options = f"--group={topic}", "--placement-games=1"
    connections = {"kafka": real_kafka, "topic": topic, "redis": redis}
    producer = Producer({"bootstrap.servers": real_kafka.address, "enable.idempotence": True})

    def produce_at(skew_seconds, *messages):
        timestamp = int(1000 * (time.time() + skew_seconds))
        for message in messages:
            producer.produce(topic, json.dumps(message), partition=0, timestamp=timestamp)
        assert producer.flush(60) == 0

    junk_games = [
        make_game(make_team("ann", side=f"junk{n}"), "bo", mode=f"junk{n}") for n in range(300)
    ]
    produce_at(0, {"op": "season", "name": "next", "time": now + 20 * HOUR_SECONDS}, *junk_games)
    produce_at(0, make_game("cy", "di"), make_game("cy", "ed", time=now + 23 * HOUR_SECONDS))
    produce_at(600, {"op": "ban", "player": "cy"})
    owner = daemons.start(*options, name="old-owner", **connections)
    status = owner.wait_until_converged(302)
    assert status["ignored_fields"] == {"mode": 45, "side": 45, "time": 1}
    assert owner.get_metric("ignored_fields_total", field="mode") == 45
    assert (status["rejected"], status["ended_seasons"]) == (0, [])
    assert set(client.zrange(prefix + "board", 0, -1)) == {"ann", "bo", "di", "ed"}

    voids = [{"op": "void", "id": game["id"]} for game in junk_games]
    owner.post_messages([*voids, make_game("ann", "di", mode="ctf"), make_game("cy", "di")])
    assert owner.wait_until_converged(4)["modes"] == ["ctf"]
    assert client.keys(prefix + "board:*") == [prefix + "board:ctf"]
    owner.post_messages({"op": "ban", "player": "di"})
    owner.stop()

    produce_at(-600, {"op": "unban", "player": "di"})
    produce_at(-30, {"op": "unban", "player": "cy"}, make_game("cy", "di", mode="koth"))
    owner = daemons.start(*options, name="new-owner", **connections)
    status = owner.wait_until_converged(5)
    assert (status["rejected"], status["modes"]) == (0, ["ctf", "koth"])
    assert set(client.zrange(prefix + "board", 0, -1)) == {"ann", "cy", "di", "ed"}
    assert read_published_ratings(redis, topic)["di"]["modes"].keys() == {"ctf", "koth"}
    assert owner.get(f"games/{junk_games[0]['id']}")["game"]["mode"] == "junk0"

    owner.post("replay", {})
    wait_until(lambda: owner.get_status()["duplicates"] == 307, "307 replayed duplicates")
    assert not owner.get("players/cy")["banned"]
    assert owner.get_status()["rejected"] == 0


def test_ended_season_in_redis_follows_bans_erasures_and_reopening(daemons, redis):
    daemon, client = daemons.start("--placement-games=1", redis=redis), connect_redis(redis)

    def read_final_members(message):
        daemon.post_messages(message)
        daemon.wait_until_converged(1)
        keys = client.keys("hn:{games}:season:*")
        return [set(client.zrange(key, 0, -1)) for key in keys]

    daemon.post_messages(make_game("ann cy", "bo", day=0, mode="ctf"))
    assert read_final_members({"op": "season", "name": "next"}) == [{"ann", "bo", "cy"}] * 2
    assert read_final_members({"op": "ban", "player": "ann"}) == [{"bo", "cy"}] * 2
    assert read_final_members({"op": "erase", "player": "bo"}) == [{"cy"}] * 2
    assert read_final_members({"op": "unban", "player": "ann"}) == [{"ann", "cy"}] * 2
    postponed_season = {"op": "season", "name": "next", "time": time.time() + HOUR_SECONDS}
    assert read_final_members(postponed_season) == []
