"""Run a daemon: its pools behind the HTTP server, until a signal or a fatal error."""

import asyncio
import logging
import signal
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from hnstream.api.app import create_app
from hnstream.api.http_server import serve_app
from hnstream.daemon.config import DaemonConfig
from hnstream.daemon.supervisor import PoolSupervisor
from hnstream.kernel_cache import add_fallback_directory
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.data_directory import lock_data_directory

# A thread that returns from SQLite or a kernel waits this long for the busy event loop's GIL.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005

log = logging.getLogger(__name__)


async def run_daemon(config: DaemonConfig) -> None:
    """Raises FatalError."""
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    async with start_daemon(config) as (supervisor, _):
        await run_until_signal(supervisor.watch_for_failure())
    log.info("stopped")


@asynccontextmanager
async def start_daemon(config: DaemonConfig) -> AsyncIterator[tuple[PoolSupervisor, str]]:
    """Yield the supervisor and the server's URL. Probes are answered while the pools load."""
    supervisor, api = PoolSupervisor(config), config.api
    app = create_app(supervisor, api)
    add_fallback_directory(config.data_directory / "kernels")
    with lock_data_directory(config.data_directory):
        async with supervisor.run_pools(), serve_app(app, api.host, api.port) as url:
            log.info("listening on %s", url)
            yield supervisor, url


async def run_until_signal(*awaitables: Awaitable[object]) -> None:
    """Wait for SIGINT, SIGTERM or the first of `awaitables`, and raise its exception if any."""
    has_signal = asyncio.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(signal_number, has_signal.set)
    tasks = list(map(asyncio.ensure_future, [has_signal.wait(), *awaitables]))
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await cancel_tasks(pending)
    for task in done:
        task.result()
