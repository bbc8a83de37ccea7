"""Load a pool's points from its journal: a checkpoint, and the results that follow it.

A checkpoint is written a chunk at a time, so that commits continue. A crash may therefore leave
chunks that are newer than the checkpoint's sequence, which replaying the results makes harmless.
"""

import time
from typing import NamedTuple

import numpy as np

from hnstream.messages.schema import PRESEASON_NAME
from hnstream.rating.pool import Pool
from hnstream.rating.rating_rows import read_all_rating_rows
from hnstream.rating.season_start import select_season_points
from hnstream.results.seasons import SeasonProgress
from hnstream.results.table import STORED_TRACK, PointsTable
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

_CHECKPOINT_NAME = "checkpoint"
_TRACKS_PER_CHUNK = 40_000  # A chunk fits in one Kafka record.
_RESULTS_PER_READ = 50_000
_MAX_BYTES_PER_READ = 2**25


class PointsCheckpoint(NamedTuple):
    table: PointsTable
    season_progress: SeasonProgress

    @classmethod
    def from_pool(cls, pool: Pool) -> PointsCheckpoint:
        """Copy the pool's points, which nothing may change meanwhile."""
        return cls(PointsTable(pool.points), SeasonProgress(pool.season_progress.next_players))


def load_points(journal: Journal, pool: Pool) -> None:
    """Fill in the points of a `pool` whose games are rated, and their stored changes."""
    if not (checkpoint := journal.read_metadata(MetadataKey.POINTS_CHECKPOINT)):
        write_checkpoint(journal, _create_first_checkpoint(pool))
        checkpoint = journal.read_metadata(MetadataKey.POINTS_CHECKPOINT)
    pool.points = _read_table(journal, _CHECKPOINT_NAME)
    pool.season_progress = SeasonProgress(checkpoint["seasons"])
    window_sequence = journal.find_first_sequence(pool.ledger.prefix.game_count)
    pool.points.next_sequence = min(checkpoint["next_sequence"], window_sequence)
    read_limits = _RESULTS_PER_READ, _MAX_BYTES_PER_READ
    while (block := journal.read_results(pool.points.next_sequence, *read_limits)).subjects:
        pool.record_results(block)
    pool.staged_points = PointsTable(pool.points)
    for name in PRESEASON_NAME, *pool.ledger.seasons:
        table = _read_table(journal, _get_season_table_name(name))
        pool.season_points |= select_season_points(name, table, pool.ledger)
    if checkpoint["next_sequence"] < window_sequence:
        write_checkpoint(journal, PointsCheckpoint(pool.points, pool.season_progress))


def write_checkpoint(journal: Journal, checkpoint: PointsCheckpoint) -> None:
    table, seasons = checkpoint.table, checkpoint.season_progress.next_players
    _write_table(journal, _CHECKPOINT_NAME, table)
    value = {"next_sequence": table.next_sequence, "seasons": seasons}
    journal.write_metadata(MetadataKey.POINTS_CHECKPOINT, value)


def write_season_points(journal: Journal, ended_season: str, table: PointsTable) -> None:
    _write_table(journal, _get_season_table_name(ended_season), table)


def _create_first_checkpoint(pool: Pool) -> PointsCheckpoint:
    """In a journal from before there were results, placed players start at their rating."""
    rows = read_all_rating_rows(pool.skills.graph)
    rows = rows[rows["game_count"] >= max(pool.options.eligibility.placement_games, 1)]
    tracks, table = np.zeros(len(rows), STORED_TRACK), PointsTable()
    tracks["player"], tracks["mode"] = rows["player"], rows["mode"]
    tracks["points"], tracks["is_placed"] = rows["rating"].round(), True
    table.import_tracks(pool.ledger.modes.labels, tracks)
    started_seasons = pool.ledger.get_started_seasons(time.time())
    return PointsCheckpoint(table, SeasonProgress(dict.fromkeys(started_seasons, 0)))


def _get_season_table_name(season: str) -> str:
    return f"season {season}"


def _write_table(journal: Journal, name: str, table: PointsTable) -> None:
    tracks = table.export_tracks()
    for index, start in enumerate(range(0, len(tracks), _TRACKS_PER_CHUNK)):
        chunk = tracks[start : start + _TRACKS_PER_CHUNK]
        journal.write_points_chunk(name, index, table.labels, chunk)


def _read_table(journal: Journal, name: str) -> PointsTable:
    table = PointsTable()
    for labels, tracks in journal.iterate_points_chunks(name, STORED_TRACK):
        table.import_tracks(labels, tracks)
    return table
