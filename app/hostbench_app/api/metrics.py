"""What Prometheus scrapes. A figure that cannot be read is left out, and a gauge says so."""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from hostbench.errors import CouldNotTell
from hostbench.text import excerpt
from hostbench.times import utc_now
from hostbench_app.api.lanes import Lane
from hostbench_app.api.side_process import BUSY_ITEMS, SideProcess
from hostbench_fleet.home import Home
from hostbench_fleet.serving import readings
from hostbench_fleet.serving.current_list import CurrentList, Listed
from hostbench_fleet.serving.readings import BOOT_BOUNDS_SECONDS, Kind, Readings, Tally
from hostbench_fleet.serving.schedules import Schedule, cause_of

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Prometheus gives up after ten.
_READ_SECONDS = 8
# From this many, reading takes seconds, in which no report can be stored.
_MANY_HOSTS, _MANY_LAUNCHES = 1000, 100_000
_RENEWED_SECONDS, _OLDEST_SECONDS = 60, 150
_KIND = ["provider", "instance_type"]
_log = logging.getLogger("hostbench")


@dataclass(frozen=True)
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, home: Home, listing: CurrentList, schedules: Sequence[Schedule]) -> None:
        self._home, self._listing, self._schedules = home, listing, schedules
        self._lane, self._side = Lane("the metrics", most=8, seconds=_READ_SECONDS), SideProcess()
        self._highest: dict[Kind, Tally] = {}
        self._is_large = False
        # Of a large fleet: its latest figures, and when they were read.
        self._kept = b"", -math.inf
        self._renewal: asyncio.Task[bytes] | None = None

    async def scrape(self) -> bytes:
        stored = await self._stored()
        readable = _gauge("database_readable", "0 if its figures are left out.", bool(stored))
        families = [readable, *_of_schedules(self._schedules), *self._of_list()]
        return generate_latest(_Scrape(families)) + stored

    async def _stored(self) -> bytes:
        """A large fleet's are renewed behind the scrape, so that none waits for a busy database."""
        figures, read_at = self._kept
        if (age := time.monotonic() - read_at) > _OLDEST_SECONDS:
            return await self._read()
        if age > _RENEWED_SECONDS and (self._renewal is None or self._renewal.done()):
            self._renewal = asyncio.create_task(self._read())
        return figures

    async def _read(self) -> bytes:
        try:
            return await self._lane.run(self._of_database)
        except Exception as error:
            _log.error("metrics: %s", excerpt(cause_of(error), 1000))
            return b""

    def _of_database(self) -> bytes:
        figures, read_at = self._kept
        if time.monotonic() - read_at <= _RENEWED_SECONDS:
            return figures
        try:
            reading = partial(readings.read, self._home, utc_now())
            read = self._side.call(reading, BUSY_ITEMS * self._is_large)
        except Exception:
            self._kept = b"", -math.inf
            raise
        # A late event can change an outcome, and a counter that fell would be read as a restart.
        for kind, tally in read.tallies.items():
            self._highest[kind] = tally.at_least(self._highest.get(kind, tally))
        families = [_launches(self._highest), _boots(self._highest), *_of_fleet(read)]
        figures, self._is_large = generate_latest(_Scrape(families)), _is_large(read)
        self._kept = figures, time.monotonic() if self._is_large else -math.inf
        return figures

    def _of_list(self) -> Iterator[Metric]:
        listed: Listed | None = None
        with contextlib.suppress(CouldNotTell):
            listed = self._listing.latest()
        yield _gauge(
            "quarantine_list_timestamp_seconds",
            "When the list was last written. 0 if it cannot be read.",
            listed.generated_at.timestamp() if listed else 0,
        )
        if listed:
            entries = Counter(critical=0, degraded=0)
            entries.update(each["severity"] for each in listed.document["entries"])
            yield _gauges("quarantine_entries", "Entries on the list.", "severity", entries)
            yield _gauge("simulated", "1 if every figure here is simulated.", listed.simulated)


def _is_large(read: Readings) -> bool:
    launches = sum(sum(each.outcomes.values()) for each in read.tallies.values())
    living = sum(read.states.values()) - read.states["gone"]
    return living >= _MANY_HOSTS or launches >= _MANY_LAUNCHES


def _of_schedules(schedules: Sequence[Schedule]) -> Iterator[Metric]:
    problems = {each.name: len(each.problems) for each in schedules}
    yield _gauges("schedule_problems", "Problems of the latest run.", "schedule", problems)
    yield _gauges(
        "schedule_last_success_timestamp_seconds",
        "When a run last ended with no problem. 0 if none has since the server started.",
        "schedule",
        {each.name: each.succeeded_at for each in schedules},
    )


def _of_fleet(read: Readings) -> Iterator[Metric]:
    yield _gauges("hosts", "Hosts in each state.", "state", read.states)
    yield _gauges("host_quarantined", "1 for a living host on the list.", "host", read.quarantined)
    yield _gauges("hosts_held_back", "Failed, and not quarantined.", "held_by", read.held_back)
    yield _gauges(
        "breaker_tripped",
        "1 if automatic quarantines have reached their cap in the fleet, or in a pool.",
        "scope",
        {each.scope: each.is_reached for each in read.limits},
    )
    yield _gauge("alerts_unsent", "Alerts that wait to be sent.", read.unsent_alerts)
    yield _gauge("launches_pending", "Launches with no outcome.", read.pending)
    yield _gauge("launches_untyped", "Tracked launches of no known type.", read.untyped)
    yield _gauge("launches_overdue", "Own launches that expired and may still exist.", read.overdue)
    yield _gauge("hosts_overdue", "Hosts that a test under load is late for.", read.overdue_hosts)
    yield _gauge("hosts_reserved", "Hosts that a sweep holds or leases.", read.reserved_hosts)
    yield _gauge(
        "sweep_last_success_timestamp_seconds",
        "When a sweep last finished. 0 if none has.",
        read.swept_at.timestamp() if read.swept_at else 0,
    )


def _launches(tallies: Mapping[Kind, Tally]) -> Metric:
    family = CounterMetricFamily(
        "hostbench_launches", "Own and tracked launches.", labels=[*_KIND, "outcome"]
    )
    for kind, tally in tallies.items():
        for outcome, count in tally.outcomes.items():
            family.add_metric([*kind, outcome], count)
    return family


def _boots(tallies: Mapping[Kind, Tally]) -> Metric:
    family = HistogramMetricFamily(
        "hostbench_boot_duration_seconds", "From request to ready, of good boots.", labels=_KIND
    )
    bounds = [*map(floatToGoString, BOOT_BOUNDS_SECONDS), "+Inf"]
    for kind, tally in tallies.items():
        buckets = list(zip(bounds, tally.boots_within, strict=True))
        family.add_metric(kind, buckets, tally.boot_seconds)
    return family


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"hostbench_{name}", about, value)


def _gauges(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"hostbench_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
