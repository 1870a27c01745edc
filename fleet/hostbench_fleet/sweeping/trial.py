"""One test under load: gets the grant, runs the suite, stores the result, gives the host back."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from hostbench import suites
from hostbench.errors import HostbenchError
from hostbench.examination import request_for
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench_fleet.examine import Examiner
from hostbench_fleet.store.batch import Report
from hostbench_fleet.sweeping.books import Books
from hostbench_fleet.sweeping.holding import Holder
from hostbench_fleet.sweeping.outcome import Outcome, line_of, result_of
from hostbench_fleet.sweeping.planner import Step
from hostbench_fleet.sweeping.records import Reservation
from hostbench_fleet.sweeping.stopping import unless_stopped
from hostbench_fleet.sweeping.workers import Tested, Workers, is_this_machine
from hostbench_providers.schedulers.base import Node, Scheduler
from hostbench_providers.transports.base import OVERHEAD_SECONDS, Busy, Obstructed, Transport

START_SECONDS = 600
_CLAIM_POLL_SECONDS = 0.5


def longest_seconds(suite: str, policy: Policy) -> float:
    request = request_for(suites.checks_of(suite, policy), Expected(policy=policy))
    return request.longest_seconds + OVERHEAD_SECONDS


@dataclass(frozen=True)
class Bench:
    """What the trials of one run share."""

    books: Books
    schedulers: Mapping[str, Scheduler]
    holder: Holder
    outcome: Outcome
    stop: asyncio.Event
    workers: Workers | None = None


class Trial:
    def __init__(self, bench: Bench, step: Step, node: Node | None, held: Reservation | None):
        self._bench, self._books, self._step, self._node = bench, bench.books, step, node
        self._host, self._held = step.need.subject.host, held
        policy = bench.books.config.checks.policy
        self._examiner = Examiner(step.need.suite, policy, bench.books.clock, exclusive=True)
        self._seconds = longest_seconds(step.need.suite, policy)
        is_here = step.grant != "allocation" and is_this_machine(self._host)
        self._workers = None if is_here else bench.workers
        self._posted: Tested | None = None
        # Until then, a load may begin.
        self._start_by = bench.books.clock()

    async def run(self) -> bool:
        """Whether the run may go on, which it may not once results cannot be stored."""
        while not self._bench.stop.is_set():
            with self._books.claim(self._host) as is_ours:
                if is_ours:
                    return await self._run()
            await asyncio.sleep(_CLAIM_POLL_SECONDS)
        return True

    async def _run(self) -> bool:
        if refusal := await self._unready():
            # Any hold stays: the failure that it is for may be waiting on a worker's disk.
            return not await self._keep(refusal)
        if (report := await self._report()) is None:
            await self._bench.holder.end([(self._held, "stopped")] if self._held else [])
            return True
        trouble = await self._keep(report)
        # Until a failure is stored, nobody can say whether its host is quarantined.
        if not (trouble and report.failures):
            await self._give_back(report)
        return not trouble

    async def _unready(self) -> Report | None:
        """Asked before any host is taken out of service."""
        try:
            if self._workers:
                await unless_stopped(self._workers.require_ready(self._host), self._bench.stop)
        except HostbenchError as error:
            self._bench.outcome.complain(str(error))
            return self._examiner.deferred(self._host.id, str(error))
        return None

    async def _keep(self, report: Report) -> str | None:
        outcome, posted = self._bench.outcome, self._posted
        trouble = posted.trouble if posted else await asyncio.to_thread(self._books.save, report)
        outcome.active.append(result := result_of(self._host, report))
        outcome.tell(line_of(result))
        if trouble:
            outcome.complain(trouble)
        return trouble

    async def _report(self) -> Report | None:
        try:
            expected = await asyncio.to_thread(
                self._books.expected, self._host, self._examiner.suite
            )
            transport = await self._granted()
            if self._workers:
                await self._hold_ahead(self._workers.start_within)
            need = self._step.need
            self._bench.outcome.tell(f"{self._host.name}: starting {need.suite} ({need.detail}).")
            return await unless_stopped(self._examine(transport, expected), self._bench.stop)
        except HostbenchError as error:
            if not isinstance(error, Busy):
                self._bench.outcome.complain(str(error))
            return self._examiner.deferred(self._host.id, str(error))

    async def _hold_ahead(self, start_within: timedelta) -> None:
        """A worker's load outlives this process, so the record tells the next sweep of it first."""
        self._start_by = self._books.clock() + start_within
        if self._held and self._step.grant != "allocation":
            await self._keep_for_load(self._held, self._start_by)

    async def _keep_for_load(self, held: Reservation, started_by: datetime) -> None:
        until = started_by + timedelta(seconds=self._seconds)
        await self._bench.holder.keep([replace(held, loaded_until=until)])

    async def _examine(self, transport: Transport, expected: Expected) -> Report | None:
        if not self._workers:
            return await self._examiner.examine(self._host.id, transport, expected)
        node = self._node if self._step.grant == "allocation" else None
        job_on = (node, self._wait_seconds) if node else None
        try:
            self._posted = await self._workers.test(
                self._host, self._examiner.suite, expected, job_on, self._start_by
            )
        except Obstructed as error:
            return self._examiner.not_reached(self._host.id, error)
        return self._posted.report if self._posted else None

    @property
    def _wait_seconds(self) -> float:
        return min(START_SECONDS, self._seconds / 2)

    async def _granted(self) -> Transport:
        if self._step.grant == "allocation":
            assert self._node
            return self._scheduler.allocation(self._node, self._seconds, self._wait_seconds)
        transport = self._books.transport(self._host)
        if self._step.grant == "drain":
            await self._drain()
        elif self._step.grant == "lease":
            await self._lease()
        return transport

    @property
    def _scheduler(self) -> Scheduler:
        return self._bench.schedulers[str(self._host.scheduler)]

    async def _record(self) -> Reservation:
        time = timedelta(seconds=self._seconds + START_SECONDS)
        (self._held,) = await self._bench.holder.record([self._host], time)
        return self._held

    async def _drain(self) -> None:
        """A job may have landed since the plan was made, or just before the hold."""
        if not self._held:
            await self._bench.holder.place(await self._record())
        node = next((n for n in await self._scheduler.nodes() if n.name == self._host.node), None)
        if node is None or "reservation" not in node.holds or node.withdrawn is not None:
            raise Busy("The node is not drained for us.")
        if node.workloads:
            raise Busy(f"The node is still draining: it runs {node.workloads[0]}.")

    async def _lease(self) -> None:
        held = await self._record()
        if not await asyncio.to_thread(self._books.acquire_lease, self._host, held):
            self._held = None
            await self._bench.holder.keep([self._bench.holder.ended(held, "done")])
            raise Busy("The lease's acquire command says that the host is busy.")

    async def _give_back(self, report: Report) -> None:
        holder = self._bench.holder
        if self._held and _was_cut_off(report) and self._step.grant != "allocation":
            await self._keep_for_load(self._held, max(report.checked_at, self._start_by))
        elif self._held:
            await holder.end([(self._held, "done")])
        elif report.failures and self._books.applies_quarantine(self._host.scheduler):
            await asyncio.to_thread(self._books.hold_quarantined, self._step.need.subject.node_key)


def _was_cut_off(report: Report) -> bool:
    """A load runs on, whether it was the host that went silent or something on the way."""
    codes = (each.code for result in report.results for each in result.findings)
    return not report.was_reached and "unreachable" in codes
