"""How closely the points that players see follow their ratings, and in what steps."""

from statistics import correlation, fmean

import numpy as np

from benchmarks.tables import print_table
from hnstream import Rater

MIN_GAME_COUNT = 50
MAX_EVEN_WIN_DIFFERENCE = 0.04


def list_even_game_changes(results):
    """Return the size of each change from a decided, even game that the player did not quit."""
    return [
        abs(entry.points_change)
        for first, second in (result.teams for result in results)
        if abs(first.win - second.win) < MAX_EVEN_WIN_DIFFERENCE and first.rank != second.rank
        for entry in first.players + second.players
        if entry.points_change and not entry.quit
    ]


def print_points_table(data_sets):
    rows = []
    for data_set in data_sets:
        rater = Rater()
        rater.add(data_set.games)
        rater.solve()
        placed = [rating for rating in rater.ratings().values() if rating.points is not None]
        regulars = [(r.points, r.rating) for r in placed if r.games >= MIN_GAME_COUNT]
        low, high = np.percentile(list_even_game_changes(rater.get_results()), [5, 95])
        rows.append(
            [
                f"`{data_set.name}`",
                f"{correlation(*zip(*regulars, strict=True)):.3f}",
                f"{fmean(rating.points for rating in placed):.0f}",
                f"{fmean(rating.rating for rating in placed):.0f}",
                f"{low:.0f} to {high:.0f}",
            ]
        )
    print_table(["Data set", "Correlation", "Mean points", "Mean rating", "Even games"], rows)
