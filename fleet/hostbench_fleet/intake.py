"""Takes a batch into the store, with all that follows from it."""

from dataclasses import replace

from hostbench_fleet import exposure
from hostbench_fleet.quarantine import policy
from hostbench_fleet.store.batch import Batch, Report, pack_evidence
from hostbench_fleet.store.rows import StoredEvidence, StoredMeasurement, StoredReport, Write
from hostbench_fleet.store.session import Session


def take_in(db: Session, batch: Batch) -> None:
    if db.select(Write, "id = ?", batch.id):
        return
    db.insert([Write(batch.id)])
    db.replace(batch.launches)
    db.insert(batch.phases)
    db.replace(batch.hosts)
    reports = sorted(batch.reports, key=lambda report: report.checked_at)
    db.insert([_stored(report) for report in reports])
    db.insert([StoredEvidence(r.id, pack_evidence(r.evidence)) for r in reports if r.evidence])
    db.insert([each for report in reports for each in _measurements(report)])
    exposure.follow(db, reports)
    policy.apply(db, reports)
    exposure.end_faults(db, {host.id: host.gone_at for host in batch.hosts if host.gone_at})


def _stored(report: Report) -> StoredReport:
    return StoredReport(
        id=report.id,
        host_id=report.host_id,
        suite=report.suite,
        checked_at=report.checked_at,
        status=report.status,
        driver_version=report.driver_version,
        results=tuple(replace(result, measurements=()) for result in report.results),
    )


def _measurements(report: Report) -> list[StoredMeasurement]:
    return [
        StoredMeasurement(
            report.id, report.host_id, report.checked_at, m.metric, m.gpu, float(m.value)
        )
        for result in report.results
        for m in result.measurements
    ]
