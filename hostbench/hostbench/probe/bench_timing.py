"""Times an operation in batches, so that the GPU never waits for the host."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from hostbench.probe.cuda_gpu import Gpu

_BATCH_SECONDS = 0.25
# About as many as the driver queues. More would only make the host wait.
_MOST_LAUNCHES = 1024


class Pacer:
    """Its methods return launches a second, by the GPU's clock."""

    def __init__(self, gpu: Gpu, launch: Callable[[], None]) -> None:
        self._gpu, self._launch = gpu, launch
        gpu.time(launch, 1)  # The first launch loads kernels.
        self._seconds_each = gpu.time(launch, 1)

    def sustain(self, seconds: float) -> float:
        self._run_for(seconds / 4)  # Lets the clocks rise from idle, and power capping begin.
        return self._run_for(seconds)

    def run_until(self, deadline: float) -> float:
        """By the host's monotonic clock, to keep in step with what samples the temperature."""
        batches = [self._batch(deadline - time.monotonic())]
        while (left := deadline - time.monotonic()) > 0:
            batches.append(self._batch(left))
        return _rate(batches)

    def _run_for(self, seconds: float) -> float:
        batches = []
        for _ in range(math.ceil(seconds / _BATCH_SECONDS)):
            batches.append(self._batch(seconds))
            seconds -= batches[-1][1]
            if seconds <= 0:
                break
        return _rate(batches)

    def _batch(self, seconds_left: float) -> tuple[int, float]:
        wanted = math.ceil(min(seconds_left, _BATCH_SECONDS) / self._seconds_each)
        launches = max(1, min(wanted, _MOST_LAUNCHES))
        seconds = self._gpu.time(self._launch, launches)
        self._seconds_each = seconds / launches
        return launches, seconds


def _rate(batches: list[tuple[int, float]]) -> float:
    return sum(launches for launches, _ in batches) / sum(seconds for _, seconds in batches)
