"""Split a lobby into the teams with the highest match quality."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from hnstream.matchmaking.formulas import BASE_RATING
from hnstream.matchmaking.partition import Party, TeamSlot, partition_parties
from hnstream.matchmaking.prediction import (
    Lineups,
    compute_effective_rating,
    compute_size_terms,
    predict_game,
)
from hnstream.matchmaking.ratings import Constants, Rating
from hnstream.messages.schema import Id

MAX_LOBBY_SIZE = 1_000


class Match(Struct):
    """Teams, with the prediction for their game."""

    teams: list[list[Id]]
    win: list[float]
    draw: float
    quality: float
    strength: list[float]


def validate_lobby_size(player_count: int, team_count: int) -> None:
    if not 2 <= team_count <= player_count <= MAX_LOBBY_SIZE:
        raise ValueError(
            f"cannot make {team_count} teams of {player_count} players: "
            f"balancing needs two or more teams and at most {MAX_LOBBY_SIZE:,} players"
        )


def balance_teams(
    constants: Constants,
    ratings: Mapping[str, Rating | None],
    players: Sequence[Id],
    team_count: int = 2,
    parties: Lineups = (),
    mode: str | None = None,
) -> Match:
    """Return the best teams whose sizes differ by at most one, with no party split.

    Raises ValueError if no such teams exist.
    """
    validate_lobby_size(len(players), team_count)
    original_ids = {str(player_id): player_id for player_id in players}
    player_count = len(original_ids)
    rosters = [list(map(str, party)) for party in parties if party]
    party_members = [*roster for roster in rosters]
    if player_count < len(players) or len(set(party_members)) < len(party_members):
        raise ValueError("a player appears twice")
    if not original_ids.keys() >= set(party_members):
        raise ValueError("`parties` names a player who is not in the lobby")

    def create_party(roster: list[str], roster_index: int) -> Party:
        total = sum(
            compute_effective_rating(constants, ratings[player_id], mode, len(roster))[0]
            for player_id in roster
        )
        return Party(total - BASE_RATING * len(roster), len(roster), roster_index)

    rosters += [[player_id] for player_id in sorted(original_ids.keys() - set(party_members))]
    sizes = [(player_count + team) // team_count for team in range(team_count)]
    mean_size = player_count / team_count
    slots = [TeamSlot(size, *compute_size_terms(constants, size, mean_size)) for size in sizes]
    teams = partition_parties([create_party(roster, i) for i, roster in enumerate(rosters)], slots)
    lineups = [
        [original_ids[player_id] for party in team for player_id in rosters[party.roster_index]]
        for team in teams
    ]
    prediction = predict_game(constants, ratings, lineups, mode, parties=parties)
    return Match(lineups, prediction.win, prediction.draw, prediction.quality, prediction.strength)
