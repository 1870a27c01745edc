"""The submitter's side of a sweep. The plan, the caps and the grants stay with it."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from temporalio.common import WorkflowIDConflictPolicy

from hostbench.errors import CouldNotTell, HostbenchError
from hostbench.ids import new_id
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench_fleet.engines import following, log_lines, outlines
from hostbench_fleet.engines.connection import CALL, Temporal, connect, explained
from hostbench_fleet.engines.jobs import Allocation, Checked, LoadJob, Subject, SweepJob
from hostbench_fleet.engines.queues import queue_of
from hostbench_fleet.engines.settings import TemporalConfig
from hostbench_fleet.engines.workflows import LoadWorkflow, PassiveWorkflow
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Host
from hostbench_fleet.sweeping import passive
from hostbench_fleet.sweeping.books import Books
from hostbench_fleet.sweeping.outcome import Outcome
from hostbench_fleet.sweeping.trial import longest_seconds
from hostbench_fleet.sweeping.workers import Tested
from hostbench_providers.schedulers.base import Node, SchedulerSettings
from hostbench_providers.transports.base import Busy, Obstructed

# It keeps a workflow's input far below Temporal's 2 MB, and our locks below 1,024 open files.
WORKFLOW_HOSTS = 200
_WORKFLOWS_AT_ONCE = 3
_POLL_SECONDS = 5
# A server gives its sweep 10 s to stop.
_STOP_SECONDS = 6

# None if Temporal gave no reply to its start, which may still take effect.
_Run = following.Handle[Checked] | None


class OnWorkers:
    """For one run. It connects when there is something to do."""

    def __init__(self, books: Books, settings: TemporalConfig) -> None:
        self._books, self._settings = books, settings
        self.start_within = timedelta(seconds=2 * settings.worker_timeout_seconds)
        self._connected: Temporal | None = None
        self._slots = asyncio.Semaphore(_WORKFLOWS_AT_ONCE)

    async def check(self, expected: Mapping[Host, Expected], outcome: Outcome) -> None:
        queues: dict[str, list[Host]] = defaultdict(list)
        for host in expected:
            queues[self._queue(host)].append(host)

        async def check_queue(queue: str, hosts: list[Host]) -> None:
            with outcome.noting():
                await following.hello(await self._temporal(), queue)
                starts = range(0, len(hosts), WORKFLOW_HOSTS)
                parts = (hosts[at : at + WORKFLOW_HOSTS] for at in starts)
                await asyncio.gather(*(check_part(queue, part) for part in parts))

        async def check_part(queue: str, hosts: list[Host]) -> None:
            async with self._slots:
                with outcome.noting(), contextlib.ExitStack() as claims:
                    ours = [each for each in hosts if self._is_ours(each, claims, outcome)]
                    if ours:
                        await self._check(queue, {each: expected[each] for each in ours}, outcome)

        await asyncio.gather(*(check_queue(queue, hosts) for queue, hosts in queues.items()))

    async def require_ready(self, host: Host) -> None:
        queue = self._queue(host)
        if not (await following.hello(await self._temporal(), queue)).can_post:
            raise CouldNotTell(
                f"A worker on the queue {queue} cannot post to `serve`, so it loads no host. "
                "Its log says why."
            )

    async def test(
        self,
        host: Host,
        suite: str,
        expected: Expected,
        job_on: tuple[Node, float] | None,
        start_by: datetime,
    ) -> Tested | None:
        allocation = job_on and Allocation(self._scheduler_of(host), *job_on)
        job = LoadJob(self._job(suite, {host: expected}), allocation, start_by)
        temporal = await self._temporal()
        # The host's earlier tests have the same id, so only the start's reply says which is ours.
        starting = asyncio.create_task(self._start(temporal, job, host))
        try:
            checked = await self._loaded(temporal, job, await asyncio.shield(starting))
        except asyncio.CancelledError:
            if (checked := await self._called_off(temporal, starting)) == Checked():
                return None
        if checked.cut_off:
            raise Obstructed("The worker, or Temporal, was lost during the test.")
        if not checked.reports:
            raise Busy("No worker began the test in time.")
        (report,), trouble = await self._filled_in(checked)
        return Tested(report, trouble)

    async def _start(self, temporal: Temporal, job: LoadJob, host: Host) -> _Run:
        """A test that a killed sweep left running is waited for, and not run beside."""
        with contextlib.suppress(HostbenchError), explained(self._settings):
            return await temporal.client.start_workflow(
                LoadWorkflow.run,
                job,
                id=f"hostbench-load-{host.id}",
                task_queue=self._queue(host),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=CALL,
            )
        return None

    async def _loaded(self, temporal: Temporal, job: LoadJob, run: _Run) -> Checked:
        if run:
            with contextlib.suppress(HostbenchError, TimeoutError):
                seconds = job.sweep.longest_seconds + 2 * self._settings.stall_seconds
                async with asyncio.timeout(seconds):
                    return await following.result_of(temporal, run, _POLL_SECONDS)
            await following.terminate(run)
        return Checked(cut_off=True)

    async def _called_off(self, temporal: Temporal, starting: Awaitable[_Run]) -> Checked:
        with contextlib.suppress(HostbenchError, TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                if run := await starting:
                    await following.cancel(run)
                    return await following.result_of(temporal, run, _POLL_SECONDS)
        return Checked(cut_off=True)

    def _is_ours(self, host: Host, claims: contextlib.ExitStack, outcome: Outcome) -> bool:
        with outcome.noting():
            self._books.transport(host)  # Raises if there is no way in.
            return claims.enter_context(self._books.claim(host))
        return False

    async def _check(self, queue: str, expected: dict[Host, Expected], outcome: Outcome) -> None:
        checked = await self._checked(queue, self._job(passive.SUITE, expected))
        reports, trouble = await self._filled_in(checked)
        hosts = {host.id: host for host in expected}
        for report in reports:
            passive.note(hosts[report.host_id], report, outcome)
        if trouble:
            outcome.complain(trouble)
        if len(reports) < len(hosts):
            outcome.complain(f"Workers on the queue {queue} left hosts unchecked. See their logs.")

    async def _checked(self, queue: str, job: SweepJob) -> Checked:
        temporal, name = await self._temporal(), f"hostbench-passive-{new_id(self._books.clock())}"
        with explained(self._settings):
            handle = await temporal.client.start_workflow(
                PassiveWorkflow.run, job, id=name, task_queue=queue, rpc_timeout=CALL
            )
            try:
                return await following.result_of(temporal, handle, _POLL_SECONDS)
            except BaseException:
                await following.terminate(handle)
                raise

    async def _filled_in(self, checked: Checked) -> tuple[Sequence[Report], str | None]:
        return await asyncio.to_thread(outlines.filled_in, self._books.home, checked.reports)

    def _job(self, suite: str, expected: Mapping[Host, Expected]) -> SweepJob:
        config = self._books.config
        listed = frozenset[str]().union(*(each.quarantined_ids for each in expected.values()))
        subjects = [
            Subject(host, _bare(each), listed - each.quarantined_ids)
            for host, each in expected.items()
        ]
        return SweepJob(
            sweep_id=self._books.sweep.id,
            suite=suite,
            subjects=subjects,
            policy=config.checks.policy,
            quarantined_ids=listed,
            ssh=config.ssh.model_copy(update={"config_file": None}),
            timeout_seconds=self._settings.worker_timeout_seconds,
            longest_seconds=longest_seconds(suite, config.checks.policy),
        )

    def _scheduler_of(self, host: Host) -> SchedulerSettings:
        name = str(host.scheduler)
        return self._books.config.schedulers[name].settings(name)

    def _queue(self, host: Host) -> str:
        return queue_of(host, self._books.config) or self._settings.queue

    async def _temporal(self) -> Temporal:
        self._connected = self._connected or await connect(self._books.home, self._settings)
        return self._connected


def _bare(expected: Expected) -> Expected:
    memory = log_lines.withheld(expected.memory)
    return replace(expected, policy=Policy(), quarantined_ids=frozenset(), memory=memory)
