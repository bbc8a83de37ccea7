"""The journal's storage of the leaderboards of ended seasons."""

from contextlib import closing

import numpy as np

from hnstream.rating.leaderboards import LEADERBOARD_ROW, FinalLeaderboard
from hnstream.storage.journal import Journal


def test_final_leaderboard_spanning_several_blobs_round_trips(tmp_path, monkeypatch):
    monkeypatch.setattr("hnstream.storage.journal._LEADERBOARD_ROWS_PER_BLOB", 3)
    rows = np.zeros(10, LEADERBOARD_ROW)
    rows["player"] = range(10)
    with closing(Journal(tmp_path / "games.journal")) as journal:
        for row_count in 10, 4, 0:
            expected = rows[:row_count]
            journal.write_final_leaderboards({"spring": FinalLeaderboard("fingerprint", expected)})
            assert journal.read_final_leaderboards()["spring"].rows.tolist() == expected.tolist()
