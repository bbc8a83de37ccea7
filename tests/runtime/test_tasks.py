import asyncio
import contextlib

from hnstream.runtime.tasks import cancel_tasks


def test_cancel_tasks_stops_a_task_that_suppresses_one_cancellation():
    async def suppress_first_cancellation():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(60)

    async def start_and_cancel_task():
        task = asyncio.create_task(suppress_first_cancellation())
        await asyncio.sleep(0)
        await cancel_tasks([task])
        return task.cancelled()

    assert asyncio.run(start_and_cancel_task())
