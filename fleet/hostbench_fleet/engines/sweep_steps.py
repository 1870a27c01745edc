"""A sweep's steps on a worker: a batch of passive checks, and one test under load."""

import asyncio
import logging
from dataclasses import dataclass, replace

from temporalio import activity

from hostbench.errors import CouldNotTell, HostbenchError
from hostbench.times import utc_now
from hostbench_fleet import checking
from hostbench_fleet.engines import outlines
from hostbench_fleet.engines.jobs import Checked, LoadJob, Subject, SweepJob
from hostbench_fleet.engines.outbox import Sender
from hostbench_fleet.engines.site import POST_SECONDS, Site
from hostbench_fleet.engines.steps import beating
from hostbench_fleet.examine import Examiner
from hostbench_fleet.store.batch import Report
from hostbench_fleet.sweeping.stopping import unless_stopped
from hostbench_providers import schedulers
from hostbench_providers.transports.base import Busy, Completed, Misconfigured, Transport

_LINGER_SECONDS = 1
_WHERE = {"kubeconfig", "context", "slurm_conf"}
_log = logging.getLogger("hostbench")


class SweepSteps:
    def __init__(self, site: Site) -> None:
        self._site, self._slots = site, asyncio.Semaphore(checking.CONCURRENT_HOSTS)

    @activity.defn(name="check")
    async def check(self, job: SweepJob) -> Checked:
        return await beating(self._check(job))

    @activity.defn(name="load")
    async def load(self, job: LoadJob) -> Checked:
        stop = asyncio.Event()
        return await beating(self._load(job, stop), on_cancel=stop.set)

    async def _check(self, job: SweepJob) -> Checked:
        if await asyncio.to_thread(self._site.outbox.is_full):
            raise CouldNotTell("The outbox is full, so no host is checked until it is posted.")
        examiner = Examiner(job.suite, job.policy, utc_now)

        async def check_one(subject: Subject) -> Report:
            async with self._slots:
                report = await _examine(examiner, job, subject, self._way_in(job, subject))
            sender.add(reports=[report])
            return outlines.of_report(report)

        async with Sender(self._site.outbox, job.sweep_id, _LINGER_SECONDS) as sender:
            reports = await asyncio.gather(*map(check_one, job.subjects))
        await self._site.outbox.flush(POST_SECONDS)
        return Checked(reports)

    async def _load(self, job: LoadJob, stop: asyncio.Event) -> Checked:
        (subject,) = job.sweep.subjects
        examiner = Examiner(job.sweep.suite, job.sweep.policy, utc_now, exclusive=True)
        transport = await asyncio.to_thread(self._granted, job, subject)
        if job.start_by and utc_now() > job.start_by:
            _log.warning("%s: too late to start, by this machine's clock.", subject.host.name)
            return Checked()
        _log.info("%s: starting %s.", subject.host.name, examiner.suite)
        report = await unless_stopped(_examine(examiner, job.sweep, subject, transport), stop)
        if report is None:
            return Checked()
        async with Sender(self._site.outbox, job.sweep.sweep_id) as sender:
            sender.add(reports=[report])
        await self._site.outbox.flush(POST_SECONDS)
        return Checked([outlines.of_report(report)])

    def _way_in(self, job: SweepJob, subject: Subject) -> Transport:
        try:
            config = self._site.config_with(job.ssh)
            return checking.transport_to(self._site.home, config, subject.host)
        except HostbenchError as error:
            return _NoWay(Misconfigured(f"On the worker: {error}"))

    def _granted(self, job: LoadJob, subject: Subject) -> Transport:
        """The worker's own table for the scheduler, if it has one, says where its keys are."""
        if not (asked := job.allocation):
            return self._way_in(job.sweep, subject)
        name = str(subject.host.scheduler)
        own = self._site.config.schedulers.get(name)
        paths = own.model_dump(include=_WHERE, exclude_none=True) if own else {}
        try:
            scheduler = schedulers.connect(replace(asked.scheduler, **paths))
        except HostbenchError as error:
            return _NoWay(Busy(f"On the worker: {error}"))
        return scheduler.allocation(asked.node, job.sweep.longest_seconds, asked.wait_seconds)


async def _examine(examiner: Examiner, job: SweepJob, subject: Subject, way: Transport) -> Report:
    others = job.quarantined_ids - subject.own_ids
    expected = replace(subject.expected, policy=job.policy, quarantined_ids=others)
    try:
        return await examiner.examine(subject.host.id, way, expected)
    except HostbenchError as error:
        return examiner.deferred(subject.host.id, str(error))


@dataclass(frozen=True)
class _NoWay:
    """So that the reason reaches the home as the host's report."""

    error: Exception

    async def run_python(self, program: bytes) -> Completed:
        raise self.error
