"""What a check is, and what it can say."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Union

from hostbench.observation import Expected, Observation
from hostbench.probe.command import Command
from hostbench.records import Cause, Finding, GpuId, Measurement, Severity, Status

NEXT_STEPS = {
    "fix_application": "Tell the job's owner; the host is not at fault.",
    "fix_driver": "Install or reload the NVIDIA driver, reboot, and check again.",
    "fix_setting": "Change that setting; the hardware is not at fault.",
    "reboot": "Drain and reboot the host; replace it if the fault returns.",
    "replace": "Replace the host, and report it to the provider.",
    "reset": "Drain the host and reset the GPU or reboot; replace the host if the fault returns.",
    "retest": "Test again on an idle, cool host; replace it if the result repeats.",
    "retry": "Fix that, and check again.",
    "watch": "Nothing for now; look into it if it repeats.",
}


class DoesNotApply(Exception):
    """Raised by a judge to skip its check. The message says why."""


@dataclass(frozen=True)
class Transient:
    """A failure that may pass by itself. Where the host will be checked again, it must repeat."""

    finding: Finding
    # Normal for a while after a boot, as links train.
    settles: bool = False


@dataclass(frozen=True)
class Slow:
    """A failure of speed, which only warns until a separate run agrees."""

    finding: Finding


@dataclass(frozen=True)
class Remember:
    """JSON for the host's next check to recall."""

    key: str
    value: Any


# A string says what was seen. A judge that yields no finding must yield one, or it cannot pass.
Said = Union[Finding, Transient, Slow, Measurement, Remember, str]
Judgement = Iterator[Said]


@dataclass(frozen=True)
class Check:
    name: str
    commands: tuple[Command, ...]
    judge: Callable[[Observation], Judgement]
    # Fits the first of the commands to a host and a policy. None leaves it out.
    aim: Callable[[Command, Expected], Command | None] | None = None


def finding(
    code: str,
    status: Status,
    cause: Cause,
    message: str,
    next_step: str,
    gpu: GpuId | None = None,
    *,
    severity: Severity = "critical",
    host_wide: bool = False,
) -> Finding:
    """`next_step` is a key of `NEXT_STEPS`, or a sentence."""
    found = Finding(
        code=code,
        status=status,
        cause=cause,
        message=f"{gpu}: {message}" if gpu else message,
        next_step=NEXT_STEPS.get(next_step, next_step),
        pci_address=gpu.pci_address if gpu else None,
        severity=severity if status == "fail" else None,
        host_wide=host_wide,
    )
    return naming(found, [gpu] if gpu else [])


def naming(found: Finding, gpus: Sequence[GpuId]) -> Finding:
    return replace(
        found,
        gpus=tuple(gpu.index for gpu in gpus if gpu.index is not None),
        gpu_uuids=tuple(gpu.uuid for gpu in gpus if gpu.uuid),
    )


def degraded(code: str, cause: Cause, message: str, gpu: GpuId | None = None) -> Finding:
    """A failure that a running job can ride out, and that a retest should confirm."""
    return finding(code, "fail", cause, message, "retest", gpu, severity="degraded")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
