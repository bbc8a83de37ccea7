"""Fit the live model's settings to a pool's history, by the filter's predictive loss.

For the logarithms u of the free settings and a log temperature t, it minimises

    sum over rows of w logistic_loss(y, exp(t) z(u)) + |(u - u0) / s|² / 2 + (t / 0.07)² / 2

Here z is each row's predicted logit from before its update, w its weight and y its outcome. u0 are
the defaults, and s the prior standard deviations. Each round replays the history once per free
setting for a finite-difference Jacobian of z, and takes a Gauss-Newton step. Draws and `repeats`
are not scored.
"""

import math
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from hnstream.arrays import Array
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.model.estimates import ROW_ESTIMATE
from hnstream.model.features import FIRST_PLAYER_NODE, SEED_SCALE_NODE
from hnstream.model.graph import reset_to_priors
from hnstream.model.levels import create_caching_tracker, run_filter_with_levels
from hnstream.model.repeats import find_repeated_games
from hnstream.model.settings import TUNABLE_RANGES, Settings
from hnstream.model.skills import derive_parameters
from hnstream.model.solve import (
    COARSE_TOLERANCE_POINTS,
    HistorySnapshot,
    assemble_matrix,
    solve_history,
)

_PRIOR_SIGMAS = {
    "spread": 0.4,
    "mode_spread": 0.7,
    "daily_drift": 1.5,
    "game_drift": 0.7,
    "season_spread": 0.7,
    "margin": 0.5,
    "margin_slope": 0.4,
    "podium": 0.5,
}
_TEMPERATURE_PRIOR_SIGMA = 0.07
_MAX_SCORED_ROWS = 400_000
_FINITE_DIFFERENCE_STEP = 0.05
_MAX_STEP = 0.7
# An upset beyond this is probably bad input, such as a wrong seed, and must not steer the settings.
_MAX_LOGIT = 5.0
# A margin correlates with the difference in skill, and so stretches the scale by about this much.
_SCALE_PER_MARGIN = 0.35
_MIN_GAIN_NATS = 0.25
_MAX_RATING_SHIFT_SIGMAS = 0.25


def fit_settings(
    snapshot: HistorySnapshot,
    settings: Settings,
    fixed_names: Collection[str],
    round_count: int,
    max_rating_shift: float = _MAX_RATING_SHIFT_SIGMAS,
) -> Settings:
    """Return better settings, or `settings` if none lowers the loss appreciably.

    `max_rating_shift` bounds the root mean square change of the ratings, each in its own sigmas.
    """
    objective = _TuningObjective(snapshot, settings, fixed_names)
    if not objective.names or not objective.weights.any():
        return settings
    point = np.log([getattr(settings, name) for name in objective.names])
    logits = objective.replay_history(point)
    initial_loss = loss = objective.compute_loss(point, logits)
    nodes = objective.graph.nodes[FIRST_PLAYER_NODE:]
    has_played = nodes["is_base"] & (nodes["last_game"] >= 0)
    initial_means, initial_variances = nodes["mean"][has_played], nodes["variance"][has_played]

    for _ in range(round_count):
        step, expected_gain = objective.compute_step(point, logits)
        if expected_gain < _MIN_GAIN_NATS / 4:
            break
        for step_length in 1, 0.5, 0.25, 0.1:
            candidate = np.clip(point + step_length * step, *objective.bounds)
            candidate_logits = objective.replay_history(candidate)
            candidate_loss = objective.compute_loss(candidate, candidate_logits)
            squared_shifts = (nodes["mean"][has_played] - initial_means) ** 2 / initial_variances
            rating_shift = math.sqrt(squared_shifts.sum() / max(len(squared_shifts), 1))
            if candidate_loss < loss and rating_shift <= max_rating_shift:
                point, logits, loss = candidate, candidate_logits, candidate_loss
                break
        else:
            break
    if initial_loss - loss < _MIN_GAIN_NATS:
        return settings
    rounded = [math.log(float(f"{value:.3g}")) for value in np.exp(point)]
    return objective.build_settings(np.array(rounded))


