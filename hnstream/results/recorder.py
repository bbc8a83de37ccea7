"""Turn a batch into results, taking its games and operations in order of arrival."""

from itertools import count

import numpy as np

from hnstream.history.batch import AdjustmentRecord, Batch, MergeRecord, VoidRecord
from hnstream.history.columns import SEED, SeedRecord
from hnstream.history.ledger import Ledger
from hnstream.model.online import RATING_UPDATE
from hnstream.model.outcomes import compute_outcomes
from hnstream.results import operations
from hnstream.results.block import ResultBlock
from hnstream.results.games import RatedGames, create_game_results
from hnstream.results.points import ScoredGames, award_points
from hnstream.results.revisions import GameState, correct_game, restate_game, reuse_prediction
from hnstream.results.writer import ResultWriter


class BatchRecorder:
    """`ledger` must not have recorded `batch` yet. A void or a correction may read the disk."""

    def __init__(
        self, writer: ResultWriter, ledger: Ledger, batch: Batch, placement_games: int
    ) -> None:
        self._writer, self._ledger, self._batch = writer, ledger, batch
        self._placement_games, self._resolve = placement_games, ledger.merges.resolve_players
        self._mode_labels = [*ledger.modes.labels, *batch.new_labels.get("mode", ())]
        for change in batch.reassignments:
            if change.field == "mode":
                self._mode_labels[change.number] = change.label
        self._game_states: dict[str, GameState] = {}
        self._merge_targets = dict[int, int | None]()
        self._seeds: dict[int, SeedRecord] = {}
        """Consecutive seeds, by account. An import is recorded many at a time."""
        self._game_numbers: dict[str, int] = {}
        """By id, the latest revision among the batch's games that have been recorded."""

    def record_batch(self, rated: RatedGames) -> None:
        games = create_game_results(rated, self._mode_labels)
        modes = self._writer.table.assign_modes(games.modes)
        scored = ScoredGames(rated.history, modes, rated.updates, *games.arrays[1:])
        position = 0
        for game_count, record in self._batch.points_events:
            self._record_games(games, scored, position, game_count)
            position = game_count
            self._record_operation(record)
        self._record_games(games, scored, position, len(games.subjects))
        self._flush_seeds()

    def record_void(self, void: VoidRecord) -> None:
        game_id, old_state = void.game_id, self._get_game_state(void.game_id)
        state = GameState.KEEPING_GAINS if void.keeps_gains else GameState.VOIDED
        self._game_states[game_id] = state = state if void.is_voided else GameState.ACTIVE
        if state is not old_state and (previous := self._find_latest_result(game_id)):
            block = restate_game(previous, state, self._resolve)
            block.results["time"] = void.sent_at
            block.results["game_number"] = self._get_game_number(game_id)
            self._writer.append_changes(block)

    def _record_games(self, games: ResultBlock, scored: ScoredGames, start: int, stop: int) -> None:
        if start == stop:
            return
        self._flush_seeds()
        revisions = start + np.flatnonzero(~scored.history.games["is_first_revision"][start:stop])
        for index in [*revisions.tolist(), stop]:
            if start < index:
                self._award_points(scored, start, index, is_preview=False)
                self._writer.append_applied(games.slice_results(start, index))
                self._note_game_numbers(start, index)
            if index < stop:
                self._record_revision(games.slice_results(index, index + 1), scored, index)
                self._note_game_numbers(index, index + 1)
            start = index + 1

    def _record_revision(self, revision: ResultBlock, scored: ScoredGames, index: int) -> None:
        """Record a correction, or a game that was voided before it arrived."""
        [game_id] = revision.subjects
        if previous := self._find_latest_result(game_id):
            if previous.results["revision"] == revision.results["revision"]:
                return  # It is the copy that an unvoid makes of a game with outdated labels.
            reuse_prediction(previous, revision, self._resolve)
        self._award_points(scored, index, index + 1, is_preview=True)
        previous_sequence = previous.first_sequence if previous else 0
        for block in correct_game(previous, revision, self._get_game_state(game_id), self._resolve):
            block.results["previous_sequence"] = previous_sequence
            previous_sequence = self._writer.table.next_sequence
            self._writer.append_changes(block)

    def _award_points(self, scored: ScoredGames, start: int, stop: int, is_preview: bool) -> None:
        table, history = self._writer.table, scored.history
        first, end = history.locate_game(start), history.locate_game(stop)
        tracks = table.reserve_tracks(scored.entries["player"][first.participant : end.participant])
        sequence, placement_games = table.next_sequence, self._placement_games
        award_points(tracks, scored, start, stop, sequence, placement_games, is_preview)

    def _record_operation(
        self, record: VoidRecord | MergeRecord | AdjustmentRecord | SeedRecord
    ) -> None:
        if isinstance(record, SeedRecord):
            account = self._get_account(record.player)
            if account in self._seeds:
                self._flush_seeds()
            self._seeds[account] = record
            return
        self._flush_seeds()
        match record:
            case VoidRecord():
                self.record_void(record)
            case AdjustmentRecord():
                operations.append_adjustment(self._writer, record, self._get_account(record.player))
            case MergeRecord():
                append = operations.append_merge if record.is_merged else operations.append_unmerge
                append(self._writer, record, self._get_account(record.target))
                self._merge_targets[record.player] = record.target if record.is_merged else None

    def _flush_seeds(self) -> None:
        if self._seeds:
            seeds = np.array(list(self._seeds.values()), SEED)
            seeds["player"] = list(self._seeds)
            operations.append_seeds(self._writer, seeds, self._placement_games)
            self._seeds = {}

    def _find_latest_result(self, game_id: str) -> ResultBlock | None:
        """Return None for a game that has not arrived."""
        if (number := self._get_game_number(game_id)) < 0:
            return None
        return self._writer.find_latest_result(game_id, number) or self._describe_old_game(game_id)

    def _describe_old_game(self, game_id: str) -> ResultBlock:
        """Return a stand-in, with the sequence 0, for a game from before the pool had results."""
        ledger, compacted = self._ledger, (self._batch.compacted_games or {}).get(game_id)
        history, index = ledger.load_game(game_id, compacted)
        history = ledger.merges.resolve_history(history.slice_games(index, index + 1))
        number, players = (
            ledger.get_latest_number(game_id, compacted),
            history.participants["player"],
        )
        rated = RatedGames(
            first_game_number=number,
            game_ids=[game_id],
            history=history,
            outcomes=compute_outcomes(history.games, history.teams),
            win_probabilities=np.zeros(len(history.teams)),
            updates=np.zeros(len(players), RATING_UPDATE),
            is_anonymous=self._resolve(players) != players,
        )
        block = create_game_results(rated, ledger.modes.list_labels_at(number))
        block.results["predates_results"] = True
        return block

    def _note_game_numbers(self, start: int, stop: int) -> None:
        batch = self._batch
        numbers = count(batch.first_game_number + start)
        self._game_numbers.update(zip(batch.game_ids[start:stop], numbers, strict=False))

    def _get_game_number(self, game_id: str) -> int:
        compacted = (self._batch.compacted_games or {}).get(game_id)
        return self._game_numbers.get(game_id, self._ledger.get_latest_number(game_id, compacted))

    def _get_game_state(self, game_id: str) -> GameState:
        if game_id in self._game_states:
            return self._game_states[game_id]
        if game_id in self._ledger.gain_keeping_ids:
            return GameState.KEEPING_GAINS
        return GameState.VOIDED if game_id in self._ledger.void_reasons else GameState.ACTIVE

    def _get_account(self, player: int) -> int:
        get_target = self._ledger.merges.get_target
        while (target := self._merge_targets.get(player, get_target(player))) is not None:
            player = target
        return player
