"""Keeps a benchmark on the CPUs next to its GPU, so that its host memory is there too.

Otherwise copy rates on a two-socket host depend on where the scheduler put the process.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")


def cpus_near(pci_address: str | None, devices: Path = _PCI_DEVICES) -> set[int]:
    if not pci_address:
        return set()
    try:
        listing = (devices / pci_address.lower() / "local_cpulist").read_text()
        spans = [span.split("-") for span in listing.split(",")]
        return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    except (OSError, ValueError):
        return set()


@contextmanager
def running_on(cpus: set[int]) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    with suppress(OSError):
        os.sched_setaffinity(0, cpus & allowed or allowed)
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
