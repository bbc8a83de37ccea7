import time

import pytest

from harness.games import simulate_games
from hnstream.errors import FatalError
from hnstream.storage.data_directory import delete_pool_files
from tests.support.stored_pool import StoredPool


def test_compaction_that_ends_after_deletion_creates_no_file(tmp_path):
    stored = StoredPool(tmp_path, time.time())
    stored.ingest_messages(*simulate_games(20, 40))
    stored.close()
    delete_pool_files(tmp_path / "games.journal")
    with pytest.raises(FatalError):
        stored.compact_games(20)
    assert list(tmp_path.iterdir()) == []
