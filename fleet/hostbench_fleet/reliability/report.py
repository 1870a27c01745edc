"""The figures of `hostbench reliability`. Field names are the JSON output's."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from hostbench.times import utc_now
from hostbench_fleet.home import Home
from hostbench_fleet.pricing import names
from hostbench_fleet.ranking import estimates
from hostbench_fleet.ranking.estimates import Draws, Estimate
from hostbench_fleet.ranking.history import Observed, find_window, observe
from hostbench_fleet.ranking.scope import Scope, Where, Window
from hostbench_fleet.reliability import samples
from hostbench_fleet.reliability.details import Details, Records, read_details
from hostbench_fleet.reliability.samples import Durations
from hostbench_fleet.store import database
from hostbench_fleet.store.rows import PhaseName

READY = "ready"


@dataclass(frozen=True)
class BootTime:
    p50: Estimate
    p95: Estimate


@dataclass(frozen=True)
class Row:
    provider: str
    # Null where pooled, and where not known.
    instance_type: str | None
    region: str | None
    zone: str | None
    market: str | None
    image: str | None
    driver: str | None
    boot_success: Estimate
    obtainability: Estimate
    # Left out of obtainability.
    stockout_retries: int
    our_errors: int
    # By phase, in order.
    boot_seconds: dict[str, BootTime]
    hosts: int
    gpu_hours: float
    outages: int
    mtbf_gpu_hours: Estimate
    # As if all hosts failed alike.
    exact_mtbf_gpu_hours: Estimate
    availability: Estimate
    detect_hours: Durations
    restore_hours: Durations
    repair_hours: Durations
    outages_by_cause: dict[str, int]
    outages_by_component: dict[str, int]
    thermal_rate: Estimate
    throttle_rate: Estimate
    preempted_launches: int
    preemptions: int
    spot_hours_per_preemption: Estimate


@dataclass(frozen=True)
class Report:
    window: Window | None
    rows: list[Row]
    simulated: bool


@dataclass(frozen=True)
class _Horizon:
    """How far outages are followed."""

    at: datetime
    # Whether it was asked for. If not, an end that is known counts, however late.
    is_firm: bool

    def hides(self, moment: datetime) -> bool:
        return self.is_firm and moment > self.at


def report(
    home: Home,
    since: str | None = None,
    until: str | None = None,
    group_by: Sequence[str] = (),
    where: Where | None = None,
) -> Report:
    with database.reading(home) as db:
        window, simulated = find_window(db, since, until), db.simulated
        if window is None:
            return Report(None, [], simulated)
        scope = Scope(window, group_by, where or {})
        observed, details = observe(db, scope), read_details(db, scope)
    horizon = _Horizon(min(window.until, utc_now()), is_firm=bool(until))
    # Resampling takes most of this, and NumPy does that on any free processor.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        rows = list(
            threads.map(lambda each: _row(each, details[each.history.key], horizon), observed)
        )
    return Report(window, rows, simulated)


def of_type(text: str) -> dict[str, str]:
    """The filter for PROVIDER/TYPE, or for a type's name alone."""
    provider, slash, name = text.partition("/")
    if not slash:
        return {"instance_type": names.type_name("", text)}
    provider = names.provider_name(provider)
    return {"provider": provider, "instance_type": names.type_name(provider, name)}


def _row(seen: Observed, details: Details, horizon: _Horizon) -> Row:
    history, outages = seen.history, details.outages
    return Row(
        provider=history.provider,
        instance_type=history.instance_type or None,
        region=history.region,
        zone=history.zone,
        market=history.market,
        image=history.image,
        driver=history.driver,
        boot_success=estimates.proportion(history.ok, history.boot_failed),
        obtainability=estimates.proportion(history.boots, history.stockouts),
        stockout_retries=history.stockout_retries,
        our_errors=history.our_errors,
        boot_seconds=_boot_times(details.phases, seen.boot_seconds),
        hosts=history.hosts,
        gpu_hours=history.gpu_hours,
        outages=history.outages,
        mtbf_gpu_hours=estimates.mtbf(history.gpu_hours, history.outages, history.dispersion),
        exact_mtbf_gpu_hours=estimates.mtbf(history.gpu_hours, history.outages),
        availability=samples.availability(seen.service.gpu_hours, seen.service.down_gpu_hours),
        detect_hours=_clock([o for o in outages if o["detected_at"]], "detected_at", horizon),
        restore_hours=_clock([o for o in outages if o["restored_at"]], "restored_at", horizon),
        repair_hours=_clock(outages, "ended_at", horizon),
        outages_by_cause=_tally(outages, "cause"),
        outages_by_component=_tally(outages, "component"),
        thermal_rate=_rate(details.heat, "hot", "read_for_heat"),
        throttle_rate=_rate(details.heat, "throttled", "read_for_clocks"),
        preempted_launches=history.preempted_launches,
        preemptions=history.preemptions,
        spot_hours_per_preemption=estimates.mtbf(history.spot_hours, history.preemptions),
    )


def _boot_times(phases: Records, ready: Draws) -> dict[str, BootTime]:
    seconds = {each["phase"]: each["seconds"] for each in phases} | {READY: ready}
    return {
        phase: BootTime(*samples.quantiles(seconds[phase], (0.5, 0.95)))
        for phase in (*get_args(PhaseName), READY)
        if len(seconds.get(phase, ()))
    }


def _clock(outages: Records, stop: str, horizon: _Horizon) -> Durations:
    """In hours, from each outage's start to its time named `stop`."""
    closed: list[float] = []
    still_open: list[float] = []
    for each in outages:
        is_closed = each[stop] is not None and not horizon.hides(each[stop])
        end = each[stop] if is_closed else min(horizon.at, each["gone_at"] or horizon.at)
        hours = max((end - each["started_at"]).total_seconds(), 0) / 3600
        (closed if is_closed else still_open).append(hours)
    return samples.durations(closed, still_open)


def _tally(outages: Records, name: str) -> dict[str, int]:
    return dict(Counter(sorted(each[name] for each in outages)).most_common())


def _rate(heat: Records, found: str, checked: str) -> Estimate:
    hits = sum(each[found] for each in heat)
    return estimates.proportion(hits, sum(each[checked] for each in heat) - hits)
