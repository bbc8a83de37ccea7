"""Convert the priors in an archive of release 0.1.0 to the present layout of nodes."""

from collections.abc import Callable

import numpy as np

from hnstream.arrays import Array
from hnstream.history.labels import create_label_counts
from hnstream.model.features import FIRST_PLAYER_NODE, SEED_SCALE_NODE, TEAM_SIZE_NODE
from hnstream.model.graph import LEVEL, NODE, create_statistic_weights
from hnstream.model.outcomes import MARGIN_STATISTICS

MARKER_BLOB_NAME = "homes"
"""No later release writes a blob of this name."""

_STORED_NODE_FIELDS = {
    "f8": "mean variance variance_time negative_gradient precision_delta last_played seed_time "
    "prior_time",
    "f4": "prior_mean prior_variance activity group_variance",
    "i4": "game_count season_game_count last_game last_participant player next_mode_node",
    "u1": "mode",
    "?": "is_base is_seeded has_last_played",
}
_STORED_MARGIN_FIELDS = {"f8": "mean_log_margin game_count pending_deviation pending_count"}
_STORED_TEAM_SIZE_VARIANCE = 36.0


def migrate_priors(read_blob: Callable[[str], bytes], model_name: str) -> tuple[list[Array], Array]:
    """Return the arrays of a `SkillCheckpoint`, and the label counts."""
    nodes = _convert_records(read_blob("nodes"), _STORED_NODE_FIELDS, NODE)
    base_nodes = np.frombuffer(read_blob(MARKER_BLOB_NAME), np.int32).copy()

    # That release had no nodes for the seed scale, roles or bots, so every player node moves up.
    added_count = FIRST_PLAYER_NODE - SEED_SCALE_NODE
    nodes = np.insert(nodes, SEED_SCALE_NODE, np.zeros(added_count, NODE))
    nodes["mean"][SEED_SCALE_NODE] = nodes["variance"][SEED_SCALE_NODE] = 1
    for indexes in base_nodes, nodes["next_mode_node"]:
        indexes[indexes > 0] += added_count
    if model_name == "live":
        # A compacted game would have advanced `prior_time` past the seed.
        nodes["has_seed_prior"] = nodes["is_seeded"] & (nodes["prior_time"] == nodes["seed_time"])
        # That release's prior was as wide as ours is after many uneven games.
        if nodes["prior_variance"][TEAM_SIZE_NODE] < _STORED_TEAM_SIZE_VARIANCE:
            nodes["game_count"][TEAM_SIZE_NODE] = 1_000
        else:
            nodes["prior_variance"][TEAM_SIZE_NODE] = 0

    margins = _convert_records(read_blob("margins"), _STORED_MARGIN_FIELDS, MARGIN_STATISTICS)
    label_counts = create_label_counts()
    label_counts["mode"] = label_counts["side"] = 1  # It did not count them, so any may be in use.
    arrays = [nodes, base_nodes, margins, np.empty(0, LEVEL), create_statistic_weights()]
    return arrays, label_counts


def _convert_records(data: bytes, names_by_type: dict[str, str], dtype: np.dtype) -> Array:
    """Return the stored records as `dtype`, whose new fields are 0."""
    fields = [(name, code) for code, names in names_by_type.items() for name in names.split()]
    stored = np.frombuffer(data, np.dtype(fields, align=True))
    records = np.zeros(len(stored), dtype)
    for name, _ in fields:
        records[name] = stored[name]
    return records
