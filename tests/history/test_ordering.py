"""Which of two conflicting operations applies, with wrong clocks, restarts and replays."""

import pytest

from harness.games import START_TIME
from hnstream.history.ordering import RecordOrigin
from tests.support.operations import count_outcomes

FIRST = [
    {"op": "ban", "player": "ann"},
    {"op": "void", "id": "g"},
    {"op": "seed", "player": "ann", "rating": 1600},
    {"op": "season", "name": "spring", "time": START_TIME},
]
SECOND = [
    {"op": "unban", "player": "ann"},
    {"op": "unvoid", "id": "g"},
    {"op": "seed", "player": "ann", "rating": 1400},
    {"op": "season", "name": "spring", "time": START_TIME + 1},
]
SECOND_STATE = set(), {}, 1400, {"spring": START_TIME + 1}


def get_state(stored):
    ledger = stored.ledger
    seed = ledger.find_latest_seed(0)
    return ledger.banned_players, ledger.void_reasons, seed.rating, ledger.seasons


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("first_skew", "second_skew"), [(30, 0), (600, 0), (0, -30), (0, -600)])
def test_higher_offset_applies_whatever_the_clocks(stored, first_skew, second_skew, restart):
    sent_at = stored.now - 5
    stored.ingest_messages(*FIRST, timestamp=sent_at + first_skew, partition=0)
    if restart:
        stored.restart()
    result = stored.ingest_messages(*SECOND, timestamp=sent_at + second_skew, partition=0, offset=4)
    assert count_outcomes(result) == (4, 0, 0)
    stored.restart(rebuild=True)
    assert get_state(stored) == SECOND_STATE


def test_timestamp_decides_between_partitions(stored):
    stored.ingest_messages(*SECOND, timestamp=stored.now - 5, partition=0)
    result = stored.ingest_messages(*FIRST, timestamp=stored.now - 6, partition=1, offset=100)
    assert count_outcomes(result) == (0, 0, 4)
    assert get_state(stored) == SECOND_STATE


@pytest.mark.parametrize(
    ("skew", "is_applied"),
    [(-30, True), (-86_400, True), (-0.5, False), (-1e7, False)],
    ids=["slow clock", "wrong date", "sent before the request", "copied history"],
)
def test_record_that_follows_an_http_request_applies(stored, skew, is_applied):
    origin = RecordOrigin.for_http_request(caught_up_time=stored.now - 1)
    stored.ingest_messages(*FIRST, origin=origin)
    stored.restart()
    result = stored.ingest_messages(*SECOND, timestamp=stored.now + skew, partition=0)
    assert count_outcomes(result) == ((4, 0, 0) if is_applied else (0, 0, 4))
    assert (get_state(stored) == SECOND_STATE) == is_applied


def test_redelivered_record_does_not_reverse_an_http_request(stored):
    record_fields = {"timestamp": stored.now - 60, "partition": 0}
    stored.ingest_messages(*FIRST, **record_fields)
    stored.ingest_messages(*SECOND, origin=RecordOrigin.for_http_request(stored.now - 1))
    stored.ingest_messages(*FIRST, **record_fields, offset=4)
    assert get_state(stored) == SECOND_STATE


def test_seed_has_a_position_in_each_partition(stored):
    seeds = [{"op": "seed", "player": "ann", "rating": rating} for rating in (1600, 1500, 1400)]
    for partition, seed in enumerate(seeds):
        stored.ingest_messages(seed, partition=partition)
    stored.restart()
    stored.now += 1
    for partition, seed in enumerate(seeds[:2]):
        assert stored.ingest_messages(seed, partition=partition, replay=True).duplicate_count == 1
    assert stored.ledger.find_latest_seed(0).rating == 1400


def test_first_record_of_a_recreated_topic_applies(stored):
    stored.ingest_messages(*FIRST, partition=0, offset=100)
    stored.ingest_messages(*SECOND, timestamp=stored.now - 600, partition=0, offset=0)
    assert get_state(stored) == SECOND_STATE


@pytest.mark.parametrize("second_partition", [0, 1, None], ids=["same", "other", "http"])
def test_replayed_operation_from_a_fast_clock_is_a_duplicate(stored, second_partition):
    messages = [*FIRST, {"op": "erase", "player": "bo"}]
    record_fields = {"timestamp": stored.now + 600, "partition": 0}
    stored.ingest_messages(*messages, **record_fields)
    stored.now += 1
    stored.ingest_messages(*SECOND, partition=second_partition, offset=5)
    stored.now += 1
    stored.restart()
    operation_count = len(stored.ledger.operations)
    result = stored.ingest_messages(*messages, **record_fields, replay=True)
    assert count_outcomes(result) == (0, 5, 0)
    assert (get_state(stored), len(stored.ledger.operations)) == (SECOND_STATE, operation_count)


def test_replay_of_operations_stored_without_offsets_changes_nothing(stored):
    records = [(FIRST, stored.now - 9, 0), (SECOND, stored.now - 8, 4)]
    for messages, timestamp, _ in records:
        stored.ingest_messages(*messages, timestamp=timestamp)
    for messages, timestamp, offset in records:
        result = stored.ingest_messages(
            *messages, timestamp=timestamp, partition=0, offset=offset, replay=True
        )
        assert (count_outcomes(result), get_state(stored)) == ((0, 4, 0), SECOND_STATE)


def test_recovered_operation_applies_if_its_offset_is_higher(stored):
    stored.ingest_messages(*FIRST, partition=0)
    stored.ingest_messages(*SECOND, timestamp=stored.now - 600, partition=0, offset=4, replay=True)
    assert get_state(stored) == SECOND_STATE


def test_recovered_operation_does_not_apply_if_its_offset_is_lower(stored):
    stored.ingest_messages(*SECOND, timestamp=stored.now - 600, partition=0, offset=4)
    stored.ingest_messages(*FIRST, partition=0, replay=True)
    assert get_state(stored) == SECOND_STATE


def test_seasons_without_times_start_in_offset_order(stored):
    for offset, (name, skew) in enumerate([("winter", 0), ("spring", -600), ("winter", -900)]):
        season = {"op": "season", "name": name}
        stored.ingest_messages(season, timestamp=stored.now + skew, partition=0, offset=offset)
        stored.restart()
    assert list(stored.ledger.seasons) == ["winter", "spring"]
    assert stored.ledger.seasons["winter"] == stored.now
