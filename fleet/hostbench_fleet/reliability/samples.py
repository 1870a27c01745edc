"""Figures of samples that follow no textbook distribution, with 95% intervals."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hostbench_fleet.ranking.estimates import Draws, Estimate

Interval = tuple[float | None, float | None]
_ENDS = (0.025, 0.975)
_RESAMPLES = 1000
# Few enough to stay in the processor's cache.
_CELLS_AT_ONCE = 30_000
_MANY_HOSTS = 1000
# Resampling fewer would give an interval that is far too narrow.
MIN_TO_RESAMPLE = 10


@dataclass(frozen=True)
class Durations:
    """Kaplan-Meier figures. A quantile is None if too many are open for it to be reached."""

    mean: float | None = None
    median: float | None = None
    p90: float | None = None
    mean_interval: Interval = (None, None)
    median_interval: Interval = (None, None)
    p90_interval: Interval = (None, None)
    n: int = 0
    # Of those n, the ones whose end was not seen. The mean is too low if the longest is one.
    open: int = 0


def durations(closed: Sequence[float], still_open: Sequence[float] = ()) -> Durations:
    n = len(closed) + len(still_open)
    if not closed:
        return Durations(n=n, open=n)
    every = np.array([*closed, *still_open], float)
    order = np.argsort(every, kind="stable")

    def figures(weights: Draws) -> Draws:
        return _kaplan_meier(every[order], weights * (order < len(closed)), weights)

    mean, median, p90 = map(_finite, figures(np.ones((1, n)))[0])
    if len(closed) < MIN_TO_RESAMPLE:
        return Durations(mean, median, p90, n=n, open=len(still_open))
    of_mean, of_median, of_p90 = _intervals(map(figures, _resamples(n)))
    return Durations(mean, median, p90, of_mean, of_median, of_p90, n, len(still_open))


def _kaplan_meier(times: Draws, ended: Draws, weights: Draws) -> Draws:
    """The mean, median and p90 for each row of weights. `times` rise."""
    at_risk = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    survival = np.cumprod(1 - ended / np.maximum(at_risk, 1), axis=1)
    mean = times[0] + (survival * (at_risk > weights))[:, :-1] @ np.diff(times)
    reached = (np.where(survival <= left + 1e-9, times, np.inf).min(axis=1) for left in (0.5, 0.1))
    return np.column_stack([mean, *reached])


def availability(up: ArrayLike, down: ArrayLike) -> Estimate:
    """From each host's hours."""
    hours = np.column_stack([up, np.add(up, down)])
    hours = hours[hours[:, 1] > 0]
    if not (n := len(hours)):
        return Estimate()
    served, total = hours.sum(axis=0)
    if np.count_nonzero(down) < MIN_TO_RESAMPLE:
        return Estimate(float(served / total), n=n)
    sums = (each @ hours for each in _resamples(n)) if n < _MANY_HOSTS else _sums_of_many(hours)
    ((low, high),) = _intervals(each[:, :1] / each[:, 1:] for each in sums)
    return Estimate(float(served / total), low, high, n)


def _sums_of_many(hours: Draws) -> Iterator[Draws]:
    """As resampling gives them. The hosts that were never down add up to a normal number."""
    rng, was_down = np.random.default_rng(0), hours[:, 0] < hours[:, 1]
    failed, sound = hours[was_down], hours[~was_down, 0]
    total, spread = sound.sum(), np.sqrt(np.square(sound).sum())
    for rows in _batches(len(failed)):
        rest = rng.normal(total, spread, (rows, 1))
        yield rng.poisson(size=(rows, len(failed))) @ failed + rest.clip(0)


def quantiles(values: ArrayLike, shares: Sequence[float]) -> list[Estimate]:
    """Each is bounded by two of the values. A bound is None if there are too few to give it."""
    # This kind takes no time over what is in order already.
    ordered = np.sort(values, kind="stable")
    return [_quantile(ordered, share) if len(ordered) else Estimate() for share in shares]


def _quantile(ordered: Draws, share: float) -> Estimate:
    n = len(ordered)
    below, above = (
        bisect_left(range(n + 1), end, key=lambda k: special.bdtr(k, n, share)) for end in _ENDS
    )
    low = float(ordered[below - 1]) if below else None
    high = float(ordered[above]) if above < n else None
    place, part = divmod(share * (n - 1), 1)
    return Estimate(float(np.quantile(ordered[int(place) :][:2], part)), low, high, n)


def _resamples(n: int) -> Iterator[Draws]:
    """How often each of the n was drawn, a row a resample."""
    rng = np.random.default_rng(0)
    for rows in _batches(n):
        drawn = rng.integers(n, size=(rows, n)) + n * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n).astype(float)


def _batches(n: int) -> list[int]:
    rows = min(max(_CELLS_AT_ONCE // max(n, 1), 1), _RESAMPLES)
    return [rows] * math.ceil(_RESAMPLES / rows)


def _intervals(resampled: Iterable[Draws]) -> list[Interval]:
    """One for each column."""
    ends = np.quantile(np.concatenate(list(resampled)), _ENDS, axis=0, method="nearest")
    return [(_finite(low), _finite(high)) for low, high in ends.T]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
