"""The gain from each feature of the model, and the cost of statistics that are pure noise."""

from functools import partial
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from benchmarks.data_sets import compute_edge, evaluate_games, has_team_field, remove_team_field
from benchmarks.tables import print_table
from hnstream.model.features import EXPERIENCE_NODES, INACTIVITY_NODE
from hnstream.model.settings import Settings
from hnstream.model.skills import SkillState
from hnstream.rating import offline
from hnstream.rating.solve_job import install_solution

NEGLIGIBLE_VARIANCE = 1e-12
NOISE_STATISTIC_COUNT = 8
NOISE_FEATURE = "Eight statistics of pure noise"


def evaluate_without_modes(games):
    if any(game.mode for game in games):
        return evaluate_games([replace(game, mode=None) for game in games])
    return None


def evaluate_without_team_field(games, field):
    return evaluate_games(remove_team_field(games, field)) if has_team_field(games, field) else None


def evaluate_with_noise(games):
    """Replace any statistics by independent random counts."""
    random = np.random.default_rng(0)
    names = [f"noise{number}" for number in range(NOISE_STATISTIC_COUNT)]

    def add_noise(team):
        counts = random.poisson(8, (len(names), len(team.players))).astype(float)
        return replace(team, stats=dict(zip(names, counts.tolist(), strict=True)))

    return evaluate_games([replace(game, teams=list(map(add_noise, game.teams))) for game in games])


def evaluate_without_context_nodes(games, node_indexes):
    """Hold the context nodes at `node_indexes` at their prior mean of 0, by removing variance."""
    initialise = SkillState.__init__

    def initialise_without_variance(skills, *arguments):
        initialise(skills, *arguments)
        nodes = skills.graph.nodes
        for field in "variance", "prior_variance":
            nodes[field][node_indexes] = NEGLIGIBLE_VARIANCE

    with patch.object(SkillState, "__init__", initialise_without_variance):
        return evaluate_games(games)


def evaluate_without_solves_between_refits(games):
    def install_if_refitted(pool, solution):
        if solution.skills.settings != pool.settings:
            install_solution(pool, solution)

    with patch.object(offline, "install_solution", install_if_refitted):
        return evaluate_games(games)


ABLATIONS = {
    "Statistics": partial(evaluate_without_team_field, field="stats"),
    "Roles": partial(evaluate_without_team_field, field="roles"),
    "Skill drift": partial(evaluate_games, daily_drift=0, game_drift=0),
    "Score margins": partial(evaluate_without_team_field, field="score"),
    "Sides": partial(evaluate_without_team_field, field="side"),
    "Player weights": partial(evaluate_without_team_field, field="weights"),
    "Modes": evaluate_without_modes,
    "Experience": partial(evaluate_without_context_nodes, node_indexes=EXPERIENCE_NODES),
    "Inactivity": partial(evaluate_without_context_nodes, node_indexes=INACTIVITY_NODE),
    "More weight on top ranks (`podium`)": partial(evaluate_games, podium=1),
    "Fitted settings": partial(evaluate_games, **Settings().to_dict()),
    "Solves between refits": evaluate_without_solves_between_refits,
}
"""By feature, a function that evaluates games without it, or returns None if they lack it."""


def format_gain(data_set, summary, ablated_summary):
    """Return the gain in edge or in pairwise accuracy, or an empty string if it rounds to 0."""
    if data_set.is_free_for_all:
        gain = f"{summary.accuracy - ablated_summary.accuracy:+.3f}"
    else:
        gain = f"{compute_edge(summary) / compute_edge(ablated_summary) - 1:+.1%}"
    return gain if gain.strip("+-0.%") else ""


def measure_gains(data_set):
    """Return the data set's column of the table."""
    summary, games = data_set.summary, data_set.games
    ablated = {feature: evaluate(games) or summary for feature, evaluate in ABLATIONS.items()}
    gains = [format_gain(data_set, summary, ablated[feature]) for feature in ABLATIONS]
    return [*gains, format_gain(data_set, evaluate_with_noise(games), ablated["Statistics"])]


def print_feature_table(data_sets):
    rows = zip([*ABLATIONS, NOISE_FEATURE], *map(measure_gains, data_sets), strict=True)
    print_table(["Feature", *(data_set.column_name for data_set in data_sets)], rows)
