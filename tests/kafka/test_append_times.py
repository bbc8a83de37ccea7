import time
from types import SimpleNamespace

import pytest

from hnstream.kafka.append_times import AppendTimeEstimator


def estimate_time(estimator, offset, timestamp_seconds, fetch_time):
    record = SimpleNamespace(partition=0, offset=offset, timestamp=1000 * timestamp_seconds)
    [estimate] = estimator.estimate_times([record], fetch_time)
    return estimate


@pytest.mark.parametrize(
    ("timestamp", "expected_time"), [(100.5, 100.5), (-500, 101), (700, 101)], ids=str
)
def test_timestamp_is_used_only_between_the_observations_of_its_offset(timestamp, expected_time):
    estimator = AppendTimeEstimator()
    for now, end_offset in (99, 10), (100, 10), (101, 20), (102, 30):
        estimator.record_end_offsets({0: end_offset}, now)
    assert estimate_time(estimator, 15, timestamp, fetch_time=160) == expected_time


def test_long_backlog_keeps_its_oldest_observations():
    estimator, start_time = AppendTimeEstimator(), time.time()
    for second in range(5_000):
        estimator.record_end_offsets({0: 10 + second}, start_time + second)
    assert estimate_time(estimator, 0, 0, fetch_time=start_time + 5_000) == start_time
