"""Which merges are accepted, and how they combine with bans, erasures, replays and crashes."""

import random

import numpy as np
import pytest

from hnstream.history.merges import MergeTable
from hnstream.messages.decoding import convert_message
from hnstream.messages.limits import MAX_ACCOUNT_IDS
from hnstream.messages.schema import BadMessage
from tests.support.operations import count_outcomes, make_merge, make_operation, make_unmerge


def get_targets(stored):
    merges, format_id = stored.ledger.merges, stored.ledger.players.format_id
    return {format_id(p): format_id(merges.get_target(p)) for p in merges.aliases.tolist()}


def list_hidden_ids(stored):
    return sorted(map(stored.ledger.players.format_id, np.flatnonzero(stored.ledger.hidden_mask)))


def list_ancestors(targets, player):
    """Return `player` and each target up to its account, from a dict of direct targets."""
    return [player, *list_ancestors(targets, targets[player])] if player in targets else [player]


@pytest.mark.parametrize("seed", range(5))
def test_table_agrees_with_a_dict_of_targets(seed):
    rng, table, targets = random.Random(seed), MergeTable(), {}
    for _ in range(150):
        player, target = rng.sample(range(30), 2)
        if player in targets:
            if rng.random() < 0.3:
                table = table.apply_changes([(player, None)])
                del targets[player]
        elif player not in list_ancestors(targets, target):
            table, targets[player] = table.apply_changes([(player, target)]), target
        accounts = [list_ancestors(targets, number)[-1] for number in range(40)]
        assert table.resolve_players(np.arange(-1, 40)).tolist() == [-1, *accounts]
        assert table.get_target(player) == targets.get(player)
        aliases = sorted(alias for alias in targets if accounts[alias] == accounts[player])
        assert table.list_members(player) == [accounts[player], *aliases]
        expected = [n for n in range(40) if accounts[n] in (accounts[player], accounts[target])]
        assert sorted(table.expand_players(np.array([player, target])).tolist()) == expected


@pytest.mark.parametrize("seed", range(5))
def test_outcomes_do_not_depend_on_batch_boundaries(stored, seed):
    rng, targets = random.Random(seed), {}
    for _ in range(20):
        messages, expected = [], [0, 0, 0]
        for _ in range(rng.randint(1, 12)):
            player, target = rng.sample("abcdefgh", 2)
            if rng.random() < 0.3:
                messages.append(make_unmerge(player))
                expected[0 if targets.pop(player, None) else 1] += 1
                continue
            messages.append(make_merge(player, target))
            if target in list_ancestors(targets, player):
                expected[1] += 1
            elif player in targets or player in list_ancestors(targets, target):
                expected[2] += 1
            else:
                targets[player] = target
                expected[0] += 1
        assert count_outcomes(stored.ingest_messages(*messages)) == tuple(expected)
        assert get_targets(stored) == targets
        assert list_hidden_ids(stored) == sorted(targets)
    stored.restart()
    assert get_targets(stored) == targets
    assert list_hidden_ids(stored) == sorted(targets)


@pytest.mark.parametrize(
    ("player", "into", "expected_reason"),
    [
        ("alt", "other", "already merged into another id; unmerge it first"),
        ("main", "alt", "would be a cycle"),
        ("gone", "main", "`player` has been erased, and `into` has not"),
        ("main", "gone", "`into` has been erased, and `player` has not"),
    ],
)
def test_impossible_merge_is_rejected_with_its_cause(stored, player, into, expected_reason):
    stored.ingest_messages(make_operation("erase", "gone"), make_merge("alt", "main"))
    [(_, error)] = stored.ingest_messages(make_merge(player, into)).rejected
    assert error.kind == "conflict"
    assert expected_reason in error.reason
    assert get_targets(stored) == {"alt": "main"}


def test_merge_into_itself_is_invalid():
    with pytest.raises(BadMessage, match="`player` and `into` are the same id"):
        convert_message(make_merge(7, "7"))


