"""The snapshot file: a cached solve result. It makes a start fast, and may be deleted."""

import io
import logging
import os
import zlib
from collections.abc import Buffer
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hnstream.model.periods import PeriodChains
from hnstream.model.settings import Settings
from hnstream.model.skills import CHECKPOINT_DTYPES, SkillCheckpoint, SkillState
from hnstream.model.solve import HistorySnapshot, Solution, Trajectories
from hnstream.rating.game_columns import RATING_DELTA
from hnstream.rating.pool import Pool

_SYNC_INTERVAL_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


class _IncrementallySyncedFile(io.FileIO):
    """Syncs as it writes, because the journal's next fsync would wait for all unsynced data."""

    def write(self, data: Buffer) -> int:
        written = super().write(memoryview(data)[:_SYNC_INTERVAL_BYTES])
        if written == _SYNC_INTERVAL_BYTES:
            os.fsync(self.fileno())
        return written


class SnapshotWriter:
    """Create it on the pool's thread, before `solution` is installed. Any thread may write it."""

    def __init__(self, pool: Pool, solved_history: HistorySnapshot, solution: Solution) -> None:
        self._solved_history, self._skills = solved_history, solution.skills
        end, graph = solved_history.history.end, solution.skills.graph
        trajectories = solution.trajectories
        self._arrays: dict[str, Any] = {
            **{name: getattr(graph, name) for name in CHECKPOINT_DTYPES},
            "calibration": pool.calibration.copy(),
            "rating_deltas": pool.rating_deltas[: end.participant],
            "win_probabilities": pool.win_probabilities[: end.team],
            "period_values": trajectories.values,
            "period_variances": trajectories.variances,
            "period_quit_offsets": trajectories.quit_offsets,
            **trajectories.chains._asdict(),
        }

    def write_file(self, path: Path) -> None:
        """A failure is only logged, because the snapshot is a cache."""
        skills, temporary_path = self._skills, path.with_suffix(".partial")
        counts = skills.game_count, skills.seed_count
        fingerprint = _compute_fingerprint(self._solved_history, skills.settings, *counts)
        try:
            with io.BufferedWriter(_IncrementallySyncedFile(temporary_path, "wb")) as file:
                np.savez(file, counts=counts, fingerprint=fingerprint, **self._arrays)
            temporary_path.replace(path)
        except OSError as error:
            temporary_path.unlink(missing_ok=True)
            log.warning("cannot write the snapshot %s: %s", path, error)


def restore_snapshot(path: Path, pool: Pool) -> bool:
    """Load skills into a `pool` that has its ledger. Return False if the file does not match it."""
    history, settings = pool.create_history_snapshot(), pool.settings
    try:
        with path.open("rb") as file, np.load(file) as stored:
            game_count, seed_count = map(int, stored.get("counts", (0, 0)))
            expected = _compute_fingerprint(history, settings, game_count, seed_count)
            if stored.get("fingerprint") != expected:
                log.info("the snapshot %s is out of date; replaying the journal", path)
                return False
            arrays = dict(stored)
    except FileNotFoundError:
        return False
    except Exception as error:  # Corruption can raise almost any error of zipfile or NumPy.
        log.warning("the snapshot %s is damaged (%s); replaying the journal", path, error)
        return False
    graph_arrays = (arrays[name] for name in CHECKPOINT_DTYPES)
    checkpoint = SkillCheckpoint(history.prefix.game_count, game_count, seed_count, *graph_arrays)
    pool.skills = SkillState(settings, history.season_starts, checkpoint)
    chains = PeriodChains(*(arrays[name] for name in PeriodChains._fields))
    period_arrays = (arrays[f"period_{name}"] for name in Trajectories._fields[1:])
    pool.trajectories = Trajectories(chains, *period_arrays)
    pool.calibration = arrays["calibration"]
    pool.rating_deltas[: len(arrays["rating_deltas"])] = arrays["rating_deltas"]
    pool.win_probabilities[: len(arrays["win_probabilities"])] = arrays["win_probabilities"]
    return True


def _compute_fingerprint(
    snapshot: HistorySnapshot, settings: Settings, game_count: int, seed_count: int
) -> str:
    """Summarise every input of a solve of the first `game_count` games and `seed_count` seeds."""
    games, active_mask, seeds = snapshot.history.games, snapshot.active_mask, snapshot.seeds
    arrays = games[:game_count], active_mask[:game_count], seeds[:seed_count]
    checksums = [zlib.crc32(array.view(np.uint8).data) for array in arrays]
    aliases = snapshot.merges.aliases
    checksums += map(zlib.crc32, [aliases.data, snapshot.merges.resolve_players(aliases).data])
    if snapshot.priors:  # After a merge, a rebuilt archive may order its nodes differently.
        checksums += [zlib.crc32(snapshot.priors.nodes[name].copy()) for name in ("player", "mode")]
    season_starts = snapshot.season_starts.tolist()
    layout = version("hnstream"), CHECKPOINT_DTYPES, RATING_DELTA
    return str([layout, settings, snapshot.prefix, season_starts, checksums])
