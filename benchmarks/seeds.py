"""How much of a history's value survives an import of another system's ratings."""

from collections import defaultdict
from statistics import fmean, median_high

import trueskill
from openskill.models import PlackettLuce

from benchmarks.tables import print_table
from hnstream.analysis.evaluation import Evaluation, ScoreSummary
from hnstream.files.seeds import DEFAULT_BETA, RatingScale
from hnstream.messages.schema import Seed
from hnstream.rating.options import PoolOptions

ELO_K_FACTOR = 32


def rate_with_elo(teams, ranks):
    first, second = (fmean(rating.mu for rating in team) for team in teams)
    outcome = (1 + ranks[1] - ranks[0]) / 2
    delta = ELO_K_FACTOR * (outcome - 1 / (1 + 10 ** ((second - first) / 400)))
    return [
        [trueskill.Rating(rating.mu + sign * delta) for rating in team]
        for team, sign in zip(teams, (1, -1), strict=True)
    ]


SOURCE_SYSTEMS = {
    "OpenSkill": (PlackettLuce().rating, PlackettLuce().rate),
    "TrueSkill": (trueskill.Rating, trueskill.rate),
    "Elo": (lambda: trueskill.Rating(1500), rate_with_elo),
}
"""By name, the functions that create a newcomer's rating and that rate a game."""


def import_ratings(system_name, games):
    """Return the seeds that `hnstream seed` makes from the system's ratings after `games`."""
    create_rating, rate_game = SOURCE_SYSTEMS[system_name]
    ratings, last_times = defaultdict(create_rating), {}
    for game in games:
        first, second = (-team.score if team.rank is None else team.rank for team in game.teams)
        teams = [[ratings[player] for player in team.players] for team in game.teams]
        updated = rate_game(teams, ranks=[int(first > second), int(second > first)])
        for team, team_ratings in zip(game.teams, updated, strict=True):
            ratings.update(zip(team.players, team_ratings, strict=True))
            last_times.update(dict.fromkeys(team.players, game.time))
    team_size = median_high(len(game.teams[0].players) for game in games)
    scale = RatingScale.for_system(system_name.lower(), team_size, DEFAULT_BETA, None)
    return [
        Seed(
            player=player,
            rating=scale.convert_rating(rating.mu),
            sigma=scale.convert_sigma(rating.sigma if scale.has_sigma else 0),
            time=last_times[player],
        )
        for player, rating in ratings.items()
    ]


def measure_log_loss(earlier_messages, games):
    evaluation = Evaluation(PoolOptions())
    assert not evaluation.ingest_messages(earlier_messages + games)
    return ScoreSummary.from_scores(evaluation.compute_scores()[-len(games) :]).log_loss


def print_seed_table(data_sets):
    rows = []
    for data_set in data_sets:
        name, games = data_set.name, data_set.basic_games
        earlier, later = games[: len(games) // 2], games[len(games) // 2 :]
        cold_loss, full_loss = measure_log_loss([], later), measure_log_loss(earlier, later)
        row = [f"`{name}`", cold_loss, full_loss]
        for system_name in SOURCE_SYSTEMS:
            loss = measure_log_loss(import_ratings(system_name, earlier), later)
            row.append(f"{loss:.4f} ({(cold_loss - loss) / (cold_loss - full_loss):.0%})")
        rows.append(row)
    print_table(["Data set", "No seeds", "Full history", *SOURCE_SYSTEMS], rows)
