"""The boot, versions, memory, disks and kernel modules of a host."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command
from hostbench.text import excerpt
from hostbench.tools.safe_json import laid_out_as, number, parse_object

COMMAND = Command("host_facts", script=script_of("host_facts"))


@dataclass(frozen=True)
class Disk:
    path: str
    error: str | None
    total_bytes: float
    free_bytes: float
    free_inodes: float | None
    read_only: bool


@dataclass(frozen=True)
class HostFacts:
    boot_id: str | None = None
    uptime_seconds: float | None = None
    kernel: str | None = None
    image: str | None = None
    nccl: str | None = None
    modules: frozenset[str] = frozenset()
    memory_total_bytes: float | None = None
    memory_available_bytes: float | None = None
    disks: tuple[Disk, ...] = ()
    runs_fabric_manager: bool = False


@laid_out_as("the host's facts")
def parse(text: str) -> HostFacts:
    said = parse_object(text)
    return HostFacts(
        boot_id=_text(said["boot_id"]),
        uptime_seconds=_number(said["uptime_seconds"]),
        kernel=_text(said["kernel"]),
        image=_text(said["image"]),
        nccl=_text(said["nccl"]),
        modules=frozenset(map(str, said["modules"])),
        memory_total_bytes=_number(said["memory_total_bytes"]),
        memory_available_bytes=_number(said["memory_available_bytes"]),
        disks=tuple(map(_disk, said["disks"])),
        runs_fabric_manager=bool(said["runs_fabric_manager"]),
    )


def _disk(said: dict[str, Any]) -> Disk:
    return Disk(
        path=excerpt(said["path"]),
        error=_text(said.get("error")),
        total_bytes=number(said.get("total_bytes", 0)),
        free_bytes=number(said.get("free_bytes", 0)),
        free_inodes=_number(said.get("free_inodes")),
        read_only=bool(said.get("read_only")),
    )


def _text(value: Any) -> str | None:
    return excerpt(value) if value else None


def _number(value: Any) -> float | None:
    return None if value is None else number(value)
