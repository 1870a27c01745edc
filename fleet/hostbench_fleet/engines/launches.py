"""The submitter's side of a launch: one workflow for each stored intent."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from temporalio.client import WorkflowExecutionDescription
from temporalio.common import WorkflowIDReusePolicy

from hostbench.errors import CouldNotTell, HostbenchError
from hostbench.ids import new_id
from hostbench.times import rfc3339, utc_now
from hostbench_fleet.config import SshConfig
from hostbench_fleet.engines import following, outlines, results
from hostbench_fleet.engines.connection import CALL, Temporal, explained
from hostbench_fleet.engines.jobs import LaunchJob, Progress
from hostbench_fleet.engines.tending import workflow_id
from hostbench_fleet.engines.workflows import LaunchWorkflow
from hostbench_fleet.home import Home
from hostbench_fleet.launching import reaper
from hostbench_fleet.launching.attempt import Result, Trace, first_of
from hostbench_fleet.launching.plan import Order
from hostbench_fleet.launching.run import Work
from hostbench_fleet.serving.schedules import cause_of
from hostbench_fleet.store import database
from hostbench_fleet.store.batch import Batch
from hostbench_fleet.store.rows import Event, Launch, Phase

_LOOKS_A_SECOND = 20
_INTERRUPTED = "Interrupted."


class _Silent(CouldNotTell):
    """Temporal gives no answer, so there is no use in asking it to end the workflow."""


class OnWorkers:
    def __init__(self, temporal: Temporal, ssh: SshConfig) -> None:
        self._temporal, self._ssh = temporal, ssh.model_copy(update={"config_file": None})
        self.machine = temporal.settings.url

    async def require_workers(self, orders: Iterable[Order]) -> None:
        for queue in {self._queue(order) for order in orders}:
            await following.hello(self._temporal, queue)

    async def run(self, work: Work) -> tuple[list[Result], str | None]:
        timeout = self._temporal.settings.worker_timeout_seconds
        jobs = [LaunchJob(*each, work.brief, self._ssh, timeout) for each in work.launches]
        followed = [_Followed(self._temporal, work, job) for job in jobs]
        calling_off = asyncio.create_task(_call_off_once_stopped(work, followed))
        ends = await asyncio.gather(*(e.to_its_end(self._queue(e.job.order)) for e in followed))
        calling_off.cancel()
        found, trouble = await asyncio.to_thread(_conclude, work.home, jobs, ends)
        said = dict.fromkeys([*(each.silence for each in followed), trouble])
        return found, " ".join(filter(None, said)) or None

    def _queue(self, order: Order) -> str:
        return order.queue or self._temporal.settings.queue


class _Followed:
    def __init__(self, temporal: Temporal, work: Work, job: LaunchJob) -> None:
        self.job, self.launch, intent = job, job.intent, job.intent
        self._temporal, self._outside = temporal, work.outside
        self._client, self._settings = temporal.client, temporal.settings
        self._handle = self._client.get_workflow_handle_for(LaunchWorkflow.run, workflow_id(intent))
        self._poll_seconds = max(len(work.launches) / _LOOKS_A_SECOND, 1)
        self._told: set[str] = set()
        self.silence: str | None = None
        self._time = asyncio.get_running_loop().time
        self._heard_at = self._time()

    async def to_its_end(self, queue: str) -> Progress:
        """One that is not settled is left to the caller to delete."""
        if self._outside.stop.is_set():
            never = replace(self._given_up(_INTERRUPTED), billed_seconds=0.0, settled_at=utc_now())
            return Progress(Trace(never, may_exist=False))
        try:
            await self._start(queue)
            ending = following.result_of(
                self._temporal, self._handle, self._poll_seconds, self._see
            )
            self._tell(progress := await first_of(ending, self._until_beyond_hope()))
        except Exception as error:
            if isinstance(error, _Silent):
                self.silence = f"{error} So the deleting was done from here."
            else:
                await following.terminate(self._handle)
            return Progress(Trace(self._given_up(cause_of(error)), may_exist=True))
        return progress

    async def _start(self, queue: str) -> None:
        with explained(self._settings):
            await self._client.start_workflow(
                LaunchWorkflow.run,
                self.job,
                id=self._handle.id,
                task_queue=queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                rpc_timeout=3 * CALL,
            )

    async def _until_beyond_hope(self) -> Progress:
        """Once it should be deleted, a Temporal that is silent is not waited for."""
        with contextlib.suppress(TimeoutError):
            left = max(self.launch.expires_at - utc_now(), timedelta())
            await asyncio.wait_for(self._outside.stop.wait(), left.total_seconds())
        was_cancelled = False
        while self._time() - self._heard_at < self._poll_seconds + self._settings.stall_seconds / 2:
            if self._outside.stop.is_set() and not was_cancelled:
                was_cancelled = await following.cancel(self._handle)
                if not was_cancelled:
                    break
            await asyncio.sleep(1)
        raise _Silent(f"Temporal at {self._settings.address} stopped answering.")

    async def _see(self, described: WorkflowExecutionDescription) -> None:
        self._heard_at = self._time()
        for step in described.raw_description.pending_activities:
            beats = step.heartbeat_details
            for progress in await self._client.data_converter.decode_wrapper(beats, [Progress]):
                self._tell(progress)

    def _tell(self, progress: Progress) -> None:
        self.launch = progress.trace.launch
        for event in (each for each in progress.events if each not in self._told):
            self._told.add(event)
            # A closed terminal must not keep an instance alive.
            with contextlib.suppress(Exception, SystemExit):
                self._outside.tell(self.launch, event)

    def _given_up(self, why: str) -> Launch:
        if self._outside.stop.is_set():
            return replace(self.launch, outcome="cancelled", detail=_INTERRUPTED)
        return replace(self.launch, outcome="our_error", detail=why)


async def _call_off_once_stopped(work: Work, followed: Sequence[_Followed]) -> None:
    """At once, as Temporal may be down and come back before it is told."""
    await work.outside.stop.wait()
    unmade = [each.launch for each in followed if not each.launch.instance_id]
    with contextlib.suppress(HostbenchError):  # It is stored again at the end.
        await asyncio.to_thread(results.call_off, work.home, unmade, _INTERRUPTED, utc_now())


def _conclude(
    home: Home, jobs: Sequence[LaunchJob], ends: Sequence[Progress]
) -> tuple[list[Result], str | None]:
    """The verdicts are stored from here too, in case `serve` is down."""
    told, trouble = [each.trace.launch for each in ends], None
    try:
        results.take_in(home, [Batch(new_id(utc_now()), launches=told)], utc_now())
    except HostbenchError as error:
        trouble = str(error)
    left = {each.id for each in told if not each.settled_at}
    problems = reaper.reap(home, also=left).problems if left else []
    reports, missing = outlines.filled_in(home, [r for each in ends for r in each.reports])
    launches, phases, said = _stored(home, told)
    if any(each.detail == outlines.WITHHELD for each in launches):
        missing = missing or outlines.NOT_POSTED
    return [
        Result(
            launch,
            tuple(each for each in phases if each.launch_id == launch.id),
            tuple(each for each in reports if each.host_id == launch.id),
            None if launch.settled_at else _not_deleted(launch, job, problems),
            next((each.reason for each in said if each.host_id == launch.id), None),
        )
        for launch, job in zip(launches, jobs, strict=True)
    ], trouble or missing


def _stored(home: Home, told: list[Launch]) -> tuple[list[Launch], list[Phase], list[Event]]:
    ids = [each.id for each in told]
    with contextlib.suppress(CouldNotTell), database.reading_even_if_held(home) as db:
        stored = {each.id: each for each in db.among(Launch, "id", ids)}
        phases = sorted(db.among(Phase, "launch_id", ids), key=lambda p: p.first_hit_seconds)
        said = db.among(Event, "host_id", ids, "kind = 'reported'")
        return [results.merged(stored.get(each.id, each), each) for each in told], phases, said
    return told, [], []


def _not_deleted(launch: Launch, job: LaunchJob, problems: Sequence[str]) -> str:
    what = launch.instance_id or f"An instance of launch {launch.id}"
    own = [each for each in problems if what in each or launch.id in each]
    said = own[:1] or [f"{what} MAY STILL BE RUNNING.", *problems[:1]]
    if not (launch.instance_id or problems):
        said.append(
            "None shows yet. No worker will request one while it can reach `serve`, nor after "
            f"{rfc3339(job.unasked_until)}."
        )
    return " ".join(said)
