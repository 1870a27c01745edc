"""Takes in the reports that a `.pyz` printed. Each is judged again, from its evidence alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from hostbench import suites
from hostbench.catalogue import find_type
from hostbench.checks.base import finding
from hostbench.ids import new_id
from hostbench.observation import Expected, Observation
from hostbench.policy import Policy
from hostbench.records import CheckResult, Status
from hostbench_fleet import checking, identities, intake, ledger
from hostbench_fleet.config import load_config
from hostbench_fleet.examine import report_of
from hostbench_fleet.home import Home
from hostbench_fleet.quarantine.rules import Sweep
from hostbench_fleet.report_reading import Sent
from hostbench_fleet.roster import Roster
from hostbench_fleet.store.batch import Batch, Report
from hostbench_fleet.store.rows import Event, Host, HostState, StoredReport
from hostbench_fleet.store.session import Session

POSTED_SWEEP_GAP = timedelta(minutes=15)
_POSTED = "posted-"


@dataclass(frozen=True)
class Imported:
    host: str
    id: str
    # None for one that was stored before, unless it was posted.
    status: Status | None
    # Stored, but the host has a later result, so no state changed.
    late: bool = False
    # Of the host, its GPUs and its physical host.
    ids: tuple[str, ...] = ()
    # `quarantined`, or what held that back.
    fate: str | None = None


def import_reports(
    home: Home, sent: Sequence[Sent], now: datetime, *, posted: bool = False
) -> list[Imported]:
    """All or none, in the order given. A report can quarantine a host, and never releases one."""
    config = load_config(home)
    with ledger.changing(home, now) as db:
        ledger.refuse_simulated(db, home)
        sweep = Sweep(_posted_sweep(db, now) if posted else new_id(now), config.quarantine.rules)
        known = {
            each.id: each.host_id for each in db.among(StoredReport, "id", [e.id for e in sent])
        }
        fresh = sorted({e.id: e for e in sent if e.id not in known}.values(), key=_time_of)
        known |= _place(db, fresh)
        taken = {
            report.id: report
            for turn in _turns(fresh, known)
            for report in _take_in(db, turn, known, config.checks.policy, sweep, now)
        }
        hosts_by_id = {each.id: each for each in db.among(Host, "id", list(known.values()))}
        fates = checking.fates_of(db, list(known))
        # A host whose answer was lost asks again, and must learn its verdict.
        verdicts = {
            each.id: each.status for each in db.among(StoredReport, "id", list(known) * posted)
        }
    imported = (
        _imported(each, hosts_by_id[known[each.id]], taken.pop(each.id, None), fates.get(each.id))
        for each in sent
    )
    return [replace(each, status=verdicts.get(each.id, each.status)) for each in imported]


def _time_of(sent: Sent) -> datetime:
    return sent.checked_at


def _posted_sweep(db: Session, now: datetime) -> str:
    """Posted reports are one sweep for as long as failures keep coming."""
    where = "starts_with(sweep_id, ?) AND happened_at > ? ORDER BY happened_at DESC LIMIT 1"
    latest = db.select(Event, where, _POSTED, now - POSTED_SWEEP_GAP)
    return next((each.sweep_id for each in latest if each.sweep_id), _POSTED + new_id(now))


def _place(db: Session, fresh: Sequence[Sent]) -> dict[str, str]:
    """Each report's host. One that is not known becomes a host; a known one keeps its own type."""
    sightings = [_sighting(each) for each in fresh]
    roster = Roster(db, sightings)
    placed = {
        sent.id: roster.place(seen, sent.gpu_uuids).id
        for sent, seen in zip(fresh, sightings, strict=True)
    }
    intake.retire(db, roster.save())
    return placed


def _sighting(sent: Sent) -> Host:
    host = identities.sighting(sent.host, sent.seen.identity, sent.checked_at)
    kind = find_type(sent.type) if sent.type else None
    return replace(host, provider=kind.provider, instance_type=kind.name) if kind else host


def _turns(fresh: Sequence[Sent], host_ids: Mapping[str, str]) -> Iterator[list[Sent]]:
    """No host is twice in a turn, since a report is judged by what its last left behind."""
    turn: dict[str, Sent] = {}
    for each in fresh:
        if host_ids[each.id] in turn:
            yield list(turn.values())
            turn = {}
        turn[host_ids[each.id]] = each
    if turn:
        yield list(turn.values())


def _take_in(
    db: Session,
    turn: Sequence[Sent],
    host_ids: Mapping[str, str],
    policy: Policy,
    sweep: Sweep,
    now: datetime,
) -> list[Report]:
    by_host = {host_ids[each.id]: each for each in turn}
    latest = {state.id: state.checked_at for state in db.among(HostState, "id", list(by_host))}
    reports = []
    for host, expected in checking.expectations(
        db, db.among(Host, "id", list(by_host)), policy, ""
    ).items():
        sent = by_host[host.id]
        expected = replace(expected, will_recheck=not suites.is_gate(sent.suite))
        reports.append(
            _judged(sent, host, expected, sent.checked_at < latest.get(host.id, sent.checked_at))
        )
    packed = {each.id: each.packed for each in turn}
    intake.take_in(db, Batch(turn[0].id, reports=reports, sweep=sweep), now, packed)
    return reports


def _judged(sent: Sent, host: Host, expected: Expected, late: bool) -> Report:
    if late:
        expected = replace(expected, memory={}, gpus=())
    known, skipped = suites.all_checks(expected.policy), expected.policy.skip
    names = list(dict.fromkeys(each.check for each in sent.results))
    checks = [known[name] for name in names if name in known and name not in skipped]
    seen = Observation(sent.seen.evidence, expected, described=sent.seen.snapshot)
    report = report_of(sent.id, host.id, sent.suite, sent.checked_at, checks, seen)
    unknown = tuple(_not_defined(name) for name in names if name not in known)
    return replace(report, results=report.results + unknown, late=late)


def _imported(sent: Sent, host: Host, report: Report | None, fate: str | None) -> Imported:
    ids = (host.name, host.instance_id, host.provider_id, host.physical_host_id, *sent.gpu_uuids)
    status, late = (report.status, report.late) if report else (None, False)
    return Imported(host.name, sent.id, status, late, tuple(filter(None, ids)), fate)


def _not_defined(name: str) -> CheckResult:
    message = f"This home's config does not define the check {name}."
    found = finding("not_defined", "error", "config", message, "Build the .pyz from this home.")
    return CheckResult(name, "error", (found,))
