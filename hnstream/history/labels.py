"""Two-way maps between labels and their numbers: modes, sides, statistics, roles and bots.

Once every number is taken, a new label gets one that no active game uses. Only voided and
superseded games can therefore have a number that now stands for another label.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.messages import limits

type LabelField = Literal["mode", "side", "stats", "roles", "bots"]
"""The field of a message that holds the label."""

MAX_LABEL_NUMBERS = frozendict(
    mode=limits.MAX_MODES,
    side=limits.MAX_SIDES,
    stats=limits.MAX_STATISTICS,
    roles=limits.MAX_ROLES,
    bots=limits.MAX_BOTS,
)
LABEL_FIELDS: tuple[LabelField, ...] = get_args(LabelField.__value__)
LABEL_COUNTS = np.dtype([(field, "i8") for field in LABEL_FIELDS])
"""By number, how often it occurs: once for each game, team, participant or bot that has it."""
_NUMBER_COUNT = max(MAX_LABEL_NUMBERS.values()) + 1


class LabelReassignment(NamedTuple):
    """From `first_game_number` on, `number` stands for `label`. The journal stores these fields."""

    field: LabelField
    number: int
    old_label: str
    label: str
    first_game_number: int


class LabelNumbers(NamedTuple):
    """The number of each label, for each of `LABEL_FIELDS`."""

    mode: Mapping[str, int]
    side: Mapping[str, int]
    stats: Mapping[str, int]
    roles: Mapping[str, int]
    bots: Mapping[str, int]


class _ReplacedLabel(NamedTuple):
    end_game_number: int
    label: str


class LabelRegistry:
    """One field's labels, numbered in order of first occurrence. Number 0 is the empty label."""

    def __init__(self, max_number: int) -> None:
        self.labels = [""]
        self.numbers = {"": 0}
        self.max_number = max_number
        self._replaced: dict[int, list[_ReplacedLabel]] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def extend(self, labels: Sequence[str]) -> None:
        for label in labels:
            self.numbers[label] = len(self.labels)
            self.labels.append(label)

    def reassign_number(self, reassignment: LabelReassignment) -> None:
        _, number, old_label, label, first_game_number = reassignment
        self.labels[number] = label
        self._replaced.setdefault(number, []).append(_ReplacedLabel(first_game_number, old_label))
        del self.numbers[old_label]
        self.numbers[label] = number

    def list_labels_at(self, game_number: int) -> list[str]:
        """Return the label that each number stood for when that game was accepted."""
        labels = list(self.labels)
        for number, replaced in self._replaced.items():
            index = bisect_right(replaced, game_number, key=attrgetter("end_game_number"))
            if index < len(replaced):
                labels[number] = replaced[index].label
        return labels


def create_label_counts() -> Array:
    return np.zeros(_NUMBER_COUNT, LABEL_COUNTS)


def add_label_counts(
    counts: Array, history: History, first_index: int, mask: Array, sign: int = 1
) -> None:
    """Count the labels of the games that `mask` selects. `mask[0]` is for `first_index`."""
    for field, numbers in list_stored_numbers(history, first_index, mask).items():
        counts[field] += sign * np.bincount(numbers, minlength=_NUMBER_COUNT)


def list_stored_numbers(history: History, first_index: int, mask: Array) -> dict[LabelField, Array]:
    """Return each occurrence of a label in those games. A field with none may be absent."""
    start, stop = history.locate_game(first_index), history.locate_game(first_index + len(mask))
    games, teams, participants, values, bots = (
        records[first:end] for records, first, end in zip(history, start, stop, strict=True)
    )
    team_mask = mask.repeat(games["team_count"])
    numbers: dict[LabelField, Array] = {
        "mode": games["mode"][mask],
        "side": teams["side"][team_mask],
    }
    if len(values):
        masks, counts = np.unique(teams["statistic_mask"][team_mask], return_counts=True)
        statistics = np.arange(limits.MAX_STATISTICS + 1, dtype=np.uint8)
        numbers["stats"] = statistics.repeat(counts @ (masks[:, None] >> statistics & 1))
    if participants["role"].any():
        numbers["roles"] = participants["role"][team_mask.repeat(teams["participant_count"])]
    if len(bots):
        numbers["bots"] = bots["number"][team_mask.repeat(teams["bot_count"])]
    return numbers
