"""The migration of a journal file from format 1."""

import shutil
import sqlite3
import subprocess
import sys
import zlib
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec import msgpack

from hnstream.errors import FatalError
from hnstream.history.batch import Batch
from hnstream.storage import format_1
from hnstream.storage.journal import Journal
from tests.support.paths import FORMAT_1_DIRECTORY
from tests.support.records import assert_same_arrays

STORED_PATH = FORMAT_1_DIRECTORY / "data-directory" / "games.journal"


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(STORED_PATH, tmp_path))


def fetch_rows(path, query):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query).fetchall()


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone(), *connection.iterdump()


def test_sigkill_at_any_statement_leaves_one_whole_format(path, tmp_path):
    script_path = Path(__file__).with_name("interrupted_migration.py")
    subprocess.run([sys.executable, script_path, path, tmp_path], check=True)
    original = dump_database(path)
    Journal(path).close()
    migrated, counts = dump_database(path), Counter()
    for killed_path in tmp_path.glob("[0-9]*.journal"):
        copy_directory = tmp_path / f"copy-{killed_path.stem}"
        copy_directory.mkdir()
        for file_path in tmp_path.glob(f"{killed_path.name}*"):  # Inspection recovers the log.
            file_path.copy_into(copy_directory)
        counts[dump_database(copy_directory / killed_path.name)] += 1
        Journal(killed_path).close()
        assert dump_database(killed_path) == migrated
    assert counts.keys() == {original, migrated}
    assert counts[original] > 50


def test_migrated_journal_has_the_tables_of_a_new_one(path, tmp_path):
    query = """
    SELECT tables.name, columns.* FROM sqlite_schema tables
    LEFT JOIN pragma_table_info(tables.name) columns ORDER BY 1, 2
    """
    for opened_path in path, (new_path := tmp_path / "new.journal"):
        Journal(opened_path).close()
    assert fetch_rows(path, query) == fetch_rows(new_path, query)


def test_damaged_journal_stays_in_format_1(path):
    fetch_rows(path, "UPDATE boards SET entries = x'0102030405'")
    original = dump_database(path)
    with pytest.raises(FatalError, match="its checksum does not match"):
        Journal(path)
    assert dump_database(path) == original


def test_one_read_spans_both_formats(path):
    with closing(Journal(path)) as journal:
        old = journal.read_games(0, 1_000)
        count = len(old.game_ids)
        journal.commit_batch(Batch(old.game_ids, old.history, first_game_number=count), [], {})
        both = journal.read_games(1, 1_000)
    assert both.game_ids == old.game_ids[1:] + old.game_ids
    assert_same_arrays(both.history.slice_games(count - 1, 2 * count), old.history)
    assert_same_arrays(both.history.slice_games(0, count - 1), old.history.slice_games(1, count))


def test_game_checksum_covers_the_bytes_of_format_1_in_any_memory_layout(path):
    [(ids, stored_bytes)] = fetch_rows(path, "SELECT ids, seats FROM batches WHERE first = 0")
    with closing(Journal(path)) as journal:
        participants = journal.read_games(0, 1).history.participants
        game_ids = msgpack.decode(ids[:-4])[:1]
        expected = zlib.crc32(msgpack.encode(game_ids) + stored_bytes[: 10 * len(participants)])
        assert journal.compute_game_checksum(0) == expected
    names = participants.dtype.names
    widened = np.ones(len(participants), [(name, "f8") for name in ("extra", *names)])
    for name in names:
        widened[name] = participants[name]
    assert format_1.compute_game_checksum(game_ids, widened) == expected


def test_migration_leaves_no_copy_of_a_reason_that_is_redacted_later(path):
    reason = "reported by Zoë Q. Erasable"
    fetch_rows(path, f"UPDATE rulings SET reason = '{reason}' WHERE number = 1")
    with closing(Journal(path)) as journal:
        assert journal.read_all_except_games().operations[0].reason == reason
        journal.commit_batch(Batch(redacted_operation_indexes=[0]), [], {})
        assert journal.truncate_wal()
        assert not any(reason.encode() in file.read_bytes() for file in path.parent.iterdir())
