"""Number the new labels of one batch, and remove those that exceed a limit."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from hnstream.arrays import Array
from hnstream.history.labels import (
    LABEL_FIELDS,
    LabelField,
    LabelNumbers,
    LabelReassignment,
    add_label_counts,
)
from hnstream.history.staging import StagedGames, list_labels
from hnstream.messages import limits
from hnstream.messages.schema import Game


class LabelAssigner:
    def __init__(self, staged: StagedGames) -> None:
        self._staged, self.numbers = staged, staged.ledger.get_label_numbers()
        """A change replaces these maps, so each game keeps those that it was admitted with."""
        self.new_labels: dict[LabelField, list[str]] = {field: [] for field in LABEL_FIELDS}
        self.reassignments: list[LabelReassignment] = []
        self._usage = _LabelUsage(staged)

    def number_labels(self, game: Game, ignored_fields: Counter[str]) -> Game:
        """Return `game`, or a copy without some fields, which `ignored_fields` counts."""
        for field in LABEL_FIELDS:
            if not self._assign_numbers(field, list_labels(game, field)):
                game = _remove_labels(game, field)
                ignored_fields[field] += 1
        return game

    def remove_unstored_labels(self, game: Game, known_game: Game) -> Game:
        """Remove from `game` those labels that a limit may have removed from `known_game`.

        Release 0.1.0 stored only modes and sides, so any other field may have been removed.
        """
        for field in LABEL_FIELDS:
            if not any(list_labels(known_game, field)) and (
                field not in ("mode", "side")
                or self._is_full(field)
                or _has_overlong_label(list_labels(game, field))
            ):
                game = _remove_labels(game, field)
        return game

    def mark_void_changed(self, game_id: str) -> None:
        self._usage.changed_ids.append(game_id)

    def has_outdated_numbers(self, game_id: str) -> bool:
        """Return whether a number of that known game has since been given to another label."""
        if not any(map(self._is_full, LABEL_FIELDS)):
            return False
        used_numbers = self._staged.list_label_numbers(game_id)
        for field, numbers in zip(
            LABEL_FIELDS, self._staged.get_stored_numbers(game_id), strict=True
        ):
            outdated = {number for _, number in numbers.items() - self._get_numbers(field).items()}
            if not outdated.isdisjoint(used_numbers.get(field, ())):
                return True
        return False

    def _assign_numbers(self, field: LabelField, labels: list[str]) -> bool:
        """Give every one of `labels` a number, or return False and change nothing."""
        numbers = self._get_numbers(field)
        if not (missing := [label for label in dict.fromkeys(labels) if label not in numbers]):
            return True
        if _has_overlong_label(missing):
            return False
        fresh_count = self._staged.ledger.labels[field].max_number + 1 - len(numbers)
        fresh_labels, excess_labels = missing[:fresh_count], missing[fresh_count:]
        reused: dict[int, str] = {}
        if excess_labels:
            required = {0, *map(numbers.get, labels)}
            unused = self._usage.list_unused_numbers(field, len(numbers))
            reused = dict(
                zip((n for n in unused if n not in required), excess_labels, strict=False)
            )
            if len(reused) < len(excess_labels):
                return False

        updated = {label: number for label, number in numbers.items() if number not in reused}
        updated |= {label: number for number, label in enumerate(fresh_labels, len(numbers))}
        self.new_labels[field] += fresh_labels
        game_number = self._staged.ledger.next_game_number + len(self._staged.games)
        for old_label, number in numbers.items():
            if label := reused.get(number):
                updated[label] = number
                change = LabelReassignment(field, number, old_label, label, game_number)
                self.reassignments.append(change)
        self.numbers = self.numbers._replace(**{field: updated})
        return True

    def _get_numbers(self, field: LabelField) -> Mapping[str, int]:
        return self.numbers[LABEL_FIELDS.index(field)]

    def _is_full(self, field: LabelField) -> bool:
        return len(self._get_numbers(field)) > self._staged.ledger.labels[field].max_number


class _LabelUsage:
    """The ledger's label counts with the batch's changes. It does no work until it is queried."""

    def __init__(self, staged: StagedGames) -> None:
        self.changed_ids: list[str] = []
        self._staged, self._counted_game_count = staged, 0
        self._counts: Array | None = None
        self._counted_numbers: dict[str, dict[LabelField, list[int]]] = {}

    def list_unused_numbers(self, field: LabelField, number_count: int) -> list[int]:
        staged, ledger = self._staged, self._staged.ledger
        if self._counts is None:
            self._counts = ledger.compute_label_counts()
            # A rebuild will activate these games, whose labels are not counted.
            if ledger.pending_game_ids.difference(ledger.void_reasons):
                for counted_field in LABEL_FIELDS:
                    self._counts[counted_field] += 1
        self.changed_ids += [game.id for game, *_ in staged.games[self._counted_game_count :]]
        self._counted_game_count = len(staged.games)
        while self.changed_ids:
            self._recount_game(self._counts, self.changed_ids.pop())
        unused: list[int] = np.flatnonzero(self._counts[field][:number_count] == 0).tolist()
        return unused

    def _recount_game(self, counts: Array, game_id: str) -> None:
        staged, ledger = self._staged, self._staged.ledger
        if game_id in self._counted_numbers:
            for field, numbers in self._counted_numbers[game_id].items():
                np.subtract.at(counts[field], numbers, 1)
        elif (index := ledger.find_game_index(game_id)) is not None:
            add_label_counts(counts, ledger.history, index, ledger.active_mask[index:][:1], -1)
        is_valid = staged.is_known(game_id) and not staged.is_voided(game_id)
        self._counted_numbers[game_id] = staged.list_label_numbers(game_id) if is_valid else {}
        for field, numbers in self._counted_numbers[game_id].items():
            np.add.at(counts[field], numbers, 1)


def has_new_label(game: Any, numbers: LabelNumbers) -> bool:
    """Every game passes through here, so it avoids building the lists of `list_labels`."""
    for team in game.teams:
        if team.side and team.side not in numbers.side:
            return True
        if team.stats and not team.stats.keys() <= numbers.stats.keys():
            return True
        if team.roles and not numbers.roles.keys() >= set(filter(None, team.roles)):
            return True
        if team.bots and not numbers.bots.keys() >= set(team.bots):
            return True
    return bool(game.mode) and game.mode not in numbers.mode


def _has_overlong_label(labels: list[str]) -> bool:
    return max(map(len, labels), default=0) > limits.MAX_LABEL_LENGTH


def _remove_labels(game: Game, field: LabelField) -> Game:
    if field == "mode":
        return replace(game, mode=None)
    teams = [replace(team, **{field: None}) for team in game.teams]
    for team, original in zip(teams, game.teams, strict=True):
        if not (team.players or team.bots):  # A team cannot be empty, so only the labels go.
            team.bots = [""] * len(original.bots or ())
    return replace(game, teams=teams)
