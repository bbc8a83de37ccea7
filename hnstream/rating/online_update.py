"""Rate games as they arrive, and the games of a loaded pool that its snapshot lacks."""

from itertools import product
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.batch import Batch, MergeRecord
from hnstream.history.columns import History
from hnstream.history.merges import MergeTable
from hnstream.model.calibration import create_calibration
from hnstream.model.merging import allocate_account_nodes, share_modes, transfer_estimates
from hnstream.model.online import RATING_UPDATE, PredictionBatch
from hnstream.model.outcomes import compute_outcomes
from hnstream.model.skills import SkillPatch, SkillState
from hnstream.rating.pool import Pool
from hnstream.results.block import ResultBlock
from hnstream.results.games import RatedGames
from hnstream.results.recorder import BatchRecorder

_GAMES_PER_STEP = 50_000


class BatchUpdate:
    """A batch's way into a pool: `rate_games`, `compute_results`, a commit, and `install`.

    Nothing else may change the pool from the first step to the last. If a step fails, the pool
    must be loaded again.
    """

    def __init__(self, pool: Pool, batch: Batch) -> None:
        self._pool, self.batch = pool, batch
        self._calibration = pool.calibration.copy()
        for mode in batch.list_reassigned_modes():
            self._calibration[:, mode] = create_calibration(pool.skills.parameters)[:, mode]
        self._hidden_changes: SkillPatch | None = None

    def rate_games(self, *, is_visible: bool) -> None:
        """Run the online update. Unless `is_visible`, readers see none of it until `install`."""
        pool, batch, ledger, skills = self._pool, self.batch, self._pool.ledger, self._pool.skills
        games, seeds = (
            ledger.merges.resolve_history(batch.history),
            ledger.merges.resolve_seeds(batch.seeds),
        )
        undo = None if is_visible else skills.capture(games, seeds)
        outcomes = compute_outcomes(games.games, games.teams)
        history = ledger.stage_history(games)
        skills.allocate_nodes(history, seeds, len(ledger.players) + len(batch.new_player_ids))

        span = _GameSpan.allocate(history, pool.columns.outcomes.stage_values(outcomes), games)
        is_new = games.games["is_first_revision"]
        self.predictions = span.update_skills(skills, is_new, self._calibration)
        if not is_new.all():  # Only a solve rates these, but their points need a prediction.
            before_revisions = skills.capture(games, seeds)
            span.update_skills(skills, ~is_new, self._calibration.copy())
            skills.apply_patch(before_revisions)
        self._hidden_changes = undo and skills.apply_patch(undo)

        players = games.participants["player"]
        self._rated = RatedGames(
            first_game_number=batch.first_game_number,
            game_ids=batch.game_ids,
            history=games,
            outcomes=outcomes,
            win_probabilities=span.win_probabilities,
            updates=span.updates,
            is_anonymous=ledger.merges.resolve_players(players) != players,
        )

    def compute_results(self) -> ResultBlock:
        """Any thread may call this. It may read the disk, unless the batch has only new games."""
        pool, writer = self._pool, self._pool.create_result_writer()
        placement_games = pool.options.eligibility.placement_games
        BatchRecorder(writer, pool.ledger, self.batch, placement_games).record_batch(self._rated)
        return writer.build_block()

    def install(self, results: ResultBlock) -> None:
        pool, old_merges = self._pool, self._pool.ledger.merges
        if self._hidden_changes:
            pool.skills.apply_patch(self._hidden_changes)
        pool.calibration = self._calibration
        pool.record_batch(self.batch, self._rated.outcomes)
        pool.record_results(results)
        for record in self.batch.operations:
            if isinstance(record, MergeRecord) and not record.is_repeat:
                _update_merged_nodes(pool.skills, record, old_merges, pool.ledger.merges)


def rate_recorded_games(pool: Pool) -> None:
    """Run the online update for the ledger's games that the skills do not include yet."""
    ledger, skills, first_index = pool.ledger, pool.skills, pool.skills.game_count
    history = ledger.merges.resolve_history(ledger.history, first_index)
    seeds = ledger.merges.resolve_seeds(ledger.seeds[skills.seed_count :])
    skills.allocate_nodes(history, seeds, len(ledger.players))
    allocate_account_nodes(skills, ledger.merges, ledger.merges.aliases)
    for index in range(first_index, len(history.games), _GAMES_PER_STEP):
        start, stop = history.locate_game(index), history.locate_game(index + _GAMES_PER_STEP)
        head = History(*(records[:size] for records, size in zip(history, stop, strict=True)))
        tail = History(*(records[size:] for records, size in zip(head, start, strict=True)))
        span = _GameSpan.allocate(head, pool.outcomes, tail)
        span.update_skills(skills, tail.games["is_first_revision"], pool.calibration)
        pool.win_probabilities[start.team : stop.team] = span.win_probabilities
        deltas = pool.rating_deltas[start.participant : stop.participant]
        deltas["delta"], deltas["stats_delta"] = span.updates["delta"], span.updates["stats_delta"]
        deltas["rating_after"] = span.updates["main"]["rating_after"] * (span.updates["weight"] > 0)


class _GameSpan(NamedTuple):
    """The last games of a history, with the online update's output for them."""

    history: History
    outcomes: Array
    games: Array
    win_probabilities: Array
    updates: Array

    @classmethod
    def allocate(cls, history: History, outcomes: Array, tail: History) -> _GameSpan:
        updates = np.zeros(len(tail.participants), RATING_UPDATE)
        return cls(history, outcomes, tail.games, np.zeros(len(tail.teams)), updates)

    def update_skills(self, skills: SkillState, mask: Array, calibration: Array) -> PredictionBatch:
        """Predict and rate those of `games` that `mask` selects."""
        indexes = len(self.history.games) - len(self.games) + mask.nonzero()[0]
        predictions = skills.update_online(
            self.history, self.outcomes, indexes, calibration, self.updates
        )
        self.win_probabilities[mask.repeat(self.games["team_count"])] = (
            predictions.win_probabilities
        )
        return predictions


def _update_merged_nodes(
    skills: SkillState, record: MergeRecord, old_merges: MergeTable, merges: MergeTable
) -> None:
    """Until the next solve, a renamed player keeps their estimate."""
    pairs = product([old_merges, merges], [record.player, record.target])
    share_modes(skills, {*table.list_members(player) for table, player in pairs})
    transfer_estimates(skills, merges, np.array([record.player]))
