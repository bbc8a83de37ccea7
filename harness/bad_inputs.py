"""The bad or unusual inputs that a soak run sends to its own daemon."""

import gzip
import itertools
import math
import shutil
import signal
import socket
import time
import uuid
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import msgspec

from harness import soak_decoder
from harness.cli import run_hnstream
from harness.games import make_game
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.settings import FIXED_OPTIONS
from harness.soak_system import TOPIC
from hnstream.storage.journal import Journal

PRIVATE_TEXT = "must-not-be-logged"
HOUR_SECONDS = 3_600


class InputInjector:
    """Each public method sends one kind of input, and asserts what an operator should see.

    Floods have their full size at a `scale` of 1. An input that would change the soak pool's
    ratings in a way that the reference cannot follow goes to a temporary pool of the same daemon.
    """

    def __init__(self, system, scale):
        self._system, self._daemon, self._scale = system, system.daemon, scale

    def post_to_wrong_daemon(self):
        system = self._system
        system.wait_until_converged()
        other = system.daemons.start(name=system.create_name("other"), redis=system.redis)
        assert other.request(f"/v1/pools/{TOPIC}/games", make_game("a", "b")).status == 409
        assert other.is_ready()
        assert other.request("", method="DELETE").status == 200
        assert other.stop(signal.SIGTERM) == 0

    def post_to_mistyped_pool(self):
        assert self._daemon.request("/v1/pools/typo/games", make_game("a", "a")).status == 422
        assert self._daemon.get("/v1/pools")["pools"] == [TOPIC]

    def void_with_long_reasons(self):
        system = self._system
        self._daemon.post_messages({"op": "erase", "player": system.create_name("erased")})
        voids = [
            {"op": "void", "id": system.create_name("absent"), "reason": reason}
            for reason in (system.rng.randbytes(500).hex() for _ in range(500))
        ]
        assert self._daemon.post_messages(voids)["accepted"] == len(voids)

    def flood_with_invalid_records(self):
        invalid = msgspec.json.encode(make_game("a", "a", padding="x" * 100_000))
        oversized = msgspec.json.encode(make_game("a", "b", padding="x" * 5_000_000))
        config = {"compression.type": "zstd", "message.max.bytes": 10_000_000}
        records = [invalid] * self._scale_count(10_000) + [oversized] * self._scale_count(179)
        for chunk in itertools.batched(records, 100, strict=False):
            self._system.produce_records(chunk, config=config)
        self._system.kafka_reject_count += len(records)
        assert self._daemon.request("games", b"\n".join([invalid] * 100)).status == 422

    def post_too_many_messages(self):
        body = gzip.compress(b"[" + b"1," * 30 * 2**20 + b"1]", compresslevel=1)
        assert self._daemon.request("games", body, {"Content-Encoding": "gzip"}).status == 413

    def send_malformed_request(self):
        text = PRIVATE_TEXT
        for request in f"GET /{text} x HTTP/1.1", f"GET / HTTP/1.1\r\nAuthorization: {text}\0":
            with socket.create_connection(("127.0.0.1", self._daemon.port)) as connection:
                connection.sendall(f"{request}\r\n\r\n".encode())
                assert b'\r\n\r\n{"error":' in connection.makefile("rb").read()
        assert PRIVATE_TEXT not in self._daemon.read_log()

    def query_large_lobbies(self):
        players = [str(uuid.uuid4()) for _ in range(1_000)]
        query = urlencode({"player": players}, doseq=True)
        assert len(self._daemon.get(f"ratings?{query}")["ratings"]) == len(players)
        trios = itertools.batched(players[:300], 3, strict=True)
        parties = [*trios, *itertools.batched(players[300:], 2, strict=True)]
        lobby = {"players": players, "parties": parties, "teams": 200}
        assert self._daemon.request("balance", lobby).status == 400
        assert len(self._daemon.post("balance", lobby | {"teams": 100})["teams"]) == 100

    def exhaust_labels(self):
        games = [
            make_game({"players": ["a"], "side": f"side{index}"}, "b", mode=f"mode{index}")
            for index in range(300)
        ]
        with self._use_temporary_pool() as daemon:
            assert daemon.post_messages(games)["accepted"] == len(games)
            daemon.post_messages([{"op": "void", "id": game["id"]} for game in games])
            daemon.post_messages(make_game("a", "b", mode="new"))
            daemon.wait_until_converged(1)
            assert daemon.get("ratings?player=a")["ratings"]["a"]["modes"]["new"]["games"] == 1

    def date_game_in_future(self):
        season = {"op": "season", "name": "next", "time": time.time() + 20 * HOUR_SECONDS}
        with self._use_temporary_pool() as daemon:
            daemon.post_messages([season, *(make_game("a", "b") for _ in range(5))])
            daemon.post_messages(make_game("c", "d", time=time.time() + 23 * HOUR_SECONDS))
            assert (daemon.get_status()["games"], daemon.get("leaderboard")["players"]) == (6, 2)

    def flood_with_operations(self):
        games = [make_game(f"p{day % 7}", f"q{day % 11}", day=day / 10) for day in range(3_000)]
        seasons = [
            {"op": "season", "name": f"s{index}", "time": game["time"]}
            for index, game in enumerate(games[::10])
        ]
        bans = [
            {"op": "ban", "player": index, "reason": f"ticket {index}"}
            for index in range(self._scale_count(80_000))
        ]
        erasures = [{"op": "erase", "player": index} for index in range(self._scale_count(1_000))]
        with self._use_temporary_pool() as daemon:
            for messages in games + seasons, [{"op": "void", "id": games[0]["id"]}], bans, erasures:
                assert daemon.post_messages(messages)["accepted"] == len(messages)
            assert daemon.get_status()["games"] == len(games) - 1

    def skew_producer_clocks(self):
        system, skew_seconds = self._system, self._system.rng.choice([30, 600])
        for operations in ["ban", "unban"], ["ban", "unban", "ban"]:
            player = system.create_name("skewed")
            for index, operation in enumerate(operations):
                record = msgspec.json.encode({"op": operation, "player": player})
                timestamp = time.time() - index * skew_seconds
                system.produce_records([record], partition=0, timestamp=timestamp)
            system.ban_states[player] = operations[-1] == "ban"

    def interrupt_schema_registry(self):
        game_id, record = self._system.create_rematch()
        with self._create_flag_file(soak_decoder.OUTAGE_FILE_NAME):
            self._system.produce_records([record], soak_decoder.REGISTRY_PREFIX)
            self._daemon.wait_for_readiness_error("ConnectionError")
        self._system.wait_for_game_status(game_id, "rated")

    def replay_after_decoder_bug(self):
        system, (game_id, record) = self._system, self._system.create_rematch()
        reject_count = self._daemon.get_metric("rejected_total", reason="decoder")
        # Every earlier record is older than this, so the replay rejects none of them again.
        start_time = time.time()
        with self._create_flag_file(soak_decoder.BUG_FILE_NAME):
            system.produce_records([record], soak_decoder.NEW_FORMAT_PREFIX)
            wait_until(
                lambda: self._daemon.get_metric("rejected_total", reason="decoder") > reject_count,
                "the decoder to reject the record",
            )
        system.kafka_reject_count += 1
        self._daemon.post("replay", {"from": start_time})
        system.wait_for_game_status(game_id, "rated")

    def seed_through_kafka(self):
        system, player = self._system, self._system.create_name("seeded")
        path = self._daemon.directory / "seeds.csv"
        path.write_text(f"player,rating,sigma\n{player},1700,60\n")
        destination = "--kafka", system.kafka.address, "--topic", TOPIC
        run_hnstream("seed", path, "--from=hnstream", "--time=before", *destination)
        wait_until(lambda: self._daemon.get(f"players/{player}")["rating"]["sigma"] < 100, "a seed")

    def restore_backup(self):
        system, daemon = self._system, self._daemon
        backup_directory, player = daemon.directory / "backup", system.create_name("banned")
        game = make_game(player, "victim", time=system.last_game.time)
        daemon.post_messages(game)
        run_hnstream("backup", backup_directory, "--data-dir", daemon.data_directory)
        system.produce_records([system.create_rematch()[1]])
        daemon.post_messages([{"op": "ban", "player": player}, {"op": "void", "id": game["id"]}])
        system.ban_states[player] = True
        system.auditor.wait_until_caught_up(system.wait_until_converged()["last_sequence"])
        system.stop_daemon()
        shutil.rmtree(daemon.data_directory)
        run_hnstream("restore", backup_directory, "--data-dir", daemon.data_directory)
        with closing(Journal(backup_directory / f"{TOPIC}.journal")) as backup:
            system.auditor.expect_restore(backup.read_last_sequence())
        shutil.rmtree(backup_directory)
        daemon.start()
        system.wait_for_game_status(game["id"], "voided")

    def join_group_with_other_options(self):
        system, topic = self._system, self._system.create_name("grouped")
        produce_messages(system.kafka, topic, [make_game("a", "b") for _ in range(5)])
        for options in [], ["--placement-games=50"]:
            member = system.daemons.start(
                *FIXED_OPTIONS,
                *options,
                f"--group={topic}-group",
                name=system.create_name("member"),
                kafka=system.kafka,
                topic=topic,
            )
            member.wait_until_converged(5)
            assert member.get("leaderboard")["players"] == 2
            assert member.stop(signal.SIGTERM) == 0

    def _scale_count(self, full_count):
        return math.ceil(full_count * self._scale)

    @contextmanager
    def _use_temporary_pool(self):
        self._daemon.pool = self._system.create_name("temporary")
        yield self._daemon
        assert self._daemon.request("", method="DELETE").status == 200
        self._daemon.pool = TOPIC

    @contextmanager
    def _create_flag_file(self, name):
        (path := self._daemon.directory / name).touch()
        yield
        path.unlink()
