"""Takes in what workers post. It may come twice, late, out of order and from two of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hostbench import suites
from hostbench.errors import BadInput
from hostbench.ids import new_id
from hostbench.text import excerpt
from hostbench_fleet import intake, ledger
from hostbench_fleet.config import load_config
from hostbench_fleet.engines import log_lines, repeats
from hostbench_fleet.engines.outlines import WITHHELD
from hostbench_fleet.engines.settings import SCHEME
from hostbench_fleet.home import Home
from hostbench_fleet.quarantine.rules import Sweep
from hostbench_fleet.store.batch import Batch, Report
from hostbench_fleet.store.rows import Console, Host, HostState, Launch, Phase, StoredReport
from hostbench_fleet.store.session import Session


@dataclass
class Post(Batch):
    # The id of a launch whose instance the worker will request unless this post is refused.
    to_launch: str | None = None


PATH = "/v1/results"
BATCH, POST = TypeAdapter(Batch), TypeAdapter(Post)
_POSTS = TypeAdapter(list[Post])
_AHEAD = timedelta(minutes=10)
_LATER = "host_id = ? AND checked_at > ?"
_VERDICTS = ("pass", "warn", "fail")


def read(body: bytes | bytearray, now: datetime) -> list[Batch]:
    """A list of them, or one."""
    try:
        batches = _POSTS.validate_json(body if body.startswith(b"[") else b"[" + body + b"]")
    except ValidationError as error:
        problem = error.errors()[0]
        where = excerpt(".".join(map(str, problem["loc"]))) or "body"
        raise BadInput(f"These are not a worker's results. {where}: {problem['msg']}.") from error
    times = (report.checked_at for batch in batches for report in batch.reports)
    if any(not at.tzinfo or at > now + _AHEAD for at in times):
        raise BadInput("A report has no time zone, or is 10 minutes ahead of the server's clock.")
    return list(batches)


def take_in(home: Home, batches: Sequence[Batch], now: datetime) -> None:
    """All or none. The caps on quarantines are this home's own."""
    rules = load_config(home).quarantine.rules
    with ledger.changing(home, now) as db:
        ledger.refuse_simulated(db, home)
        for batch in batches:
            if isinstance(batch, Post) and batch.to_launch:
                _require_wanted(db, batch.to_launch)
            if batch.launches or batch.reports or batch.phases or batch.consoles or batch.events:
                news = replace(_news(db, batch), sweep=Sweep(batch.sweep.id, rules))
                repeats.reopen_outages(db, news.reports, {each.id for each in news.launches})
                intake.take_in(db, news, now)


def call_off(home: Home, launches: Sequence[Launch], detail: str, now: datetime) -> None:
    """So that `serve` refuses a worker that would request one. A verdict stands."""
    undecided = (each for each in launches if each.outcome == "pending")
    if cancelled := [replace(each, outcome="cancelled", detail=detail) for each in undecided]:
        take_in(home, [Batch(new_id(now), launches=cancelled)], now)


def _require_wanted(db: Session, launch_id: str) -> None:
    found = db.among(Launch, "id", [launch_id])
    _require_known("launch", {launch_id} - {each.id for each in found})
    if found[0].outcome != "pending":
        raise BadInput(f"The launch has ended: its outcome is {found[0].outcome}.")


def _news(db: Session, batch: Batch) -> Batch:
    launches = _launches(db, batch)
    hosts, ids = _hosts(db, batch, launches), list(launches)
    phases = {(each.launch_id, each.phase) for each in db.among(Phase, "launch_id", ids)}
    consoles = {each.id for each in db.among(Console, "id", ids)}
    reports = _reports(db, batch.reports, {each.id for each in hosts})
    return Batch(
        batch.id,
        hosts=hosts,
        reports=repeats.reports_once(db, reports, launches),
        launches=list(launches.values()),
        phases=[each for each in batch.phases if (each.launch_id, each.phase) not in phases],
        consoles=[each for each in batch.consoles if each.id not in consoles],
        events=repeats.events_once(db, batch.events),
    )


