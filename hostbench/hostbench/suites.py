"""Which checks there are, which suites hold them, and how one is judged."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from hostbench.checks import (
    cloud_init,
    cuda_readback,
    gpu_clocks,
    gpu_driver,
    gpu_inventory,
    gpu_memory,
    gpu_temperature,
    systemd,
    xid,
)
from hostbench.checks.base import (
    Check,
    DoesNotApply,
    Expected,
    Judgement,
    NoGpuReading,
    Observation,
    finding,
)
from hostbench.errors import BadInput, Unreadable
from hostbench.probe.command import Command
from hostbench.records import CheckResult, Finding, Measurement, combine
from hostbench.text import excerpt

NVIDIA_SMI_CHECKS = (
    gpu_driver.CHECK,
    gpu_inventory.CHECK,
    gpu_memory.CHECK,
    gpu_clocks.CHECK,
    gpu_temperature.CHECK,
)
_PASSIVE = (systemd.CHECK, cloud_init.CHECK, *NVIDIA_SMI_CHECKS, xid.CHECK)

SUITES: dict[str, tuple[Check, ...]] = {
    "boot": (*_PASSIVE, cuda_readback.CHECK),
    "passive": _PASSIVE,
}


def checks_of(suites: str) -> tuple[Check, ...]:
    """`suites` is one name, or several with commas between."""
    names = [name.strip() for name in suites.split(",")]
    for name in names:
        if name not in SUITES:
            raise BadInput(f"Unknown suite {name!r}. Choose from: {', '.join(SUITES)}.")
    return tuple(dict.fromkeys(check for name in names for check in SUITES[name]))


def commands_of(checks: Iterable[Check], expected: Expected) -> tuple[Command, ...]:
    aimed = (check.aim(command, expected) for check in checks for command in check.commands)
    return tuple(dict.fromkeys(aimed))


def judge_all(checks: Iterable[Check], seen: Observation) -> tuple[CheckResult, ...]:
    return tuple(result_of(check.name, check.judge, seen) for check in checks)


def result_of(
    name: str, judge: Callable[[Observation], Judgement], seen: Observation
) -> CheckResult:
    """What a judge found before it gave up is kept, so an error never hides a failure."""
    said: list[Finding | Measurement | str] = []
    skipped = None
    try:
        for each in judge(seen):
            said.append(each)
    except DoesNotApply as reason:
        skipped = str(reason)
    except Exception as error:
        said.append(_could_not_tell(error))
    findings = tuple(each for each in said if isinstance(each, Finding))
    measurements = tuple(each for each in said if isinstance(each, Measurement))
    summary = next((each for each in said if isinstance(each, str)), None)
    if findings:
        return CheckResult(name, combine(each.status for each in findings), findings, measurements)
    if skipped or not summary:
        return CheckResult(name, "skipped", (), measurements, skipped)
    return CheckResult(name, "pass", (), measurements, summary)


def _could_not_tell(error: Exception) -> Finding:
    if isinstance(error, NoGpuReading):
        return finding("not_checked", "error", "unknown", str(error), "See the gpu_driver check.")
    if isinstance(error, Unreadable):
        return finding("unreadable", "error", "unknown", str(error), "retry")
    message = f"hostbench could not judge this output: {excerpt(repr(error))}"
    return finding("internal_error", "error", "unknown", message, "Report this as a bug.")
