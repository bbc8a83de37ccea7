"""What the routes need from the daemon."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from aiohttp import web

from hnstream.cluster.ownership import OwnershipManager
from hnstream.history.admission import AdmissionResult
from hnstream.kafka.source import KafkaSource
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.pool_runtime import PoolRuntime


class PoolState(NamedTuple):
    name: str
    is_open: bool
    failure_count: int


class ApiBackend(Protocol):
    @property
    def pools(self) -> Mapping[str, PoolRuntime]:
        """The open pools, by name."""

    @property
    def ownership(self) -> OwnershipManager | None:
        """None unless the daemon is in a group."""

    @property
    def is_loaded(self) -> bool:
        """Whether each pool that existed at startup has opened or failed. A group has none."""

    def get_pool(self, name: str) -> PoolRuntime:
        """Raises ApiError unless the pool is open."""

    def list_pool_names(self) -> list[str]:
        """Include closed pools, and those of a group's other members."""

    def list_pool_states(self) -> list[PoolState]:
        """Return one for each pool that this daemon is configured with or stores."""

    async def ingest_batch(self, pool_name: str, request: IngestRequest) -> AdmissionResult:
        """Create the pool if it would accept any message. Raises ApiError or FatalError."""

    async def delete_pool(self, name: str, *, replica_only: bool = False) -> bool:
        """Return whether anything of the pool existed. Raises ApiError or FatalError.

        With `replica_only`, a group's member deletes only its own files.
        """

    def get_topic(self, pool_name: str) -> str | None: ...

    def get_source(self, pool_name: str) -> KafkaSource | None:
        """Return None unless the pool is open and has a topic."""

    def list_errors(self) -> list[str]:
        """Return the reasons why the daemon is not ready."""


BACKEND = web.AppKey("backend", ApiBackend)
