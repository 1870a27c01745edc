"""The series that the probe takes of each GPU during a load."""

from __future__ import annotations

from dataclasses import dataclass

from hostbench.probe.gpu_state import REASON_BITS
from hostbench.tools.safe_json import laid_out_as, number


@dataclass(frozen=True)
class Sample:
    seconds: float
    temperature_c: float | None
    sm_clock_mhz: float | None
    power_w: float | None
    pcie_lanes: float | None
    reasons: frozenset[str]


@laid_out_as("the probe's samples")
def parse(text: str) -> dict[int, list[Sample]]:
    """By GPU index."""
    series: dict[int, list[Sample]] = {}
    for line in text.splitlines()[1:]:
        seconds, gpu, temperature, clock, power, lanes, mask = line.split(",")
        reasons = frozenset(name for name, bit in REASON_BITS.items() if int(mask, 16) & bit)
        sample = Sample(
            number(seconds),
            _reading(temperature),
            _reading(clock),
            _reading(power),
            _reading(lanes),
            reasons,
        )
        series.setdefault(int(gpu), []).append(sample)
    return series


def _reading(cell: str) -> float | None:
    return number(cell) if cell[:1].isdecimal() else None
