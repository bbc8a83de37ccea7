"""One player's rating over time, and the effect of each of their recent games."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from hnstream.arrays import Array
from hnstream.matchmaking.formulas import BASE_RATING, POINTS_PER_LOGIT
from hnstream.matchmaking.ratings import Rating
from hnstream.messages.times import format_time
from hnstream.model.features import EXPERIENCE_BASIS, EXPERIENCE_NODES
from hnstream.rating.pool import Pool


class CurvePoint(Struct):
    time: str
    rating: float
    sigma: float


class PlayerGame(Struct):
    id: str
    time: str
    mode: str | None
    outcome: float = field(name="beat")
    """The fraction of the other teams beaten, where a tie counts half."""
    win_probability: float | None = field(name="chance")
    """As predicted for the player's team. A correction has none, and an `online_delta` of 0."""
    online_delta: float = field(name="change")
    stats_delta: float = field(name="stats_change")
    """What the game's statistics added to `online_delta`."""
    solve_delta: float = field(name="later")
    """How much solves changed the rating between this game and the player's next one, or now."""
    sequence: int | None = None
    """Of the game's result. The points are None without one, and before placement."""
    points: int | None = None
    """After the game, in its mode if it has one."""
    points_change: int | None = None
    main_points: int | None = None
    """After the game, across all modes."""
    main_points_change: int | None = None


class RatedGame(NamedTuple):
    game: PlayerGame
    rating_after: float | None
    """As of the game's online update, which a correction does not have."""


class PlayerHistoryJob:
    """A snapshot of what one player's history needs. Any thread may run it."""

    def __init__(self, pool: Pool, player: int, current_rating: Rating) -> None:
        ledger, graph = pool.ledger, pool.skills.graph
        self._player, self._current_rating = player, current_rating
        self._snapshot, self._trajectories = pool.create_history_snapshot(), pool.trajectories
        self._game_ids, self._mode_labels = ledger.game_ids, ledger.modes.labels
        self._win_probabilities, self._rating_deltas = pool.win_probabilities, pool.rating_deltas
        self._latest_game_time = ledger.latest_game_time
        self._base_index = graph.base_nodes[player]
        self._base_node = graph.nodes[self._base_index].copy()
        self._experience_weights = graph.nodes["mean"][EXPERIENCE_NODES].copy()

    def run(
        self, game_limit: int, recorded_games: Sequence[RatedGame] = ()
    ) -> tuple[list[CurvePoint], list[PlayerGame]]:
        """Return the rating curve, and the games, latest first. This scans the whole history.

        The games in memory come first, with the points of any `recorded_games` among them. The
        games' deltas sum to the whole change of the rating.
        """
        snapshot = self._snapshot
        if snapshot.merges.list_aliases(self._player):
            snapshot = snapshot.resolve_merges()
        participations = snapshot.history.find_participations(self._player)
        participations = participations[snapshot.active_mask[participations["game"]]]
        rated_games = self._index_games(participations[-game_limit:])
        for recorded in recorded_games:
            in_memory = rated_games.get(recorded.game.id, recorded)
            rated_games[recorded.game.id] = _restore_precision(recorded, in_memory)
        rating, games = self._current_rating.rating, []
        for game, rating_after in islice(rated_games.values(), game_limit):
            game.solve_delta = rating - rating_after if rating_after else 0.0
            rating -= game.online_delta + game.stats_delta + game.solve_delta
            games.append(game)
        return self._build_curve(np.sort(participations["time"])), games

    def _build_curve(self, game_times: Array) -> list[CurvePoint]:
        """Return the rating at the end of each period, as estimated from all games so far."""
        current, trajectories = self._current_rating, self._trajectories
        if not len(game_times):
            return []
        points = [CurvePoint(format_time(self._latest_game_time), current.rating, current.sigma)]
        if trajectories is None or self._base_index >= len(trajectories.chains.last_periods):
            return points
        chains, node = trajectories.chains, self._base_node
        experience = EXPERIENCE_BASIS @ self._experience_weights * ~node["is_seeded"]
        earlier_game_count = max(current.games - len(game_times), 0)
        period, game_count = chains.last_periods[self._base_index], len(game_times)
        while period >= 0 and game_count:
            first_game = int(game_times.searchsorted(chains.start_times[period]))
            if first_game < game_count:
                experience_term = experience[
                    min(earlier_game_count + game_count, len(experience) - 1)
                ]
                logits = trajectories.values[period] + trajectories.quit_offsets[period]
                logits += experience_term
                variance = trajectories.variances[period] + node["group_variance"]
                points.append(
                    CurvePoint(
                        time=format_time(game_times[game_count - 1]),
                        rating=float(BASE_RATING + POINTS_PER_LOGIT * logits),
                        sigma=float(POINTS_PER_LOGIT * np.sqrt(variance)),
                    )
                )
            period, game_count = chains.previous[period], first_game
        return points[::-1]

    def _index_games(self, participations: Array) -> dict[str, RatedGame]:
        """Return the games by id, latest first."""
        modes, games = self._snapshot.history.games["mode"], {}
        for time, game_index, team, participant in participations[::-1].tolist():
            online_delta, stats_delta, rating_after, *_ = self._rating_deltas[participant].item()
            game = PlayerGame(
                id=self._game_ids[game_index],
                time=format_time(time),
                mode=self._mode_labels[modes[game_index]] or None,
                outcome=float(self._snapshot.outcomes[team]),
                win_probability=float(self._win_probabilities[team]) or None,
                online_delta=online_delta,
                stats_delta=stats_delta,
                solve_delta=0.0,
            )
            games[game.id] = RatedGame(game, rating_after or None)
        return games


def _restore_precision(recorded: RatedGame, in_memory: RatedGame) -> RatedGame:
    """A result's change is rounded, but that of `last_game` is not, and the two must be equal."""
    exact = in_memory.game
    game = replace(recorded.game, online_delta=exact.online_delta, stats_delta=exact.stats_delta)
    return RatedGame(game, in_memory.rating_after)
