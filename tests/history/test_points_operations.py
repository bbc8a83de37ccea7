"""The admission of adjustments, of voids that keep gains, and of seeds' points and reasons."""

import pytest

from harness.games import make_game
from hnstream.history.admission import BatchBuilder
from hnstream.history.operation_log import OperationFilter, OperationLog
from hnstream.messages.decoding import convert_message
from hnstream.messages.schema import BadMessage
from tests.support.operations import count_outcomes, make_merge, make_operation, make_unmerge

ADJUSTMENT = make_operation("adjust", 7, id=81, points=50)


def make_seed(player, **fields):
    return make_operation("seed", player, rating=1600, **fields)


def list_operations(stored, **filters):
    log = OperationLog(stored.ledger)
    return list(log.iterate_oldest_first(OperationFilter(**filters)))


def test_adjustment_counts_once_per_id(stored):
    same = ADJUSTMENT | {"id": "81", "player": "7", "mode": "", "reason": "resent"}
    assert count_outcomes(stored.ingest_messages(ADJUSTMENT, same)) == (1, 1, 0)
    stored.restart()
    changes = {"points": 51}, {"player": "bo"}, {"mode": "ctf"}
    result = stored.ingest_messages(same, *(ADJUSTMENT | change for change in changes))
    assert count_outcomes(result) == (0, 1, 3)
    assert {error.kind for _, error in result.rejected} == {"conflict"}


def test_adjustment_needs_a_known_mode(stored):
    adjustment = ADJUSTMENT | {"mode": "ctf"}
    result = stored.ingest_messages(adjustment, make_game("a", "b", mode="ctf"), adjustment)
    assert count_outcomes(result) == (2, 0, 1)
    assert "`mode` 'ctf' is not the mode of any game" in result.rejected[0][1].reason


@pytest.mark.parametrize("points", [100_001, -100_001, 1.5, "5", True])
@pytest.mark.parametrize("message", [ADJUSTMENT, make_seed("ann")], ids=["adjust", "seed"])
def test_points_are_bounded_integers(message, points):
    with pytest.raises(BadMessage, match=r"\$\.points"):
        convert_message(message | {"points": points})


def test_latest_void_decides_whether_gains_are_kept(stored):
    keeping = [{"op": "void", "id": game_id, "keep_gains": True} for game_id in "abc"]
    stored.ingest_messages(*keeping, {"op": "void", "id": "a"}, {"op": "unvoid", "id": "b"})
    stored.restart()
    assert stored.ledger.gain_keeping_ids == {"c"}


def test_points_events_omit_repeats_and_count_the_preceding_games(stored):
    void, seed, merge = {"op": "void", "id": "g"}, make_seed("a", points=9), make_merge("a", "b")
    messages = [seed, seed, make_game("a", "b", id="g"), void, void, void | {"keep_gains": True}]
    messages += [make_game("a", "b"), {"op": "unvoid", "id": "h"}, ADJUSTMENT, ADJUSTMENT]
    messages += [seed | {"points": 10}, merge, merge, make_unmerge("a"), make_unmerge("a")]
    builder = BatchBuilder(stored.ledger)
    builder.admit_messages(list(map(convert_message, messages)), stored.now)
    events = builder.build_batch().points_events
    assert [(count, type(record).__name__.removesuffix("Record")) for count, record in events] == [
        *[(0, "Seed"), (1, "Void"), (1, "Void")],
        *[(2, "Adjustment"), (2, "Seed"), (2, "Merge"), (2, "Merge")],
    ]


def test_seeds_share_a_reason_until_all_their_players_are_erased(stored):
    seeds = [make_seed(player, reason="import") for player in ("ann", "bo")]
    stored.ingest_messages(*seeds, make_seed("cy", reason="asked by ann"), make_seed("di"))
    assert [record.reason for record in stored.ledger.operations] == ["import", "asked by ann"]

    stored.ingest_messages(make_operation("erase", "ann"))
    stored.restart()
    reasons = [entry.reason for entry in list_operations(stored, op="seed")]
    assert reasons == [None, "import", None, None]

    stored.ingest_messages(make_operation("erase", "bo"), make_seed("ann", games=1, reason="late"))
    stored.restart()
    assert {record.reason for record in stored.ledger.operations} == {None}


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_pages_have_each_operation_once_while_more_arrive(stored, limit):
    for index in range(6):
        stored.now += 1
        stored.ingest_messages(make_seed(index), make_seed(index), make_operation("ban", index))
    expected, entries = list_operations(stored)[::-1], []
    cursor = OperationLog(stored.ledger).end
    while cursor:
        page, cursor = OperationLog(stored.ledger).read_page(OperationFilter(), cursor, limit)
        entries += page
        stored.ingest_messages(make_seed(f"new{len(entries)}"), make_operation("ban", "new"))
    assert entries == expected
    assert [entry.player for entry in entries] == list("554433221100")
