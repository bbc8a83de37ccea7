"""Delete the reasons that concern an erased player."""

from itertools import batched

import numpy as np
from msgspec.structs import replace

from hnstream.arrays import Array
from hnstream.history.batch import SeedReasonRecord, list_named_players
from hnstream.history.ledger import Ledger
from hnstream.history.mentions import ReasonIndex
from hnstream.history.staged_operations import StagedOperations

_CANDIDATES_PER_LOOKUP = 5_000


def redact_reasons(staged: StagedOperations) -> list[int]:
    """Delete from the staged records each reason that concerns an erased player.

    Returns the indexes of the ledger's operations whose reasons this batch's erasures delete.
    """
    ledger, records, stored_count = staged.ledger, staged.records, len(staged.ledger.operations)
    reasons = {record.reason for record in records} if ledger.erased_players else set()
    unsafe_reasons = {reason for reason in reasons if reason and _mentions_erased(ledger, reason)}
    new_indexes = {
        index
        for index, record in enumerate(records)
        if record.reason in unsafe_reasons
        or not ledger.erased_players.isdisjoint(list_named_players(record))
    }
    new_reasons, stored_indexes = ReasonIndex(records), set[int]()
    for player, player_id in staged.erased_ids.items():
        new_indexes |= new_reasons.find_operations(player, player_id)
        stored_indexes |= ledger.reason_index.find_operations(player, player_id)
    if staged.erased_ids:
        stored_indexes |= _find_unneeded_seed_reasons(staged, ledger.seeds)
    if staged.seeds:
        needed = {s.reason_number - 1 for p, s in staged.seeds.items() if not staged.is_erased(p)}
        new_indexes |= {
            index
            for index, record in enumerate(records)
            if isinstance(record, SeedReasonRecord) and stored_count + index not in needed
        }
    for index in new_indexes:
        records[index] = replace(records[index], reason=None)
    return sorted(stored_indexes)


def _find_unneeded_seed_reasons(staged: StagedOperations, seeds: Array) -> set[int]:
    """Return the indexes of the reasons whose last seed of a remaining player is being erased."""
    numbers = seeds["reason_number"]
    affected = numbers[np.isin(seeds["player"], list(staged.erased_ids)) & (numbers > 0)]
    if not len(affected):
        return set()
    sharing = seeds[np.isin(numbers, affected)]
    erased_players = [*staged.ledger.erased_players, *staged.erased_ids]
    needed = sharing["reason_number"][~np.isin(sharing["player"], erased_players)]
    return set((affected[~np.isin(affected, needed)] - 1).tolist())


def _mentions_erased(ledger: Ledger, reason: str) -> bool:
    candidates = ledger.erased_id_filter.iterate_candidate_ids(reason)
    chunks = batched(candidates, _CANDIDATES_PER_LOOKUP, strict=False)
    return any(map(ledger.players.is_any_erased, chunks))
