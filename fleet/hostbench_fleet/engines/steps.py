"""What every step on a worker has in common."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from hostbench.text import excerpt
from hostbench_fleet.engines.connection import CALL, Temporal
from hostbench_fleet.serving.schedules import cause_of

# Also how soon a step hears that it is cancelled.
_BEAT = timedelta(seconds=1)
# They mostly wait, and one that waited for a slot would be taken for untended.
STEPS_AT_ONCE = 1000
_log = logging.getLogger("hostbench")

T = TypeVar("T")


def worker_of(
    temporal: Temporal, queue: str, workflows: list[type], steps: Sequence[Callable[..., Any]]
) -> Worker:
    return Worker(
        temporal.client,
        task_queue=queue,
        workflows=workflows,
        activities=steps,
        workflow_runner=UnsandboxedWorkflowRunner(),
        # A cached workflow waits for its own worker, even a dead one. These are quick to replay.
        max_cached_workflows=0,
        max_concurrent_activities=STEPS_AT_ONCE,
        max_heartbeat_throttle_interval=_BEAT,
    )


async def until_heard(progress: Callable[[], tuple[object, ...]]) -> None:
    """Until Temporal has stored the progress, which a plain heartbeat does not wait for.

    If the step is cancelled or has gone to another, that is never, and `beating` ends it.
    """
    handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
    while True:
        activity.heartbeat(*progress())  # In place of an older one that is still to be sent.
        with contextlib.suppress(RPCError, AsyncActivityCancelledError):
            return await handle.heartbeat(*progress(), rpc_timeout=CALL)
        await asyncio.sleep(_BEAT.total_seconds())


async def beating(
    work: Coroutine[Any, Any, T],
    progress: Callable[[], tuple[object, ...]] = tuple,
    on_cancel: Callable[[], None] | None = None,
) -> T:
    """Tells Temporal that the work goes on.

    If its workflow is cancelled, `on_cancel` lets it come to an end of its own. If the worker is
    stopping, or the step has gone to another, it is dropped where it stands.
    """
    task = asyncio.create_task(work)
    while not task.done():
        try:
            activity.heartbeat(*progress())
            await asyncio.wait([task], timeout=_BEAT.total_seconds() / 2)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if on_cancel and why and why.cancel_requested:
                on_cancel()
            else:
                task.cancel()
    try:
        return task.result()
    except Exception as error:
        _log.error("%s: %s", activity.info().workflow_id, excerpt(cause_of(error), 1000))
        raise
