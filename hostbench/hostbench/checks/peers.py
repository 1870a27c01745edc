"""Compares the GPUs of one host with each other, and with what their model should reach."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from typing import TypeVar

from hostbench.checks.base import Judgement, Slow, degraded, finding
from hostbench.records import GpuId

K = TypeVar("K")

# gpu-fryer's limit for compute. Copies vary more, as GPUs sit at different distances from memory.
COMPUTE_TOLERANCE = 0.10
COPY_TOLERANCE = 0.30


def stragglers(values: Mapping[K, float], tolerance: float) -> Iterator[tuple[K, float, float]]:
    """Each that is over `tolerance` under the median, with its value and that median."""
    if len(values) > 1:
        median = statistics.median_high(values.values())
        for key, value in values.items():
            if value < median * (1 - tolerance):
                yield key, value, median


def judge_speeds(
    code: str,
    what: str,
    unit: str,
    values: Mapping[GpuId, float],
    tolerance: float,
    floor: float | None = None,
) -> Judgement:
    """`values` are of one model. A floor only warns, as a whole instance type can be under it."""
    slow = list(stragglers(values, tolerance))
    for gpu, value, median in slow:
        message = (
            f"{what} is {value:,.1f} {unit}, {1 - value / median:.0%} under its siblings' "
            f"{median:,.1f}; the limit is {tolerance:.0%}."
        )
        yield Slow(degraded(f"{code}_slow", "unknown", message, gpu))
    if floor and values and not slow and (lowest := min(values.values())) < floor:
        message = f"{what} is {lowest:,.1f} {unit}, under this model's floor of {floor:,.0f}."
        next_step = "Compare with other hosts of the type; if it stands alone, replace it."
        slowest = min(values, key=values.__getitem__)
        yield finding(f"{code}_under_floor", "warn", "unknown", message, next_step, slowest)
