"""The ratings as a library, with no service and no files."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from hnstream.matchmaking.prediction import GamePrediction
from hnstream.matchmaking.ratings import LeaderboardEntry, ModelName, Rating, StoredRatings
from hnstream.matchmaking.reader import RatingReader
from hnstream.messages.decoding import convert_message, decode_each, ensure_iterable
from hnstream.messages.schema import BadMessage, Id, Message
from hnstream.model.newton import ConvergenceResult
from hnstream.rating.comparison_job import PlayerComparison, prepare_comparison
from hnstream.rating.final_leaderboard_job import prepare_final_leaderboards
from hnstream.rating.offline import BATCH_GAME_COUNT, OfflineRunner
from hnstream.rating.options import EligibilityRules, LeaderboardScore, PoolOptions
from hnstream.rating.overall_leaderboard import build_overall_leaderboard, select_weighted_modes
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries
from hnstream.results.records import Result, format_results

AnyMessage = Mapping[str, object] | Message


class PartialPredictionError(BadMessage):
    """The first rejected message of `predict_and_add`, with the predictions for the others."""

    def __init__(self, error: BadMessage, predictions: list[GamePrediction]) -> None:
        super().__init__(error.kind, error.reason, error.game_id)
        self.predictions = predictions


class Rater(RatingReader):
    """Rates games as the daemon does. The same messages always give the same ratings.

    A model setting given as a keyword is fixed, and the others are fitted. It is not thread-safe.
    """

    def __init__(
        self,
        model: ModelName = "live",
        *,
        placement_games: int = EligibilityRules().placement_games,
        active_days: float = EligibilityRules().active_days,
        season_reset: float = 0.0,
        tiers: Mapping[str, int] = frozendict(),
        leaderboard_by: LeaderboardScore = "rating",
        **settings: float | str,
    ) -> None:
        self._eligibility = EligibilityRules(placement_games, active_days)
        options = PoolOptions(
            {"model": model, **settings},
            self._eligibility,
            season_reset=season_reset,
            tiers=tiers,
            leaderboard_by=leaderboard_by,
        )
        self._runner = OfflineRunner(options)
        self._queries = PoolQueries(self._runner.pool)

    @property
    def settings(self) -> dict[str, str | float]:
        return self._runner.pool.settings.to_dict()

    @property
    def pool(self) -> Pool:
        """The argument for the functions of `hnstream.analysis`."""
        return self._runner.synchronise_pool()

    @property
    def games(self) -> int:
        """The count of active games: accepted, and not voided."""
        return self.pool.ledger.active_game_count

    def add(self, messages: AnyMessage | Iterable[AnyMessage]) -> None:
        """Accept one message or many. A duplicate has no effect.

        Every valid message is accepted. Then BadMessage is raised for the first invalid one.
        """
        for _ in self._buffer_messages(messages):
            pass

    def predict_and_add(self, messages: AnyMessage | Iterable[AnyMessage]) -> list[GamePrediction]:
        """Like `add`, and return each new game's prediction from before its own update.

        If a message is invalid, the predictions are in the `predictions` of the error.
        """
        self._runner.synchronise_pool()
        predictions: list[GamePrediction] = []
        try:
            for _ in self._buffer_messages(messages):
                predictions += self._queries.iterate_predictions(self._runner.flush_buffer())
        except BadMessage as error:
            raise PartialPredictionError(error, predictions) from None
        return predictions

    def solve(self) -> ConvergenceResult:
        """Solve the whole history to convergence now."""
        return self._runner.solve_pool()

    def ratings(self) -> dict[str, Rating]:
        """Return every player's rating, highest first."""
        return self._synchronise_queries().read_all_ratings()

    def get_results(self, after: int = 0) -> list[Result]:
        """Return what each game and operation did, from the sequence number `after` + 1 on."""
        if after < 0:
            raise ValueError(f"`after` must be at least 0, not {after}")
        pool = self.pool
        block = self._runner.results.read_results(after + 1, pool.points.next_sequence)
        return format_results(block, pool.ledger.players.stored_ids)

    def leaderboard(
        self, limit: int = 100, offset: int = 0, mode: str | None = None, season: str | None = None
    ) -> list[LeaderboardEntry]:
        """Rank eligible players as `leaderboard_by` selects, now or at the end of `season`."""
        pool, queries = self.pool, self._queries
        if season is not None:
            job = prepare_final_leaderboards(
                pool, self._eligibility, pool.create_history_snapshot()
            )
            pool.final_leaderboards |= job.run()
        return queries.read_page(queries.compute_leaderboard(mode, season), offset, limit)

    def overall(
        self, limit: int = 100, offset: int = 0, weights: Mapping[str, float] = frozendict()
    ) -> list[LeaderboardEntry]:
        """Merge the leaderboards of all modes. A mode that is not in `weights` has weight 1."""
        ledger, queries = self.pool.ledger, self._queries
        leaderboard = build_overall_leaderboard(
            queries.create_leaderboard_builder(),
            queries.read_all_rating_rows(),
            select_weighted_modes(ledger.modes.labels, weights),
        )
        return queries.read_page(leaderboard, offset, limit)

    def compare(self, one: Id, other: Id, mode: str | None = None) -> PlayerComparison:
        """Estimate whether `one` is more skilled. Raises ValueError unless both have ratings."""
        return prepare_comparison(self.pool, one, other, mode).run()

    def read_stored_ratings(self, player_ids: Iterable[Id]) -> StoredRatings:
        return self._synchronise_queries().read_stored_ratings(player_ids)

    def _synchronise_queries(self) -> PoolQueries:
        self._runner.synchronise_pool()
        return self._queries

    def _buffer_messages(self, messages: AnyMessage | Iterable[AnyMessage]) -> Iterator[None]:
        """Yield after each chunk, and at the end raise BadMessage if any message was rejected."""
        stream = iter(ensure_iterable(messages))
        message_count, rejected = 0, list[tuple[int, BadMessage]]()
        while chunk := decode_each(convert_message, islice(stream, BATCH_GAME_COUNT)):
            for result in self._runner.buffer_messages(chunk):
                rejected += [(message_count + index, error) for index, error in result.rejected]
                yield
            message_count += len(chunk)
        if rejected:
            index, error = rejected[0]
            context = f" (message {index}; {len(rejected)} of {message_count} rejected)"
            reason = error.reason + (context if message_count > 1 else "")
            raise BadMessage(error.kind, reason, error.game_id)
