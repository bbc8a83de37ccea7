"""Runs a pool's runtime in the test's own process, without its background loops."""

import time

from hnstream.messages.decoding import convert_message, decode_each
from hnstream.rating.options import PoolOptions
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.solver_throttle import SolverThrottle


def create_runtime(journal, clock, has_publisher=False, throttle=None, **pool_options):
    """Load the pool of `journal`. `pool_options` are fields of `PoolOptions`."""
    options, throttle = PoolOptions(**pool_options), throttle or SolverThrottle(clock)
    return PoolRuntime(journal, options, throttle, clock, has_publisher=has_publisher)


async def ingest_messages(runtime, messages, checkpoints=frozendict()):
    """Ingest the dicts in `messages` as one batch, and return the `AdmissionResult`."""
    decoded, arrival_times = decode_each(convert_message, messages), [time.time()] * len(messages)
    request = IngestRequest(decoded, arrival_times, str, checkpoints)
    return await runtime.pipeline.ingest_batch(request)