def _launches(db: Session, batch: Batch) -> dict[str, Launch]:
    """A worker can only add to an intent that was stored for it."""
    named: list[Launch | Host | Console] = [*batch.launches, *batch.hosts, *batch.consoles]
    ids = {each.id for each in named} | {each.launch_id for each in batch.phases}
    found = db.among(Launch, "id", [*ids, *(each.host_id for each in batch.reports)])
    launches = {each.id: each for each in found if each.machine.startswith(SCHEME)}
    _require_known("launch", ids - launches.keys())
    for told in batch.launches:
        launches[told.id] = merged(launches[told.id], told)
    return launches


def merged(stored: Launch, told: Launch) -> Launch:
    facts = ("instance_id", "provider_id", "zone", "billed_seconds", "settled_at")
    return replace(stored, **_blanks(stored, told, facts), **_verdict(stored, told))


def _verdict(stored: Launch, told: Launch) -> dict[str, Any]:
    """The first one stands, unless it is only the reaper's note that there was none."""
    fields = ("outcome", "detail", "error", "boot_seconds")
    # A worker that was refused its launch, after a cancel, has nothing to add. A cloud's error has.
    was_refused = told.outcome == "our_error" and not (told.instance_id or told.error)
    if told.outcome == "pending" or (was_refused and stored.outcome == "cancelled"):
        return {}
    if stored.outcome == "pending" or stored.detail == intake.REAPED:
        return {name: getattr(told, name) for name in fields}
    if told.outcome == stored.outcome:
        said = {"detail": told.detail} if told.detail and stored.detail == WITHHELD else {}
        return _blanks(stored, told, fields) | said
    if stored.outcome == "ok" and told.detail and not stored.detail:
        return {"detail": f"After the boot: {told.detail}"}
    return {}


def _hosts(db: Session, batch: Batch, launches: dict[str, Launch]) -> list[Host]:
    hosts = {each.id: each for each in db.among(Host, "id", list(launches))}
    facts = ("address", "zone", "physical_host_id", "topology", "maintenance", "gone_at")
    for told in batch.hosts:
        known = hosts.get(told.id, replace(told, via=None))
        hosts[told.id] = replace(known, **_blanks(known, told, facts))
    return [replace(h, gone_at=h.gone_at or launches[h.id].settled_at) for h in hosts.values()]


def _reports(db: Session, told: Sequence[Report], launched: set[str]) -> list[Report]:
    ids = list({each.host_id for each in told})
    _require_known("host", set(ids) - launched - {each.id for each in db.among(Host, "id", ids)})
    stored = {each.id for each in db.among(StoredReport, "id", [each.id for each in told])}
    states = {each.id: each for each in db.among(HostState, "id", ids)}
    return [_after(db, states.get(each.host_id), each) for each in told if each.id not in stored]


def _after(db: Session, state: HostState | None, report: Report) -> Report:
    """One that is older than its host's latest changes no state, unless its failure is news."""
    if state is None:
        return report
    is_overtaken = report.checked_at < state.checked_at and not _fails_unretested(db, report)
    return replace(log_lines.restored(report, state.memory), late=report.late or is_overtaken)


def _fails_unretested(db: Session, report: Report) -> bool:
    """A passive check that another worker posted sooner says nothing of a failed load."""
    if not report.failures:
        return False
    later = db.select(StoredReport, _LATER, report.host_id, report.checked_at)
    judged = (r.check for each in later for r in each.results if r.status in _VERDICTS)
    retested = {name for check in judged for name in (check, check.removesuffix(suites.DEEP))}
    return not retested.issuperset(check for check, _ in report.failures)


def _blanks(stored: object, told: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(told, name) for name in names if getattr(stored, name) is None}


def _require_known(kind: str, unknown: set[str]) -> None:
    if unknown:
        raise BadInput(
            f"This home gave workers no {kind} {excerpt(min(unknown))}. Does the worker's "
            "--server serve another home?"
        )
