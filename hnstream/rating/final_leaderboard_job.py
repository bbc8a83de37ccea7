"""Compute the leaderboards of ended seasons, each from a solve of the games up to its end."""

import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.model.settings import Settings
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, HistorySnapshot, WarmStart, solve_history
from hnstream.rating.leaderboards import (
    LEADERBOARD_ROW,
    FinalLeaderboard,
    SeasonSpan,
    compute_eligible_mask,
    convert_rows,
    list_season_spans,
)
from hnstream.rating.options import EligibilityRules
from hnstream.rating.pool import Pool
from hnstream.rating.rating_rows import read_all_rating_rows

type SolvedSeason = tuple[str, FinalLeaderboard]


@dataclass(frozen=True)
class FinalLeaderboardJob:
    """Immutable inputs. Any thread may run it."""

    snapshot: HistorySnapshot
    settings: Settings
    rules: EligibilityRules
    seasons: list[SeasonSpan]
    known_fingerprints: dict[str, str]

    def run(self) -> dict[str, FinalLeaderboard]:
        """Return the leaderboards that are missing or outdated, by season name."""
        return dict(self.iterate_leaderboards())

    def iterate_leaderboards(self, max_end_time: float = math.inf) -> Iterator[SolvedSeason]:
        """Like `run`, for seasons that end by `max_end_time`, with at most one solve per step.

        The latest season is first, because it is the one that players read.
        """
        warm_start = None
        for season, fingerprint, has_games in reversed(self._summarise_seasons()):
            if season.end_time > max_end_time:
                continue
            if fingerprint == self.known_fingerprints.get(season.name):
                continue
            rows = np.empty(0, LEADERBOARD_ROW)
            if has_games or (self.snapshot.seeds["time"] >= season.start_time).any():
                rows, warm_start = self._solve_season(season, warm_start)
            yield season.name, FinalLeaderboard(fingerprint, rows)

    def _summarise_seasons(self) -> list[tuple[SeasonSpan, str, bool]]:
        """Return each season with its fingerprint and whether it may have games, in one pass.

        Journals store the fingerprint, so its format is part of theirs.
        """
        if not (seasons := self.seasons):
            return []
        prefix, indexes = self.snapshot.prefix, np.flatnonzero(self.snapshot.active_mask)
        end_times = np.array([season.end_time for season in seasons])
        bins = end_times.searchsorted(self.snapshot.history.games["time"][indexes], "right")
        game_counts = np.bincount(bins, minlength=len(seasons))[: len(seasons)]
        index_sums = np.bincount(bins, indexes, len(seasons))[: len(seasons)].astype(np.int64)
        merge_suffixes = self._summarise_merges(end_times)
        prefix_text = "Past(games={}, counted={}, clock={})".format(*prefix)
        return [
            (
                season,
                f"{season.start_time} {season.end_time} {prefix_text} {total_count} {index_sum}"
                + suffix,
                game_count > 0 or season.start_time <= prefix.latest_game_time,
            )
            for season, game_count, total_count, index_sum, suffix in zip(
                seasons,
                game_counts,
                game_counts.cumsum(),
                index_sums.cumsum(),
                merge_suffixes,
                strict=True,
            )
        ]

    def _summarise_merges(self, end_times: Array) -> list[str]:
        """Return a checksum for each season, of the merges of ids that had played by its end.

        Merging a newer id therefore does not solve the season again.
        """
        history, merges = self.snapshot.history, self.snapshot.merges
        if not merges:
            return [""] * len(end_times)
        players = history.participants["player"]
        indexes = np.flatnonzero(np.isin(players, merges.aliases, kind="table"))
        game_starts = history.teams["first_participant"][history.games["first_team"]]
        times = history.games["time"][game_starts.searchsorted(indexes, "right") - 1]
        suffixes = []
        for end_time in end_times:
            aliases = sort_unique(players[indexes[times < end_time]])
            pairs = np.stack([aliases, merges.resolve_players(aliases)]).astype("<i4")
            suffixes.append(f" merges={zlib.crc32(pairs.tobytes())}" if len(aliases) else "")
        return suffixes

    def _solve_season(
        self, season: SeasonSpan, warm_start: WarmStart | None
    ) -> tuple[Array, WarmStart]:
        is_before_end = self.snapshot.history.games["time"] < season.end_time
        snapshot = self.snapshot._replace(active_mask=self.snapshot.active_mask & is_before_end)
        solution = solve_history(snapshot, self.settings, EXACT_TOLERANCE_POINTS, warm_start)
        graph = solution.skills.graph
        rows = read_all_rating_rows(graph)
        # A season often ends after a break, so activity is measured back from its last game.
        is_in_season = rows["has_last_played"] & (rows["last_played"] < season.end_time)
        last_game_time = rows["last_played"].max(where=is_in_season, initial=season.start_time)
        played_span = season._replace(end_time=last_game_time)
        eligible_rows = rows[compute_eligible_mask(rows, self.rules, played_span)]
        next_start = WarmStart(graph.nodes["mean"].copy(), solution.trajectories)
        return convert_rows(eligible_rows, LEADERBOARD_ROW), next_start


def prepare_final_leaderboards(
    pool: Pool, rules: EligibilityRules, snapshot: HistorySnapshot
) -> FinalLeaderboardJob:
    """The job omits seasons that end among compacted games, whose leaderboards cannot change."""
    compacted_until = snapshot.prefix.latest_game_time
    ended_seasons = list_season_spans(pool.ledger, time.time())[:-1]
    return FinalLeaderboardJob(
        snapshot,
        pool.settings,
        rules,
        [season for season in ended_seasons if season.end_time > compacted_until],
        {name: final.fingerprint for name, final in pool.final_leaderboards.items()},
    )
