"""Track which merges Redis reflects."""

import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.history.ledger import Ledger
from hnstream.runtime.outbox import NO_PLAYERS


class AliasTracker:
    """A new session rewrites the aliases hash as a backlog, and then only applies changes."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._merges = ledger, ledger.merges
        self._backlog = self._merges.aliases

    def restart_backlog(self) -> None:
        self._backlog = self._merges.aliases

    def pop_backlog(self, max_count: int) -> list[int]:
        aliases: list[int] = self._backlog[:max_count].tolist()
        self._backlog = self._backlog[max_count:]
        return aliases

    def pop_changed_players(self) -> Array:
        """Return the players whose account has changed since the last call, and those accounts."""
        old, new = self._merges, self._ledger.merges
        if old is new:
            return NO_PLAYERS
        self._merges = new
        players = np.concatenate([old.aliases, new.aliases])
        old_accounts, new_accounts = old.resolve_players(players), new.resolve_players(players)
        changes = np.stack([players, old_accounts, new_accounts])[:, old_accounts != new_accounts]
        return sort_unique(changes.ravel().astype(np.int64))

    def count_published_aliases(self) -> int:
        """Return a lower bound on the size of the aliases hash."""
        if len(self._backlog) or not self._merges:
            return 0
        erased_players = np.fromiter(self._ledger.erased_players, np.int64)
        is_alias = self._merges.resolve_players(erased_players) != erased_players
        return len(self._merges.aliases) - int(np.count_nonzero(is_alias))