def test_account_size_is_limited(stored):
    result = stored.ingest_messages(*(make_merge(n, n + 1) for n in range(MAX_ACCOUNT_IDS)))
    assert [(index, error.kind) for index, error in result.rejected] == [(99, "limit")]
    assert len(stored.ledger.find_members("0")) == MAX_ACCOUNT_IDS
    result = stored.ingest_messages(make_unmerge(49), make_merge(99, 100))
    assert count_outcomes(result) == (2, 0, 0)
    assert len(stored.ledger.find_members("100")) == 51


@pytest.mark.parametrize("is_replay", [False, True], ids=["redelivery", "replay"])
def test_records_that_are_read_again_change_nothing(stored, is_replay):
    # The second merge is a cycle when it is first read, but would not be at the end.
    messages = [make_merge("a", "b"), make_merge("b", "a"), make_unmerge("a"), make_merge("a", "c")]
    record_fields = {"timestamp": stored.now - 60, "partition": 0}
    for offset, message in enumerate(messages):
        stored.ingest_messages(message, **record_fields, offset=offset)
    stored.restart()
    result = stored.ingest_messages(*messages, **record_fields, replay=is_replay)
    assert count_outcomes(result) == (0, 4, 0)
    assert get_targets(stored) == {"a": "c"}


def test_redelivered_voids_and_seeds_are_duplicates(stored):
    seeds = [make_operation("seed", "ann", rating=1500, points=points) for points in (1, 2)]
    messages = [{"op": "void", "id": "g"}, seeds[0], {"op": "unvoid", "id": "g"}, seeds[1]]
    for offset, message in enumerate(messages):
        stored.ingest_messages(message, timestamp=stored.now - 60, partition=0, offset=offset)
    stored.restart()
    result = stored.ingest_messages(*messages[:2], timestamp=stored.now - 60, partition=0)
    assert count_outcomes(result) == (0, 2, 0)


@pytest.mark.parametrize("is_merged", [False, True])
def test_duplicate_makes_an_earlier_opposite_operation_stale(stored, is_merged):
    repeated, opposite = make_unmerge("a"), make_merge("a", "b")
    if is_merged:
        repeated, opposite = opposite, repeated
    for offset, age in enumerate([30, 10]):
        stored.ingest_messages(repeated, timestamp=stored.now - age, partition=0, offset=offset)
    stored.restart()
    [(_, error)] = stored.ingest_messages(opposite, timestamp=stored.now - 20, partition=1).rejected
    assert error.reason.startswith(f"stale {opposite['op']}")
    assert bool(stored.ledger.merges) == is_merged


def test_ban_of_any_id_hides_the_account_until_any_id_is_unbanned(stored):
    stored.ingest_messages(make_operation("ban", "a"), make_merge("a", "c"), make_merge("b", "c"))
    assert list_hidden_ids(stored) == ["a", "b", "c"]
    assert all(map(stored.ledger.is_banned, range(3)))
    stored.ingest_messages(make_unmerge("a"))
    assert list_hidden_ids(stored) == ["a", "b"]

    stored.ingest_messages(make_merge("a", "b"))
    stored.ingest_messages(make_operation("ban", "c"), make_operation("unban", "b"))
    assert list_hidden_ids(stored) == ["a", "b"]
    stored.ingest_messages(make_unmerge("a"))
    stored.restart()
    assert list_hidden_ids(stored) == ["b"]


def test_erasure_covers_the_account_and_its_reasons(stored, tmp_path):
    stored.ingest_messages(
        {"op": "void", "id": "g1", "reason": "reported by old!"},
        {"op": "void", "id": "g2", "reason": "unrelated"},
        make_operation("adjust", "main!", id="t", points=5, reason="private 1"),
        make_merge("old!", "alt!", reason="private 2"),
        make_merge("alt!", "main!"),
        make_merge("other", "main!", reason="private 3"),
        make_unmerge("other", reason="private 4"),
    )
    stored.ingest_messages(make_operation("erase", "alt!"))
    stored.ingest_messages(make_operation("adjust", "old!", id="u", points=5, reason="private 5"))
    stored.restart()
    assert stored.ledger.players.get_ids(range(4)) == ["other"]
    assert {record.reason for record in stored.ledger.operations} == {None, "unrelated"}
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not [text for text in (b"old!", b"alt!", b"main!", b"private") if text in content]
