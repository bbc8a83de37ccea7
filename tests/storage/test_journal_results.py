"""The journal's storage of results and of the points checkpoint."""

from contextlib import closing

import numpy as np
import pytest

from hnstream.errors import FatalError
from hnstream.history.batch import Batch
from hnstream.results.block import (
    ENTRY,
    POINTS_CHANGE,
    RESULT,
    RESULT_TEAM,
    ResultBlock,
    ResultKind,
)
from hnstream.storage.journal import Journal
from tests.support.records import assert_same_arrays, make_random_records

FIRST_GAME_WITH_RESULTS = 20
POINTS_ROW = np.dtype([("player", "i4"), ("points", "i4"), ("is_placed", "?")])


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setattr("hnstream.storage.result_tables._RESULTS_PER_ROW", 4)
    with closing(Journal(tmp_path / "games.journal")) as journal:
        yield journal


def commit_random_results(journal, random):
    """Commit 30 blocks, and return them as one. Game number N has the id `gN`."""
    blocks, next_game_number = [ResultBlock.create_empty(1)], FIRST_GAME_WITH_RESULTS
    for count in random.integers(0, 10, 30):
        results = make_random_records(random, RESULT, count)
        results["kind"] = random.choice([ResultKind.RATED] * 6 + list(ResultKind), count)
        results["team_count"] = random.integers(0, 3, count)
        is_rated = results["kind"] == ResultKind.RATED
        rated_numbers = next_game_number + np.arange(is_rated.sum())
        results["game_number"] = random.integers(0, next_game_number, count)
        results["game_number"][is_rated] = rated_numbers
        next_game_number += len(rated_numbers)
        teams = make_random_records(random, RESULT_TEAM, results["team_count"].sum())
        teams["entry_count"] = random.integers(0, 4, len(teams))
        block = ResultBlock(
            blocks[-1].next_sequence,
            [f"g{number}" for number in results["game_number"]],
            random.choice(["", "", "ctf"], count).tolist(),
            results,
            teams,
            *(
                make_random_records(random, dtype, teams["entry_count"].sum())
                for dtype in (ENTRY, POINTS_CHANGE, POINTS_CHANGE)
            ),
        )
        journal.commit_batch(Batch(), [], {}, block)
        blocks.append(block)
    return ResultBlock.join_blocks(blocks)


def test_journal_without_results_has_an_empty_log(journal):
    assert journal.read_last_sequence() == 0
    assert_same_arrays(journal.read_results(1, 10), ResultBlock.create_empty(1))
    assert journal.find_first_sequence(0) == 1
    assert journal.find_game_sequence("g0", 0) == 0


def test_any_range_of_results_round_trips(journal):
    random = np.random.default_rng(1)
    log = commit_random_results(journal, random)
    assert journal.read_last_sequence() == log.next_sequence - 1
    for first in range(1, log.next_sequence):
        count = int(random.integers(1, 40))
        expected = log.slice_results(first, first + count)
        assert_same_arrays(journal.read_results(first, count), expected)
        limited = journal.read_results(first, count, max_bytes=1)
        assert 1 <= len(limited.subjects) <= 4
        assert_same_arrays(limited, log.slice_results(first, limited.next_sequence))
    for first in log.next_sequence, log.next_sequence + 7:
        assert_same_arrays(journal.read_results(first, 5), ResultBlock.create_empty(first))


@pytest.mark.parametrize("seed", range(3))
def test_searches_by_game_agree_with_a_scan(journal, seed):
    log = commit_random_results(journal, np.random.default_rng(seed))
    game_numbers = {
        sequence: int(result["game_number"])
        for sequence, result in enumerate(log.results, start=1)
        if ResultKind(result["kind"]).has_game
    }
    for number in range(max(game_numbers.values()) + 3):
        own = [sequence for sequence, other in game_numbers.items() if other == number]
        assert journal.find_game_sequence(f"g{number}", number) == max(own, default=0)
        later = [sequence for sequence, other in game_numbers.items() if other >= number]
        if later:
            assert later[0] - 4 < journal.find_first_sequence(number) <= later[0]
        else:
            assert journal.find_first_sequence(number) == log.next_sequence


def test_results_that_leave_a_gap_roll_back_their_batch(journal):
    block = ResultBlock.create_empty(2)._replace(subjects=[""], results=np.zeros(1, RESULT))
    with pytest.raises(FatalError, match="result 2 cannot follow result 0"):
        journal.commit_batch(Batch(new_player_ids=["ann"]), [], {}, block)
    assert journal.read_all_except_games().new_player_ids == []


def test_points_chunks_are_replaced_by_index(journal):
    random = np.random.default_rng(1)
    chunks = {}
    for index, labels, count in (1, ["", "ctf"], 9), (0, [""], 5), (1, ["duel"], 3), (2, [], 0):
        chunks[index] = labels, make_random_records(random, POINTS_ROW, count)
        journal.write_points_chunk("current", index, *chunks[index])
    for index, chunk in zip(
        range(3), journal.iterate_points_chunks("current", POINTS_ROW), strict=True
    ):
        assert_same_arrays(chunk, chunks[index])
    assert list(journal.iterate_points_chunks("spring", POINTS_ROW)) == []
