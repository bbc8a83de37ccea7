"""What a merge of players does to nodes. `history.merges` says whose games are whose.

A solve rates an alias's games as its account's, so a merge is exact within the window. But a prior
cannot be split or combined. An account therefore takes over the priors of whichever of its ids has
the most compacted games, which is exact if no other has any, as in a rename.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.history.merges import MergeTable
from hnstream.jit import inline_kernel, kernel
from hnstream.messages import limits
from hnstream.model.graph import LEVEL, NODE, Graph, find_mode_node, list_player_nodes
from hnstream.model.skills import SkillCheckpoint, SkillState

PENDING = -1
"""In place of an account: the priors mix this player's games with another's, or omit them."""


def share_modes(skills: SkillState, players: Collection[int]) -> None:
    """Give each of `players` a node for every mode of any of them.

    However they are merged or unmerged afterwards, a solve then needs no further node.
    """
    members = np.fromiter(players, np.int64)
    modes = sort_unique(np.r_[0, _read_player_nodes(skills.graph, members)["mode"]])
    skills.allocate_listed_nodes(members.repeat(len(modes)), np.tile(modes, len(members)))


def allocate_account_nodes(skills: SkillState, merges: MergeTable, aliases: Array) -> None:
    """Give the account of each of `aliases` every node that the alias has."""
    nodes = _read_player_nodes(skills.graph, aliases)
    skills.allocate_listed_nodes(merges.resolve_players(nodes["player"]), nodes["mode"])


def transfer_estimates(skills: SkillState, merges: MergeTable, aliases: Array) -> None:
    """Exchange the estimates of each of `aliases` and its account, if the alias has more games."""
    aliases = aliases.astype(np.int64)
    allocate_account_nodes(skills, merges, aliases)
    scratch = np.empty(1, NODE), np.empty(1, LEVEL)
    _transfer_estimates(skills.graph, aliases, merges.resolve_players(aliases), *scratch)


def update_prior_accounts(priors: SkillCheckpoint | None, merges: MergeTable) -> dict[int, int]:
    """Return `priors.accounts` as it will be after a compaction with these `merges`.

    A `PENDING` player's merge or unmerge does not cover their compacted games until a rebuild.
    """
    aliases = merges.aliases
    accounts = dict(zip(aliases.tolist(), merges.resolve_players(aliases).tolist(), strict=True))
    if not priors:
        return accounts
    players = np.array([*{*accounts, *accounts.values()}], np.int64)
    players = players[players < len(priors.base_nodes)]
    nodes = priors.nodes.take(priors.base_nodes[players])
    has_prior = nodes["is_base"] & ((nodes["game_count"] > 0) | nodes["is_seeded"])
    owners = [player for player in players[has_prior].tolist() if player not in priors.accounts]
    owner_counts = Counter(map(merges.get_account, owners))
    for player in owners:
        if player in accounts and owner_counts[accounts[player]] > 1:
            accounts[player] = PENDING
    for alias, account in priors.accounts.items():
        if account == PENDING or merges.get_account(account) != merges.get_account(alias):
            accounts[alias] = PENDING
    return accounts


def count_pending_merges(priors: SkillCheckpoint, merges: MergeTable) -> int:
    return list(update_prior_accounts(priors, merges).values()).count(PENDING)


def _read_player_nodes(graph: Graph, players: Array) -> Array:
    """`players` are distinct, so they cannot have more nodes than the graph."""
    mean_node_limit = min(limits.MAX_MODES, len(graph.nodes) // max(len(players), 1)) + 1
    return graph.nodes.take(list_player_nodes(graph, players, mean_node_limit))


@kernel
def _transfer_estimates(
    graph: Graph, aliases: Array, accounts: Array, scratch: Array, level_scratch: Array
) -> None:
    nodes = graph.nodes
    for position in range(len(aliases)):
        if aliases[position] >= len(graph.base_nodes) or not graph.base_nodes[aliases[position]]:
            continue
        alias_base = graph.base_nodes[aliases[position]]
        index = graph.base_nodes[accounts[position]]
        alias, account = nodes[alias_base], nodes[index]
        if alias.game_count + alias.is_seeded <= account.game_count + account.is_seeded:
            continue
        if len(graph.levels):
            level_scratch[0] = graph.levels[index]
            graph.levels[index] = graph.levels[alias_base]
            graph.levels[alias_base] = level_scratch[0]
        while index:
            mode = nodes[index].mode
            other = find_mode_node(nodes, alias_base, mode) if mode else alias_base
            if other:
                scratch[0] = nodes[index]
                _copy_estimate(nodes, other, nodes, index)
                _copy_estimate(scratch, 0, nodes, other)
            index = nodes[index].next_mode_node


@inline_kernel
def _copy_estimate(sources: Array, source_index: int, nodes: Array, index: int) -> None:
    player, next_mode_node = nodes[index].player, nodes[index].next_mode_node
    nodes[index] = sources[source_index]
    nodes[index].player, nodes[index].next_mode_node = player, next_mode_node
