"""What happened to each instance type within a window of time."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from hostbench.errors import BadInput
from hostbench_fleet.period import EARLIEST, parse_time
from hostbench_fleet.ranking import estimates, memory, service
from hostbench_fleet.ranking.estimates import Draws
from hostbench_fleet.ranking.launch_counts import Launches, read_launches
from hostbench_fleet.ranking.scope import FIELDS, Key, Scope, Where, key_of
from hostbench_fleet.ranking.scope import Window as Window
from hostbench_fleet.ranking.service import Service
from hostbench_fleet.store.session import Session

DEFAULT_WINDOW = timedelta(days=90)

# Not from `all_launches`, which reads every row to leave out those that were told twice.
_EXTENT = """
    WITH seen AS (
        SELECT min(first) AS first, max(last) AS last FROM (
            SELECT min(requested_at) AS first, max(requested_at) AS last FROM launches
            UNION ALL SELECT min(requested_at), max(requested_at) FROM imported_launches
            UNION ALL SELECT min(requested_at), max(requested_at) FROM tracked_launches
                WHERE provider IS NOT NULL AND instance_type IS NOT NULL
            UNION ALL SELECT min(started_at), max(ended_at) FROM spans
        )
    )
    SELECT first, greatest(last, (
        SELECT max(happened_at) FROM launch_events
        WHERE event = 'preempted' AND happened_at > (SELECT last FROM seen)
    )) AS last FROM seen
"""


@dataclass(frozen=True)
class History:
    provider: str
    # Empty where a provider's types are pooled.
    instance_type: str
    ok: int = 0
    boot_failed: int = 0
    # Without the `stockout_retries`.
    stockouts: int = 0
    our_errors: int = 0
    median_boot_seconds: float | None = None
    mean_boot_seconds: float | None = None
    mean_failed_seconds: float | None = None
    gpu_hours: float = 0.0
    outages: int = 0
    # None where pooled, and where it is not known.
    region: str | None = None
    zone: str | None = None
    market: str | None = None
    image: str | None = None
    driver: str | None = None
    hosts: int = 0
    # What most of the hosts have.
    gpu_count: int | None = None
    down_gpu_hours: float = 0.0
    # For `estimates.mtbf`: how much more the outages vary by host than chance would have it.
    dispersion: float = 1.0
    # Of the `restores` outages that say when service was back. Never the time to repair.
    mean_restore_seconds: float | None = None
    restores: int = 0
    # Taken back before they were ready.
    preempted_launches: int = 0
    # Taken back later, within `spot_hours` instance-hours.
    preemptions: int = 0
    spot_hours: float = 0.0
    stockout_retries: int = 0
    # The one with the most launches and hosts.
    busiest_region: str | None = None

    @property
    def type(self) -> str:
        return f"{self.provider}/{self.instance_type}"

    @property
    def key(self) -> Key:
        return key_of(vars(self))

    @property
    def boots(self) -> int:
        return self.ok + self.boot_failed


@dataclass(frozen=True)
class Observed:
    """A group's history, with the single boots and hosts that it sums up."""

    history: History
    boot_seconds: Draws
    service: Service


def read_bounds(
    since: str | None, until: str | None, prefix: str = "--"
) -> tuple[datetime | None, datetime | None]:
    """`prefix` is what comes before their names in an error."""
    start = None if since in (None, "all") else parse_time(f"{prefix}since", since or "")
    end = parse_time(f"{prefix}until", until, end_of_day=True) if until else None
    if start and end and start > end:
        raise BadInput(f"{prefix}since is later than {prefix}until.")
    return start, end


def find_window(
    db: Session, since: str | None, until: str | None, extent: str = _EXTENT
) -> Window | None:
    """None if there is no data at all. `extent` selects the times of the first and the last."""
    start, end = read_bounds(since, until)
    first, last = db.query(extent)[0].values()
    if first is None:
        return None
    end = end or max(last, start or EARLIEST)
    first = min(first, end)
    default = first if since == "all" else max(first, min(last, end) - DEFAULT_WINDOW)
    return Window(start or default, end)


def read_histories(
    db: Session,
    window: Window,
    group_by: Sequence[str] = (),
    where: Where | None = None,
    *,
    preemptions: bool = True,
) -> list[History]:
    """Without `preemptions` it is quicker."""
    scope = Scope(window, group_by, where or {})
    return [each.history for each in observe(db, scope, preemptions=preemptions)]


def read_launch_histories(db: Session, scope: Scope) -> list[History]:
    """Quicker still, as it leaves out the hosts."""
    found = sorted(read_launches(db, scope).items())
    return [_observed(key, launches, Service(), {}).history for key, launches in found]


def observe(db: Session, scope: Scope, *, preemptions: bool = True) -> list[Observed]:
    memory.bound(db)
    with _counting(db, scope) as counted:
        scope.gather_hosts(db)
        served = service.read_service(db, scope)
        restores = _by_key(service.read_restores(db, scope))
        spot = _by_key(service.read_preemptions(db, scope) if preemptions else ())
        launches = counted()
    return [
        _observed(key, launches.pop(key, Launches()), served.get(key, Service()), more)
        for key in sorted({*launches, *served, *spot})
        for more in [restores.get(key, {}) | spot.get(key, {})]
    ]


def _counting(
    db: Session, scope: Scope
) -> contextlib.AbstractContextManager[Callable[[], dict[Key, Launches]]]:
    """By driver, the launches wait for the hosts, whose reports say which driver each had."""
    count = partial(read_launches, scope=scope)
    return contextlib.nullcontext(partial(count, db)) if scope.by_driver else db.meanwhile(count)


def _by_key(rows: Iterable[dict[str, Any]]) -> dict[Key, dict[str, Any]]:
    return {key_of(row): {name: row[name] for name in row.keys() - FIELDS} for row in rows}


def _observed(key: Key, launches: Launches, served: Service, more: dict[str, Any]) -> Observed:
    provider, instance_type, region, zone, market, image, driver = key
    boots, failed = launches.seconds("ok"), launches.seconds("boot_failed")
    used = [(n, name) for name, n in (launches.regions + served.regions).items() if name]
    history = History(
        provider=provider,
        instance_type=instance_type,
        region=region or None,
        zone=zone or None,
        market=market or None,
        image=image or None,
        driver=driver or None,
        ok=launches.outcomes["ok"],
        boot_failed=launches.outcomes["boot_failed"],
        stockouts=launches.outcomes["stockout"],
        stockout_retries=launches.stockout_retries,
        our_errors=launches.outcomes["our_error"],
        preempted_launches=launches.outcomes["preempted"],
        median_boot_seconds=_middle(boots),
        mean_boot_seconds=float(boots.mean()) if len(boots) else None,
        mean_failed_seconds=float(failed.mean()) if len(failed) else None,
        busiest_region=max(used)[1] if used else None,
        hosts=len(served.gpu_hours),
        gpu_count=served.gpu_count,
        gpu_hours=float(served.gpu_hours.sum()),
        down_gpu_hours=float(served.down_gpu_hours.sum()),
        outages=int(served.outages.sum()),
        dispersion=float(estimates.dispersion(served.gpu_hours, served.outages)),
        **more,
    )
    return Observed(history, boots, served)


def _middle(ordered: Draws) -> float | None:
    n = len(ordered)
    return float(np.mean(ordered[(n - 1) // 2 : n // 2 + 1])) if n else None
