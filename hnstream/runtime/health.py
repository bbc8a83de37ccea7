"""Whether a pool can reach its dependencies, and whether it has failed."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

Dependency = Literal["kafka", "redis", "decoder", "replay"]

_BACKLOG_LAG = 20_000  # About a second of ingestion.


@dataclass
class SinkHealth:
    """The state of a results topic. Its error delays no rating, so readiness ignores it."""

    topic: str
    sent_sequence: int
    error: str | None
    truncated_count: int = 0

    def compute_lag(self, last_sequence: int) -> int:
        """In a group, the topic can be ahead of a member that has just lost the pool."""
        return max(last_sequence - self.sent_sequence, 0)


class PoolHealth:
    """An **error** is transient, and is retried. A **failure** closes the pool."""

    def __init__(self) -> None:
        self.kafka_lag = 0
        """The offsets that remain to be read, as last measured."""
        self.replay_lag = 0
        """The offsets that a replay has yet to read."""
        self.sink: SinkHealth | None = None
        self._errors: dict[Dependency, str] = {}
        self._failure: Exception | None = None
        self._has_failed = asyncio.Event()

    @property
    def errors(self) -> Mapping[Dependency, str]:
        return MappingProxyType(self._errors)

    @property
    def has_decoder_error(self) -> bool:
        """Whether the decoder is failing, for new records or for those of a replay."""
        return "decoder" in self._errors or self._errors.get("replay", "").startswith("the decoder")

    @property
    def has_kafka_backlog(self) -> bool:
        """Whether throughput matters more than freshness."""
        return self.kafka_lag > _BACKLOG_LAG

    @property
    def total_lag(self) -> int:
        return self.kafka_lag + self.replay_lag

    @property
    def failure(self) -> Exception | None:
        return self._failure

    def report_error(self, dependency: Dependency, message: str) -> bool:
        """Return False if this repeats the current error, which need not be logged again."""
        is_new = self._errors.get(dependency) != message
        self._errors[dependency] = message
        return is_new

    def clear_error(self, dependency: Dependency) -> bool:
        """Return whether there was an error."""
        return self._errors.pop(dependency, None) is not None

    def report_failure(self, error: Exception) -> None:
        """The first failure is kept, because it causes the later ones."""
        self._failure = self._failure or error
        self._has_failed.set()

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    async def watch_for_failure(self) -> None:
        """Wait for a failure and raise it, whichever task or request caused it."""
        await self._has_failed.wait()
        self.raise_if_failed()
