"""Concurrent callers share a computation, and none gets a result from before its call."""

import asyncio
import itertools

from hnstream.api.coalescing import RequestCoalescer


def test_callers_during_a_computation_share_the_next_one():
    async def call_concurrently():
        coalescer, run_numbers = RequestCoalescer(), itertools.count(1)
        has_started, may_finish = asyncio.Event(), asyncio.Event()

        async def compute_result():
            run_number = next(run_numbers)
            has_started.set()
            await may_finish.wait()
            return run_number

        def start_call(key):
            return asyncio.create_task(coalescer.share_result(key, compute_result))

        first_call = start_call("a")
        await has_started.wait()
        cancelled_call, *later_calls = map(start_call, "aaab")
        has_started.clear()
        await has_started.wait()
        cancelled_call.cancel()
        may_finish.set()
        return await asyncio.gather(first_call, *later_calls)

    assert asyncio.run(call_concurrently()) == [1, 3, 3, 2]
