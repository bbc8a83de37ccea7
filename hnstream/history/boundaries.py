"""Where a batch must end.

Merges and the start of a season take effect when their batch ends. So that every later message sees
that effect, only more of those operations may follow them in a batch.
"""

from collections.abc import Sequence

from hnstream.messages.schema import BadMessage, Merge, Message, Season, Unmerge

_CLOSING_TYPES = frozenset([Merge, Unmerge, Season])


def find_batch_end(
    messages: Sequence[Message | BadMessage], start: int, max_stop: int
) -> tuple[int, bool]:
    """Return where the batch from `start` stops, and whether it has any of those operations."""
    types = list(map(type, messages[start:max_stop]))
    if _CLOSING_TYPES.isdisjoint(types):
        return start + len(types), False
    length = min(types.index(closing) for closing in _CLOSING_TYPES.intersection(types))
    while length < len(types) and types[length] in _CLOSING_TYPES:
        length += 1
    return start + length, True
