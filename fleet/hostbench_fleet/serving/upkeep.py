"""What a server does unasked: it renews the list, reaps, sends alerts, and drops old evidence."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from hostbench.errors import CouldNotTell
from hostbench.text import excerpt
from hostbench.times import utc_now
from hostbench_fleet import alerts, ledger
from hostbench_fleet.config import load_config
from hostbench_fleet.home import Home
from hostbench_fleet.launching import reaper
from hostbench_fleet.quarantine import alerting
from hostbench_fleet.retention import tidying
from hostbench_fleet.serving import enforcer
from hostbench_fleet.serving.current_list import CurrentList
from hostbench_fleet.serving.fabric import FabricSchedule
from hostbench_fleet.serving.schedules import Schedule, cause_of
from hostbench_fleet.serving.sweeps import SweepSchedule
from hostbench_fleet.store.rows import Launch
from hostbench_fleet.store.session import Session

# The reaper's pause, and the time that it gives a deletion, with some to spare.
LEAK_GRACE = timedelta(minutes=5)
_log = logging.getLogger("hostbench")


def prepare(home: Home) -> None:
    """Makes a new home. One whose database is held or lost still needs its reaper."""
    load_config(home)
    try:
        renew_list(home)
    except CouldNotTell:
        if not home.quarantine_file.exists():
            raise


def schedules(home: Home) -> list[Schedule]:
    return [
        Schedule("list", 20, partial(renew_list, home)),
        Schedule("reaper", 60, partial(reap, home)),
        Schedule("alerts", 3, partial(send_alerts, home, CurrentList(home))),
        Schedule("retention", 300, lambda: tidying.tidy(home, utc_now())),
        SweepSchedule(home, "passive"),
        SweepSchedule(home, "active"),
        FabricSchedule(home),
        *enforcer.schedules(home),
    ]


def renew_list(home: Home) -> Sequence[str]:
    with ledger.changing(home, utc_now()):
        return []


def reap(home: Home) -> Sequence[str]:
    if not home.footprint.exists():
        return []
    try:
        reaped = reaper.reap(home)
    except Exception as error:
        reaped = reaper.Reaped(problems=[cause_of(error)])
    if reaped.deleted:
        _log.warning("reaper: Deleted %s.", excerpt(", ".join(reaped.deleted), 1000))
    problems = [f"INSTANCES MAY STILL BE BILLED. {each}" for each in reaped.problems]
    try:
        if problems:
            _raise_alert(home, reaped.problems, utc_now())
    except Exception as error:
        problems.append(f"No alert was raised. {cause_of(error)}")
    return problems


def send_alerts(home: Home, listing: CurrentList) -> Sequence[str]:
    """Nobody is woken for a simulated fault."""
    if listing.latest().simulated:
        return []
    return alerts.tend(home, utc_now())


def overdue(db: Session, now: datetime) -> list[Launch]:
    """Our own launches that have expired, and are not confirmed gone."""
    return db.select(Launch, "settled_at IS NULL AND expires_at < ?", now - LEAK_GRACE)


def _raise_alert(home: Home, problems: Sequence[str], now: datetime) -> None:
    more = f" There are {len(problems) - 1} more problems." * (len(problems) > 1)
    text = (
        "Instances that hostbench launched may still be running and billed. "
        f"{excerpt(problems[0], 500)}{more} Run `hostbench reap`, and look in the cloud's console."
    )
    with ledger.changing(home, now) as db:
        alerting.raise_once(db, alerting.new("leak", text, now, subjects=["the reaper"]))
