"""Which messages are accepted, duplicate or rejected, and what the ledger then holds."""

import copy
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team
from hnstream.history.admission import BatchBuilder
from hnstream.history.ledger import Ledger
from hnstream.history.packing import NameTables, unpack_game
from hnstream.messages.decoding import convert_message
from hnstream.messages.times import parse_time
from tests.support.factories import make_mixed_games

NOW = START_TIME + 1000 * DAY_SECONDS

GAME_WITH_ALL_FIELDS = make_game(
    make_team("a b c", score=3, weights=[1, 0.1, 1], parties=[["a", "b"]], quit=["c"], side="red"),
    make_team("d e", score=1),
    day=1,
    mode="ctf",
    weight=0.3,
    baseline_win=[0.6, 0.4],
)

each_batching = pytest.mark.parametrize(
    "is_single_batch", [True, False], ids=["one batch", "separate batches"]
)
each_read_order = pytest.mark.parametrize("read_order", list(itertools.permutations(range(3))))


def ingest_batch(ledger, messages, arrival_times=None):
    """Admit and record `messages` as one batch, and return the `AdmissionResult`."""
    builder = BatchBuilder(ledger)
    result = builder.admit_messages(list(map(convert_message, messages)), NOW, arrival_times)
    ledger.record_batch(builder.build_batch())
    return result


def ingest_messages(ledger, *messages, arrival_time=None):
    """Return the accepted count, the duplicate count and the kind of each reject."""
    result = ingest_batch(ledger, messages, arrival_time and [arrival_time] * len(messages))
    reject_kinds = [error.kind for _, error in result.rejected]
    return result.accepted_count, result.duplicate_count, reject_kinds


def ingest_records(ledger, records, is_single_batch):
    """Ingest (message, arrival time) pairs, in one batch or in one batch each."""
    for batch in [records] if is_single_batch else [[record] for record in records]:
        ingest_batch(ledger, *zip(*batch, strict=True))


@each_batching
def test_reordered_teams_and_players_are_a_duplicate(is_single_batch):
    reordered = copy.deepcopy(GAME_WITH_ALL_FIELDS)
    reordered.update(note="ignored", revision=0, baseline_win=[0.4, 0.6])
    reordered["teams"][0].update(players=["b", "c", "a"], weights=[0.1, 1, 1], parties=[["b", "a"]])
    reordered["teams"].reverse()
    reordered["teams"][0]["weights"] = [1, 1]
    ledger = Ledger()
    if is_single_batch:
        assert ingest_messages(ledger, GAME_WITH_ALL_FIELDS, reordered) == (1, 1, [])
    else:
        ingest_messages(ledger, GAME_WITH_ALL_FIELDS)
        assert ingest_messages(ledger, reordered) == (0, 1, [])
    assert ledger.active_game_count == 1


@pytest.mark.parametrize(
    "change",
    [
        {"rank": 3},
        {"score": 4},
        {"side": "blue"},
        {"weights": [1, 0.2, 1]},
        {"parties": []},
        {"quit": []},
        {"time": START_TIME},
        {"mode": "koth"},
        {"weight": 1},
    ],
)
def test_same_id_with_different_content_is_a_conflict(change):
    changed, ledger = copy.deepcopy(GAME_WITH_ALL_FIELDS), Ledger()
    is_game_field = change.keys() <= changed.keys()
    (changed if is_game_field else changed["teams"][0]).update(change)
    ingest_messages(ledger, GAME_WITH_ALL_FIELDS)
    assert ingest_messages(ledger, changed) == (0, 0, ["conflict"])


def test_assigned_time_is_ignored_by_deduplication_and_kept_by_a_correction():
    game, ledger = make_game("a", "b"), Ledger()
    ingest_messages(ledger, game, arrival_time=START_TIME)
    assert ingest_messages(ledger, game, arrival_time=START_TIME + 5) == (0, 1, [])
    correction = game | {"revision": 2}
    assert ingest_messages(ledger, correction, arrival_time=START_TIME + 9) == (1, 0, [])
    assert ingest_messages(ledger, make_game("b", "a", id=game["id"], revision=1)) == (0, 1, [])
    assert (ledger.active_game_count, ledger.latest_game_time) == (1, START_TIME)


def test_game_without_any_time_is_one_second_after_the_latest_game():
    ledger = Ledger()
    ingest_messages(ledger, *(make_game("a", "b", day=day) for day in (None, None, 0, None)))
    assert ledger.history.games["time"].tolist() == [1, 2, START_TIME, START_TIME + 1]


def test_future_game_is_rejected_without_registering_its_players_or_mode():
    ledger, max_time = Ledger(), NOW + DAY_SECONDS
    future_game = make_game("a", "b", time=max_time + 1, mode="m")
    assert ingest_messages(ledger, future_game) == (0, 0, ["time"])
    assert (len(ledger.players), len(ledger.modes)) == (0, 1)
    assert ingest_messages(ledger, make_game("a", "b", time=max_time - 1)) == (1, 0, [])


def test_voiding_the_latest_game_lowers_latest_game_time():
    ledger, latest_game = Ledger(), make_game("a", "b", day=9)
    ingest_messages(ledger, make_game("a", "b", day=0), latest_game)
    ingest_messages(ledger, {"op": "void", "id": latest_game["id"]})
    assert (ledger.active_game_count, ledger.latest_game_time) == (1, START_TIME)


