"""The node estimates for one history and one `Settings`. Each solve produces new ones."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray, copy_records
from hnstream.history.columns import History, HistoryPosition
from hnstream.messages import limits
from hnstream.model.allocation import allocate_listed_nodes, allocate_nodes
from hnstream.model.features import FIRST_PLAYER_NODE, MAX_NODES_PER_PARTICIPANT
from hnstream.model.graph import (
    LEVEL,
    NODE,
    STATISTIC_WEIGHT,
    Graph,
    create_statistic_weights,
    list_touched_nodes,
    reset_to_priors,
    shift_last_game_indexes,
)
from hnstream.model.levels import LevelTracker, allocate_level_buffers
from hnstream.model.online import PredictionBatch, UpdateWorkspace, update_online
from hnstream.model.outcomes import MARGIN_STATISTICS, create_margin_statistics
from hnstream.model.settings import KernelParameters, Settings
from hnstream.model.statistic_weights import StatisticFit

CHECKPOINT_DTYPES = {
    "nodes": NODE,
    "base_nodes": np.dtype(np.int32),
    "margin_statistics": MARGIN_STATISTICS,
    "levels": LEVEL,
    "statistic_weights": STATISTIC_WEIGHT,
}
"""The arrays of a `SkillCheckpoint`. A change needs a migration, or archives are rebuilt."""

# NumPy would assign records field by field.
_NODE_BYTES, _LEVEL_BYTES = (np.dtype((np.void, dtype.itemsize)) for dtype in (NODE, LEVEL))


class _ThreadState(threading.local):
    """A workspace for each pool would pin megabytes while the pool is idle."""

    def __init__(self) -> None:
        self.workspace = UpdateWorkspace.allocate()
        self.level_buffers = allocate_level_buffers(limits.MAX_PARTICIPANTS)


_thread_state = _ThreadState()


class SkillCheckpoint(NamedTuple):
    """The storable part of a `SkillState`."""

    first_game_number: int
    game_count: int
    seed_count: int
    nodes: Array
    base_nodes: Array
    margin_statistics: Array
    levels: Array
    statistic_weights: Array
    accounts: Mapping[int, int] = frozendict()
    """For priors: by alias, the account that its compacted games count for. See `merging`."""


class SkillPatch(NamedTuple):
    """The part of a `SkillState` that one batch can change, as it was at one time."""

    players: Array
    base_nodes: Array
    node_indexes: Array
    nodes: Array
    levels: Array
    margin_statistics: Array
    player_count: int
    node_count: int
    game_count: int
    seed_count: int


class SkillState:
    """A mutable graph, and how far through a history it has been updated."""

    def __init__(
        self, settings: Settings, season_starts: Array, checkpoint: SkillCheckpoint | None = None
    ) -> None:
        """Start from a copy of `checkpoint`, or with no players."""
        self.settings = settings
        checkpoint = checkpoint or _create_empty_checkpoint(settings.to_kernel_parameters())
        self.first_game_number = checkpoint.first_game_number
        """The number of the game at index 0 of the history."""
        self.game_count, self.seed_count = checkpoint.game_count, checkpoint.seed_count
        """How many of the history's games, and of all seeds, have their nodes."""
        self._nodes = GrowableArray.from_array(checkpoint.nodes)
        self._base_nodes = GrowableArray.from_array(checkpoint.base_nodes)
        self._levels = GrowableArray.from_array(checkpoint.levels)
        self.graph = Graph(
            self._nodes.values,
            self._base_nodes.values,
            checkpoint.margin_statistics.copy(),
            self._levels.values,
            checkpoint.statistic_weights.copy(),
            season_starts,
        )
        self.parameters = derive_parameters(settings, self.graph)

    def to_checkpoint(self) -> SkillCheckpoint:
        """Return a checkpoint that shares this state's arrays."""
        counts = self.first_game_number, self.game_count, self.seed_count
        arrays = {name: getattr(self.graph, name) for name in CHECKPOINT_DTYPES}
        return SkillCheckpoint(*counts, **arrays)

    def allocate_nodes(self, history: History, new_seeds: Array, player_count: int) -> None:
        """Allocate nodes for the games that this state has not seen, and apply `new_seeds`."""
        node_count, seed_index = len(self.graph.nodes), 0
        self._base_nodes.grow_to(player_count)
        graph = self.graph._replace(base_nodes=self._base_nodes.values)
        max_game_size = min(len(history.participants), limits.MAX_PARTICIPANTS)
        while self.game_count < len(history.games) or seed_index < len(new_seeds):
            spare_count = len(new_seeds) - seed_index + MAX_NODES_PER_PARTICIPANT * max_game_size
            self._nodes.grow_to(node_count + spare_count)
            node_count, self.game_count, seed_index = allocate_nodes(
                graph._replace(nodes=self._nodes.values),
                self.parameters,
                history,
                new_seeds,
                self.first_game_number,
                node_count,
                self.game_count,
                seed_index,
            )
        self.seed_count += len(new_seeds)
        self.graph = graph._replace(nodes=self._nodes.values[:node_count])
        self._allocate_levels()

    def apply_statistic_fit(self, fit: StatisticFit) -> None:
        """The nodes must be at their priors, and are left at their new ones."""
        self.graph = self.graph._replace(statistic_weights=fit.weights)
        self.parameters = derive_parameters(self.settings, self.graph)
        self._allocate_levels()
        if len(self.graph.levels):
            np.maximum.at(self.graph.levels["distrust"], fit.nodes, fit.distrust)
        reset_to_priors(self.graph.nodes, self.parameters)

    def _allocate_levels(self) -> None:
        if len(self._levels) or self.graph.statistic_weights["lobby"].any():
            self._levels.grow_to(len(self.graph.nodes))
            self.graph = self.graph._replace(levels=self._levels.values[: len(self.graph.nodes)])

    def allocate_listed_nodes(self, players: Array, modes: Array) -> None:
        """Ensure that each of `players` has a base node, and a node for the mode beside them."""
        node_count = len(self.graph.nodes)
        self._base_nodes.grow_to(int(players.max(initial=-1)) + 1)
        self._nodes.grow_to(node_count + MAX_NODES_PER_PARTICIPANT * len(players))
        graph = self.graph._replace(nodes=self._nodes.values, base_nodes=self._base_nodes.values)
        node_count = allocate_listed_nodes(
            graph, self.parameters, players.astype(np.int64), modes.astype(np.int64), node_count
        )
        self.graph = graph._replace(nodes=graph.nodes[:node_count])
        self._allocate_levels()

    def copy_layout(self, nodes: Array) -> None:
        """Give the same indexes to the `nodes` of a state that this one's nodes are a prefix of."""
        if len(missing := nodes[len(self.graph.nodes) :]):
            self.allocate_listed_nodes(missing["player"], missing["mode"])

    def update_online(
        self,
        history: History,
        outcomes: Array,
        game_indexes: Array,
        calibration: Array,
        updates: Array,
    ) -> PredictionBatch:
        """Predict each game and then update from it. The games must have their nodes."""
        predictions = PredictionBatch.allocate(history, game_indexes)
        update_online(
            self.graph,
            self.parameters,
            history,
            outcomes,
            game_indexes,
            _thread_state.workspace,
            LevelTracker.from_graph(self.graph, *_thread_state.level_buffers),
            calibration,
            predictions,
            updates,
        )
        return predictions

    def capture(self, history: History, new_seeds: Array) -> SkillPatch:
        """Save all that the games of `history` and `new_seeds` can change."""
        players = np.concatenate([history.participants["player"], new_seeds["player"]])
        node_indexes = list_touched_nodes(self.graph, history, new_seeds["player"])
        return self._read_patch(players[players < len(self.graph.base_nodes)], node_indexes)

    def apply_patch(self, patch: SkillPatch) -> SkillPatch:
        """Go back to the state of `patch`, and return the patch that goes forward again.

        Newer nodes are hidden only by the graph's length, so none may be allocated in between.
        """
        reverse_patch = self._read_patch(patch.players, patch.node_indexes)
        nodes, base_nodes = self._nodes.values, self._base_nodes.values
        nodes.view(_NODE_BYTES)[patch.node_indexes] = patch.nodes.view(_NODE_BYTES)
        base_nodes[patch.players] = patch.base_nodes
        if len(patch.levels):
            self._levels.values.view(_LEVEL_BYTES)[patch.node_indexes] = patch.levels.view(
                _LEVEL_BYTES
            )
        self.graph = self.graph._replace(
            nodes=nodes[: patch.node_count],
            base_nodes=base_nodes[: patch.player_count],
            levels=self._levels.values[: patch.node_count],
            margin_statistics=patch.margin_statistics,
        )
        self.game_count, self.seed_count = patch.game_count, patch.seed_count
        return reverse_patch

    def drop_prefix(self, cut: HistoryPosition) -> None:
        """Adjust to a history from which everything before `cut` has been removed."""
        self.first_game_number += cut.game
        self.game_count -= cut.game
        shift_last_game_indexes(self.graph.nodes, cut.game, cut.participant)

    def _read_patch(self, players: Array, node_indexes: Array) -> SkillPatch:
        graph = self.graph
        return SkillPatch(
            players=players,
            base_nodes=graph.base_nodes[players],
            node_indexes=node_indexes,
            nodes=graph.nodes.take(node_indexes),
            levels=graph.levels.take(node_indexes) if len(graph.levels) else graph.levels,
            margin_statistics=copy_records(graph.margin_statistics),
            player_count=len(graph.base_nodes),
            node_count=len(graph.nodes),
            game_count=self.game_count,
            seed_count=self.seed_count,
        )


def derive_parameters(settings: Settings, graph: Graph) -> KernelParameters:
    weights = graph.statistic_weights
    if not (variance := float(weights["explained_variance"].sum())):
        return settings.to_kernel_parameters()
    return settings.to_kernel_parameters(
        variance, float(weights["noise_variance"].sum()) / variance
    )


def _create_empty_checkpoint(parameters: KernelParameters) -> SkillCheckpoint:
    nodes = np.zeros(FIRST_PLAYER_NODE, NODE)
    reset_to_priors(nodes, parameters)
    arrays = np.empty(0, np.int32), create_margin_statistics(), np.empty(0, LEVEL)
    return SkillCheckpoint(0, 0, 0, nodes, *arrays, create_statistic_weights())
