"""Chunked reads of a pool that has more nodes than one chunk."""

import asyncio

import numpy as np
import pytest

from harness.games import make_game
from hnstream.rating.queries import PoolQueries
from hnstream.rating.rating_rows import RATING_ROW
from hnstream.runtime.scans import count_players, scan_rating_rows
from tests.support.factories import make_rater

GAME_COUNT = 6_001
PLAYERS_PER_GAME = 10


@pytest.fixture(scope="module")
def queries():
    """Each player has one game, and two nodes: a base node and a mode node."""
    games = []
    for number in range(GAME_COUNT):
        players = [f"p{number}-{index}" for index in range(PLAYERS_PER_GAME)]
        teams = {"players": players[:5]}, {"players": players[5:]}
        games.append(make_game(*teams, mode="ctf", day=number / 100))
    erasure = {"op": "erase", "player": f"p{GAME_COUNT - 1}-0"}
    return PoolQueries(make_rater([*games, erasure], solve=False).pool)


async def run_and_count_yields(scan):
    """Return the result of the coroutine `scan`, and how often it yielded to the event loop."""
    task, yield_count = asyncio.create_task(scan), 0
    await asyncio.sleep(0)
    while not task.done():
        yield_count += 1
        await asyncio.sleep(0)
    return task.result(), yield_count


def test_chunked_scan_equals_a_single_read_and_yields_between_chunks(queries):
    rows, yield_count = asyncio.run(run_and_count_yields(scan_rating_rows(queries)))
    expected = np.empty(len(queries.player_nodes), RATING_ROW)
    queries.fill_rating_rows(np.array(queries.player_nodes), expected)
    assert yield_count >= 2
    assert len(rows) == 2 * GAME_COUNT * PLAYERS_PER_GAME
    for field in expected.dtype.names:
        np.testing.assert_array_equal(rows[field], expected[field], err_msg=field)


def test_chunked_player_count_equals_a_single_count_and_yields_between_chunks(queries):
    player_count, yield_count = asyncio.run(run_and_count_yields(count_players(queries)))
    assert yield_count >= 2
    assert player_count == queries.count_rated_players(queries.player_nodes)
    assert player_count == GAME_COUNT * PLAYERS_PER_GAME - 1
