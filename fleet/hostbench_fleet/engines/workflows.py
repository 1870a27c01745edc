"""The workflows. They only order the steps, and name each so as to import none."""

import asyncio
import contextlib
import math
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from hostbench_fleet.engines.jobs import (
    BATCH_HOSTS,
    Checked,
    Hello,
    LaunchJob,
    LoadJob,
    Progress,
    SweepJob,
)
from hostbench_fleet.launching.attempt import Trace

# For saving a failed boot's console, which may outlast --max-minutes.
_PAST_EXPIRY = timedelta(seconds=60)
# Longer than a deletion gives the cloud.
_DELETING = timedelta(minutes=30)
_LONGEST_SWEEP = timedelta(days=365)

T = TypeVar("T")


@workflow.defn(name="hostbench.hello")
class HelloWorkflow:
    @workflow.run
    async def run(self, seconds: float) -> Hello:
        return await _step("hello", Hello, [seconds], seconds, timedelta(seconds=seconds), tries=1)


@workflow.defn(name="hostbench.launch")
class LaunchWorkflow:
    """The deletion is a step of its own, so that no repeat of the request can come after it."""

    @workflow.run
    async def run(self, job: LaunchJob) -> Progress:
        progress = await self._launch_and_check(job)
        bare = replace(job, brief=replace(job.brief, quarantined_ids=frozenset()))
        deleting = _step("delete", Progress, [bare, progress], job.timeout_seconds, _DELETING, 5)
        while not deleting.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(deleting)
        return deleting.result()

    async def _launch_and_check(self, job: LaunchJob) -> Progress:
        # The mark keeps a workflow that an earlier release began on its own path.
        if _is_cancelled() and workflow.patched("cancelled-before-launch"):
            return Progress(Trace(job.intent, may_exist=False), cut_short="cancelled")
        left = max(job.intent.expires_at - workflow.now(), timedelta()) + _PAST_EXPIRY
        try:
            return await _step("launch", Progress, [job], job.timeout_seconds, left, tries=3)
        except (asyncio.CancelledError, exceptions.ActivityError) as error:
            was_cancelled = exceptions.is_cancelled_exception(error)
            trace = Trace(job.intent, may_exist=True)
            return Progress(trace, cut_short="cancelled" if was_cancelled else "lost")


@workflow.defn(name="hostbench.passive_sweep")
class PassiveWorkflow:
    @workflow.run
    async def run(self, job: SweepJob) -> Checked:
        starts = range(0, len(job.subjects), BATCH_HOSTS)
        batches = [replace(job, subjects=job.subjects[at : at + BATCH_HOSTS]) for at in starts]
        # One worker may get them all, and every host may hang.
        longest = timedelta(seconds=job.longest_seconds * max(len(job.subjects), BATCH_HOSTS))
        steps = (_step("check", Checked, [b], job.timeout_seconds, longest, 3) for b in batches)
        done = await asyncio.gather(*steps, return_exceptions=True)
        return Checked([r for each in done if isinstance(each, Checked) for r in each.reports])


@workflow.defn(name="hostbench.load_test")
class LoadWorkflow:
    """A load starts while its grant is fresh or never, and is never repeated."""

    @workflow.run
    async def run(self, job: LoadJob) -> Checked:
        timeout = timedelta(seconds=job.sweep.timeout_seconds)
        start_by = job.start_by or workflow.info().workflow_start_time + 2 * timeout
        if (start_in := start_by - workflow.now()) <= timedelta() or _is_cancelled():
            return Checked()
        longest = timedelta(seconds=math.ceil(job.sweep.longest_seconds)) + 4 * timeout
        try:
            return await _step(
                "load", Checked, [job], timeout.total_seconds(), longest, 1, start_in
            )
        except exceptions.ActivityError as error:
            # With one try, a step that has no such event was never given to a worker.
            return Checked(cut_off=bool(error.started_event_id))


@workflow.defn(name="hostbench.weekly_sweep")
class WeeklyWorkflow:
    @workflow.run
    async def run(self, timeout_seconds: float) -> None:
        await _step("sweep", type(None), [], timeout_seconds, _LONGEST_SWEEP, tries=1)


def _is_cancelled() -> bool:
    return workflow.cancellation_reason() is not None


def _step(
    name: str,
    result: type[T],
    arguments: list[Any],
    timeout_seconds: float,
    longest: timedelta,
    tries: int,
    start_in: timedelta | None = None,
) -> workflow.ActivityHandle[T]:
    return workflow.start_activity(
        name,
        args=arguments,
        result_type=result,
        schedule_to_close_timeout=longest,
        schedule_to_start_timeout=start_in,
        heartbeat_timeout=timedelta(seconds=timeout_seconds),
        retry_policy=RetryPolicy(maximum_attempts=tries),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )
