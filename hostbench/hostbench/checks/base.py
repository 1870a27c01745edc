"""What a check is, and what it is given to judge."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Union

from hostbench.catalogue import InstanceType
from hostbench.errors import Unreadable
from hostbench.probe.command import Command, Evidence
from hostbench.records import Cause, Finding, GpuId, Measurement, Severity, Status
from hostbench.tools import nvidia_smi, pci_bus

NEXT_STEPS = {
    "fix_application": "Tell the job's owner; the host is not at fault.",
    "fix_driver": "Install or reload the NVIDIA driver, reboot, and check again.",
    "reboot": "Drain and reboot the host; replace it if the fault returns.",
    "replace": "Replace the host, and report it to the provider.",
    "reset": "Drain the host and reset the GPU or reboot; replace the host if the fault returns.",
    "retry": "Fix that, and check again.",
    "watch": "Nothing for now; look into it if it repeats.",
}


class DoesNotApply(Exception):
    """Raised by a judge to skip its check. The message says why."""


class NoGpuReading(Unreadable):
    """Raised to the checks that need a report from nvidia-smi when there is none."""


@dataclass(frozen=True)
class Expected:
    """What is known of a host before looking at it."""

    instance_type: InstanceType | None = None
    # The last inventory that passed.
    gpus: tuple[GpuId, ...] = ()
    # GPUs that were quarantined while in other hosts.
    quarantined_ids: frozenset[str] = frozenset()
    # GPUs that were quarantined in this host.
    suspect_uuids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observation:
    evidence: Mapping[str, Evidence]
    expected: Expected = field(default_factory=Expected)
    # False for a saved file, which may have been trimmed.
    live: bool = True

    def of(self, command: Command) -> Evidence:
        if command.name not in self.evidence:
            raise Unreadable(f"The probe did not run {command.name}.")
        return self.evidence[command.name]

    @cached_property
    def snapshot(self) -> nvidia_smi.Snapshot | None:
        """nvidia-smi's report, whatever its exit status: it prints one for a lost GPU too."""
        try:
            return nvidia_smi.parse(self.of(nvidia_smi.COMMAND).stdout)
        except Unreadable:
            return None

    @cached_property
    def pci_bus(self) -> pci_bus.PciBus:
        evidence = self.evidence.get(pci_bus.COMMAND.name)
        return pci_bus.parse(evidence.stdout if evidence else "")

    @property
    def listed_gpus(self) -> tuple[nvidia_smi.Gpu, ...]:
        return self.snapshot.gpus if self.snapshot else ()

    @property
    def should_have_gpu(self) -> bool:
        expected = self.expected
        return bool(
            expected.instance_type or expected.gpus or self.pci_bus.gpus or self.listed_gpus
        )

    def gpus(self) -> tuple[nvidia_smi.Gpu, ...]:
        if not self.listed_gpus:
            raise NoGpuReading("Not checked: nvidia-smi reported no GPU.")
        return self.listed_gpus

    def locate(self, uuid: str | None = None, pci_address: str | None = None) -> GpuId:
        """Fills in a GPU's other ids, from nvidia-smi or else from the last good inventory."""
        for gpu in (*(each.id for each in self.listed_gpus), *self.expected.gpus):
            if (uuid and gpu.uuid == uuid) or (
                not uuid and gpu.pci_address == (pci_address or "?")
            ):
                return gpu
        return GpuId(None, uuid, pci_address)


# A string says what was seen. A judge that yields no finding must yield one, or it cannot pass.
Judgement = Iterator[Union[Finding, Measurement, str]]


@dataclass(frozen=True)
class Check:
    name: str
    commands: tuple[Command, ...]
    judge: Callable[[Observation], Judgement]
    # Fits one of the commands to a host.
    aim: Callable[[Command, Expected], Command] = lambda command, expected: command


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
    return Finding(
        code=code,
        status=status,
        cause=cause,
        message=f"{gpu}: {message}" if gpu else message,
        next_step=NEXT_STEPS.get(next_step, next_step),
        gpus=(gpu.index,) if gpu and gpu.index is not None else (),
        gpu_uuids=(gpu.uuid,) if gpu and gpu.uuid else (),
        pci_address=gpu.pci_address if gpu else None,
        severity=severity if status == "fail" else None,
        host_wide=host_wide,
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
