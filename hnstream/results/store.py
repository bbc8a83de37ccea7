"""Where a pool's results are kept: in its journal or, without a daemon, in memory."""

from bisect import bisect_right
from operator import attrgetter
from typing import Protocol

import numpy as np

from hnstream.results.block import ResultBlock, ResultKind


class ResultStore(Protocol):
    """Each method may block."""

    def read_results(self, first_sequence: int, max_count: int) -> ResultBlock:
        """The block is empty only past the last result."""

    def find_game_sequence(self, game_id: str, game_number: int) -> int:
        """Return the sequence of the game's latest result, or 0. `game_number` is its latest."""


class MemoryResultStore:
    def __init__(self) -> None:
        self.blocks: list[ResultBlock] = []
        self._rated_blocks: list[ResultBlock] = []
        self._first_game_numbers: list[int] = []
        self._latest_sequences: dict[str, int] = {}
        """By id, for each game with a result other than `RATED`."""

    def append_block(self, block: ResultBlock) -> None:
        if not block.subjects:
            return
        self.blocks.append(block)
        kinds = block.results["kind"]
        if len(rated_numbers := block.results["game_number"][kinds == ResultKind.RATED]):
            self._rated_blocks.append(block)
            self._first_game_numbers.append(int(rated_numbers[0]))
        for index in np.flatnonzero(kinds).tolist():
            if ResultKind(kinds[index]).has_game:
                self._latest_sequences[block.subjects[index]] = block.first_sequence + index

    def read_results(self, first_sequence: int, max_count: int) -> ResultBlock:
        start, stop = (
            bisect_right(self.blocks, sequence, key=attrgetter("first_sequence"))
            for sequence in (first_sequence, first_sequence + max_count - 1)
        )
        blocks = self.blocks[max(start - 1, 0) : stop] or [ResultBlock.create_empty(first_sequence)]
        stop_sequence = first_sequence + max_count
        return ResultBlock.join_blocks(
            [block.slice_results(first_sequence, stop_sequence) for block in blocks]
        )

    def find_game_sequence(self, game_id: str, game_number: int) -> int:
        if game_id in self._latest_sequences:
            return self._latest_sequences[game_id]
        if not (position := bisect_right(self._first_game_numbers, game_number)):
            return 0
        block = self._rated_blocks[position - 1]
        is_rated = block.results["kind"] == ResultKind.RATED
        indexes = np.flatnonzero(is_rated & (block.results["game_number"] == game_number))
        return block.first_sequence + int(indexes[0]) if len(indexes) else 0