class _TuningObjective:
    """One history, replayed at many points. A point is u, in the order of `names`."""

    def __init__(
        self, snapshot: HistorySnapshot, settings: Settings, fixed_names: Collection[str]
    ) -> None:
        snapshot, game_indexes = snapshot.resolve_merges(), snapshot.sort_rated_games()
        skills, self._matrix = assemble_matrix(snapshot, settings, game_indexes)
        self.graph, self._settings, self._history = skills.graph, settings, snapshot.history
        if self.graph.nodes["has_seed_prior"].any():  # The filter cannot learn the seeds' scale.
            solved_graph = solve_history(snapshot, settings, COARSE_TOLERANCE_POINTS).skills.graph
            scale = solved_graph.nodes["mean"][SEED_SCALE_NODE]
            self.graph.nodes["prior_mean"][SEED_SCALE_NODE] = scale
        edges, rows = self._matrix.edges, self._matrix.rows
        self._estimates = np.empty(len(rows), ROW_ESTIMATE)
        self._initial_levels = self.graph.levels.copy()
        self._initial_weights = self.graph.statistic_weights.copy()
        self._margin_fraction = float(rows["has_margin"].sum()) / max(len(rows), 1)
        self._tracker = create_caching_tracker(self.graph, snapshot.history, edges)
        self._initial_performances = {
            name: self._tracker.cache[name].copy() for name in ("lobby", "team")
        }

        span_days = (edges["time"][-1] - edges["time"][0]) / SECONDS_PER_DAY if len(edges) else 0
        has_effect = {
            "mode_spread": self.graph.nodes["mode"].any(),
            "daily_drift": span_days > 0,
            "season_spread": len(snapshot.season_starts) > 0,
            "margin": rows["margin"].any(),
            "margin_slope": rows["margin"].any(),
            "podium": (edges["row_count"] > 2).any(),
        }
        self.names = [
            name
            for name in TUNABLE_RANGES
            if name not in fixed_names and has_effect.get(name, True)
        ]
        self._prior_means = np.log([getattr(Settings(), name) for name in self.names])
        self._prior_sigmas = np.array([_PRIOR_SIGMAS[name] for name in self.names])
        ranges = np.array([TUNABLE_RANGES[name] for name in self.names]).reshape(-1, 2)
        self.bounds = np.log(ranges.T + 1e-3)

        team_counts = np.repeat(edges["row_count"], edges["row_count"])
        is_draw = (team_counts == 2) & (rows["outcome"] == 0.5)
        is_repeat = find_repeated_games(snapshot.history, game_indexes, snapshot.player_count)
        is_scored = ~np.repeat(is_repeat, edges["row_count"]) & ~is_draw
        self.weights = (rows["weight"] * is_scored)[-_MAX_SCORED_ROWS:].astype(float)
        self._outcomes = rows["outcome"][-_MAX_SCORED_ROWS:].astype(float)

    def build_settings(self, point: Array) -> Settings:
        values = [round(value, 9) for value in np.exp(point).tolist()]
        return replace(self._settings, **dict(zip(self.names, values, strict=True)))

    def replay_history(self, point: Array) -> Array:
        """Run the filter from the priors, leaving its result in `graph`, and return z."""
        settings = self.build_settings(point)
        self._rescale_weights(settings)
        parameters = derive_parameters(settings, self.graph)
        reset_to_priors(self.graph.nodes, parameters)
        self.graph.levels[:] = self._initial_levels
        run_filter_with_levels(
            self._matrix,
            self._tracker,
            self.graph,
            parameters,
            self._history,
            self._estimates,
            False,
        )
        logits: Array = self._estimates["predicted_logit"][-_MAX_SCORED_ROWS:]
        return logits.clip(-_MAX_LOGIT, _MAX_LOGIT)

    def compute_loss(self, point: Array, logits: Array) -> float:
        log_temperature = self._fit_log_temperature(logits)
        scaled = math.exp(log_temperature) * logits
        data_loss = np.sum(self.weights * (np.logaddexp(0, scaled) - self._outcomes * scaled))
        prior_loss = (
            np.sum(((point - self._prior_means) / self._prior_sigmas) ** 2)
            + (log_temperature / _TEMPERATURE_PRIOR_SIGMA) ** 2
        )
        return float(data_loss + prior_loss / 2)

    def compute_step(self, point: Array, logits: Array) -> tuple[Array, float]:
        """Return the Gauss-Newton step in u, and the decrease in loss that it predicts."""
        log_temperature = self._fit_log_temperature(logits)
        temperature = math.exp(log_temperature)
        offsets = _FINITE_DIFFERENCE_STEP * np.eye(len(point))
        perturbed = np.array([self.replay_history(point + offset) for offset in offsets])
        jacobian = temperature * np.vstack([(perturbed - logits) / _FINITE_DIFFERENCE_STEP, logits])
        negative_gradients, curvatures = self._compute_derivatives(temperature * logits)
        prior_precisions = np.append(self._prior_sigmas, _TEMPERATURE_PRIOR_SIGMA) ** -2
        deviations = np.append(point - self._prior_means, log_temperature)
        descent = jacobian @ negative_gradients - prior_precisions * deviations
        hessian = (jacobian * curvatures) @ jacobian.T + np.diag(prior_precisions)
        # A setting that its upper bound blocks must not distort the steps of the others.
        blocked = np.flatnonzero((point >= self.bounds[1] - 1e-2) & (descent[:-1] > 0))
        hessian[blocked, blocked] *= 1e9
        step = np.linalg.solve(hessian, descent)
        while np.abs(step[:-1]).max() > _MAX_STEP:
            too_long = np.flatnonzero(np.abs(step[:-1]) > _MAX_STEP)
            hessian[too_long, too_long] *= 1.3
            step = np.linalg.solve(hessian, descent)
        return step[:-1], float(descent @ step) / 2

    def _rescale_weights(self, settings: Settings) -> None:
        """Margins set the scale of all skills, so the next solve's weights will follow them."""
        old, new = (
            (1 + _SCALE_PER_MARGIN * each.margin) / each.margin_slope
            for each in (self._settings, settings)
        )
        scale = (new / old) ** self._margin_fraction
        for field, performances in self._initial_performances.items():
            self._tracker.cache[field] = scale * performances
        for field in "explained_variance", "noise_variance":
            self.graph.statistic_weights[field] = scale**2 * self._initial_weights[field]

    def _compute_derivatives(self, logits: Array) -> tuple[Array, Array]:
        """Return the negative gradient and the curvature of each row's loss in its logit."""
        probabilities = (1 + np.tanh(logits / 2)) / 2
        negative_gradients = self.weights * (self._outcomes - probabilities)
        return negative_gradients, self.weights * probabilities * (1 - probabilities)

    def _fit_log_temperature(self, logits: Array) -> float:
        """Return the best t. Calibration supplies it later, so the settings need not."""
        log_temperature = 0.0
        for _ in range(4):
            scaled = math.exp(log_temperature) * logits
            negative_gradients, curvatures = self._compute_derivatives(scaled)
            prior_gradient = log_temperature / _TEMPERATURE_PRIOR_SIGMA**2
            descent = np.sum(negative_gradients * scaled) - prior_gradient
            curvature = np.sum(curvatures * scaled**2) + 1 / _TEMPERATURE_PRIOR_SIGMA**2
            log_temperature += float(np.clip(descent / curvature, -1, 1))
        return log_temperature
