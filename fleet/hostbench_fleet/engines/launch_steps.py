"""A launch's two steps on a worker. Both are `Attempt`'s, and either may be another's repeat."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter
from temporalio import activity

from hostbench.errors import HostbenchError
from hostbench.times import utc_now
from hostbench_fleet.engines import outlines
from hostbench_fleet.engines.clearance import FromHome
from hostbench_fleet.engines.jobs import LaunchJob, Progress
from hostbench_fleet.engines.outbox import Sender
from hostbench_fleet.engines.site import POST_SECONDS, Site
from hostbench_fleet.engines.steps import beating
from hostbench_fleet.launching import outcome
from hostbench_fleet.launching.access import OverSsh
from hostbench_fleet.launching.attempt import Attempt, Shared, Trace
from hostbench_fleet.launching.outcome import Verdict
from hostbench_fleet.launching.plan import Order
from hostbench_fleet.launching.retries import patiently
from hostbench_fleet.launching.watcher import Watcher
from hostbench_fleet.store.rows import Launch
from hostbench_providers import clouds
from hostbench_providers.clouds.base import CloudError

_CUT_SHORT: dict[str | None, Verdict] = {
    "cancelled": ("cancelled", "Interrupted."),
    "lost": ("our_error", "Its workers were lost, or none finished it by --max-minutes."),
}
_KEPT = 256
_PROGRESS = TypeAdapter(Progress)
_log = logging.getLogger("hostbench")

T = TypeVar("T")


class LaunchSteps:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._once: dict[Hashable, asyncio.Future[Any]] = {}

    @activity.defn(name="launch")
    async def launch(self, job: LaunchJob) -> Progress:
        step = _Step(self._site, job, _earlier(job))
        return await beating(self._launch(step, job), step.beat, step.stop.set)

    @activity.defn(name="delete")
    async def delete(self, job: LaunchJob, progress: Progress) -> Progress:
        step = _Step(self._site, job, progress)
        return await beating(self._delete(step, job, progress), step.beat)

    async def _launch(self, step: "_Step", job: LaunchJob) -> Progress:
        """It ends without waiting for `serve`, as the instance is billed meanwhile."""
        async with step.sender:
            try:
                watcher = await self._watcher(job)
                attempt = step.begin(await self._prepared(job, watcher), watcher)
            except HostbenchError as error:
                step.refuse(error)
            else:
                await attempt.launch_and_check()
        return step.progress()

    async def _delete(self, step: "_Step", job: LaunchJob, progress: Progress) -> Progress:
        async with step.sender:
            if progress.cut_short:
                step.conclude(_CUT_SHORT[progress.cut_short])
            if not progress.trace.may_exist:
                step.record(billed_seconds=0.0, settled_at=utc_now())
            elif problem := await step.begin(job.order, await self._watcher(job)).clean_up():
                _log.error("%s", problem)
        await self._site.outbox.flush(POST_SECONDS)
        return step.progress()

    async def _watcher(self, job: LaunchJob) -> Watcher:
        """One for each account, so that its launches share their polls and rate limits."""
        account, home_id = job.order.account, job.brief.home_id

        async def make() -> Watcher:
            return Watcher(await asyncio.to_thread(clouds.connect, account), home_id)

        return await self._shared((account, home_id), make)

    async def _prepared(self, job: LaunchJob, watcher: Watcher) -> Order:
        """Again, as an adapter keeps what it looks up. The submitter has settled the image."""
        asked = replace(job.order.request, public_key=self._site.public_key)
        key = (job.intent.controller, id(watcher), repr(asked))
        request = await self._shared(key, lambda: patiently(lambda: watcher.cloud.prepare(asked)))
        return replace(job.order, request=request)

    async def _shared(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Made once for all who ask. What failed is made anew for the next."""
        future = self._once.pop(key, None)
        if future is None or (future.done() and future.exception()):
            future = asyncio.ensure_future(make())
        self._once = dict([*self._once.items(), (key, future)][-_KEPT:])
        made: T = await asyncio.shield(future)
        return made


def _earlier(job: LaunchJob) -> Progress | None:
    """A heartbeat may lag what its worker did, so every repeat is in doubt. It judges anew."""
    info = activity.info()
    if info.attempt == 1:
        return None
    trace = Trace(job.intent, may_exist=True)
    for beat in info.heartbeat_details:
        trace = _PROGRESS.validate_python(beat).trace
    undecided = replace(trace.launch, outcome="pending", detail=None, error=None, boot_seconds=None)
    return Progress(replace(trace, launch=undecided, may_exist=True))


class _Step:
    def __init__(self, site: Site, job: LaunchJob, earlier: Progress | None) -> None:
        self.sender, self.stop = Sender(site.outbox, job.intent.controller), asyncio.Event()
        self._site, self._job, self._is_first = site, job, earlier is None
        self._before = earlier or Progress(Trace(job.intent, may_exist=False))
        self._trace, self._events = self._before.trace, list(self._before.events)
        self._attempt: Attempt | None = None

    def begin(self, order: Order, watcher: Watcher) -> Attempt:
        access = OverSsh(self._job.ssh, self._site.ssh_config_file, self._site.key_file)
        shared = Shared(self._job.brief, utc_now, self.sender, access, self.stop, self._tell)
        shared = replace(shared, clearance=FromHome(self._job, self._site.outbox, self.beat))
        self._attempt = Attempt(self._job.intent, order, watcher, shared)
        if not self._is_first:
            self._attempt.take_over(self._trace)
        return self._attempt

    def refuse(self, error: HostbenchError) -> None:
        if isinstance(error, CloudError):
            self.conclude(outcome.of_refusal(error), error=error.kind)
        else:
            self.conclude(("our_error", f"On the worker: {error}"))

    def conclude(self, verdict: Verdict, **more: Any) -> None:
        self.record(outcome=verdict[0], detail=verdict[1], **more)
        self._tell(self._trace.launch, verdict[0])

    def record(self, **changes: Any) -> None:
        self._trace = replace(self._trace, launch=replace(self._trace.launch, **changes))
        self.sender.add(launches=[self._trace.launch])

    def beat(self) -> tuple[Progress]:
        trace = self._attempt.trace if self._attempt else self._trace
        outline = replace(trace, launch=outlines.of_launch(trace.launch))
        return (Progress(outline, tuple(self._events)),)

    def progress(self) -> Progress:
        made = map(outlines.of_report, self._attempt.reports if self._attempt else ())
        return replace(self.beat()[0], reports=(*self._before.reports, *made))

    def _tell(self, launch: Launch, event: str) -> None:
        self._events.append(event)
        _log.info("Launch %s, %s: %s", launch.id, launch.instance_id or launch.instance_type, event)
