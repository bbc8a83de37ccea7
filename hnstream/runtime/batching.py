"""The size of a batch, which bounds both its memory and its time on the event loop."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from hnstream.history.boundaries import find_batch_end
from hnstream.history.label_assignment import has_new_label
from hnstream.history.ledger import Ledger
from hnstream.messages.decoding import Record, decode_each, decode_message
from hnstream.messages.schema import BadMessage, Game, Id, Message, Unvoid, Void
from hnstream.rating.pool import Pool
from hnstream.rating.queries import PoolQueries

MAX_BATCH_BYTES = 2**20
"""A source ends a batch with the record that reaches this size."""

_MAX_BATCH_PARTICIPANTS = 25_000  # A larger game is a batch of its own.
# Each lookup of a mode node walks a list, so a batch shrinks for every this many nodes per player.
_NODES_PER_PLAYER_STEP = 20
_PARTICIPANTS_PER_OPERATION = 50  # Applying a void takes as long as rating this many.
_STATISTICS_PER_PARTICIPANT = 10  # This many values cost about as much as their participant.
# Comparing a game with its known revision costs far more than admitting a new one.
_MAX_COMPARED_PARTICIPANTS = 1_000


async def decode_records(records: Sequence[Record]) -> list[Message | BadMessage]:
    """Decode one batch of JSON records, in a thread if any of them is large."""
    if max(map(len, filter(None, records)), default=0) > MAX_BATCH_BYTES // 4:
        return await asyncio.to_thread(decode_each, decode_message, records)
    return decode_each(decode_message, records)


def compute_participant_limit(pool: Pool) -> int:
    """Return how many participants the online update may process in one step of the event loop."""
    nodes_per_player = len(PoolQueries(pool).player_nodes) // max(len(pool.ledger.players), 1)
    return _MAX_BATCH_PARTICIPANTS // (1 + nodes_per_player // _NODES_PER_PLAYER_STEP)


class BatchPlan(NamedTuple):
    span: slice
    needs_thread: bool
    """Whether admitting it may take over tens of milliseconds, even with no compacted game."""


def plan_batch(
    messages: Sequence[Message | BadMessage], start: int, max_count: int, pool: Pool
) -> BatchPlan:
    """Select the batch that begins at the index `start`."""
    ledger, participant_limit = pool.ledger, compute_participant_limit(pool)
    known_ids, label_numbers = ledger.latest_numbers, ledger.get_label_numbers()
    (stop, _), participant_count = find_batch_end(messages, start, start + max_count), 0
    compared_count, needs_thread, game_ids = 0, False, set[Id]()
    for index in range(start, stop):
        size = 0
        if type(message := messages[index]) is Game:
            # A new label may need a search for an unused one.
            needs_thread = needs_thread or has_new_label(message, label_numbers)
            for team in message.teams:
                factor = 1 + len(team.stats or ()) // _STATISTICS_PER_PARTICIPANT
                size += factor * len(team.players) + len(team.bots or ())
            if message.id in game_ids or message.id in known_ids:
                compared_count += size
            game_ids.add(message.id)
        elif type(message) is not BadMessage:
            size, needs_thread = _PARTICIPANTS_PER_OPERATION, True
            if isinstance(message, Void | Unvoid):  # Its result names every player of the game.
                size = max(size, _count_participants(ledger, str(message.id)))
        if participant_count and size and participant_count + size > participant_limit:
            stop = index
            break
        participant_count += size
    is_large = participant_count > participant_limit or compared_count > _MAX_COMPARED_PARTICIPANTS
    return BatchPlan(slice(start, stop), needs_thread or is_large)


def _count_participants(ledger: Ledger, game_id: str) -> int:
    """Bots count too. Returns 0 for a game that is not in memory."""
    if (index := ledger.find_game_index(game_id)) is None:
        return 0
    start, stop = map(ledger.history.locate_game, (index, index + 1))
    return stop.participant - start.participant + stop.bot - start.bot
