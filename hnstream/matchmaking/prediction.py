"""Win probabilities and match quality for a proposed game. `formulas` has the equations."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec import Struct

from hnstream.matchmaking import formulas
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import Constants, Rating
from hnstream.messages.schema import Id, Label

Lineups = Sequence[Sequence[Id]]
TeamRoles = Sequence[Sequence[Label | None] | None]
"""For each team, None or the role of each player."""
TeamBots = Sequence[Sequence[Label] | None]
"""For each team, None or the label of each bot."""


class Prediction(Struct):
    win: list[float]
    """Each team's probability of finishing first alone. With `draw` they sum to 1."""
    draw: float
    quality: float
    """Twice the probability that the weakest team beats the strongest. 1 is an even game."""
    strength: list[float]
    """Each team as the rating of its average member, with sides, roles, parties and inactivity."""


class GamePrediction(Struct):
    """The prediction for a game, made before the ratings were updated from it."""

    id: str
    win: list[float]
    draw: float
    strength: list[float]


def predict_game(
    constants: Constants,
    ratings: Mapping[str, Rating | None],
    teams: Lineups,
    mode: str | None = None,
    sides: Sequence[str | None] | None = None,
    parties: Lineups = (),
    roles: TeamRoles | None = None,
    bots: TeamBots | None = None,
) -> Prediction:
    """Predict from stored `ratings`, by player id. Raises ValueError for an invalid game."""
    lineups = validate_lineups(teams, roles, bots)
    if sides is not None and len(sides) != len(teams):
        raise ValueError(f"`sides` needs one label for each team: {len(sides)} for {len(teams)}")
    team_count = len(lineups)
    party_sizes = {str(player_id): len(party) for party in parties for player_id in party}
    roles, bots = roles or [None] * team_count, bots or [None] * team_count
    mean_size = sum(map(len, filter(None, chain(lineups, bots)))) / team_count
    if sides is None or len(set(sides)) == 1:
        sides = [None] * team_count

    strengths, total_variance = [], 0.0
    for lineup, side, team_roles, team_bots in zip(lineups, sides, roles, bots, strict=True):
        scale, points = compute_size_terms(constants, len(lineup) + len(team_bots or ()), mean_size)
        points += constants.side_advantages.get(str(side), 0.0) if side is not None else 0.0
        for role in team_roles or ():
            points += scale * constants.role_strengths.get("" if role is None else str(role), 0.0)
        for bot in team_bots or ():
            points += scale * (constants.bot_ratings.get(str(bot), BASE_RATING) - BASE_RATING)
        for player_id in lineup:
            rating, variance = compute_effective_rating(
                constants, ratings[player_id], mode, party_sizes.get(player_id, 1)
            )
            points += scale * (rating - BASE_RATING)
            total_variance += (scale / POINTS_PER_LOGIT) ** 2 * variance
        strengths.append(points / POINTS_PER_LOGIT)

    by_mode = constants.two_team_calibration if team_count == 2 else constants.many_team_calibration
    calibration = by_mode.get(mode or "", by_mode[""])
    slope = calibration.temperature * formulas.compute_attenuation(2 * total_variance / team_count)
    probabilities = [0.0] * team_count
    closeness = formulas.compute_win_probabilities(strengths, team_count, slope, probabilities)
    draw = formulas.compute_draw_probability(calibration.draw_odds, closeness)
    return Prediction(
        win=[probability * (1 - draw) for probability in probabilities],
        draw=draw,
        quality=2 * min(probabilities) / (min(probabilities) + max(probabilities)),
        strength=[
            formulas.convert_strength_to_points(strength, mean_size, constants.sums_skills)
            for strength in strengths
        ],
    )


def compute_size_terms(constants: Constants, size: int, mean_size: float) -> tuple[float, float]:
    """Return the coefficient of each player's rating, and the points that the team's size adds."""
    if constants.sums_skills:
        return 1.0, constants.team_size_weight * (size - mean_size)
    scale = formulas.compute_team_scale(size, mean_size)
    return scale, constants.team_size_weight * math.log(size / mean_size)


def compute_effective_rating(
    constants: Constants, stored: Rating | None, mode: str | None, party_size: int
) -> tuple[float, float]:
    """Return a player's rating with the inactivity and party terms, and its current variance."""
    stored = stored or constants.newcomer
    idle_days = constants.compute_idle_days(stored)
    rating, variance, _ = constants.select_mode(stored, mode)
    activity = formulas.decay_activity(stored.activity, idle_days)
    rating += constants.inactivity_weight * formulas.compute_inactivity(stored.games, activity)
    rating += constants.party_weight * math.log(party_size)
    return rating, variance + constants.compute_drift_variance(stored, idle_days)


def validate_lineups(
    teams: Lineups, roles: TeamRoles | None = None, bots: TeamBots | None = None
) -> list[list[str]]:
    """Return `teams` with ids as strings. Raises ValueError."""
    if any(isinstance(team, str | int) for team in teams):
        raise ValueError('each team is a list of players, as in [["ann"], ["bo"]]')
    lineups = [list(map(str, team)) for team in teams]
    roles = _validate_labels("roles", roles, len(lineups))
    bots_by_team = _validate_labels("bots", bots, len(lineups))
    if len(lineups) < 2 or not all(map(any, zip(lineups, bots_by_team, strict=True))):
        raise ValueError("a game needs two or more teams, each with a player or a bot")
    for index, (lineup, team_roles) in enumerate(zip(lineups, roles, strict=True)):
        if team_roles and len(team_roles) != len(lineup):
            counts = f"{len(team_roles)} for {len(lineup)}"
            raise ValueError(f"`roles[{index}]` needs one label for each player: {counts}")
    if len(set().union(*lineups)) < sum(map(len, lineups)):
        raise ValueError("a player appears twice")
    return lineups


def _validate_labels(name: str, labels: TeamRoles | None, team_count: int) -> TeamRoles:
    """Return `labels`, or None for each team if they are absent."""
    if not labels:
        return [None] * team_count
    if not all(isinstance(team, list | tuple | None) for team in labels):
        raise ValueError(f'`{name}` needs a list of labels for each team, as in [["a"], []]')
    if len(labels) != team_count:
        raise ValueError(f"`{name}` needs one list for each team: {len(labels)} for {team_count}")
    return labels
