"""The limit on open file descriptors. Many systems default to 1,024, which 256 pools can exceed."""

import asyncio
import os
import resource
import time

from hnstream.errors import FatalError

_MAX_SOFT_LIMIT = 65_536
# These serve HTTP connections, and the open pools' snapshots, exports and reconnections.
_RESERVED_COUNT = 64
_POLL_SECONDS = 0.2


def raise_descriptor_limit() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = hard_limit == resource.RLIM_INFINITY
    target = _MAX_SOFT_LIMIT if is_unlimited else min(hard_limit, _MAX_SOFT_LIMIT)
    if 0 <= soft_limit < target:
        resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))


async def wait_for_free_descriptors(deadline: float) -> None:
    """Wait for active pools to release some. Raises FatalError at the monotonic time `deadline`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    while 0 <= limit < _count_open_descriptors() + _RESERVED_COUNT:
        if time.monotonic() > deadline:
            raise FatalError(
                f"the daemon has used nearly all of its {limit:,} file descriptors; raise the hard "
                "limit (`ulimit -n`, or LimitNOFILE in systemd)"
            )
        await asyncio.sleep(_POLL_SECONDS)


def _count_open_descriptors() -> int:
    return len(os.listdir("/dev/fd"))  # noqa: PTH208
