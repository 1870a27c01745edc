"""Takes a batch into the store, with all that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from hostbench.ids import new_id
from hostbench_fleet import audit, exposure, identities, reachability, tracking
from hostbench_fleet.quarantine import entries, shared_cause
from hostbench_fleet.quarantine.policy import Judging
from hostbench_fleet.quarantine.rules import Sweep
from hostbench_fleet.reliability import heat
from hostbench_fleet.retention import progress
from hostbench_fleet.store.batch import Batch, Reaping, Report, pack_evidence
from hostbench_fleet.store.rows import (
    Event,
    HeldBack,
    Host,
    Launch,
    Silence,
    StoredEvidence,
    StoredMeasurement,
    StoredReport,
    Write,
)
from hostbench_fleet.store.session import Session

REAPED = "Reaped before it had an outcome."


def take_in(
    db: Session, batch: Batch, now: datetime, packed: Mapping[str, bytes] | None = None
) -> None:
    """`packed` has, by report, any evidence that was compressed beforehand."""
    if db.select(Write, "id = ?", batch.id):
        return
    db.insert([Write(batch.id)])
    db.replace(batch.launches)
    db.insert(batch.phases)
    db.insert([each for each in batch.consoles if each.text])
    for rows in (batch.events, batch.alerts):
        db.insert(rows)
    for fabric_rows in (batch.fabric_runs, batch.fabric_flows, batch.fabric_ports):
        db.insert(fabric_rows)
    db.replace(batch.hosts)
    reports = identities.follow(db, sorted(batch.reports, key=lambda report: report.checked_at))
    db.insert([_stored(report) for report in reports])
    db.insert([_evidence(report, packed or {}) for report in reports if report.evidence])
    db.insert([each for report in reports for each in _measurements(report)])
    progress.rewind(db, reports, now)
    if current := [report for report in reports if not report.late]:
        _follow(db, current, batch.sweep, now)
    tracking.follow_reports(db, reports)
    gone = batch.hosts + _settle(db, {each.launch_id: each for each in batch.reapings})
    retire(db, gone)


def retire(db: Session, hosts: Sequence[Host]) -> None:
    """Closes what was open of those that are gone. Their entries expire by themselves."""
    ends = {host.id: host.gone_at for host in hosts if host.gone_at}
    exposure.end_faults(db, ends)
    gone = {host.id: host for host in hosts}
    for held in db.among(HeldBack, "id", list(ends), "held_by = 'breaker'"):
        _list_hardware(db, held, gone[held.id], ends[held.id])
    db.delete(HeldBack, list(ends))


def _list_hardware(db: Session, held: HeldBack, host: Host, at: datetime) -> None:
    """The cap keeps hosts in service. With this one gone, its bad parts must not come back."""
    for stored in db.among(StoredReport, "id", [held.report_id]):
        report = Report(stored.id, host.id, stored.suite, stored.checked_at, stored.results)
        if rows := entries.of_hardware(report, host, held.sweep_id):
            db.insert(rows)
            about = (host.id, report.id, held.sweep_id)
            db.insert([Event(new_id(at), at, "quarantined", audit.AUTOMATIC, held.reason, *about)])


def _follow(db: Session, reports: list[Report], sweep: Sweep, now: datetime) -> None:
    silenced = _silenced(db, reports)
    exposure.follow(db, reports, silenced)
    (judging := Judging(db, reports, sweep, silenced)).apply(now)
    reachability.follow(db, [each for each in reports if each.id not in silenced], sweep, now)
    failing = [each.host_id for each in reports if each.failures]
    retire(db, db.among(Host, "id", failing, "gone_at IS NOT NULL"))
    shared_cause.alert(db, judging.stopped_by, reports[-1].checked_at, now)


def _silenced(db: Session, reports: list[Report]) -> set[str]:
    """The ids of the reports that were made during a silence on their host."""
    silences = db.select(Silence, "until > ?", reports[0].checked_at)
    ids = [each.host_id for each in reports] if silences else []
    hosts = {host.id: host for host in db.among(Host, "id", ids)}
    return {r.id for r in reports for s in silences if s.covers(hosts[r.host_id], r.checked_at)}


def _settle(db: Session, reapings: dict[str, Reaping]) -> list[Host]:
    """Closes the launches that are still open, and returns their hosts."""
    launches = db.among(Launch, "id", list(reapings), "settled_at IS NULL")
    db.replace([_settled(launch, reapings[launch.id]) for launch in launches])
    living = db.among(Host, "id", list(reapings), "gone_at IS NULL")
    db.replace(gone := [replace(host, gone_at=reapings[host.id].at) for host in living])
    return gone


def _settled(launch: Launch, reaping: Reaping) -> Launch:
    if launch.outcome == "pending":
        launch = replace(launch, outcome="cancelled", detail=REAPED)
    ran = (reaping.at - launch.requested_at).total_seconds()
    seconds = ran if reaping.was_running else launch.billed_seconds
    return replace(launch, settled_at=reaping.at, billed_seconds=seconds)


def _stored(report: Report) -> StoredReport:
    return StoredReport(
        id=report.id,
        host_id=report.host_id,
        suite=report.suite,
        checked_at=report.checked_at,
        status=report.status,
        versions=report.versions,
        results=tuple(replace(result, measurements=()) for result in report.results),
        hot=heat.is_hot(report.results),
        throttled=heat.is_throttled(report.results),
    )


def _evidence(report: Report, packed: Mapping[str, bytes]) -> StoredEvidence:
    return StoredEvidence(report.id, packed.get(report.id) or pack_evidence(report.evidence))


def _measurements(report: Report) -> list[StoredMeasurement]:
    return [
        StoredMeasurement(
            report.id,
            report.host_id,
            report.checked_at,
            result.check,
            m.metric,
            m.gpu,
            float(m.value),
        )
        for result in report.results
        for m in result.measurements
    ]
