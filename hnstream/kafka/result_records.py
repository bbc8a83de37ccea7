"""The Kafka records of a results topic. docs/results-topic.md describes them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from aiokafka import ConsumerRecord

from hnstream.results.records import Result

_POOL_HEADER, _LOG_HEADER, _SEQUENCE_HEADER = "hnstream-pool", "hnstream-log", "hnstream-sequence"


class ResultRecord(NamedTuple):
    key: bytes
    value: bytes
    headers: list[tuple[str, bytes]]
    is_truncated: bool


def encode_results(
    results: Iterable[Result], pool_name: str, log_id: str, max_value_bytes: int
) -> list[ResultRecord]:
    """A result whose JSON exceeds `max_value_bytes` is encoded without its teams."""
    common_headers = [(_POOL_HEADER, pool_name.encode()), (_LOG_HEADER, log_id.encode())]
    encode, records = msgspec.json.Encoder().encode, []
    for result in results:
        value = encode(result)
        if is_truncated := len(value) > max_value_bytes:
            fields: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(result, teams=[]))
            value = encode(fields | {"truncated": True})
        # A compacted topic refuses a record without a key, and keeps one that has a unique key.
        key = f"{result.type}:{result.sequence}" if result.game is None else result.game
        headers = [*common_headers, (_SEQUENCE_HEADER, b"%d" % result.sequence)]
        records.append(ResultRecord(key.encode(), value, headers, is_truncated))
    return records


def find_last_sequence(records: Iterable[ConsumerRecord], log_id: str) -> int:
    """Return the highest sequence number among the `records` of `log_id`, or 0."""
    own_header = _LOG_HEADER, log_id.encode()
    own_headers = (dict(record.headers) for record in records if own_header in record.headers)
    return max((int(headers[_SEQUENCE_HEADER]) for headers in own_headers), default=0)
