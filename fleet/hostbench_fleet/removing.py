"""Records that a machine is gone, where no cloud or scheduler will say so."""

from dataclasses import replace
from datetime import datetime

from hostbench.errors import BadInput
from hostbench_fleet import audit, hosts, intake, ledger
from hostbench_fleet.home import Home
from hostbench_fleet.store.rows import Host, Launch
from hostbench_fleet.store.session import Session
from hostbench_fleet.sweeping.reading import quarantined_ids
from hostbench_fleet.sweeping.records import Reservation


def remove(home: Home, name: str, now: datetime, *, force: bool) -> Host:
    """Its history stays, and so does any quarantine of its hardware."""
    with ledger.changing(home, now) as db:
        ledger.refuse_simulated(db, home)
        host = hosts.find(db, name)
        if why := _why_not(db, host, force):
            raise BadInput(f"{host.name} {why}")
        db.replace([gone := replace(host, gone_at=now)])
        db.insert([audit.by_user("removed", "It was said to be gone.", now, host.id)])
        intake.retire(db, [gone])
    return gone


def _why_not(db: Session, host: Host, force: bool) -> str | None:
    if host.gone_at:
        return "is gone already."
    if db.among(Launch, "id", [host.id]):
        return "is a launch of this home, and may still be billed. `hostbench reap` deletes it."
    if host.scheduler or host.synced_by:
        return "is synced. Delete it where it came from, and run `hostbench hosts sync`."
    if db.among(Reservation, "host_id", [host.id], "ended_at IS NULL"):
        return "is held for a test. Wait for that, or run `hostbench sweep --lift`."
    if not force and host.id in quarantined_ids(db):
        return (
            "is quarantined, and its name would no longer match the list. "
            "If the machine is gone for good, give --force."
        )
    return None
