"""A matchmaker's queries, for any store of ratings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain

from hnstream.matchmaking.balance import Match, balance_teams, validate_lobby_size
from hnstream.matchmaking.prediction import (
    Lineups,
    Prediction,
    TeamBots,
    TeamRoles,
    predict_game,
    validate_lineups,
)
from hnstream.matchmaking.ratings import Rating, StoredRatings, compute_current_ratings
from hnstream.messages.schema import Id


class RatingReader(ABC):
    def rating(self, player: Id, mode: str | None = None) -> Rating:
        """Return a rating as of the pool's latest game. An unknown player gets the newcomer's."""
        return self.lobby([player], mode)[str(player)]

    def lobby(self, players: Iterable[Id], mode: str | None = None) -> dict[str, Rating]:
        """Return the ratings of several players, by id as a string, in one lookup."""
        return compute_current_ratings(self.read_stored_ratings(players), mode)

    def predict(
        self,
        teams: Lineups,
        mode: str | None = None,
        sides: Sequence[str | None] | None = None,
        parties: Lineups = (),
        roles: TeamRoles | None = None,
        bots: TeamBots | None = None,
    ) -> Prediction:
        """Return win and draw probabilities. Raises ValueError for an invalid game.

        `roles` and `bots` have a list for each team, as in a game's message.
        """
        lineups = validate_lineups(teams, roles, bots)
        stored = self.read_stored_ratings(chain(*lineups))
        return predict_game(*stored, lineups, mode, sides, parties, roles, bots)

    def balance(
        self, players: Sequence[Id], teams: int = 2, parties: Lineups = (), mode: str | None = None
    ) -> Match:
        """Split a lobby into the most even teams, keeping each party together."""
        validate_lobby_size(len(players), teams)
        return balance_teams(*self.read_stored_ratings(players), players, teams, parties, mode)

    @abstractmethod
    def read_stored_ratings(self, player_ids: Iterable[Id]) -> StoredRatings: ...
