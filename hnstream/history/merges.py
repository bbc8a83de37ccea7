"""Which player ids count as one account.

A merged player is an **alias**. Following its merges to the end gives its **account**, which is a
player who is not merged. The stored games always name the players as they were sent.
"""

from collections.abc import Iterable

import numpy as np

from hnstream.arrays import Array, copy_records, sort_unique
from hnstream.history.columns import History

_ALIAS_BITS = 32


class MergeTable:
    """It is immutable, so any thread may read it. A merge or an unmerge makes a new one.

    Its arrays by player hold differences of player numbers, so that 0 means not merged. Their last
    element is 0, and stands for every higher player number.
    """

    def __init__(self, target_offsets: Array | None = None) -> None:
        self._target_offsets = np.zeros(1, np.int32) if target_offsets is None else target_offsets
        self.aliases: Array = np.flatnonzero(self._target_offsets != 0).astype(np.int32)
        """In ascending order."""
        self._account_offsets = self._target_offsets.copy()
        unresolved = self.aliases
        while len(unresolved):  # Pointer jumping: each pass halves every chain of merges.
            remainders = self._account_offsets[unresolved + self._account_offsets[unresolved]]
            unresolved = unresolved[remainders != 0]
            self._account_offsets[unresolved] += remainders[remainders != 0]
        accounts = self.aliases + self._account_offsets[self.aliases]
        self._pairs = np.sort(accounts.astype(np.int64) << _ALIAS_BITS | self.aliases)
        """Each account with each of its aliases."""

    def __bool__(self) -> bool:
        return len(self.aliases) > 0

    def apply_changes(self, changes: Iterable[tuple[int, int | None]]) -> MergeTable:
        """Return a table in which each player has the given target, or is unmerged for None."""
        changed = {player: 0 if target is None else target - player for player, target in changes}
        highest_player = max((max(p, p + offset) for p, offset in changed.items()), default=0)
        offsets = np.zeros(max(highest_player + 2, len(self._target_offsets)), np.int32)
        offsets[: len(self._target_offsets)] = self._target_offsets
        offsets[list(changed)] = list(changed.values())
        return MergeTable(offsets)

    def get_target(self, player: int) -> int | None:
        """Return the player that `player` was merged into, who may be an alias too."""
        offset = _get_offset(self._target_offsets, player)
        return player + offset if offset else None

    def get_account(self, player: int) -> int:
        return player + _get_offset(self._account_offsets, player)

    def list_aliases(self, account: int) -> list[int]:
        start, stop = self._pairs.searchsorted([account << _ALIAS_BITS, account + 1 << _ALIAS_BITS])
        aliases: list[int] = self._pairs[start:stop].astype(np.int32).tolist()
        return aliases

    def list_members(self, player: int) -> list[int]:
        """Return the account of `player`, followed by its aliases."""
        account = self.get_account(player)
        return [account, *self.list_aliases(account)]

    def expand_players(self, players: Array) -> Array:
        """Return the distinct accounts of `players`, followed by all their aliases."""
        accounts = sort_unique(self.resolve_players(players))
        keys = accounts.astype(np.int64) << _ALIAS_BITS
        starts = self._pairs.searchsorted(keys)
        counts = self._pairs.searchsorted(keys + (1 << _ALIAS_BITS)) - starts
        indexes = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
        return np.concatenate([accounts, self._pairs[indexes].astype(np.int32)])

    def resolve_players(self, players: Array) -> Array:
        """Return the account of each of `players`. A negative number is returned unchanged."""
        offsets = self._account_offsets
        accounts: Array = players + offsets.take(
            np.where(players < 0, len(offsets), players), mode="clip"
        )
        return accounts

    def resolve_seeds(self, seeds: Array) -> Array:
        if self:
            seeds = copy_records(seeds)
            seeds["player"] = self.resolve_players(seeds["player"])
        return seeds

    def resolve_history(self, history: History, first_game_index: int = 0) -> History:
        """Return `history` with accounts for aliases. Earlier games' participants are undefined.

        In a game with several ids of one account, only the account itself or else the first alias
        counts for it. The others keep their own numbers, and so count anonymously.
        """
        if not self:
            return history
        start = history.locate_game(first_game_index)
        named = history.participants["player"][start.participant :]
        accounts = self.resolve_players(named)
        if (accounts == named).all():
            return history
        is_account = np.zeros(len(self._account_offsets), bool)
        is_account[accounts[accounts != named]] = True
        indexes = np.flatnonzero(is_account.take(accounts, mode="clip"))
        game_starts = history.teams["first_participant"][history.games["first_team"][start.game :]]
        games = game_starts.searchsorted(start.participant + indexes, "right")
        keys = games << 32 | accounts[indexes]
        order = np.lexsort((accounts[indexes] != named[indexes], keys))
        repeated = indexes[order[1:][keys[order[1:]] == keys[order[:-1]]]]
        accounts[repeated] = named[repeated]

        participants = np.empty_like(history.participants)  # Unwritten pages use no memory.
        resolved = participants[start.participant :]
        resolved.view(np.uint8)[:] = history.participants[start.participant :].view(np.uint8)
        resolved["player"] = accounts
        return history._replace(participants=participants)


def _get_offset(offsets: Array, player: int) -> int:
    return offsets.item(player) if 0 <= player < len(offsets) else 0
