"""Waits for a workflow, for as long as anybody is working on it."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from datetime import UTC, timedelta
from typing import Any, TypeVar

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
)
from temporalio.service import RPCError, RPCStatusCode

from hostbench.errors import CouldNotTell
from hostbench.ids import new_id
from hostbench.times import utc_now
from hostbench_fleet.engines.connection import CALL, Temporal, explained
from hostbench_fleet.engines.jobs import Hello
from hostbench_fleet.engines.workflows import HelloWorkflow

T = TypeVar("T")
Handle = WorkflowHandle[Any, T]
Watch = Callable[[WorkflowExecutionDescription], Awaitable[None]]


class Untended(CouldNotTell):
    """The workflow has ended with no result, or will give none."""


async def hello(temporal: Temporal, queue: str) -> Hello:
    """From a worker that is alive now. Temporal's own list of them lags by minutes."""
    seconds = temporal.settings.worker_timeout_seconds
    try:
        with explained(temporal.settings):
            async with asyncio.timeout(seconds + CALL.total_seconds()):
                return await temporal.client.execute_workflow(
                    HelloWorkflow.run,
                    seconds,
                    id=f"hostbench-hello-{new_id(utc_now())}",
                    task_queue=queue,
                    execution_timeout=timedelta(seconds=seconds),
                    rpc_timeout=timedelta(seconds=seconds) + CALL,
                )
    except WorkflowFailureError as error:
        raise CouldNotTell(
            f"No worker answered on the queue {queue} in {seconds:g} s. Start "
            f"`hostbench worker --queue {queue}`."
        ) from error


async def result_of(
    temporal: Temporal, handle: Handle[T], poll_seconds: float, watch: Watch | None = None
) -> T:
    ending, patience = asyncio.create_task(_result(handle)), temporal.settings.stall_seconds
    time, silent_at = asyncio.get_running_loop().time, -math.inf
    try:
        while not (await asyncio.wait([ending], timeout=poll_seconds))[0]:
            try:
                described = await handle.describe(rpc_timeout=CALL)
            except RPCError:
                silent_at = time()
                continue
            # While Temporal was down, no worker could take a step.
            if is_stalled(described, patience) and time() - silent_at > patience:
                raise Untended(f"No worker is left on the queue {described.task_queue}.")
            if watch:
                await watch(described)
        return ending.result()
    finally:
        ending.cancel()
        ending.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def _result(handle: Handle[T]) -> T:
    """A workflow outlives a restart of Temporal."""
    while True:
        try:
            return await handle.result()
        except WorkflowFailureError as error:
            raise Untended(f"The workflow {handle.id} failed, or was ended.") from error
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise Untended(f"Temporal does not know the workflow {handle.id}.") from error
            await asyncio.sleep(1)


def is_running(described: WorkflowExecutionDescription) -> bool:
    return described.status == WorkflowExecutionStatus.RUNNING


def is_stalled(described: WorkflowExecutionDescription, seconds: float) -> bool:
    """Its next step has waited that long for a worker."""
    raw = described.raw_description
    since = [
        max(each.scheduled_time, each.last_attempt_complete_time, key=lambda at: at.seconds)
        for each in raw.pending_activities
        if each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    ]
    task = raw.pending_workflow_task
    if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
        since.append(task.scheduled_time)
    waits = (utc_now() - each.ToDatetime(UTC) for each in since if each.seconds)
    return any(wait.total_seconds() > seconds for wait in waits)


async def cancel(handle: Handle[T]) -> bool:
    """Whether Temporal could be told."""
    try:
        await handle.cancel(rpc_timeout=CALL)
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    return True


async def terminate(handle: Handle[T]) -> None:
    """So that a worker that comes back does not take it up. If Temporal can be told."""
    with contextlib.suppress(RPCError):
        await handle.terminate(reason="hostbench gave it up.", rpc_timeout=CALL)
