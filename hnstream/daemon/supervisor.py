"""Which pools a daemon has: start, create and delete them, and exit if none can be served."""

import asyncio
import dataclasses
import gc
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from hnstream.api.backend import PoolState
from hnstream.api.errors import ApiError
from hnstream.cluster.deletion import delete_changelog, read_journal_id
from hnstream.cluster.ownership import OwnershipManager
from hnstream.daemon.config import DaemonConfig, generate_daemon_id, list_member_options
from hnstream.daemon.descriptors import raise_descriptor_limit
from hnstream.daemon.kernels import load_kernels
from hnstream.daemon.pool_opener import PoolOpener
from hnstream.daemon.pool_worker import PoolFailure, PoolWorker
from hnstream.errors import FatalError, OwnershipLostError
from hnstream.history.admission import AdmissionResult, BatchBuilder
from hnstream.history.ledger import Ledger
from hnstream.history.ordering import RecordOrigin
from hnstream.kafka.source import KafkaSource
from hnstream.redis.config import PublisherConfig
from hnstream.redis.connection import create_client
from hnstream.redis.pool_keys import check_pool_keys, delete_pool_keys
from hnstream.runtime.clock import Clock
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.tasks import cancel_tasks, run_in_daemon_thread
from hnstream.storage.data_directory import delete_pool_files, find_journals, get_journal_path
from hnstream.storage.journal import find_journal_id

_MAX_POOLS = 256

log = logging.getLogger(__name__)


