"""Free the memory of closed pools."""

import asyncio
import ctypes
import gc
import weakref

_COLLECTION_DELAY_SECONDS = 1.0


def schedule_collection(runtime_reference: weakref.ref[object]) -> None:
    """A closed pool has reference cycles, and the daemon's thresholds would seldom collect them.

    The delay lets its last requests end, and lets one collection free several pools.
    """
    loop = asyncio.get_running_loop()

    def collect_garbage() -> None:
        if runtime_reference():
            gc.collect()
            loop.run_in_executor(None, _trim_heap)

    loop.call_later(_COLLECTION_DELAY_SECONDS, collect_garbage)


def _trim_heap() -> None:
    """Return free pages to the operating system, which glibc does only at the end of a heap."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
