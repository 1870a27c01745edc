"""A worker that takes over a launch checks it anew. What both workers found must count once."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Event, Fault, Host, StoredReport
from hostbench_fleet.store.session import Session


def reports_once(db: Session, reports: Sequence[Report], launched: Collection[str]) -> list[Report]:
    """A suite's second report on a launch changes no state, unless it shows a new failure."""
    ids = [each.host_id for each in reports if each.host_id in launched]
    stored = db.among(StoredReport, "host_id", ids)
    return [replace(each, late=True) if _repeats(each, stored) else each for each in reports]


def reopen_outages(db: Session, reports: Sequence[Report], launched: Collection[str]) -> None:
    """So that a failure that is posted after the deletion joins the outage that ended with it.

    Taking it in ends that again.
    """
    ids = [r.host_id for r in reports if r.host_id in launched and r.failures and not r.late]
    gone = [each.id for each in db.among(Host, "id", ids, "gone_at IS NOT NULL")]
    ended = db.among(Fault, "host_id", gone, "NOT imported")
    db.replace([replace(each, ended_at=None) for each in ended])


def events_once(db: Session, events: Sequence[Event]) -> list[Event]:
    ids = [str(each.host_id) for each in events if each.kind == "reported"]
    told = {e.host_id for e in db.among(Event, "host_id", ids, "kind = 'reported'")}
    return [each for each in events if each.kind != "reported" or each.host_id not in told]


def _repeats(report: Report, stored: Sequence[StoredReport]) -> bool:
    same = [each for each in stored if (each.host_id, each.suite) == (report.host_id, report.suite)]
    return bool(same) and _failures(report) <= set[object]().union(*map(_failures, same))


def _failures(report: Report | StoredReport) -> set[object]:
    return {
        (result.check, each.code, each.cause, each.severity, frozenset(each.gpu_uuids))
        for result in report.results
        for each in result.findings
        if each.status == "fail"
    }
