"""Turns what a judge says into a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hostbench.checks.base import DoesNotApply, Judgement, Remember, Said, Slow, Transient, finding
from hostbench.errors import Unreadable
from hostbench.observation import Deferred, NoGpuReading, Observation
from hostbench.records import CheckResult, Finding, Measurement, combine
from hostbench.text import excerpt

# A check's failures that wait to be seen again are remembered under its name with this ending.
SEEN = "_seen"
# Memory under a key with this ending outlives a forced release.
CURSOR = "_cursor"


def result_of(
    name: str,
    judge: Callable[[Observation], Judgement],
    seen: Observation,
    memory: dict[str, Any] | None = None,
) -> CheckResult:
    """Adds to `memory` what is to be remembered."""
    said, skipped, finished = _hear(judge, seen)
    doubts = [each for each in said if isinstance(each, (Transient, Slow))]
    if memory is not None:
        memory.update({each.key: each.value for each in said if isinstance(each, Remember)})
        if finished or doubts:
            counted = (each for each in doubts if not _is_settling(each, seen))
            memory[name + SEEN] = sorted({_key(each.finding) for each in counted})
    findings = tuple(
        each if isinstance(each, Finding) else _weighed(each, name, seen)
        for each in said
        if isinstance(each, (Finding, Transient, Slow))
    )
    measurements = tuple(each for each in said if isinstance(each, Measurement))
    summary = " ".join(each for each in said if isinstance(each, str))
    if findings:
        return CheckResult(name, combine(each.status for each in findings), findings, measurements)
    if skipped or not summary:
        return CheckResult(name, "skipped", (), measurements, skipped)
    return CheckResult(name, "pass", (), measurements, summary)


def _hear(
    judge: Callable[[Observation], Judgement], seen: Observation
) -> tuple[list[Said], str | None, bool]:
    """What a judge found before it gave up is kept, so an error never hides a failure."""
    said: list[Said] = []
    try:
        for each in judge(seen):
            said.append(each)
    except DoesNotApply as reason:
        return said, str(reason), True
    except Exception as error:
        return [*said, _could_not_tell(error)], None, False
    return said, None, True


def _key(found: Finding) -> str:
    return " ".join([found.code, *map(str, found.gpus)])


def _is_settling(doubt: Transient | Slow, seen: Observation) -> bool:
    if not isinstance(doubt, Transient) or not doubt.settles or seen.expected.settled:
        return False
    uptime = seen.host.uptime_seconds
    return uptime is not None and uptime < seen.policy.grace_seconds


def _weighed(doubt: Transient | Slow, name: str, seen: Observation) -> Finding:
    found = doubt.finding
    if _is_settling(doubt, seen):
        message = f"{found.message} The host has only just booted."
        return replace(
            found,
            status="error",
            severity=None,
            message=message,
            next_step="Check again in a few minutes.",
        )
    repeated = _key(found) in (seen.recall(name + SEEN) or ())
    if repeated or (isinstance(doubt, Transient) and not seen.expected.will_recheck):
        return found
    again = " It fails if the next check agrees." if seen.expected.will_recheck else ""
    return replace(found, status="warn", severity=None, message=found.message + again)


def _could_not_tell(error: Exception) -> Finding:
    if isinstance(error, Deferred):
        next_step = "Drain the host, and check it with --exclusive."
        return finding("deferred", "deferred", "unknown", excerpt(str(error)), next_step)
    if isinstance(error, NoGpuReading):
        return finding("not_checked", "error", "unknown", str(error), "See the gpu_driver check.")
    if isinstance(error, Unreadable):
        return finding("unreadable", "error", "unknown", str(error), "retry")
    message = f"hostbench could not judge this output: {excerpt(repr(error))}"
    return finding("internal_error", "error", "unknown", message, "Report this as a bug.")
