"""Runs a suite on one host and judges it. Knows nothing of the store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from hostbench import suites
from hostbench.checks.base import Expected, Observation, finding
from hostbench.ids import new_id
from hostbench.probe.command import Command
from hostbench.records import CheckResult
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import InventoryGpu
from hostbench_providers.transports.base import Transport, TransportError, Unreachable, probe


@dataclass(frozen=True)
class Examiner:
    suite: str
    clock: Callable[[], datetime]
    # In place of each command's own.
    deadline_seconds: float | None = None

    def __post_init__(self) -> None:
        suites.checks_of(self.suite)

    def timed(self, command: Command) -> Command:
        return replace(command, deadline_seconds=self.deadline_seconds or command.deadline_seconds)

    async def examine(self, host_id: str, transport: Transport, expected: Expected) -> Report:
        """A host that cannot be reached gives a report too, with the status `error`."""
        checks, now = suites.checks_of(self.suite), self.clock()
        report = Report(new_id(now), host_id, self.suite, now, results=())
        commands = [self.timed(command) for command in suites.commands_of(checks, expected)]
        try:
            seen = Observation(await probe(transport, commands), expected)
        except TransportError as error:
            return replace(report, results=(_not_reached(error),))
        return replace(
            report,
            results=suites.judge_all(checks, seen),
            evidence=tuple(seen.evidence.values()),
            gpus=tuple(InventoryGpu(gpu.id, gpu.name, gpu.serial) for gpu in seen.listed_gpus),
            driver_version=seen.snapshot.driver_version if seen.snapshot else None,
        )


def _not_reached(error: TransportError) -> CheckResult:
    if isinstance(error, Unreachable):
        found = finding("unreachable", "error", "unknown", str(error), "retry")
    else:
        found = finding("refused", "error", "config", str(error), "retry")
    return CheckResult("connection", "error", (found,))
