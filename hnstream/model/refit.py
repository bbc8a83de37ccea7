"""When a pool refits its settings, and to which games.

New settings change every rating, so they are phased in over the games that follow a fixed count.
One more game therefore changes the settings by only a small fraction of a refit.
"""

from collections.abc import Collection

import numpy as np

from hnstream.model.settings import Settings, SettingsTransition
from hnstream.model.solve import HistorySnapshot
from hnstream.model.tuning import fit_settings

_FIRST_REFIT_GAME_COUNT = 128
_MAX_TRANSITION_GAME_COUNT = 100


def find_refit_game_count(game_count: int) -> int:
    """Return the largest count up to `game_count` at which a refit is due, or else 0."""
    due_count, next_count = 0, _FIRST_REFIT_GAME_COUNT
    while next_count <= game_count:
        due_count, next_count = next_count, int(next_count * (1.3 if next_count < 100_000 else 2))
    return due_count


def refit_settings(
    snapshot: HistorySnapshot, settings: Settings, fixed_names: Collection[str], due_count: int
) -> SettingsTransition:
    """Run the refit that became due at `due_count` games."""
    end_count = due_count + min(due_count // 4, _MAX_TRANSITION_GAME_COUNT)
    if snapshot.total_game_count < end_count:
        # The target must not depend on how far into the transition this solve happens to run.
        game_numbers = np.arange(snapshot.prefix.game_count, snapshot.total_game_count)
        snapshot = snapshot._replace(active_mask=snapshot.active_mask & (game_numbers < due_count))
    round_count = 3 if due_count < 20_000 else 1
    fitted = fit_settings(snapshot, settings, fixed_names, round_count)
    return SettingsTransition(settings, fitted, due_count, end_count)
