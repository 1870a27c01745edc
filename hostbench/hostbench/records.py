"""The words that every layer shares. Field names are the JSON output's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "warn", "fail", "error", "skipped", "deferred"]
Cause = Literal["hardware", "driver", "config", "application", "unknown"]
Severity = Literal["degraded", "critical"]

_WORST_FIRST: tuple[Status, ...] = ("fail", "error", "deferred", "warn", "pass", "skipped")

# The renter's own doing, which never counts in MTBF or against a cloud.
OWN_CAUSES: tuple[Cause, ...] = ("config", "application")


def combine(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=_WORST_FIRST.index, default="skipped")


@dataclass(frozen=True)
class GpuId:
    """Whatever is known of which GPU is meant."""

    index: int | None = None
    uuid: str | None = None
    pci_address: str | None = None

    def __str__(self) -> str:
        if self.index is not None:
            return f"GPU {self.index}"
        return f"GPU at {self.pci_address}" if self.pci_address else self.uuid or "A GPU"


@dataclass(frozen=True)
class Finding:
    code: str
    status: Status
    cause: Cause
    message: str
    next_step: str
    gpus: tuple[int, ...] = ()
    gpu_uuids: tuple[str, ...] = ()
    pci_address: str | None = None
    # Of a failure: `degraded` lets a running job checkpoint and finish.
    severity: Severity | None = None
    # The fault is the machine's, and any GPU named only shows it.
    host_wide: bool = False


@dataclass(frozen=True)
class Measurement:
    metric: str
    value: float
    gpu: int | None = None


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    findings: tuple[Finding, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    # What a pass saw, or why the check was skipped.
    summary: str | None = None
