"""Pages of leaderboards by points, and the rows of ended seasons."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harness.games import DAY_SECONDS, START_TIME, make_game
from hnstream.history.merges import MergeTable
from hnstream.rating import leaderboard_pages
from hnstream.rating.ended_seasons import EndedSeason
from hnstream.rating.leaderboards import ENTRY_ROW, LEADERBOARD_ROW, Leaderboard
from tests.support.factories import make_rater

SEASON_POINTS = np.dtype([("player", "i4"), ("mode", "u1"), ("points", "i4")])


@given(
    players=st.dictionaries(st.text(max_size=3), st.tuples(st.integers(-1, 2), st.booleans())),
    offset=st.integers(0, 8),
    limit=st.integers(1, 8),
    is_filtered=st.booleans(),
)
def test_page_equals_a_slice_of_the_order_of_redis(players, offset, limit, is_filtered):
    ids = sorted(players, key=lambda id_: -players[id_][0])
    rows = np.zeros(len(ids), ENTRY_ROW)
    rows["player"] = range(len(ids))
    scores = np.array([players[id_][0] for id_ in ids], float)
    mask = np.array([players[id_][1] for id_ in ids], bool) if is_filtered else None

    with patch.object(leaderboard_pages, "_IDS_PER_SORT", 2):
        leaderboard = Leaderboard(rows, scores, scored_by="points")
        page = leaderboard_pages.select_page(leaderboard, ids, offset, limit, mask)

    ranked_ids = sorted(ids, key=lambda id_: (players[id_][0], id_.encode()), reverse=True)
    expected = [item for item in enumerate(ranked_ids, 1) if players[item[1]][1] or not is_filtered]
    actual = [(rank, ids[index]) for rank, index in zip(*page, strict=True)]
    assert actual == expected[offset : offset + limit]


def test_ended_season_gives_an_account_its_own_row_or_else_that_of_an_alias():
    final_rows = np.zeros(5, LEADERBOARD_ROW)
    final_rows["player"], final_rows["mode"] = [0, 0, 1, 2, 3], [0, 1, 0, 0, 0]
    points = np.array([(0, 0, 10), (0, 1, 11), (1, 0, 20), (2, 0, 30)], SEASON_POINTS)
    merges = MergeTable().apply_changes([(0, 1), (2, 4)])

    def list_entries(scored_by):
        rows = EndedSeason(final_rows, points, merges, scored_by).build_entry_rows()
        return sorted(rows[["player", "mode", "points", "is_placed"]].tolist())

    placed_entries = [(1, 0, 20, True), (1, 1, 11, True), (4, 0, 30, True)]
    assert list_entries("points") == placed_entries
    assert list_entries("rating") == sorted([*placed_entries, (3, 0, 0, False)])


def test_ended_season_is_solved_again_only_after_a_merge_of_one_of_its_players():
    season = {"op": "season", "name": "spring", "time": START_TIME + 5 * DAY_SECONDS}
    games = [make_game("main", "bo", day=0), make_game("alt", "bo", day=1)]
    rater = make_rater([*games, season, make_game("late", "bo", day=9)], placement_games=1)

    def read_game_counts():
        return {entry.player: entry.games for entry in rater.leaderboard(season="(before)")}

    assert read_game_counts() == {"main": 1, "alt": 1, "bo": 2}
    final = rater.pool.final_leaderboards["(before)"]
    rater.add({"op": "merge", "player": "late", "into": "main"})
    assert read_game_counts() == {"main": 1, "alt": 1, "bo": 2}
    assert rater.pool.final_leaderboards["(before)"] is final
    rater.add({"op": "merge", "player": "alt", "into": "main"})
    assert read_game_counts() == {"main": 2, "bo": 2}
