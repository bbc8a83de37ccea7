"""The change in points from one game.

For a team with outcome y (the fraction of the other teams that it beat) and win probability p,
and a player with weight w, points P, and rating R after the game:

    E      = mean over the other teams of p / (p + p_other)
    elo    = K (y - E)
    pull   = clamp(F (R - P - elo), -M, M)
    change = round(w (elo + pull))

`elo` rewards the result, and `pull` makes points converge on the rating. A winner's change is then
raised to at least 1, and that of a team in last place lowered to at most -1. A quitter loses more
than any player who stayed and came last:

    change = round(game weight (-K E - M - Q))
"""

from typing import Any, NamedTuple

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.results.table import Tracks, ensure_track, prefetch_track

_ELO_POINTS = 40.0  # K
_PULL_FRACTION = 0.25  # F
_MAX_PULL_POINTS = 10.0  # M
_QUIT_PENALTY_POINTS = 5.0  # Q
_MAX_WEIGHT = 3.0
_MAX_SAMPLED_OPPONENTS = 100


class ScoredGames(NamedTuple):
    """The arrays of a `ResultBlock` that has one result for each game of a batch."""

    history: History
    """The batch's own, whose offsets also index the other arrays."""
    modes: Array
    """By game, an index into `PointsTable.labels`."""
    updates: Array
    """By entry, the `RATING_UPDATE`."""
    teams: Array
    entries: Array
    main_changes: Array
    mode_changes: Array


@kernel
def award_points(
    tracks: Tracks,
    scored: ScoredGames,
    start: int,
    stop: int,
    first_sequence: int,
    placement_games: int,
    is_preview: bool,
) -> None:
    """Fill in the changes of the games with indexes from `start` up to `stop`, in order.

    Unless `is_preview`, it also places players and adds each change to `tracks`.
    """
    for game_index in range(start, stop):
        game, mode = scored.history.games[game_index], scored.modes[game_index]
        teams = scored.teams[game.first_team : game.first_team + game.team_count]
        best = worst = teams[0].outcome
        for team in teams:
            best, worst = max(best, team.outcome), min(worst, team.outcome)
        for team_index in range(game.team_count):
            team, expected = teams[team_index], _compute_expected_outcome(teams, team_index)
            sign = int(team.outcome == best) - int(team.outcome == worst)
            first = scored.history.teams[game.first_team + team_index].first_participant
            for index in range(first, first + team.entry_count):
                prefetch_track(tracks, scored.entries, index)
                entry, update = scored.entries[index], scored.updates[index]
                if entry.is_anonymous:
                    continue
                if not is_preview:
                    main = tracks.records[ensure_track(tracks, entry.player, 0)]
                    entry.previous_sequence = main.last_sequence
                    main.last_sequence = first_sequence + game_index - start
                for is_mode in range(2 if mode else 1):
                    track = tracks.records[ensure_track(tracks, entry.player, mode * is_mode)]
                    result = (scored.mode_changes if is_mode else scored.main_changes)[index]
                    state = update.in_mode if is_mode else update.main
                    if entry.weight and not (track.is_placed or is_preview):
                        result.is_placement = track.is_placed = state.game_count >= placement_games
                        track.points += round(state.rating_before) * track.is_placed
                    if entry.weight and track.is_placed:
                        distance = state.rating_after - track.points
                        result.change = _compute_change(
                            entry, team.outcome, expected, sign, distance
                        )
                    if not is_preview:
                        track.points += result.change
                        track.is_from_seed &= not result.change
                    result.points, result.is_placed = track.points, track.is_placed


@inline_kernel
def _compute_expected_outcome(teams: Array, index: int) -> float:
    """With very many teams, sampling opponents at a fixed stride keeps the cost linear."""
    total, opponent_count, win = 0.0, 0, teams[index].win
    for offset in range(1, len(teams), 1 + len(teams) // _MAX_SAMPLED_OPPONENTS):
        total += win / (win + teams[(index + offset) % len(teams)].win)
        opponent_count += 1
    return total / opponent_count


@inline_kernel
def _compute_change(entry: Any, outcome: float, expected: float, sign: int, distance: float) -> int:
    """`distance` is R - P, and `sign` is 1 for a win, -1 for last place, and otherwise 0."""
    weight = min(entry.weight, _MAX_WEIGHT)
    if entry.has_quit:
        worst_loss = round(weight * (_ELO_POINTS * expected + _MAX_PULL_POINTS))
        return -int(max(worst_loss, 1) + max(round(weight * _QUIT_PENALTY_POINTS), 1))
    elo = _ELO_POINTS * (outcome - expected)
    pull = min(max(_PULL_FRACTION * (distance - elo), -_MAX_PULL_POINTS), _MAX_PULL_POINTS)
    change: int = round(weight * (elo + pull))
    return sign * max(sign * change, 1) if sign else change