class PoolSupervisor:
    """Implements `ApiBackend` for the routes, and `PoolHost` for a group."""

    def __init__(self, config: DaemonConfig) -> None:
        """Raises FatalError if `config` is invalid."""
        self._config, self._clock = config, Clock()
        self._topics = config.source.topics if config.source else {}
        self._workers: dict[str, PoolWorker] = {}
        self._is_loaded = asyncio.Event()
        self._creation_lock = asyncio.Lock()  # Deletion holds it too.
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        daemon_id = generate_daemon_id(config)
        self.ownership: OwnershipManager | None = None
        if config.group:
            self.ownership = OwnershipManager(
                config.group, daemon_id, list_member_options(config), config.data_directory, self
            )
        self._publisher_config = None
        if config.redis_url:
            create_client(config.redis_url)  # Reject an invalid URL before anything starts.
            self._publisher_config = PublisherConfig(
                config.redis_url, daemon_id, config.replace_redis, config.group is not None
            )
        self._opener = PoolOpener(config, self._publisher_config, self.ownership, self._clock)

    @property
    def pools(self) -> Mapping[str, PoolRuntime]:
        return {name: worker.pool.runtime for name, worker in self._workers.items() if worker.pool}

    @property
    def is_loaded(self) -> bool:
        return self._is_loaded.is_set()

    @asynccontextmanager
    async def run_pools(self) -> AsyncIterator[None]:
        """Load the pools in the background, and close them all on exit."""
        raise_descriptor_limit()
        names = [*self._topics, *find_journals(self._config.data_directory)]
        for name in names or [self._config.default_pool_name]:
            self._workers[name] = self._create_worker(name)
        startup = asyncio.create_task(self._start_pools())
        try:
            yield
        finally:
            await cancel_tasks([startup])
            workers = self._workers.values()
            await asyncio.gather(*(worker.stop(abandon_load=True) for worker in workers))

    async def wait_until_loaded(self) -> None:
        await self._is_loaded.wait()

    async def watch_for_failure(self) -> None:
        """Raise the first error that must stop the daemon."""
        await asyncio.shield(self._failure)

    def start_pool(self, name: str) -> None:
        self._workers[name].start()

    async def stop_pool(self, name: str) -> None:
        await self._workers[name].stop()

    def get_pool(self, name: str) -> PoolRuntime:
        if not (worker := self._workers.get(name)):
            others = ", ".join(self._workers)
            raise ApiError(
                404, f"there is no pool named {name!r}" + (others and f", only {others}")
            )
        if worker.pool:
            return worker.pool.runtime
        if worker.failure:
            raise ApiError(503, f"the pool {name} is closed: {worker.failure.message}")
        activity = "moving to a new owner" if self.ownership else "loading"
        raise ApiError(503, f"the pool {name} is {activity}; try again shortly")

    def get_topic(self, pool_name: str) -> str | None:
        return self._topics.get(pool_name)

    def get_source(self, pool_name: str) -> KafkaSource | None:
        worker = self._workers.get(pool_name)
        return worker.pool.source if worker and worker.pool else None

    def list_pool_names(self) -> list[str]:
        return self.ownership.list_group_pools() if self.ownership else sorted(self._workers)

    def list_pool_states(self) -> list[PoolState]:
        return [
            PoolState(name, worker.pool is not None, worker.failure_count)
            for name, worker in self._workers.items()
        ]

    def list_errors(self) -> list[str]:
        errors = [] if self.is_loaded else ["loading"]
        if self.ownership:
            errors += self.ownership.list_errors()
        for name, worker in self._workers.items():
            if worker.pool:
                for dependency, message in worker.pool.runtime.health.errors.items():
                    errors.append(f"pool {name}: {dependency}: {message}")
            elif worker.failure:
                errors.append(f"pool {name}: closed: {worker.failure.message}")
            elif self.ownership and self.ownership.is_owner(name):
                errors.append(f"pool {name}: takeover in progress")
        return errors

    async def ingest_batch(self, pool_name: str, request: IngestRequest) -> AdmissionResult:
        worker = self._workers.get(pool_name)
        if not self.ownership and not (worker and worker.pool):
            await self.wait_until_loaded()
            if pool_name not in self._workers:
                result = await asyncio.to_thread(_admit_to_empty_pool, request)
                if not result.accepted_count:
                    return result
                await self._create_pool(pool_name)
        if source := self.get_source(pool_name):
            origin = RecordOrigin.for_http_request(source.caught_up_time)
            request = dataclasses.replace(request, get_origin=lambda _: origin)
        return await self.get_pool(pool_name).pipeline.ingest_batch(request)

    async def delete_pool(self, name: str, *, replica_only: bool = False) -> bool:
        if topic := self._topics.get(name):
            message = f"the pool {name} reads the topic {topic}: first remove it from --topic"
            raise ApiError(409, message)
        await self.wait_until_loaded()
        async with self._creation_lock:
            if self.ownership:
                was_found = await self._delete_group_pool(self.ownership, name, replica_only)
            else:
                was_found = await self._delete_local_pool(name)
        if was_found:
            log.info("deleted", extra={"pool": name})
        return was_found

    async def _start_pools(self) -> None:
        try:
            await run_in_daemon_thread(load_kernels)
            gc.freeze()  # Collections then skip the objects of modules and kernels.
            if self.ownership:
                self._is_loaded.set()
                await self.ownership.run()
            else:
                for worker in self._workers.values():
                    worker.start()
                for worker in self._workers.values():
                    await worker.wait_for_first_attempt()
                self._is_loaded.set()
        except Exception as error:
            self._stop_daemon(error)

    def _create_worker(self, name: str) -> PoolWorker:
        return PoolWorker(name, self._opener.open_pool, self._handle_failure, self._clock)

    def _handle_failure(self, worker: PoolWorker, failure: PoolFailure) -> None:
        """A group's member never exits, because it still forwards requests and is a standby."""
        workers = self._workers.values()
        if self.ownership:
            if failure.is_local:
                self.ownership.release_pool(worker.name)
        elif worker in workers and all(other.failure for other in workers):
            self._stop_daemon(FatalError(failure.message))

    def _stop_daemon(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)

    async def _create_pool(self, name: str) -> None:
        """If the pool cannot open, nothing of it remains."""
        async with self._creation_lock:
            if name in self._workers:
                return
            if len(self._workers) >= _MAX_POOLS:
                raise ApiError(400, f"a daemon holds at most {_MAX_POOLS} pools")
            path = get_journal_path(self._config.data_directory, name)
            is_new = not path.exists()
            if is_new and self._publisher_config:
                try:
                    await check_pool_keys(self._publisher_config, name, journal_id=None)
                except OwnershipLostError as error:
                    raise ApiError(409, f"cannot create the pool {name}: {error}") from None
            worker = self._create_worker(name)
            worker.start()
            await worker.wait_for_first_attempt()
            if failure := worker.failure:
                await worker.stop()
                if is_new:
                    await asyncio.to_thread(delete_pool_files, path)
                raise ApiError(503, f"cannot create the pool {name}: {failure.message}")
            self._workers[name] = worker

    async def _delete_local_pool(self, name: str) -> bool:
        """The files go last, so that after an error or a crash the pool refills its keys."""
        if not (worker := self._workers.get(name)):
            return False
        await worker.stop()
        path = get_journal_path(self._config.data_directory, name)
        try:
            if self._publisher_config:
                journal_id = await asyncio.to_thread(find_journal_id, path)
                await delete_pool_keys(self._publisher_config, name, journal_id)
            await asyncio.to_thread(delete_pool_files, path)
        except FatalError:
            worker.start()
            raise
        del self._workers[name]
        return True

    async def _delete_group_pool(
        self, ownership: OwnershipManager, name: str, replica_only: bool
    ) -> bool:
        await ownership.wait_for_stable_assignment()
        if name in ownership.list_group_pools():
            message = (
                f"a daemon in the group reads a topic for {name}: first remove it from --topic"
            )
            raise ApiError(409, message)
        has_changelog = False
        if not replica_only:
            # The keys go first, because only the changelog shows whether they are this pool's.
            if self._publisher_config and (
                journal_id := await read_journal_id(ownership.group, name)
            ):
                await delete_pool_keys(self._publisher_config, name, journal_id)
            has_changelog = await delete_changelog(ownership.group, name)
        path = get_journal_path(ownership.replica_directory, name)
        return await asyncio.to_thread(delete_pool_files, path) or has_changelog


def _admit_to_empty_pool(request: IngestRequest) -> AdmissionResult:
    builder = BatchBuilder(Ledger())
    return builder.admit_messages(request.messages, time.time(), request.arrival_times)
