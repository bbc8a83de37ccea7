"""Format ratings and games as CSV rows that `hnstream seed` and `hnstream rate` can read back."""

from collections.abc import Callable, Iterable, Iterator

from hnstream.files.cells import escape_id
from hnstream.files.header import STATISTIC_PREFIX
from hnstream.matchmaking.ratings import Rating
from hnstream.messages.schema import Game, Team
from hnstream.messages.times import format_time

GAME_HEADER = [
    *("game_id", "time", "mode", "game_weight", "revision"),
    *("team", "side", "rank", "score", "baseline_win"),
    *("player", "weight", "party", "quit"),
]
_UNLABELLED_BOT = "(unlabelled)"
"""For a bot whose label was ignored, since a row with neither a player nor a bot is invalid."""


def make_rating_header(with_skill: bool) -> list[str]:
    skill_columns = ["skill"] if with_skill else []
    return [
        *("player", "rating", "sigma", "games", "last_played", *skill_columns, "last_sigma"),
        *("points", "tier"),
    ]


def format_rating_row(player_id: str, rating: Rating) -> list[str]:
    """`player_id` is used as given. For CSV output, pass it through `escape_id` first."""
    last_played = format_time(int(rating.last_played.timestamp())) if rating.last_played else ""
    skill_cells = [f"{rating.skill:.6f}"] if isinstance(rating.skill, float) else []
    return [
        player_id,
        f"{rating.rating:.1f}",
        f"{rating.sigma:.1f}",
        str(rating.games),
        last_played,
        *skill_cells,
        f"{rating.last_sigma:.1f}",
        "" if rating.points is None else str(rating.points),
        _format_id(rating.tier) or "",
    ]


def format_game_table(read_games: Callable[[], Iterable[Game]]) -> Iterator[list[object]]:
    """Yield a header, and a row for each player and bot. None is a blank cell.

    `read_games` is called twice, because the header depends on every game.
    """
    statistic_names: set[str] = set()
    has_roles = has_bots = False
    for game in read_games():
        for team in game.teams:
            statistic_names.update(team.stats or ())
            has_roles, has_bots = has_roles or bool(team.roles), has_bots or bool(team.bots)
    header = [
        *GAME_HEADER,
        *["role"] * has_roles,
        *["bot_label"] * has_bots,
        *(STATISTIC_PREFIX + name for name in sorted(statistic_names)),
    ]
    yield [*header]
    for game in read_games():
        for row in _format_game_rows(game):
            yield list(map(row.get, header))


def _format_game_rows(game: Game) -> Iterator[dict[str, object]]:
    game_cells: dict[str, object] = {
        "game_id": _format_id(game.id),
        "time": game.time,
        "mode": _format_id(game.mode),
        "game_weight": game.weight,
        "revision": game.revision,
    }
    for team_index, team in enumerate(game.teams):
        team_cells = game_cells | {
            "team": team_index + 1,
            "side": _format_id(team.side),
            "rank": _format_number(team.rank),
            "score": _format_number(team.score),
            "baseline_win": game.baseline_win[team_index] if game.baseline_win else None,
        }
        for player_cells in _format_players(team):
            yield team_cells | player_cells
        for label in team.bots or ():
            yield team_cells | {"bot_label": _format_id(label or _UNLABELLED_BOT)}


def _format_players(team: Team) -> Iterator[dict[str, object]]:
    party_numbers = {
        player_id: party_number
        for party_number, party in enumerate(team.parties or (), 1)
        for player_id in party
    }
    for index, player_id in enumerate(team.players):
        yield {
            "player": _format_id(player_id),
            "weight": team.weights[index] if team.weights else None,
            "party": party_numbers.get(player_id),
            "quit": "yes" if player_id in (team.quit or ()) else None,
            "role": _format_id(team.roles[index]) if team.roles else None,
            **{
                STATISTIC_PREFIX + name: _format_number(values[index])
                for name, values in (team.stats or {}).items()
            },
        }


def _format_id(value: str | int | None) -> str | None:
    return None if value is None else escape_id(str(value))


def _format_number(number: float | None) -> float | None:
    """Convert an integral float to an int, so that it is written without `.0`."""
    return int(number) if number is not None and number.is_integer() else number
