"""Compare two games with the same id and revision, to tell a duplicate from a conflict."""

from array import array
from collections import Counter
from collections.abc import Callable

from hnstream.history.detail_packing import convert_values
from hnstream.history.registries import PlayerRegistry
from hnstream.messages.schema import Game, Id, Team


def has_same_content(game: Game, known_game: Game, players: PlayerRegistry) -> bool:
    player_ids = {str(id_) for team in game.teams + known_game.teams for id_ in team.players}
    masks = players.mask_erased_ids(player_ids)

    def mask_id(player_id: Id) -> str:
        return masks.get(str(player_id)) or str(player_id)

    return _canonicalise_game(game, mask_id) == _canonicalise_game(known_game, mask_id)


def _canonicalise_game(game: Game, mask_id: Callable[[Id], str]) -> object:
    """Return the game's content at stored precision, ignoring the order of teams and players."""
    teams = Counter[object]()  # Teams of bots may be equal.
    for index, team in enumerate(game.teams):
        weights = array("f", team.weights or [1] * len(team.players))
        roles = [role or "" for role in team.roles or [None] * len(team.players)]
        columns = map(mask_id, team.players), weights, roles, _encode_statistics(team)
        participants = tuple(sorted(zip(*columns, strict=False)))
        labels = frozenset(team.stats or ()), tuple(sorted(team.bots or ()))
        quitters = tuple(sorted(set(map(mask_id, team.quit or ()))))
        parties = [tuple(sorted(map(mask_id, party))) for party in team.parties or ()]
        parties = sorted(party for party in parties if len(party) > 1)
        baseline_win = game.baseline_win[index] if game.baseline_win else None
        result = _round_to_float32(team.rank), team.score, _round_to_float32(baseline_win)
        teams[participants, labels, quitters, team.side or "", result, *parties] += 1
    weight = _round_to_float32(1 if game.weight is None else game.weight)
    return teams, game.time, game.mode or "", weight


def _encode_statistics(team: Team) -> list[bytes]:
    """Return each player's values as bytes, so that missing values are equal."""
    if not (stats := team.stats):
        return [b""] * len(team.players)
    values = convert_values(map(stats.__getitem__, sorted(stats))) + 0  # No -0.0.
    rows = values.reshape(len(stats), -1).T.copy()
    encoded: list[bytes] = rows.view(f"V{rows.itemsize * len(stats)}").ravel().tolist()
    return encoded


def _round_to_float32(value: float | None) -> float | None:
    return None if value is None else array("f", [value])[0]
