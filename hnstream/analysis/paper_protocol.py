"""The paper's experiment: train on a random fraction of the games, and predict the rest."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
from msgspec import Struct

from hnstream.analysis.game_graph import GameGraph, create_paper_snapshot, get_paper_settings
from hnstream.analysis.paper_reference_systems import compute_elo_ratings, compute_trueskill_means
from hnstream.arrays import Array
from hnstream.model.features import TEAM_SIZE_NODE
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, solve_history
from hnstream.rating.pool import Pool
lazy from hnstream.analysis.svr import svr_skills

TRAINING_FRACTIONS = [tenths / 10 for tenths in range(1, 10)]
_SPLITS_PER_FRACTION = 10
_MIN_GAME_COUNT = 10
_RELATIVE_TOLERANCE = 1e-12


class ErrorRateSummary(Struct):
    """The error rate on the test games, over all splits. `--json` prints these fields."""

    mean: float
    deviation: float
    """The standard deviation."""

    @classmethod
    def from_error_rates(cls, error_rates: list[float]) -> ErrorRateSummary:
        return cls(float(np.mean(error_rates)), float(np.std(error_rates)))


def _train_zgl(pool: Pool, training_mask: Array) -> Array:
    """A player with no training game gets the regulariser's value: the mean of the others."""
    snapshot = create_paper_snapshot(pool, training_mask)
    solution = solve_history(snapshot, get_paper_settings(pool), EXACT_TOLERANCE_POINTS)
    graph = solution.skills.graph
    means = graph.nodes["mean"]
    skills: Array = means[graph.base_nodes] + means[TEAM_SIZE_NODE]
    return skills


def _train_svr(pool: Pool, training_mask: Array) -> Array:
    """A player with no training game gets the mean of the others."""
    games = GameGraph.of(pool, training_mask)
    trained_skills = svr_skills(games)
    skills = np.full(len(pool.ledger.players), trained_skills.mean())
    skills[games.players] = trained_skills
    return skills


def _train_elo(pool: Pool, training_mask: Array) -> Array:
    return compute_elo_ratings(create_paper_snapshot(pool, training_mask))


def _train_trueskill(pool: Pool, training_mask: Array) -> Array:
    return compute_trueskill_means(create_paper_snapshot(pool, training_mask))


PAPER_SYSTEMS: dict[str, Callable[[Pool, Array], Array]] = {
    "H-ZGL": _train_zgl,
    "H-SVR": _train_svr,
    "Elo duelling": _train_elo,
    "TrueSkill": _train_trueskill,
}
"""By name, a function from a pool and a mask of its training games to each player's skill."""


def run_paper_protocol(
    pool: Pool, system_names: Collection[str] = PAPER_SYSTEMS, seed: int = 0
) -> Iterator[tuple[float, dict[str, ErrorRateSummary]]]:
    """Yield each training fraction with each system's error rate. All get the same splits.

    Raises ValueError unless there are at least ten games, all of two teams. Games with bots are
    omitted.
    """
    snapshot, random = create_paper_snapshot(pool, None), np.random.default_rng(seed)
    game_indexes = snapshot.sort_rated_games()
    team_counts = snapshot.history.games["team_count"][game_indexes]
    if multi_team_count := np.count_nonzero(team_counts > 2):
        raise ValueError(
            f"the paper's protocol requires two teams, but {multi_team_count:,} games have more"
        )
    if len(game_indexes) < _MIN_GAME_COUNT:
        raise ValueError(f"the paper's protocol requires at least {_MIN_GAME_COUNT} games")
    for fraction in TRAINING_FRACTIONS:
        training_count = round(fraction * len(game_indexes))
        error_rates: dict[str, list[float]] = {name: [] for name in system_names}
        for _ in range(_SPLITS_PER_FRACTION):
            shuffled_indexes = random.permutation(game_indexes)
            training_indexes, test_indexes = np.split(shuffled_indexes, [training_count])
            training_mask = np.zeros_like(snapshot.active_mask)
            training_mask[training_indexes] = True
            for name in system_names:
                skills = PAPER_SYSTEMS[name](pool, training_mask)
                error_rates[name].append(compute_error_rate(pool, skills, test_indexes))
        summaries = {
            name: ErrorRateSummary.from_error_rates(rates) for name, rates in error_rates.items()
        }
        yield fraction, summaries


def compute_error_rate(pool: Pool, skills: Array, game_indexes: Array) -> float:
    """Return the mean absolute difference between the predicted and the actual outcomes.

    The team with the higher weighted sum of `skills` is predicted to win. A draw has outcome 0.5.
    """
    games, teams, participants, *_ = pool.ledger.history
    weighted_skills = skills[participants["player"]] * participants["weight"]
    participant_teams = np.repeat(np.arange(len(teams)), teams["participant_count"])
    strengths = np.bincount(participant_teams, weighted_skills, len(teams))
    first_teams = games["first_team"][game_indexes]
    differences = strengths[first_teams] - strengths[first_teams + 1]
    is_tied = np.abs(differences) <= _RELATIVE_TOLERANCE * np.abs(strengths[first_teams])
    predicted_outcomes = np.where(is_tied, 0.5, differences > 0)
    return float(np.abs(predicted_outcomes - pool.outcomes[first_teams]).mean())
