"""Runs the commands of docs/migration.md to migrate from an OpenSkill rating system."""

import gzip
import json
import shlex
from collections import defaultdict

import pytest
from openskill.models import PlackettLuce

from harness.cli import run_hnstream
from harness.games import simulate_games, write_json_lines
from harness.kafka_client import produce_messages
from harness.redis_client import read_published_ratings
from tests.support.docs import read_code_blocks
from tests.support.paths import require_external_data


def load_real_games():
    with gzip.open(require_external_data("atp-doubles.jsonl.gz")) as file:
        return list(map(json.loads, file))


class LegacyRatingSystem:
    """The OpenSkill system that hnstream replaces, with its own record format."""

    def __init__(self):
        self.model = PlackettLuce()
        self.ratings = defaultdict(self.model.rating)
        self.last_played = {}

    def rate_game(self, game):
        """Update the ratings with `game`, and return it as a record in the legacy format."""
        lineups = [list(map(str, team["players"])) for team in game["teams"]]
        ranks = [team["rank"] for team in game["teams"]]
        team_ratings = [[self.ratings[player] for player in lineup] for lineup in lineups]
        win_probabilities = self.model.predict_win(team_ratings)
        for lineup, new_ratings in zip(lineups, self.model.rate(team_ratings, ranks), strict=True):
            self.ratings.update(zip(lineup, new_ratings, strict=True))
            self.last_played |= dict.fromkeys(lineup, game["time"])
        sides = ["north", "south"]
        return {
            "match_id": game["id"],
            "ended_at": game["time"],
            "participants": [
                {"account": player, "side": side}
                for side, lineup in zip(sides, lineups, strict=True)
                for player in lineup
            ],
            "winning_side": "south" if ranks[1] < ranks[0] else "north",
            "win_probabilities": dict(zip(sides, win_probabilities, strict=True)),
        }

    def write_ratings(self, path):
        rows = [
            f"{player},{rating.mu},{rating.sigma},{self.last_played[player]}"
            for player, rating in self.ratings.items()
        ]
        path.write_text("\n".join(["player,mu,sigma,last_played", *rows]))


@pytest.mark.parametrize(
    "load_games",
    [load_real_games, lambda: simulate_games(300, 8_000, team_size=2)],
    ids=["real", "simulated"],
)
def test_shadow_run_compares_predictions_with_legacy_system(
    daemons, real_kafka, redis, topic, load_games
):
    games = load_games()
    midpoint = len(games) // 2
    legacy_system = LegacyRatingSystem()
    for game in games[:midpoint]:
        legacy_system.rate_game(game)
    player_count = len(legacy_system.ratings)
    daemon = daemons.create()
    legacy_system.write_ratings(daemon.directory / "ratings.csv")
    (daemon.directory / "studio.py").write_text(read_code_blocks("migration", "python")[0])

    def parse_command(command):
        """Return the arguments of a documented `command`, with this test's addresses and topic."""
        command = command.replace("kafka:9092", real_kafka.address).replace("matches", topic)
        return shlex.split(command.replace("127.0.0.1:8400", daemon.address))[1:]

    serve_arguments, seed_arguments, status_arguments = map(
        parse_command, read_code_blocks("migration", "sh")
    )
    produce_messages(real_kafka, topic, [b"from before the shadow run"])
    daemon.options = [*serve_arguments[1:], "--redis", redis.url]
    daemon.pool = "shadow"
    daemon.start()
    for expected_output in f"accepted {player_count:,}", f"ignored {player_count:,} duplicates":
        assert expected_output in run_hnstream(*seed_arguments, cwd=daemon.directory).stdout
    assert daemon.wait_until_converged(0)["players"] == player_count
    seeded_ratings = read_published_ratings(redis, "shadow")
    players_by_mu = sorted(
        legacy_system.ratings, key=lambda player: legacy_system.ratings[player].mu
    )
    assert [seeded_ratings[player]["rating"] for player in players_by_mu] == sorted(
        rating["rating"] for rating in seeded_ratings.values()
    )

    records = [legacy_system.rate_game(game) for game in games[midpoint:]]
    bot_record = {"participants": [{"is_bot": True}]}
    produce_messages(real_kafka, topic, [bot_record, None, {"match_id": 1}, *records], partition=0)
    daemon.wait_until_converged(len(records))
    [reject] = daemon.get("rejects")["rejects"]
    assert reject["reason"] == "the decoder raised KeyError at studio.py:6"
    assert reject["source"].startswith(f"{topic}[0]@")
    assert daemon.get_metric("skipped_total") == 2
    assert daemon.get_metric("rejected_total", reason="decoder") == 1

    baseline_gain = daemon.get_metric("baseline_gain")
    assert baseline_gain > daemon.get_metric("baseline_gain_margin") > 0
    daemon.stop()
    daemon.start()
    assert daemon.get_metric("baseline_games") == len(records)
    assert daemon.get_metric("baseline_gain") == pytest.approx(baseline_gain, abs=1e-5)
    assert "hnstream predicts better" in run_hnstream(*status_arguments).stdout

    dump_path = write_json_lines(daemon.directory / "dump", [bot_record, *records])
    result = run_hnstream("evaluate", dump_path, "--decoder", "studio:decode", cwd=daemon.directory)
    assert "Against baseline_win" in result.stdout
    assert "the decoder skipped 1 records" in result.stderr
