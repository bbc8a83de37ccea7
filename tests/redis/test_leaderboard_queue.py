"""The rounds in which leaderboard entries are released, on a simulated clock."""

import numpy as np
import pytest

from hnstream.redis.leaderboard_queue import LeaderboardQueue
from tests.support.clock import SimulatedClock


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def queue(clock):
    """It sorts each round by descending player number."""
    return LeaderboardQueue(lambda players: np.sort(players)[::-1], clock)


def test_first_round_is_released_immediately_in_sorted_chunks(queue):
    queue.add_players(np.array([1, 5, 3]))
    assert [queue.pop_players(2).tolist() for _ in range(3)] == [[5, 3], [1], []]
    assert queue.compute_time_to_next_round() is None


@pytest.mark.parametrize(
    ("round_size", "expected_delay"), [(2_500, 0.25), (20_000, 2), (200_000, 5)]
)
def test_delay_is_proportional_to_the_previous_round_up_to_five_seconds(
    queue, clock, round_size, expected_delay
):
    queue.add_players(np.arange(round_size))
    assert len(queue.pop_players(round_size)) == round_size
    queue.add_players(np.array([7]))
    assert queue.compute_time_to_next_round() == pytest.approx(expected_delay)
    clock.advance_time(expected_delay - 0.001)
    assert queue.pop_players(10).tolist() == []
    assert queue.compute_time_to_next_round() == pytest.approx(0.001)
    clock.advance_time(0.002)
    assert queue.pop_players(10).tolist() == [7]


def test_repeated_players_coalesce_within_a_round(queue):
    queue.add_players(np.array([1, 2]))
    queue.add_players(np.array([2, 3]))
    assert queue.pop_players(10).tolist() == [3, 2, 1]


def test_due_round_starts_only_after_the_current_round_is_drained(queue, clock):
    queue.add_players(np.array([1, 2]))
    assert queue.pop_players(1).tolist() == [2]
    queue.add_players(np.array([2, 9]))
    clock.advance_time(60)
    assert [queue.pop_players(10).tolist() for _ in range(2)] == [[1], [9, 2]]
