"""The contract that `Journal` and `ReplicatedJournal` share, and the behaviour of replication.

Unless a test names a directory, each `ReplicatedJournal` is opened in an empty one.
"""

import asyncio
import itertools
import time
from contextlib import ExitStack

import numpy as np
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from harness.games import START_TIME, make_game
from harness.kafka_client import create_admin_client, get_committed_offsets
from harness.polling import wait_until
from harness.settings import FIXED_SETTINGS
from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.replica import ReplicatedJournal
from hnstream.cluster.topics import ChangelogTopics, TopicProvisioner
from hnstream.errors import FatalError, OwnershipLostError
from hnstream.kafka.config import BrokerConfig
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.runtime.clock import Clock
from hnstream.storage.journal import Journal, PartitionCheckpoint
from hnstream.storage.journal_format import MetadataKey
from hnstream.storage.pool_store import PoolStore
from tests.support.factories import make_mixed_games, make_rater
from tests.support.ratings import get_rating_values
from tests.support.runtime import create_runtime, ingest_messages

POOL_NAME = "pool"
ERASED_ID = "Zoë Q. Erasable"
ERASED_TEAM = {"players": [ERASED_ID]}


@pytest.fixture
def group(real_kafka, topic):
    return GroupConfig(topic, BrokerConfig(real_kafka.address))


@pytest.fixture
def changelog_topics(group):
    """The pool's two topics, which have been created."""
    prepare_topics(group)
    return ChangelogTopics.for_pool(group.name, POOL_NAME)


@pytest.fixture
def open_replica(group, changelog_topics, tmp_path):
    """A function that opens the pool's replicated journal as its new owner."""
    directory_numbers = itertools.count()
    with ExitStack() as stack:

        def open_in_directory(directory_name=None):
            directory = tmp_path / (directory_name or str(next(directory_numbers)))
            directory.mkdir(exist_ok=True)
            changelog = Changelog(group, POOL_NAME)
            journal = ReplicatedJournal(directory / f"{POOL_NAME}.journal", changelog)
            stack.callback(journal.close)
            journal.replay_changelog()
            journal.start_replication()
            return journal

        yield open_in_directory


@pytest.fixture(params=["local", "replicated"])
def open_journal(request, tmp_path):
    """A function that opens the same pool's journal on every call."""
    if request.param == "replicated":
        return request.getfixturevalue("open_replica")
    return lambda: Journal(tmp_path / f"{POOL_NAME}.journal")


def prepare_topics(group):
    asyncio.run(TopicProvisioner(group, [POOL_NAME]).prepare_topics(POOL_NAME))


def commit_messages(journal, messages, checkpoints=frozendict()):
    """Load the pool from `journal`, ingest `messages`, and return the `AdmissionResult`."""
    runtime = create_runtime(journal, Clock(), fixed_settings=FIXED_SETTINGS)
    return asyncio.run(ingest_messages(runtime, messages, checkpoints))


def solve_ratings(journal):
    """Load the pool from `journal`, and return each player's converged rating."""
    pool = PoolStore(journal, PoolOptions(FIXED_SETTINGS)).load_pool()
    install_solution(pool, prepare_solve(pool, may_refit=False).run(tolerance_points=0.005))
    ratings = PoolQueries(pool).read_all_ratings()
    return {player: rating.rating for player, rating in ratings.items()}


def assert_ratings_match_messages(journal, messages):
    expected = get_rating_values(make_rater(messages))
    assert solve_ratings(journal) == pytest.approx(expected, abs=0.1)


