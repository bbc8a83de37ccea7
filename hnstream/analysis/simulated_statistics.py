"""Simulate the per-player statistics of a team shooter. Arrays have any one shape."""

import numpy as np

from hnstream.arrays import Array

_ADVANTAGE_SCALE_POINTS = 150.0


def simulate_statistics(
    random: np.random.Generator,
    skill_advantages: Array,
    has_won: Array | bool,
    kill_factors: Array,
    assist_factors: Array,
) -> dict[str, Array]:
    """Return kills, deaths and assists.

    `skill_advantages` are in points above the opponents' mean. The factors multiply the expected
    counts, and stand for a style of play that has no effect on the result.
    """
    advantages = skill_advantages / _ADVANTAGE_SCALE_POINTS
    performances = 0.25 * advantages + 0.15 * has_won + random.normal(0, 0.2, advantages.shape)
    rates = {
        "kills": 8 * kill_factors * np.exp(performances),
        "deaths": 8 * np.exp(-performances / 2),
        "assists": 4 * assist_factors * np.exp(performances / 2),
    }
    return {name: random.poisson(rate) for name, rate in rates.items()}


def derive_statistics(random: np.random.Generator, counts: dict[str, Array]) -> dict[str, Array]:
    """Return four statistics that are correlated with `counts`, and one that is pure noise."""
    kills, deaths, assists = counts["kills"], counts["deaths"], counts["assists"]
    return {
        "damage": random.gamma(2 + 2 * kills + assists, 50).astype(int),
        "headshots": random.binomial(kills, 0.3),
        "healing": random.gamma(1 + assists, 80).astype(int),
        "objective_seconds": random.gamma(2, 300 / (4 + deaths)).astype(int),
        "distance": random.gamma(20, 100, kills.shape).astype(int),
    }
