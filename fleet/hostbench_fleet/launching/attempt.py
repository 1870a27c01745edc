"""One instance, from its request to its confirmed deletion."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any

from hostbench.observation import Expected
from hostbench.records import CheckResult, Status, combine
from hostbench.text import excerpt
from hostbench_fleet.examine import Examiner
from hostbench_fleet.launching import outcome, teardown
from hostbench_fleet.launching.access import Access
from hostbench_fleet.launching.boot import Boot, BootEnded
from hostbench_fleet.launching.outcome import Verdict
from hostbench_fleet.launching.plan import Order
from hostbench_fleet.launching.watcher import Watcher, tags_of
from hostbench_fleet.ledger import Recorder
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Host, Launch, Phase
from hostbench_providers.clouds.base import CloudError, LaunchRequest, NoAnswer, NotSent, Throttled
from hostbench_providers.transports.base import Transport

_RETRY_PAUSES_SECONDS = (1, 2, 4)


@dataclass(frozen=True)
class Shared:
    """What the attempts of one run have in common."""

    examiner: Examiner
    afterwards: Examiner | None
    recorder: Recorder
    access: Access
    user_data: str
    # On the event loop's clock.
    deadline: float
    stop: asyncio.Event
    quarantined_gpus: frozenset[str]
    proven_settings: frozenset[str]
    tell: Callable[[Launch, str], None]


@dataclass(frozen=True)
class Result:
    launch: Launch
    phases: tuple[Phase, ...]
    # Of `boot`, and of the suites after it.
    reports: tuple[Report, ...]
    # Why something of it may still exist.
    not_deleted: str | None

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
        self._boot = Boot(intent.id, watcher, shared.examiner.policy, self._tell)
        self._may_exist = False
        self._host: Host | None = None
        self._reports: list[Report] = []

    async def run(self) -> Result:
        try:
            self._conclude(await self._launch_and_check())
        except Exception as error:
            self._conclude(("our_error", f"hostbench failed: {excerpt(repr(error))}"))
        finally:
            not_deleted = await self._clean_up()
        return Result(
            self._launch, tuple(self._boot.phases.values()), tuple(self._reports), not_deleted
        )

    async def _launch_and_check(self) -> Verdict:
        if self._shared.stop.is_set():
            return await self._until_stopped()
        try:
            # Never interrupted: its reply is the quickest way to learn what there is to delete.
            instance_id = await self._create()
        except CloudError as error:
            return outcome.of_refusal(error)
        self._accepted(instance_id)
        try:
            async with asyncio.timeout_at(self._shared.deadline):
                return await _first_of(self._boot_and_check(instance_id), self._until_stopped())
        except TimeoutError:
            proven = self._launch.settings_id in self._shared.proven_settings
            return outcome.of_timeout(self._boot, proven=proven)
        except BootEnded as end:
            return end.outcome, end.detail

    async def _create(self) -> str:
        for pause in _RETRY_PAUSES_SECONDS:
            try:
                return await self._ask()
            except (NoAnswer, NotSent, Throttled):
                if self._shared.stop.is_set():
                    raise
            await asyncio.sleep(pause)
        return await self._ask()

    async def _ask(self) -> str:
        """Always the identical request, so that a repeat cannot start a second instance."""
        order, in_doubt = self._order, self._may_exist
        request = LaunchRequest(
            token=self._launch.id,
            instance_type=order.instance_type.name,
            image=order.image,
            tags=tags_of(self._launch, self._watcher.home_id),
            user_data=self._shared.user_data,
            zone=order.zone,
            subnet=order.subnet,
            security_groups=order.security_groups,
            public_address=not order.private_address,
        )
        if not in_doubt:
            self._boot.restart_clock()
        self._may_exist = True
        try:
            return await self._watcher.cloud.launch(request)
        except CloudError as error:
            self._may_exist = in_doubt or isinstance(error, NoAnswer)
            raise

    def _accepted(self, instance_id: str) -> None:
        launch = self._launch = replace(self._launch, instance_id=instance_id)
        self._host = Host(
            id=launch.id,
            name=instance_id,
            added_at=self._shared.examiner.clock(),
            provider=launch.provider,
            instance_type=launch.instance_type,
            region=launch.region,
            instance_id=instance_id,
        )
        self._record()
        self._boot.reached("accepted")

    async def _boot_and_check(self, instance_id: str) -> Verdict:
        address = await self._boot.until_running(instance_id, private=self._order.private_address)
        if self._host and (instance := self._boot.instance):
            self._launch = replace(self._launch, zone=instance.zone or self._launch.zone)
            self._host = replace(
                self._host,
                address=address,
                provider_id=instance.provider_id,
                physical_host_id=instance.physical_host_id,
            )
        return await _first_of(self._check(instance_id, address), self._until_ended(instance_id))

    async def _check(self, instance_id: str, address: str) -> Verdict:
        shared = self._shared
        transport = shared.access(self._watcher.cloud, instance_id, address)
        await self._boot.until_ready(transport, shared.deadline)
        expected = Expected(
            instance_type=self._order.instance_type,
            policy=shared.examiner.policy,
            quarantined_ids=shared.quarantined_gpus,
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
        ready = self._boot.phases.get("gpu_ready")
        self._launch = replace(
            self._launch,
            outcome=verdict[0],
            detail=verdict[1],
            boot_seconds=ready.first_hit_seconds if ready else None,
        )
        self._record()
        self._shared.recorder.add(phases=list(self._boot.phases.values()))
        self._tell(verdict[0])

    async def _clean_up(self) -> str | None:
        launch = self._launch
        billed_seconds = self._boot.seconds if self._may_exist else 0.0
        if self._may_exist:
            try:
                await teardown.delete(self._watcher, launch.id, launch.instance_id)
            except teardown.NotDeleted as error:
                self._tell("not_deleted")
                return str(error)
            self._tell("deleted")
        now = self._shared.examiner.clock()
        self._launch = replace(launch, settled_at=now, billed_seconds=billed_seconds)
        self._host = self._host and replace(self._host, gone_at=now)
        self._record()
        return None

    def _record(self) -> None:
        self._shared.recorder.add(launches=[self._launch], hosts=[self._host] if self._host else [])

    def _tell(self, event: str) -> None:
        # A closed terminal must not keep an instance alive.
        with contextlib.suppress(Exception, SystemExit):
            self._shared.tell(self._launch, event)


async def _first_of(*ways: Coroutine[Any, Any, Verdict]) -> Verdict:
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