def contains_erased_id(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return any(ERASED_ID.encode() in path.read_bytes() for path in files)


def test_messages_rejects_and_metadata_persist_after_reopening(open_journal):
    messages = [
        *make_mixed_games(1),
        {"op": "seed", "player": "p1", "rating": 1700, "sigma": 50, "games": 9, "time": START_TIME},
        {"op": "season", "name": "s", "time": START_TIME},
    ]
    original = open_journal()
    commit_messages(original, [*messages, make_game("a", "a", id="invalid")])
    original.write_metadata(MetadataKey.FITTED_SETTINGS, {"settings": {}, "games": 60})
    reopened = open_journal()
    assert reopened.id == original.id
    assert reopened.read_metadata(MetadataKey.FITTED_SETTINGS)["games"] == 60
    assert [reject.game_id for reject in reopened.read_rejects(limit=9)] == ["invalid"]
    assert_ratings_match_messages(reopened, messages)
    assert commit_messages(reopened, messages).accepted_count == 0


def test_voids_and_corrections_persist_after_reopening(open_journal):
    games = make_mixed_games(2)
    void = {"op": "void", "id": games[0]["id"]}
    correction = games[2] | {"id": games[1]["id"], "revision": 1}
    commit_messages(open_journal(), games)
    commit_messages(open_journal(), [void, correction])
    assert_ratings_match_messages(open_journal(), [*games[2:], correction])


def test_erased_id_is_removed_from_disk_and_not_restored_by_duplicates(open_journal):
    games = [make_game(ERASED_TEAM, "b", day=0), make_game("b", "c", day=1)]
    void = {"op": "void", "id": "x", "reason": f"{ERASED_ID} cheated"}
    commit_messages(open_journal(), [*games, void])
    assert contains_erased_id(open_journal().path.parent)
    commit_messages(open_journal(), [{"op": "erase", "player": ERASED_ID}])
    journal = open_journal()
    assert commit_messages(journal, games).duplicate_count == 2
    assert journal.truncate_wal()
    assert not contains_erased_id(journal.path.parent)
    assert solve_ratings(journal).keys() == {"b", "c"}


def test_batch_larger_than_a_kafka_record_persists(open_journal):
    player_ids = [f"{number:🎲>256}" for number in range(2_000)]
    teams = {"players": player_ids[:1_000]}, {"players": player_ids[1_000:]}
    games = [make_game(*teams) for _ in range(60)]
    commit_messages(open_journal(), games)
    assert commit_messages(open_journal(), games).duplicate_count == 60


def test_checkpoints_are_replicated_and_committed_as_group_offsets(
    open_replica, real_kafka, group, topic
):
    admin = create_admin_client(real_kafka)
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    checkpoint = PartitionCheckpoint(next_offset=7, last_offset=6, last_checksum=99)
    commit_messages(open_replica(), [make_game("a", "b")], {(topic, 1): checkpoint})
    assert open_replica().read_checkpoints(topic) == {1: checkpoint}
    assert get_committed_offsets(real_kafka, group.name, topic, partition_count=2)[1] == 7

    reset = PartitionCheckpoint(next_offset=0)
    commit_messages(open_replica(), [], {(topic, 1): reset, (topic, 9): reset})
    assert open_replica().read_checkpoints(topic) == {1: reset, 9: reset}


def test_previous_owner_is_fenced_and_its_replica_catches_up(open_replica):
    previous_owner = open_replica("reused")
    commit_messages(previous_owner, [make_game("a", "b")])
    commit_messages(open_replica(), [make_game("c", "d")])
    with pytest.raises(OwnershipLostError, match="another daemon has taken it over"):
        commit_messages(previous_owner, [make_game("e", "f")])
    assert solve_ratings(open_replica("reused")).keys() == set("abcd")


def test_replica_reopens_when_the_last_row_has_several_records(open_replica):
    rows = np.arange(400_000, dtype="i4").view([("player", "i4")])
    open_replica("reused").write_points_chunk("current", 0, [""], rows)
    for directory_name in "reused", "empty":
        [(_, actual)] = open_replica(directory_name).iterate_points_chunks("current", rows.dtype)
        assert np.array_equal(actual, rows)


def test_log_compaction_removes_an_erased_id_from_the_broker_disk(
    open_replica, real_kafka, changelog_topics
):
    journal, admin = open_replica(), create_admin_client(real_kafka)
    fast_compaction_settings = {
        "max.compaction.lag.ms": "100",
        "delete.retention.ms": "1",
        "compression.type": "uncompressed",
    }
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in fast_compaction_settings.items()
    ]
    resource = ConfigResource("topic", changelog_topics.state, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()
    time.sleep(0.5)
    commit_messages(journal, [make_game(ERASED_TEAM, "b")])
    games_log, state_log = (real_kafka.directory / f"data/{name}-0" for name in changelog_topics)
    assert not contains_erased_id(games_log)
    assert contains_erased_id(state_log)

    def roll_log_segment():
        """The broker compacts only closed segments, and closes one only on a write."""
        journal.write_metadata("tick", 0)

    def roll_and_check_log():
        roll_log_segment()
        return not contains_erased_id(state_log)

    commit_messages(journal, [{"op": "erase", "player": ERASED_ID}])
    wait_until(roll_and_check_log, "log compaction")
    for _ in range(4):  # Later compaction passes leave empty transaction markers.
        roll_log_segment()
        time.sleep(0.6)
    assert solve_ratings(open_replica()).keys() == {"b"}


def test_topic_with_finite_retention_or_lost_records_raises_fatal_error(
    open_replica, real_kafka, group, changelog_topics
):
    commit_messages(open_replica("reused"), [make_game("a", "b")])
    admin = create_admin_client(real_kafka)
    for deletion in admin.delete_topics(list(changelog_topics)).values():
        deletion.result()
    expiring_topic = NewTopic(changelog_topics.games, 1, config={"retention.ms": "604800000"})
    admin.create_topics([expiring_topic])[changelog_topics.games].result()
    with pytest.raises(FatalError, match=r"needs retention\.ms=-1"):
        prepare_topics(group)
    with pytest.raises(FatalError, match="has lost part of its journal"):
        open_replica("reused")
