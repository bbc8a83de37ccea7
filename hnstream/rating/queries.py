"""Read-only queries on a pool's current ratings. Call them on the thread that owns the pool."""

import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.matchmaking.prediction import GamePrediction
from hnstream.matchmaking.ratings import Constants, LeaderboardEntry, Rating, StoredRatings
from hnstream.matchmaking.reader import RatingReader
from hnstream.messages.schema import Id
from hnstream.model.features import FIRST_PLAYER_NODE, TEAM_SIZE_NODE
from hnstream.model.graph import list_player_nodes
from hnstream.model.online import PredictionBatch
from hnstream.model.settings import PAPER_SCALE
from hnstream.rating.ended_seasons import EndedSeason
from hnstream.rating.leaderboard_pages import LeaderboardPage, select_page
from hnstream.rating.leaderboards import (
    FinalLeaderboard,
    Leaderboard,
    LeaderboardBuilder,
    list_season_spans,
)
from hnstream.rating.pool import Pool
from hnstream.rating.rating_rows import (
    RATING_ROW,
    build_ratings,
    complete_rating_rows,
    fill_rating_rows,
    read_all_rating_rows,
    sort_players_by_rating,
)
from hnstream.rating.reader_constants import build_constants, compute_statistic_weights

_MAX_ROWS_PER_CHUNK = 20_000


