"""NVIDIA devices on the PCI bus, which show even when no driver is loaded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from hostbench.probe.command import Command

COMMAND = Command(
    "pci_bus", files=("/sys/bus/pci/devices/*/vendor", "/sys/bus/pci/devices/*/class")
)

_NVIDIA = "0x10de"
_DISPLAY_CONTROLLER = "0x03"
_OTHER_BRIDGE = "0x0680"


@dataclass(frozen=True)
class PciBus:
    gpus: int
    nvswitches: int


# A host's bus never changes, and all hosts of a type have the same.
@lru_cache(maxsize=16)
def parse(text: str) -> PciBus:
    files = dict(line.partition("\t")[::2] for line in text.splitlines())
    classes = [
        files.get(path.removesuffix("vendor") + "class", "")
        for path, content in files.items()
        if path.endswith("/vendor") and content == _NVIDIA
    ]
    return PciBus(
        gpus=sum(each.startswith(_DISPLAY_CONTROLLER) for each in classes),
        nvswitches=sum(each.startswith(_OTHER_BRIDGE) for each in classes),
    )
