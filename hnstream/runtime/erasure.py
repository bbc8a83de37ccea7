"""The parts of an erasure that happen outside its own commit."""

import asyncio
from collections.abc import Iterable, Mapping
from itertools import chain, takewhile
from typing import Any

from hnstream.history.ledger import Ledger
from hnstream.history.mentions import ErasedIdFilter
from hnstream.history.operation_admission import RecoveredErasure
from hnstream.history.registries import compute_digest
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

_RETRY_SECONDS = 3.0


class WalTruncator:
    """Removes erased ids from the journal's write-ahead log, retrying while a backup blocks it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._needs_retry = asyncio.Event()
        self._needs_retry.set()  # The last process may have crashed just after an erasure.

    async def truncate_wal(self) -> None:
        self._needs_retry.clear()
        if not await asyncio.to_thread(self._journal.truncate_wal):
            self._needs_retry.set()

    async def run(self) -> None:
        while True:
            await self._needs_retry.wait()
            await self.truncate_wal()
            await asyncio.sleep(_RETRY_SECONDS)


def resolve_digests(
    id_hashes: Mapping[bytes, int | None], ledger: Ledger, journal: Journal
) -> list[RecoveredErasure]:
    """Return an erasure for each digest in `id_hashes`, with the id if the ledger has it.

    Reasons are searched too, because one may name a player who has no games. This blocks.
    """
    secret = journal.read_metadata(MetadataKey.DIGEST_SECRET)
    unresolved, erasures = dict(id_hashes), list[RecoveredErasure]()

    def resolve_ids(player_ids: Iterable[Any]) -> None:
        for player_id in takewhile(lambda _: unresolved, player_ids):
            if (digest := compute_digest(player_id, secret)) in unresolved:
                erasures.append(RecoveredErasure(player=player_id, id_hash=unresolved.pop(digest)))

    resolve_ids(ledger.players.stored_ids)
    id_filter = ErasedIdFilter(secret)
    for index, id_hash in enumerate(unresolved.values()):
        id_filter.add_player(index, id_hash)
    reasons = {record.reason for record in ledger.operations if record.reason}
    resolve_ids(chain.from_iterable(map(id_filter.iterate_candidate_ids, reasons)))
    resolve_ids(list(unresolved))
    return erasures
