"""A two-way map between numbers and player ids."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from hnstream.arrays import Array
from hnstream.history.id_index import IdIndex
from hnstream.messages.schema import Id

StoredId = str | bytes
"""A player's id or, after an erasure, its digest."""


def compute_digest(player_id: StoredId, secret: bytes) -> bytes:
    """Return the keyed digest that replaces an erased id. A digest is returned unchanged."""
    if isinstance(player_id, bytes):
        return player_id
    return hashlib.blake2b(player_id.encode(), key=secret, digest_size=16).digest()


def format_player_id(stored_ids: Sequence[StoredId], player: int) -> str:
    """Return the id of `player`, or `erased:N` if it has been erased."""
    player_id = stored_ids[player]
    return player_id if isinstance(player_id, str) else f"erased:{player}"


class PlayerRegistry:
    """Player ids, numbered from 0 in order of first occurrence.

    An erased player keeps their number. A keyed digest replaces the id, so the id is recognised
    when it arrives again but cannot be read back.
    """

    def __init__(self, secret: bytes) -> None:
        self.stored_ids: list[StoredId] = []
        self._index = IdIndex()
        self._secret = secret
        self._has_erasures = False

    def __len__(self) -> int:
        return len(self.stored_ids)

    def get_id(self, player: int) -> str | None:
        """Return the id of `player`, or None if it has been erased."""
        player_id = self.stored_ids[player]
        return player_id if isinstance(player_id, str) else None

    def get_ids(self, players: Iterable[int]) -> list[str]:
        """Return the ids of `players`, omitting erased ones."""
        stored_ids = map(self.stored_ids.__getitem__, players)
        return [player_id for player_id in stored_ids if isinstance(player_id, str)]

    def get_digest(self, player: int) -> bytes:
        """Return a key for `player` that an erasure does not change."""
        return compute_digest(self.stored_ids[player], self._secret)

    def format_id(self, player: int) -> str:
        return format_player_id(self.stored_ids, player)

    def mask_erased_ids(self, player_ids: Collection[str]) -> dict[str, str]:
        """Return what `format_id` gives for each of `player_ids` that has been erased."""
        pairs = zip(player_ids, self.find_erased_numbers(player_ids), strict=True)
        return {player_id: self.format_id(player) for player_id, player in pairs if player >= 0}

    def is_any_erased(self, player_ids: Iterable[str]) -> bool:
        return max(self.find_erased_numbers(set(player_ids)), default=-1) >= 0

    def find_number(self, player_id: Id) -> int | None:
        """Return the number for `player_id`, or None if it is unknown or erased."""
        [player] = self.find_numbers([player_id]).tolist()
        return None if player < 0 else int(player)

    def find_numbers(self, player_ids: Sequence[Id | bytes]) -> Array:
        """Return -1 for each unknown id. An erased player is found only by their digest."""
        return self._index.find_numbers(player_ids)

    def assign_numbers(
        self, player_ids: Sequence[Id | bytes], new_players: dict[StoredId, int]
    ) -> Array:
        """Return a number for each id, without changing the registry.

        Unknown ids are added to `new_players`, with the numbers that `extend` will give them.
        """
        numbers = self._index.find_numbers(player_ids)
        if len(unknown_indexes := (numbers < 0).nonzero()[0]):
            unknown_ids = [
                str(player_id) if isinstance(player_id, int) else player_id
                for player_id in map(player_ids.__getitem__, unknown_indexes.tolist())
            ]
            erased_numbers, player_count = self.find_erased_numbers(unknown_ids), len(self)
            numbers[unknown_indexes] = [
                new_players.setdefault(player_id, player_count + len(new_players))
                if number < 0
                else number
                for player_id, number in zip(unknown_ids, erased_numbers, strict=True)
            ]
        return numbers

    def extend(self, stored_ids: Sequence[StoredId]) -> None:
        if stored_ids:
            self.stored_ids += stored_ids
            self._index.extend(stored_ids)
            self._has_erasures |= bytes in map(type, stored_ids)

    def erase_id(self, player: int) -> None:
        if (player_id := self.get_id(player)) is not None:
            self.stored_ids[player] = digest = compute_digest(player_id, self._secret)
            self._index.replace_key(player, digest)
            self._has_erasures = True

    def find_erased_numbers(self, player_ids: Collection[StoredId]) -> list[int]:
        """Return the number for each id that has been erased, and -1 for the others."""
        if not self._has_erasures:
            return [-1] * len(player_ids)
        digests = [compute_digest(player_id, self._secret) for player_id in player_ids]
        numbers: list[int] = self._index.find_numbers(digests).tolist()
        return numbers
