"""What a report does to the quarantine. It adds and refreshes; only a person releases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from hostbench.ids import new_id, real_id
from hostbench.records import Finding
from hostbench_fleet.store.batch import Report, gravity
from hostbench_fleet.store.rows import Host, Quarantine
from hostbench_fleet.store.session import Session

Subject = tuple[Literal["host", "gpu", "physical_host"], str | None]


def apply(db: Session, reports: Sequence[Report]) -> None:
    if not reports:
        return
    hosts = {host.id: host for host in db.among(Host, "id", [r.host_id for r in reports])}
    before = db.select(Quarantine, "ended_at IS NULL AND added_by IS NULL")
    held = {(row.host_id, row.kind, row.hardware_id): row for row in before}
    last_seen = {}
    for report in reports:
        host = hosts[report.host_id]
        present = [host.physical_host_id, *(gpu.id.uuid for gpu in report.gpus)]
        last_seen.update(dict.fromkeys(filter(None, present), report.checked_at))
        for check, failure in report.failures:
            for subject in _blamed(failure, host):
                key = (host.id, *subject)
                held[key] = _merged(held.get(key), _new_row(report, check, failure, subject))
    rows = [
        replace(row, last_seen_at=max(row.last_seen_at, last_seen[row.hardware_id]))
        if row.hardware_id in last_seen
        else row
        for row in held.values()
    ]
    unchanged = set(before)
    db.replace([row for row in rows if row not in unchanged])


def _blamed(failure: Finding, host: Host) -> Iterator[Subject]:
    """Always the instance. Hardware, which outlives it, only for a hardware fault."""
    yield "host", None
    if failure.cause != "hardware":
        return
    if not failure.host_wide:
        yield from (("gpu", uuid) for uuid in failure.gpu_uuids)
    elif physical_host := real_id(host.physical_host_id):
        yield "physical_host", physical_host


def _new_row(report: Report, check: str, failure: Finding, subject: Subject) -> Quarantine:
    return Quarantine(
        id=new_id(report.checked_at),
        host_id=report.host_id,
        kind=subject[0],
        hardware_id=subject[1],
        added_by=None,
        checks=(check,),
        reason=failure.message,
        severity=failure.severity or "critical",
        cause=failure.cause,
        next_step=failure.next_step,
        report_id=report.id,
        since=report.checked_at,
        last_failed_at=report.checked_at,
        last_seen_at=report.checked_at,
    )


def _merged(old: Quarantine | None, new: Quarantine) -> Quarantine:
    """Keeps the first time, every failed check and the gravest reason."""
    if old is None:
        return new
    return replace(
        min(old, new, key=lambda row: gravity(row.cause, row.severity)),
        id=old.id,
        since=old.since,
        checks=tuple(dict.fromkeys(old.checks + new.checks)),
        severity="critical" if "critical" in (old.severity, new.severity) else "degraded",
        last_failed_at=max(old.last_failed_at, new.last_failed_at),
        last_seen_at=max(old.last_seen_at, new.last_seen_at),
    )