@given(st.integers(0, 10**6))
def test_packing_and_unpacking_round_trip(seed):
    ledger, games = Ledger(), make_mixed_games(seed, game_count=20)
    ingest_messages(ledger, *games[:7])
    ingest_messages(ledger, *games[7:])
    assert ingest_messages(ledger, *games) == (0, 20, [])
    names, repacked = NameTables.from_ledger(ledger), Ledger()
    unpacked_games = [
        unpack_game(names, ledger.game_ids[index], ledger.history, index) for index in range(20)
    ]
    ingest_messages(repacked, *unpacked_games)
    for actual, expected in zip(repacked.history, ledger.history, strict=True):
        assert actual.tobytes() == expected.tobytes()


@each_batching
@each_read_order
def test_latest_void_and_ban_apply_in_any_read_order(read_order, is_single_batch):
    ledger, prefixes = Ledger(), ["un", "", "un"]
    ingest_messages(ledger, make_game("ann", "bo", id="g"))
    records = [
        (operation, NOW - 9 + send_index)
        for send_index in read_order
        for operation in (
            {"op": f"{prefixes[send_index]}void", "id": "g"},
            {"op": f"{prefixes[send_index]}ban", "player": "ann"},
        )
    ]
    ingest_records(ledger, records, is_single_batch)
    assert (ledger.active_game_count, ledger.banned_players) == (1, set())


@each_batching
@each_read_order
@pytest.mark.parametrize(
    "values", [[1600, 1700, 1400], [1400, 1700, 1400]], ids=["distinct", "reverted"]
)
def test_latest_seed_and_season_start_apply_in_any_read_order(read_order, is_single_batch, values):
    ledger = Ledger()
    records = [
        (operation, NOW - 9 + send_index)
        for send_index in read_order
        for operation in (
            {"op": "seed", "player": "ann", "rating": values[send_index]},
            {"op": "season", "name": "spring", "time": NOW + values[send_index]},
        )
    ]
    ingest_records(ledger, records, is_single_batch)
    assert ledger.seeds[~ledger.seeds["is_repeat"]]["rating"][-1] == 1400
    assert ledger.seasons == {"spring": NOW + 1400}


@pytest.mark.parametrize(
    ("applied", "stale"),
    [
        ({"op": "unvoid", "id": "g"}, {"op": "void", "id": "g"}),
        ({"op": "ban", "player": "ann"}, {"op": "unban", "player": "ann"}),
        (
            {"op": "seed", "player": "ann", "rating": 1},
            {"op": "seed", "player": "ann", "rating": 2},
        ),
        ({"op": "season", "name": "s", "time": 1}, {"op": "season", "name": "s", "time": 2}),
    ],
    ids=["void", "unban", "seed", "season"],
)
def test_stale_operation_reject_names_both_timestamps(applied, stale):
    ledger, stale_time, applied_time = Ledger(), "2024-05-06T12:00:01Z", "2024-05-06T12:00:30Z"
    ingest_batch(ledger, [applied], [parse_time(applied_time)])
    [(_, error)] = ingest_batch(ledger, [stale], [parse_time(stale_time)]).rejected
    assert (error.kind, error.game_id) == ("conflict", stale.get("id"))
    assert error.reason == (
        f"stale {stale['op']}: timestamp {stale_time} "
        f"precedes the applied operation's {applied_time}"
    )


def test_repeated_seed_and_season_are_duplicates_and_keep_history_version():
    ledger = Ledger()
    operations = [
        {"op": "seed", "player": "ann", "rating": 1600},
        {"op": "season", "name": 1, "time": NOW},
    ]
    ingest_messages(ledger, *operations, arrival_time=NOW - 2)
    history_version = ledger.history_version
    assert ingest_messages(ledger, *operations, *operations, arrival_time=NOW - 1) == (0, 4, [])
    assert ledger.history_version == history_version
    assert ledger.seeds["is_repeat"].tolist() == [False, True]


@each_read_order
@pytest.mark.parametrize(
    ("explicit_time", "expected_start"), [(None, NOW - 9), (START_TIME, START_TIME)]
)
def test_season_starts_when_first_sent_unless_a_message_has_a_time(
    explicit_time, expected_start, read_order
):
    ledger = Ledger()
    for send_index in read_order:
        time = explicit_time if send_index == 1 else None
        season = {"op": "season", "name": "spring", "time": time}
        ingest_messages(ledger, season, arrival_time=NOW - 9 + send_index)
    assert ledger.seasons == {"spring": expected_start}


def test_void_and_season_with_the_same_name_do_not_conflict():
    ledger = Ledger()
    ingest_messages(ledger, {"op": "void", "id": "1"}, arrival_time=NOW - 1)
    ingest_messages(ledger, {"op": "season", "name": "1"}, arrival_time=NOW - 2)
    assert ledger.seasons == {"1": NOW - 2}


def test_operation_applies_after_the_wall_clock_moves_backwards():
    ledger = Ledger()
    ingest_messages(ledger, {"op": "void", "id": "g"}, arrival_time=NOW + 60)
    ingest_messages(ledger, {"op": "unvoid", "id": "g"}, arrival_time=NOW)
    assert not ledger.void_reasons


def test_reason_with_a_token_longer_than_any_id_is_kept_after_an_erasure():
    ledger, reason = Ledger(), "x" * 300
    ingest_messages(ledger, make_game("ann", "bo", id="g"), {"op": "erase", "player": "ann"})
    ingest_messages(ledger, {"op": "void", "id": "g", "reason": reason})
    assert ledger.void_reasons == {"g": reason}
