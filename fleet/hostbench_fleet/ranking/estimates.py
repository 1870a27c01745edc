"""Rates with 95% intervals. No data is unknown, never 0 or 100%."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Draws = NDArray[np.float64]
_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0

    def times(self, factor: float) -> "Estimate":
        scaled = (each and each * factor for each in (self.value, self.low, self.high))
        value, low, high = (
            each if each is None or math.isfinite(each) else None for each in scaled
        )
        return Estimate(value, low, high, self.n)

    def overlaps(self, other: "Estimate") -> bool:
        if self.low is None or other.low is None:
            return False
        return max(self.low, other.low) <= min(self.high or math.inf, other.high or math.inf)


def proportion(hits: int, misses: int) -> Estimate:
    """With the Clopper-Pearson interval."""
    if not (n := hits + misses):
        return Estimate()
    low = float(special.betaincinv(hits, misses + 1, _TAIL)) if hits else 0.0
    high = float(special.betaincinv(hits + 1, misses, 1 - _TAIL)) if misses else 1.0
    return Estimate(hits / n, low, high, n)


def mtbf(gpu_hours: float, outages: int) -> Estimate:
    """With the exact Poisson interval. Without a failure there is only a lower bound."""
    if gpu_hours <= 0:
        return Estimate(n=outages)
    low = gpu_hours / float(special.gammaincinv(outages + 1, 1 - _TAIL))
    if not outages:
        return Estimate(low=low)
    high = gpu_hours / float(special.gammaincinv(outages, _TAIL))
    return Estimate(gpu_hours / outages, low, high, outages)


def of_draws(draws: Draws, n: int) -> Estimate:
    """The median and the central 95%. A bound that overflowed is unknown."""
    quantiles = np.quantile(draws, [0.5, _TAIL, 1 - _TAIL], method="nearest")
    value, low, high = (float(each) if math.isfinite(each) else None for each in quantiles)
    return Estimate(value, low, high, n)
