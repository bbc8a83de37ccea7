"""Runs `hnstream` and kills it with SIGKILL at one step of ingesting a batch.

Usage: `python crash_injector.py CRASH_POINT ARGUMENTS...`

Crash points are enabled by the first batch of games that arrives once the pool has
`MIN_GAME_COUNT` games. `CRASH_POINT` is one of these, or the first three words of an SQL statement
that the journal is about to execute:

- `after_admission`: the batch is validated, and the journal transaction has not begun.
- `after_commit`: the journal transaction is durable.
- `after_update`: the in-memory ratings include the batch.
- `after_publish`: a write to Redis has completed.
- `before_snapshot_rename`: the snapshot is written to its temporary file.
"""

import os
import signal
import sys

import numpy as np

from hnstream.cli import main
from hnstream.rating.online_update import BatchUpdate
from hnstream.redis.lease import RedisLease
from hnstream.storage.journal import Journal

MIN_GAME_COUNT = 1_000


class CrashInjector:
    def __init__(self, crash_point):
        self._crash_point = crash_point
        self._is_enabled = False

    def install(self):
        self._patch_journal_commit()
        self._patch_redis_write()
        self._crash_after_call(BatchUpdate, "install", "after_update")
        self._crash_after_call(np, "savez", "before_snapshot_rename")

    def _crash_if_selected(self, crash_point):
        if self._is_enabled and crash_point == self._crash_point:
            os.kill(os.getpid(), signal.SIGKILL)

    def _patch_journal_commit(self):
        original_commit = Journal.commit_batch

        def trace_statement(statement):
            self._crash_if_selected(" ".join(statement.split()[:3]))

        def commit_batch(journal, batch, *arguments):
            if batch.first_game_number >= MIN_GAME_COUNT and batch.game_ids:
                self._is_enabled = True
            self._crash_if_selected("after_admission")
            journal._connection.set_trace_callback(trace_statement)
            original_commit(journal, batch, *arguments)
            self._crash_if_selected("after_commit")

        Journal.commit_batch = commit_batch

    def _patch_redis_write(self):
        original_write = RedisLease.write_transaction

        async def write_transaction(lease, commands, **meta_fields):
            await original_write(lease, commands, **meta_fields)
            if commands:
                self._crash_if_selected("after_publish")

        RedisLease.write_transaction = write_transaction

    def _crash_after_call(self, owner, function_name, crash_point):
        original_function = getattr(owner, function_name)

        def wrapper(*arguments, **keywords):
            result = original_function(*arguments, **keywords)
            self._crash_if_selected(crash_point)
            return result

        setattr(owner, function_name, wrapper)


if __name__ == "__main__":
    CrashInjector(sys.argv.pop(1)).install()
    main()
