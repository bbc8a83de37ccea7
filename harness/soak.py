"""The soak run: games through real Kafka and Redis, with faults and bad inputs in random order."""

import itertools
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import msgspec

from harness import soak_decoder
from harness.bad_inputs import InputInjector
from harness.daemon import DaemonFactory
from harness.faults import DaemonFaultInjector, GroupFaultInjector, ServerFaultInjector
from harness.games import iter_simulated_games, make_game
from harness.redis_client import read_published_ratings
from harness.redis_server import RedisServer
from harness.soak_operations import create_operations
from harness.soak_system import TOPIC, SoakSystem

FULL_GAME_COUNT = 1_000_000
"""A shorter run has proportionally smaller floods."""
MAX_ERROR_POINTS = 1
COMPRESSION_CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
INVALID_RECORDS = [b"", b"\xff", b'{"id":"cut","teams":[', msgspec.json.encode(make_game("a", "a"))]


class SoakResult(NamedTuple):
    fault_counts: Counter[str]
    """The number of injections, by name."""
    game_count: int
    result_counts: Counter[str]
    """The number of results, by type."""
    max_error: float
    """The largest difference from a run without faults, in rating points."""
    max_stall_seconds: float
    peak_memory_bytes: int


def list_injector_types(group_size=0):
    """Return the class that injects each fault or bad input, by the name of its method."""
    types = [GroupFaultInjector] if group_size else [DaemonFaultInjector, InputInjector]
    return {
        name: injector_type
        for injector_type in (*types, ServerFaultInjector)
        for name in vars(injector_type)
        if not name.startswith("_")
    }


def run_soak(directory, kafka, player_count, game_count, faults, seed=0, group_size=0):
    """Send `game_count` games in chunks, each followed by one of the names in `faults`.

    Raises `AssertionError` unless every valid game is counted once, every invalid record is
    rejected once, every rating is within `MAX_ERROR_POINTS` of a run without faults, and the
    results pass the checks of `ResultsAuditor`.
    """
    rng = random.Random(seed)
    games = iter_simulated_games(
        player_count, game_count, has_statistics=True, has_roles=True, has_bots=True
    )
    injector_types, fault_count = list_injector_types(group_size), len(faults)
    with RedisServer(directory / "redis") as redis, DaemonFactory(directory) as daemons:
        system = SoakSystem(daemons, kafka, redis, rng, group_size)
        daemons.enter_context(system.auditor)
        injectors = {
            InputInjector: InputInjector(system, scale=min(game_count / FULL_GAME_COUNT, 1)),
            DaemonFaultInjector: DaemonFaultInjector(system),
            GroupFaultInjector: GroupFaultInjector(system),
            ServerFaultInjector: ServerFaultInjector(system),
        }
        for index, name in enumerate(rng.sample(faults, fault_count)):
            chunk_size = (game_count + index) // fault_count
            _produce_chunk(system, list(itertools.islice(games, chunk_size)), index)
            time.sleep(rng.random() ** 3 / 2)  # Mostly short, so that the chunk is in progress.
            getattr(injectors[injector_types[name]], name)()
        result_counts, max_error = _check_final_state(system)
        for member in system.members:
            system.record_measurements(member)
    measurements = system.max_stall_seconds, system.peak_memory_bytes
    return SoakResult(Counter(faults), system.game_count, result_counts, max_error, *measurements)


def _produce_chunk(system, games, chunk_index):
    """Send `games` shuffled with support operations, 2% duplicates and 1% invalid records."""
    rng, records = system.rng, system.register_games(games)
    invalid_records = rng.choices(INVALID_RECORDS, k=len(games) // 100)
    records += rng.sample(records, len(games) // 50) + invalid_records
    records += create_operations(system, games, chunk_index)
    rng.shuffle(records)
    prefix = rng.choice([None, soak_decoder.PLAIN_PREFIX])
    system.produce_records(
        records, prefix, config={"compression.type": rng.choice(COMPRESSION_CODECS)}
    )
    system.kafka_reject_count += len(invalid_records)


def _check_final_state(system):
    """Return the number of results of each type, and the largest rating error."""
    system.reference_rater.solve()
    system.wait_until_converged()
    # Allow the daemon to detect a final Redis fault, and any double-counted game to appear.
    time.sleep(2)
    last_sequence = system.wait_until_converged()["last_sequence"]
    assert _count_kafka_rejects(system.find_owner()) == system.kafka_reject_count
    for player, is_banned in system.ban_states.items():
        assert system.daemon.get(f"players/{player}")["banned"] == is_banned, player
    published = read_published_ratings(system.redis, TOPIC)
    for alias in system.merges:
        del published[alias]
    max_error = _check_ratings(published, system.reference_rater)
    return system.auditor.check_results(last_sequence, published), max_error


def _count_kafka_rejects(daemon):
    [path] = daemon.data_directory.rglob(f"{TOPIC}.journal")
    with closing(sqlite3.connect(path)) as journal:
        query = "SELECT count(*) FROM rejects WHERE source != 'http'"
        [reject_count] = journal.execute(query).fetchone()
    return reject_count


def _check_ratings(published, reference_rater):
    """Assert that `published` matches `reference_rater`, and return the largest rating error."""
    _, expected = reference_rater.read_stored_ratings(reference_rater.ratings())
    assert {player: rating["games"] for player, rating in published.items() if rating["games"]} == {
        player: rating.games for player, rating in expected.items()
    }
    max_error = max(
        abs(published[player]["rating"] - rating.rating) for player, rating in expected.items()
    )
    assert max_error <= MAX_ERROR_POINTS, f"a rating differs by {max_error} points"
    return max_error
