"""What `reap` asks of Temporal, which is loaded only for launches that were given to it."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import datetime

from hostbench.errors import HostbenchError
from hostbench.times import utc_now
from hostbench_fleet import engines, intake
from hostbench_fleet.config import load_config
from hostbench_fleet.engines import results
from hostbench_fleet.engines.settings import SCHEME, TemporalConfig
from hostbench_fleet.home import Home
from hostbench_fleet.store.rows import Launch


def untended(home: Home, launches: Sequence[Launch], now: datetime) -> list[Launch]:
    """Those that no workflow is looking after. If that cannot be told, the cancelled ones."""
    with contextlib.suppress(HostbenchError):
        if found := _given(home, launches):
            from hostbench_fleet.engines import tending

            return asyncio.run(tending.untended(home, *found, now))
        return []
    return [each for each in _of_workers(launches) if each.outcome == "cancelled"]


def call_off(home: Home, launches: Sequence[Launch]) -> None:
    """So that no worker starts what is being deleted, even if Temporal cannot be told."""
    with contextlib.suppress(HostbenchError):
        results.call_off(home, _of_workers(launches), intake.REAPED, utc_now())
    with contextlib.suppress(HostbenchError):
        if found := _given(home, launches):
            from hostbench_fleet.engines import tending

            asyncio.run(tending.call_off(home, *found))


def _of_workers(launches: Sequence[Launch]) -> list[Launch]:
    return [each for each in launches if each.machine.startswith(SCHEME)]


def _given(home: Home, launches: Sequence[Launch]) -> tuple[TemporalConfig, list[Launch]] | None:
    """Another server or namespace would not know a workflow that is alive and well."""
    if not _of_workers(launches):
        return None
    engines.require_temporalio()
    settings = load_config(home).temporal
    own = [each for each in launches if settings and each.machine == settings.url]
    return (settings, own) if settings and own else None
