"""The removal of erased ids from the journal's file."""

import re
from contextlib import closing

import numpy as np

from hnstream.history.batch import Batch, ErasureRecord
from hnstream.history.registries import compute_digest
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey


def test_erasures_leave_no_copy_of_an_id_in_unused_space(tmp_path):
    """Many small rows of ids that are shorter than a digest make SQLite rebalance if one grows."""
    random, player_ids = np.random.default_rng(1), [f"<ID{number}>" for number in range(3_000)]
    with closing(Journal(tmp_path / "games.journal")) as journal:
        journal._connection.execute("PRAGMA synchronous = OFF")
        for start in range(0, len(player_ids), 2):
            batch = Batch(new_player_ids=player_ids[start : start + 2], first_player_number=start)
            journal.commit_batch(batch, [], {})
        secret = journal.read_metadata(MetadataKey.DIGEST_SECRET)
        for players in random.permutation(len(player_ids)).reshape(-1, 100).tolist():
            erasures = [ErasureRecord(player, 1.0, None, 0) for player in players]
            for _ in range(2):  # A repeat must keep the first digest.
                journal.commit_batch(Batch(operations=erasures), [], {})
            for player in players:
                player_ids[player] = compute_digest(player_ids[player], secret)
            assert journal.truncate_wal()
            on_disk = re.findall(r"<ID\d+>", journal.path.read_text("latin-1"))
            assert set(on_disk) == {value for value in player_ids if isinstance(value, str)}
        assert journal.read_all_except_games().new_player_ids == player_ids
