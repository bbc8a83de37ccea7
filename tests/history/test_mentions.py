"""Reasons that mention an erased player are found with work that is linear in their size."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hnstream.history import mentions, registries
from hnstream.history.batch import VoidRecord
from hnstream.history.mentions import ErasedIdFilter, ReasonIndex

ALPHABET = "ab1 -\0é🎲"


def count_calls(monkeypatch, module, name):
    """Return a list that gains an element at each call of the function `name`."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *values: calls.append(1) or function(*values))
    return calls


def make_voids(reasons):
    return [{"op": "void", "id": index, "reason": reason} for index, reason in enumerate(reasons)]


@given(*[st.text(ALPHABET, max_size=8)] * 2, st.text(ALPHABET, min_size=1, max_size=3))
def test_filter_and_index_agree_with_a_regular_expression(before, after, player_id):
    reason, boundary = before + player_id + after, r"(?!(?<=[ab])[ab])(?!(?<=1)1)"
    expected = bool(re.search(boundary + re.escape(player_id) + boundary, reason))
    id_filter = ErasedIdFilter(b"secret")
    id_filter.add_player(0, id_filter.compute_id_hash(player_id))
    assert (player_id in id_filter.iterate_candidate_ids(reason)) == expected
    index = ReasonIndex([VoidRecord("g", True, 0.0, reason)])
    assert index.find_operations(0, player_id) == ({0} if expected else set())


def test_long_reasons_need_few_digests(stored, monkeypatch):
    rng, player_id = random.Random(0), "-a" * 128
    stored.ingest_messages({"op": "erase", "player": player_id})
    stored.restart()
    reasons = ["".join(rng.choices("!#$%&", k=1_000)) for _ in range(100)]
    calls = count_calls(monkeypatch, registries, "compute_digest")
    stored.ingest_messages(*make_voids([*reasons, reasons[0][:744] + player_id]))
    assert list(stored.ledger.void_reasons.values()) == [*reasons, None]
    assert 0 < len(calls) < 100


def test_erasures_inspect_few_reasons(stored, monkeypatch):
    stored.ingest_messages(*make_voids(f"cheating by p{number}" for number in range(5_000)))
    calls = count_calls(monkeypatch, mentions, "_mentions_id")
    for number in range(50):
        stored.ingest_messages({"op": "erase", "player": f"p{number}"})
    assert 50 <= len(calls) < 500
    expected = [None] * 50 + [f"cheating by p{number}" for number in range(50, 5_000)]
    assert list(stored.ledger.void_reasons.values()) == expected
    stored.restart()
    assert list(stored.ledger.void_reasons.values()) == expected


@pytest.mark.parametrize("erasure_index", [0, 1, 2])
def test_erasure_deletes_reasons_of_its_own_batch(stored, erasure_index):
    messages = [*make_voids(["ann's fault"]), {"op": "ban", "player": "ann", "reason": "aimbot"}]
    messages.insert(erasure_index, {"op": "erase", "player": "ann", "reason": "request"})
    stored.ingest_messages(*messages)
    stored.restart()
    assert [record.reason for record in stored.ledger.operations] == [None] * 3


def test_erasure_without_an_id_hash_still_filters_reasons(stored, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ErasedIdFilter, "compute_id_hash", lambda *_: None)
        stored.ingest_messages({"op": "erase", "player": "Ann Lee"})
    stored.restart()
    assert stored.ledger.erased_id_filter.get_id_hash(0) is None
    stored.ingest_messages(*make_voids(["by Ann Lee.", "by Ann Leeds."]))
    assert stored.ledger.void_reasons == {"0": None, "1": "by Ann Leeds."}


def test_id_hash_is_that_of_stored_journals():
    assert ErasedIdFilter(b"secret").compute_id_hash("zoë-7") == 802_303
