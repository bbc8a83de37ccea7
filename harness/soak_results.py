"""Tails a soak pool's results over HTTP and in Kafka, and checks that none is lost or changes."""

import http.client
import random
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import closing

import msgspec

from harness.polling import POLL_INTERVAL_SECONDS, wait_until
from harness.results_topic import ResultsConsumer


class _ResultsPage(msgspec.Struct):
    results: list[msgspec.Raw]


class _ResultNumber(msgspec.Struct):
    sequence: int


class ResultsAuditor:
    """A context manager. It keeps a hash of each result's JSON, as first seen.

    A **log** maps sequence numbers to those hashes. Each restore from a backup starts another.
    """

    def __init__(self, daemons, kafka, topic, pool):
        self._daemons, self._pool = daemons, pool
        self._consumer = ResultsConsumer(kafka, topic)
        self._http_logs, self._topic_logs = [{}], defaultdict(dict)
        self._http_sequence, self._http_lock = 0, threading.Lock()
        self._errors, self._must_stop = [], threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat_step, args=[step])
            for step in (self._tail_http, self._tail_topic)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._must_stop.set()
        for thread in self._threads:
            thread.join()
        self._consumer.close()

    def wait_until_caught_up(self, last_sequence):
        """Block until both tails have every result up to `last_sequence`."""

        def is_caught_up():
            assert not self._errors, self._errors
            expected_count = sum(map(len, self._http_logs))
            topic_count = sum(map(len, list(self._topic_logs.values())))
            return self._http_sequence >= last_sequence and topic_count >= expected_count

        wait_until(is_caught_up, f"the results up to {last_sequence}", timeout=600)

    def expect_restore(self, backup_sequence):
        """Call it while no daemon runs. Only results after `backup_sequence` may then change."""
        with self._http_lock:
            assert backup_sequence < self._http_sequence
            self._http_logs.append({})
            self._http_sequence = backup_sequence

    def check_results(self, last_sequence, published_ratings):
        """Compare the tails with each other, with a fresh read, and with the points in Redis.

        Returns the number of results of each type.
        """
        self.wait_until_caught_up(last_sequence)
        assert len(self._topic_logs) == len(self._http_logs), "a log id changed without a restore"
        for http_log, topic_log in zip(self._http_logs, self._topic_logs.values(), strict=True):
            differences = http_log.items() ^ topic_log.items()
            assert not differences, f"the topic differs from HTTP at {min(differences)[0]}"
        first_seen = {sequence: value for log in self._http_logs for sequence, value in log.items()}
        type_counts, point_sums, sequence = Counter(), {}, 0
        while page := self._fetch_page(self._daemons[0], sequence, wait_seconds=0, timeout=60):
            for raw_result in page:
                sequence += 1
                assert hash(raw_result) == first_seen[sequence], f"result {sequence} changed"
                result = msgspec.json.decode(raw_result)
                type_counts[result["type"]] += 1
                _add_points_changes(point_sums, result)
        assert sequence == last_sequence
        _check_points(point_sums, published_ratings)
        return type_counts

    def _repeat_step(self, step):
        try:
            while not self._must_stop.is_set():
                step()
        except Exception as error:
            self._errors.append(error)

    def _tail_http(self):
        time.sleep(POLL_INTERVAL_SECONDS)
        with self._http_lock:
            try:
                page = self._fetch_page(random.choice(self._daemons), self._http_sequence)
            except OSError, http.client.HTTPException:  # That daemon is down, paused or loading.
                return
            for raw_result in page:
                sequence = msgspec.json.decode(raw_result, type=_ResultNumber).sequence
                assert sequence == self._http_sequence + 1, f"HTTP skipped to result {sequence}"
                self._http_logs[-1][sequence] = hash(raw_result)
                self._http_sequence = sequence

    def _tail_topic(self):
        for record in self._consumer.poll_records():
            if record.pool == self._pool:
                log = self._topic_logs[record.log_id]
                assert record.sequence not in log, f"the topic repeats result {record.sequence}"
                log[record.sequence] = hash(record.value)

    def _fetch_page(self, daemon, after, wait_seconds=1, timeout=3):
        query = f"after={after}&limit=1000&wait={wait_seconds}"
        url = f"{daemon.url}/v1/pools/{self._pool}/results?{query}"
        with closing(urllib.request.urlopen(url, timeout=timeout)) as response:
            return list(map(bytes, msgspec.json.decode(response.read(), type=_ResultsPage).results))


def _add_points_changes(point_sums, result):
    """Each player's sum starts from their points at placement. The soak's games have no mode."""
    for entry in (*team["players"] for team in result["teams"]):
        if (player := entry["player"]) in point_sums:
            point_sums[player] += entry["points_change"]
        elif entry["points"] is not None:
            point_sums[player] = entry["points"]


def _check_points(point_sums, published_ratings):
    assert point_sums
    for player, rating in published_ratings.items():
        points, expected = rating.get("points"), point_sums.get(player)
        assert points == expected, f"{player} has {points} points, but changes sum to {expected}"
