"""The ledger's games as they will be once the batch that is being built is recorded."""

from collections.abc import Collection
from itertools import count
from typing import Any

import numpy as np

from hnstream.history.batch import VoidRecord
from hnstream.history.labels import LABEL_FIELDS, LabelField, LabelNumbers, list_stored_numbers
from hnstream.history.ledger import Ledger
from hnstream.history.packing import AdmittedGame, NameTables, unpack_game
from hnstream.history.prefix import CompactedGame
from hnstream.messages.schema import Game


class StagedGames:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.games: list[AdmittedGame] = []
        self.latest_indexes: dict[str, int] = {}
        """By game id, the index in `games` of the highest revision."""
        self.latest_voids: dict[str, VoidRecord] = {}
        self.compacted_games: dict[str, CompactedGame] = {}
        """Those of the ids given to `look_up_compacted_games`."""

    def look_up_compacted_games(self, game_ids: Collection[str]) -> None:
        self.compacted_games |= self.ledger.find_compacted_games(game_ids)

    def is_known(self, game_id: str) -> bool:
        return (
            game_id in self.latest_indexes
            or game_id in self.ledger.latest_numbers
            or game_id in self.compacted_games
        )

    def is_voided(self, game_id: str) -> bool:
        void = self.latest_voids.get(game_id)
        return void.is_voided if void else game_id in self.ledger.void_reasons

    def keeps_gains(self, game_id: str) -> bool:
        void = self.latest_voids.get(game_id)
        return void.keeps_gains if void else game_id in self.ledger.gain_keeping_ids

    def get_summary(self, game_id: str) -> tuple[float, int, int]:
        """Return a known game's time, revision and `measure_game_size`, without unpacking it."""
        if (index := self.latest_indexes.get(game_id)) is not None:
            game, time, _, _ = self.games[index]
            return time, game.revision or 0, measure_game_size(game)
        history, index = self.ledger.load_game(game_id, self.compacted_games.get(game_id))
        time, revision, *_ = history.games[index].item()
        start, stop = history.locate_game(index), history.locate_game(index + 1)
        return time, revision, stop.team - start.team + stop.participant - start.participant

    def load_game(self, game_id: str, keep_digests: bool = False) -> Game:
        """Return a known game's highest revision. `keep_digests` lets it be packed again."""
        if (index := self.latest_indexes.get(game_id)) is not None:
            game: Game = self.games[index][0]
            return game
        history, index = self.ledger.load_game(game_id, self.compacted_games.get(game_id))
        return unpack_game(self._get_names(game_id), game_id, history, index, keep_digests)

    def get_stored_numbers(self, game_id: str) -> LabelNumbers:
        """Return the number that each label had when a known game's highest revision arrived."""
        if (index := self.latest_indexes.get(game_id)) is not None:
            return self.games[index][3]
        _, *tables = self._get_names(game_id)
        return LabelNumbers._make(dict(zip(labels, count())) for labels in tables)

    def list_label_numbers(self, game_id: str) -> dict[LabelField, list[int]]:
        """Return the numbers that a known game's highest revision is stored with."""
        if (index := self.latest_indexes.get(game_id)) is not None:
            game, _, _, all_numbers = self.games[index]
            return {
                field: [numbers[label] for label in list_labels(game, field)]
                for field, numbers in zip(LABEL_FIELDS, all_numbers, strict=True)
            }
        history, index = self.ledger.load_game(game_id, self.compacted_games.get(game_id))
        stored = list_stored_numbers(history, index, np.ones(1, bool))
        return {field: numbers.tolist() for field, numbers in stored.items()}

    def _get_names(self, game_id: str) -> NameTables:
        if game_id not in self.ledger.void_reasons:
            return NameTables.from_ledger(self.ledger)
        return NameTables.for_known_game(self.ledger, game_id, self.compacted_games.get(game_id))


def measure_game_size(game: Game) -> int:
    """Return the count of teams plus that of players."""
    return sum(1 + len(team.players) for team in game.teams)


def list_labels(game: Any, field: LabelField) -> list[str]:
    """Return each occurrence of a label in that field of a validated game."""
    if field == "mode":
        return [game.mode or ""]
    if field == "side":
        return [team.side or "" for team in game.teams]
    return [label or "" for team in game.teams for label in getattr(team, field) or ()]
