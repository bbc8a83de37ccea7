"""Pack the statistics, roles and bots of validated teams into the arrays of a `History`."""

import struct
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import BOT, VALUE, History
from hnstream.history.labels import LabelNumbers

_MAX_VALUE = float(np.finfo(np.float32).max)


class DetailPacker:
    """Collects flat lists, because a NumPy call for each team would cost more than rating it."""

    def __init__(self) -> None:
        self._team_indexes, self._masks, self._bot_counts = list[int](), list[int](), list[int]()
        self._rows, self._bots = list[list[float | None]](), list[int]()
        self._role_indexes, self._roles = list[int](), list[int]()
        self._statistic_numbers: Mapping[str, int] = {}
        self._layouts: dict[tuple[str, ...], tuple[int, list[str] | None]] = {}
        """By a team's statistics as sent: its mask, and their stored order if that differs."""

    def add_team(
        self, team: Any, index: int, first_participant: int, numbers: LabelNumbers
    ) -> None:
        mask = 0
        if stats := team.stats:
            mask, labels = self._find_layout(tuple(stats), numbers.stats)
            self._rows += stats.values() if labels is None else map(stats.__getitem__, labels)
        if team.roles:
            self._role_indexes += range(first_participant, first_participant + len(team.roles))
            self._roles += [numbers.roles[role or ""] for role in team.roles]
        if bots := team.bots or ():
            self._bots += map(numbers.bots.__getitem__, bots)
        self._team_indexes.append(index)
        self._masks.append(mask)
        self._bot_counts.append(len(bots))

    def build_history(self, games: Array, teams: Array, participants: Array) -> History:
        """Fill in the remaining fields of `teams` and `participants`."""
        if not self._team_indexes:
            return History(games, teams, participants, np.empty(0, VALUE), np.empty(0, BOT))
        teams["statistic_mask"][self._team_indexes] = self._masks
        teams["bot_count"][self._team_indexes] = self._bot_counts
        participants["role"][self._role_indexes] = self._roles
        values, bots = convert_values(self._rows), np.array(self._bots, np.uint8)
        history = History(games, teams, participants, values.view(VALUE), bots.view(BOT))
        history.recompute_offsets()
        return history

    def _find_layout(
        self, labels: tuple[str, ...], numbers: Mapping[str, int]
    ) -> tuple[int, list[str] | None]:
        if numbers is not self._statistic_numbers:
            self._statistic_numbers, self._layouts = numbers, {}
        if not (layout := self._layouts.get(labels)):
            mask = sum(1 << numbers[label] for label in labels)
            order = sorted(labels, key=numbers.__getitem__)
            layout = self._layouts[labels] = mask, None if tuple(order) == labels else order
        return layout


def convert_values(rows: Iterable[list[float | None]]) -> Array:
    """Join `rows` as they are stored: None becomes NaN, and every other value is finite."""
    values = reduce(iadd, rows, list[float | None]())
    try:
        array = np.frombuffer(struct.pack(f"{len(values)}d", *values))  # Faster than NumPy.
    except struct.error:
        array = np.fromiter(values, float)
    return array.clip(-_MAX_VALUE, _MAX_VALUE).astype(np.float32)
