"""One instance, from its request to its confirmed deletion."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Protocol, TypeVar

from hostbench.ids import new_id
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench.records import CheckResult, Status, combine
from hostbench.text import excerpt
from hostbench_fleet.examine import Examiner
from hostbench_fleet.launching import aftermath, outcome, teardown
from hostbench_fleet.launching.access import Access, SerialConsole
from hostbench_fleet.launching.boot import Boot, BootEnded
from hostbench_fleet.launching.outcome import Verdict
from hostbench_fleet.launching.plan import Order
from hostbench_fleet.launching.retries import patiently
from hostbench_fleet.launching.watcher import Watcher, tags_of
from hostbench_fleet.ledger import Clock, Recorder
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Console, Event, Host, Launch, Phase
from hostbench_providers.clouds.base import (
    CloudError,
    FaultReport,
    Handle,
    Instance,
    NoAnswer,
    State,
)
from hostbench_providers.transports.base import Transport

_DESCRIBE_SECONDS = 30
_OVERSLEPT = timedelta(seconds=30)
_TOO_LATE = "--max-minutes ran out before it could be launched."

T = TypeVar("T")


@dataclass(frozen=True)
class Brief:
    """What the plan and the store tell every attempt of one run."""

    home_id: str
    policy: Policy
    # The suites after `boot`.
    afterwards: str
    quarantined_ids: frozenset[str]
    proven_settings: frozenset[str]


class Clearance(Protocol):
    """For an attempt that may be called off, or taken over, without hearing of it."""

    async def objection(self) -> str | None:
        """Why no instance may be requested now."""

    async def until_noted(self) -> None:
        """Until whoever takes the attempt over is sure to get its present trace."""


@dataclass(frozen=True)
class Shared:
    """What the attempts of one run have in common."""

    brief: Brief
    clock: Clock
    recorder: Recorder
    access: Access
    stop: asyncio.Event
    tell: Callable[[Launch, str], None]
    # Between two tries over SSH.
    try_seconds: float = 1.0
    clearance: Clearance | None = None

    @cached_property
    def examiner(self) -> Examiner:
        return Examiner("boot", self.brief.policy, self.clock, exclusive=True)

    @cached_property
    def afterwards(self) -> Examiner | None:
        suite = self.brief.afterwards
        return replace(self.examiner, suite=suite) if suite else None


@dataclass(frozen=True)
class Trace:
    """What another process must know to go on with an attempt."""

    launch: Launch
    may_exist: bool
    asked_at: datetime | None = None
    # In the latest list that showed it.
    state: State | None = None
    # Set before the cloud is told of its fault.
    may_be_reported: bool = False


@dataclass(frozen=True)
class Result:
    launch: Launch
    phases: tuple[Phase, ...]
    # Of `boot`, and of the suites after it.
    reports: tuple[Report, ...]
    # Why something of it may still exist.
    not_deleted: str | None = None
    # What came of telling the cloud of its fault.
    reported: str | None = None

    @property
    def checks(self) -> list[CheckResult]:
        return [each for report in self.reports for each in report.results]

    @property
    def status(self) -> Status:
        if self.launch.outcome == "boot_failed":
            return "fail"
        # An `ok` launch has a detail only if a later suite was cut short.
        whole = self.launch.outcome == "ok" and not self.launch.detail
        return combine(["pass" if whole else "error", *(r.status for r in self.reports[1:])])


class Attempt:
    def __init__(self, intent: Launch, order: Order, watcher: Watcher, shared: Shared) -> None:
        self._launch, self._order, self._watcher, self._shared = intent, order, watcher, shared
        self._boot = Boot(
            intent.id, watcher, shared.examiner.policy, shared.try_seconds, self._tell
        )
        self._time = asyncio.get_running_loop().time
        self._deadline = self._time() + (intent.expires_at - self._now()).total_seconds()
        self._may_exist = False
        self._handle: Handle | None = None
        self._console: SerialConsole | None = None
        self._host: Host | None = None
        self._reports: list[Report] = []
        self._was_taken_over = self._may_be_reported = False
        self._reported: str | None = None

    async def run(self) -> Result:
        try:
            await self.launch_and_check()
        finally:
            not_deleted = await self.clean_up()
        phases = tuple(self._boot.phases.values())
        return Result(self._launch, phases, self.reports, not_deleted, self._reported)

    async def launch_and_check(self) -> None:
        try:
            self._conclude(self._unless_overslept(await self._launch_and_check()))
            await first_of(self._save_evidence(), self._until_stopped())
        except Exception as error:
            self._conclude(("our_error", f"hostbench failed: {excerpt(repr(error))}"))

    @property
    def reports(self) -> tuple[Report, ...]:
        return tuple(self._reports)

    @property
    def trace(self) -> Trace:
        asked_at, seen = self._now() - timedelta(seconds=self._boot.seconds), self._boot.instance
        state = seen.state if seen else None
        return Trace(self._launch, self._may_exist, asked_at, state, self._may_be_reported)

    def take_over(self, trace: Trace) -> None:
        """Nobody watched all of this boot, so it is not timed, and cannot be blamed as slow."""
        launch = self._launch = trace.launch
        self._may_exist, self._was_taken_over = trace.may_exist, True
        self._may_be_reported = trace.may_be_reported
        waited = self._now() - (trace.asked_at or launch.requested_at)
        self._boot.restart_clock(max(waited.total_seconds(), 0))
        if launch.instance_id:
            handle = self._handle = Handle(launch.instance_id, launch.provider_id or "")
            if trace.state:
                spot = self._order.request.spot
                self._boot.instance = Instance(
                    handle.id, handle.provider_id, trace.state, spot=spot
                )

    async def _launch_and_check(self) -> Verdict:
        try:
            await first_of(self._watcher.launches.turn(), self._until_stopped())
            if self._shared.stop.is_set():
                return await self._until_stopped()
            if self._now() >= self._launch.expires_at and not self._was_taken_over:
                return "our_error", _TOO_LATE
            # Never interrupted: its reply is the quickest way to learn what there is to delete.
            handle = await self._found() or await patiently(self._ask, self._is_wanted)
            async with asyncio.timeout_at(self._deadline):
                console = self._accepted(handle)
                return await first_of(self._boot_and_check(handle, console), self._until_stopped())
        except CloudError as error:
            self._launch = replace(self._launch, error=error.kind)
            return outcome.of_refusal(error)
        except TimeoutError:
            if self._was_taken_over:
                return "our_error", "Its first worker was lost, and the next ran out of time."
            proven = self._launch.settings_id in self._shared.brief.proven_settings
            return outcome.of_timeout(self._boot, proven=proven)
        except BootEnded as end:
            return end.outcome, end.detail

    def _unless_overslept(self, verdict: Verdict) -> Verdict:
        """After Ctrl-Z or a closed lid, a boot that nobody watched would look like a failed one."""
        is_late = self._now() - self._launch.expires_at > _OVERSLEPT
        if verdict[0] == "boot_failed" and is_late and not self._reports:
            return "our_error", "hostbench was suspended until after --max-minutes had run out."
        return verdict

    def _is_wanted(self) -> bool:
        return not self._shared.stop.is_set() and self._time() < self._deadline

    async def _found(self) -> Handle | None:
        """What an earlier try made. Once that is gone, some clouds would honour its token again."""
        if not self._was_taken_over:
            return None
        while not self._handle and self._is_wanted():
            if not (listing := await self._watcher.look()).error:
                return next(iter(listing.of(self._launch.id)), None)
        if self._shared.stop.is_set():
            raise BootEnded("cancelled", "Interrupted.")
        if not self._is_wanted():
            raise TimeoutError
        return self._handle

    async def _require_clearance(self, clearance: Clearance) -> None:
        objection = await first_of(clearance.objection(), self._until_stopped())
        if self._shared.stop.is_set():
            raise BootEnded("cancelled", "Interrupted.")
        if objection or not self._is_wanted():
            raise BootEnded("our_error", str(objection or _TOO_LATE))

    async def _ask(self) -> Handle:
        """Always the identical request, so that a repeat cannot start a second instance."""
        if self._shared.clearance:
            await self._require_clearance(self._shared.clearance)
        tags, in_doubt = tags_of(self._launch, self._watcher.home_id), self._may_exist
        request = replace(self._order.request, token=self._launch.id, tags=tags)
        if not in_doubt:
            self._boot.restart_clock()
        self._may_exist = True
        try:
            return await self._watcher.cloud.launch(request)
        except CloudError as error:
            self._may_exist = in_doubt or isinstance(error, NoAnswer)
            raise

    def _accepted(self, handle: Handle) -> SerialConsole:
        ids: dict[str, Any] = {"instance_id": handle.id, "provider_id": handle.provider_id}
        launch = self._launch = replace(self._launch, **ids)
        # The reply may be a whole `Instance`, which would pass for one that a list has shown.
        self._handle = Handle(handle.id, handle.provider_id)
        self._console = SerialConsole(self._watcher, handle)
        shared = ("provider", "instance_type", "region", "zone", "image", "market", "account")
        same = {name: getattr(launch, name) for name in shared}
        self._host = Host(launch.id, handle.id, self._now(), **ids, **same)
        self._record()
        self._boot.reached("accepted")
        return self._console

    async def _boot_and_check(self, handle: Handle, console: SerialConsole) -> Verdict:
        request = self._order.request
        address = await self._boot.until_running(handle.id, private=not request.public_address)
        if self._host and (instance := self._boot.instance):
            self._launch = replace(self._launch, zone=instance.zone or self._launch.zone)
            self._host = replace(self._host, address=address, zone=self._launch.zone)
        transport = self._shared.access(console, address, request.user)
        return await first_of(self._check(handle, transport), self._until_ended(handle.id))

    async def _locate(self, handle: Handle) -> None:
        """So that a fault of the whole machine is held against it, and not only the instance."""
        with contextlib.suppress(CloudError, TimeoutError):
            await self._watcher.reads.turn()
            async with asyncio.timeout(_DESCRIBE_SECONDS):
                found = await self._watcher.cloud.describe(handle)
            if self._host and found:
                self._host = replace(
                    self._host,
                    physical_host_id=found.physical_host_id,
                    topology=found.topology,
                    maintenance=found.maintenance,
                )
        self._record()

    async def _check(self, handle: Handle, transport: Transport) -> Verdict:
        shared = self._shared
        await self._boot.until_ready(transport, self._deadline)
        await self._locate(handle)
        expected = Expected(
            instance_type=self._order.instance_type,
            policy=shared.examiner.policy,
            quarantined_ids=shared.brief.quarantined_ids,
            physical_host_id=self._host.physical_host_id if self._host else None,
            settled=True,
        )
        report = await self._examine(shared.examiner, transport, expected)
        self._conclude(verdict := outcome.of_report(report))
        if shared.afterwards and verdict[0] == "ok":
            self._tell(f"running {shared.afterwards.suite}")
            known = replace(
                expected, memory=report.memory, gpus=tuple(gpu.id for gpu in report.gpus)
            )
            await self._examine(shared.afterwards, transport, known)
        return verdict

    async def _examine(
        self, examiner: Examiner, transport: Transport, expected: Expected
    ) -> Report:
        self._reports.append(report := await examiner.examine(self._launch.id, transport, expected))
        if self._host and (physical := report.identity.physical_host_id):
            self._host = replace(
                self._host, physical_host_id=self._host.physical_host_id or physical
            )
            self._record()
        self._shared.recorder.add(reports=[report])
        return report

    async def _until_ended(self, instance_id: str) -> Verdict:
        while True:
            await self._boot.look(instance_id)

    async def _until_stopped(self) -> Verdict:
        await self._shared.stop.wait()
        return "cancelled", "Interrupted."

    def _conclude(self, verdict: Verdict) -> None:
        """The first verdict stands. One that cuts the later suites short only adds its reason."""
        if self._launch.outcome != "pending":
            if verdict != (self._launch.outcome, self._launch.detail):
                self._launch = replace(self._launch, detail=f"After the boot: {verdict[1]}")
                self._record()
            return
        phases = {} if self._was_taken_over else self._boot.phases
        ready = phases.get("gpu_ready")
        self._launch = replace(
            self._launch,
            outcome=verdict[0],
            detail=verdict[1],
            boot_seconds=ready.first_hit_seconds if ready else None,
        )
        self._record()
        self._shared.recorder.add(phases=list(phases.values()))
        self._tell(verdict[0])

    async def _save_evidence(self) -> None:
        launch, recorder = self._launch, self._shared.recorder
        if not (self._handle and self._console and self._host):
            return
        if launch.outcome in ("boot_failed", "our_error") and not launch.error:
            recorder.add(consoles=[Console(launch.id, await aftermath.last_words(self._console))])
        fault = aftermath.hardware_fault(self._reports, self._host.physical_host_id)
        if fault and self._order.report_faults:
            now = self._now()
            said = self._reported = await self._report_once(self._handle, fault)
            recorder.add(events=[Event(new_id(now), now, "reported", "launch", said, launch.id)])

    async def _report_once(self, handle: Handle, fault: FaultReport) -> str:
        if self._may_be_reported:
            return f"A worker that was lost had begun to report {fault.code}. It was not repeated."
        self._may_be_reported = True
        if self._shared.clearance:
            await self._shared.clearance.until_noted()
        return await aftermath.report(self._watcher.cloud, handle, fault, self._deadline)

    async def clean_up(self) -> str | None:
        """Returns why something may still exist."""
        try:
            await self._delete()
            if self._may_exist:
                await teardown.clear_remnants(self._watcher, self._launch.id)
                self._tell("deleted")
        except teardown.NotDeleted as error:
            self._tell("not_deleted")
            return str(error)
        else:
            self._launch = replace(self._launch, settled_at=self._now())
            return None
        finally:
            self._record()

    async def _delete(self) -> None:
        seconds, known = self._boot.seconds, self._boot.instance or self._handle
        if self._may_exist:
            seconds += await teardown.delete(self._watcher, self._launch.id, known)
        never_ran = not self._may_exist or self._launch.outcome == "stockout"
        self._launch = replace(self._launch, billed_seconds=0.0 if never_ran else seconds)
        self._host = self._host and replace(self._host, gone_at=self._now())

    def _now(self) -> datetime:
        return self._shared.clock()

    def _record(self) -> None:
        self._shared.recorder.add(launches=[self._launch], hosts=[self._host] if self._host else [])

    def _tell(self, event: str) -> None:
        # A closed terminal must not keep an instance alive.
        with contextlib.suppress(Exception, SystemExit):
            self._shared.tell(self._launch, event)


async def first_of(*ways: Coroutine[Any, Any, T]) -> T:
    """The result or error of whichever ends first. The others are cancelled."""
    tasks = [asyncio.create_task(way) for way in ways]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
            # Not awaited: a connection that is slow to close must not hold up the deletion.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