class PoolQueries(RatingReader):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.options = pool.options
        self.ledger = pool.ledger
        """For reading only."""

    @property
    def player_nodes(self) -> range:
        return range(FIRST_PLAYER_NODE, len(self._pool.skills.graph.nodes))

    def limit_chunk_size(self, player_count: int) -> int:
        """Reduce `player_count` so that their ratings in every mode can be built in one step."""
        return min(player_count, _MAX_ROWS_PER_CHUNK // len(self.ledger.modes))

    def get_constants(self) -> Constants:
        return build_constants(self._pool, time.time())

    def compute_statistic_weights(self) -> dict[str, float]:
        return compute_statistic_weights(self._pool)

    def get_base_nodes(self, players: Array) -> Array:
        base_nodes: Array = self._pool.skills.graph.base_nodes[players]
        return base_nodes

    def find_accounts(self, player_ids: Sequence[Id]) -> Array:
        """Return the number of each id's account, or -1 if the id is unknown or erased."""
        players, merges = self.ledger.players.find_numbers(player_ids), self.ledger.merges
        return merges.resolve_players(players) if merges else players

    def read_stored_ratings(self, player_ids: Iterable[Id]) -> StoredRatings:
        ids = list(map(str, player_ids))
        players = self.find_accounts(ids)
        ratings = self.build_ratings(self.read_rating_rows(sort_unique(players[players >= 0])))
        return self.get_constants(), dict(zip(ids, map(ratings.get, players.tolist()), strict=True))

    def read_current_ratings(self, players: Array) -> dict[str, Rating]:
        """Return ratings as of the latest game, by id, omitting unrated and erased `players`."""
        constants, get_id = self.get_constants(), self.ledger.players.get_id
        return {
            player_id: constants.compute_current_rating(rating)
            for player, rating in self.build_ratings(self.read_rating_rows(players)).items()
            if (player_id := get_id(player))
        }

    def read_all_ratings(self) -> dict[str, Rating]:
        """Return every current rating, highest first."""
        return self.read_current_ratings(sort_players_by_rating(self.read_all_rating_rows()))

    def read_all_rating_rows(self) -> Array:
        rows = read_all_rating_rows(self._pool.skills.graph)
        complete_rating_rows(rows, self.ledger, self._pool.points)
        return rows

    def read_rating_rows(self, players: Array) -> Array:
        """Return each player's base row, followed by the rows of their modes."""
        nodes = list_player_nodes(self._pool.skills.graph, players, len(self.ledger.modes))
        self.fill_rating_rows(nodes, rows := np.empty(len(nodes), RATING_ROW))
        return rows

    def fill_rating_rows(self, nodes: Array, rows: Array) -> None:
        pool, first_game_number = self._pool, self.ledger.prefix.game_count
        fill_rating_rows(pool.skills.graph, nodes, pool.rating_deltas, first_game_number, rows)
        complete_rating_rows(rows, self.ledger, pool.points)

    def build_ratings(self, rows: Array) -> dict[int, Rating]:
        """Return the rating of each rated player of `rows`, by number, as of their last game."""
        ratings, skills = build_ratings(rows, self.ledger, self.options.tiers), self._pool.skills
        if skills.parameters.sums_skills:
            means = skills.graph.nodes["mean"]
            relative_skills = means[skills.graph.base_nodes[list(ratings)]]
            paper_skills = (relative_skills + means[TEAM_SIZE_NODE]) / PAPER_SCALE
            for rating, skill in zip(ratings.values(), paper_skills.tolist(), strict=True):
                rating.skill = skill
        return ratings

    def count_rated_players(self, node_range: range) -> int:
        """Count the rated players, other than erased ones, whose base node is in `node_range`."""
        is_base = self._pool.skills.graph.nodes["is_base"][node_range.start : node_range.stop]
        nodes = node_range.start + np.flatnonzero(is_base)
        self.fill_rating_rows(nodes, rows := np.empty(len(nodes), RATING_ROW))
        players = rows["player"][rows["is_rated"]]
        return len(players) - int(np.count_nonzero(self.compute_erased_mask(players)))

    def compute_erased_mask(self, players: Array) -> Array:
        is_erased: Array = self.ledger.hidden_mask[players]
        erased_players = self.ledger.erased_players
        indexes = np.flatnonzero(is_erased)
        is_erased[indexes] = [player in erased_players for player in players[indexes].tolist()]
        return is_erased

    def create_leaderboard_builder(self) -> LeaderboardBuilder:
        return LeaderboardBuilder(self.ledger, self.options, time.time())

    def get_final_leaderboards(self) -> dict[str, FinalLeaderboard]:
        """Return those that have been computed, for seasons that have ended, earliest first."""
        computed = self._pool.final_leaderboards
        ended_seasons = list_season_spans(self.ledger, time.time())[:-1]
        return {name: computed[name] for name, _, _ in ended_seasons if name in computed}

    def list_final_seasons(self) -> list[str]:
        """Return every season that has had a final leaderboard, even if it has been reopened."""
        return list(self._pool.final_leaderboards)

    def list_ended_seasons(self) -> dict[str, EndedSeason]:
        """Return the seasons of `get_final_leaderboards`, by name."""
        points, merges, score = (
            self._pool.season_points,
            self.ledger.merges,
            self.options.leaderboard_by,
        )
        return {
            name: EndedSeason(final.rows, points.get(name), merges, score)
            for name, final in self.get_final_leaderboards().items()
        }

    def find_ended_season(self, name: str | None) -> EndedSeason | None:
        """Return None for the current season.

        Raises ValueError if `name` is unknown, or its leaderboard has not been computed.
        """
        if name in (None, list_season_spans(self.ledger, time.time())[-1].name):
            return None
        if season := self.list_ended_seasons().get(name or ""):
            return season
        raise ValueError(f"there is no leaderboard for a season named {name!r}")

    def compute_leaderboard(self, mode: str | None, season: str | None) -> Leaderboard:
        """This reads the whole pool in one step. Raises ValueError if `season` has none."""
        builder = self.create_leaderboard_builder()
        if ended := self.find_ended_season(season):
            return builder.rank_final_rows(ended.build_entry_rows(), mode, ended.scored_by)
        return builder.rank_rows(builder.select_listed_rows(self.read_all_rating_rows()), mode)

    def read_page(
        self, leaderboard: Leaderboard, offset: int, limit: int
    ) -> list[LeaderboardEntry]:
        page = select_page(leaderboard, self.ledger.players.stored_ids, offset, limit)
        return self.build_entries(leaderboard, page)

    def build_entries(
        self, leaderboard: Leaderboard, page: LeaderboardPage
    ) -> list[LeaderboardEntry]:
        """Unless the leaderboard is final, `sigma` includes drift up to the pool's latest game."""
        columns = (
            page.ranks,
            leaderboard.rows[page.row_indexes],
            leaderboard.scores[page.row_indexes],
        )
        format_id, find_tier = self.ledger.players.format_id, self.get_constants().find_tier
        entries = []
        for rank, row, score in zip(*(column.tolist() for column in columns), strict=True):
            rating, sigma, player, game_count, _, points, is_placed = row
            entries.append(
                entry := LeaderboardEntry(rank, format_id(player), score, rating, sigma, game_count)
            )
            if is_placed:
                entry.points, entry.tier = points, find_tier(points)
        if not leaderboard.is_final:
            ratings = self.lobby([entry.player for entry in entries], leaderboard.mode)
            for entry in entries:
                entry.sigma = ratings[entry.player].sigma
        return entries

    def iterate_predictions(self, predictions: PredictionBatch) -> Iterator[GamePrediction]:
        game_ids, games = self.ledger.game_ids, self.ledger.history.games
        team_counts = games["team_count"][predictions.games["game"]].tolist()
        probabilities = predictions.win_probabilities.tolist()
        strengths, first_team = predictions.strengths.tolist(), 0
        for (index, draw, _), team_count in zip(
            predictions.games.tolist(), team_counts, strict=True
        ):
            teams = slice(first_team, first_team + team_count)
            yield GamePrediction(game_ids[index], probabilities[teams], draw, strengths[teams])
            first_team += team_count
