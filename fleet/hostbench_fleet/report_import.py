"""Takes in the reports that a `.pyz` printed. Each is judged again, from its evidence alone."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import IO, Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from hostbench import suites
from hostbench.catalogue import find_type
from hostbench.checks.base import finding
from hostbench.errors import BadInput, HostbenchError
from hostbench.ids import new_id
from hostbench.observation import Observation
from hostbench.policy import Policy
from hostbench.probe.wire import evidence_from
from hostbench.records import CheckResult, Status
from hostbench.text import read_chunks
from hostbench_fleet import checking, hosts, intake, ledger
from hostbench_fleet.config import load_config
from hostbench_fleet.examine import report_of
from hostbench_fleet.home import Home
from hostbench_fleet.store.batch import Batch
from hostbench_fleet.store.rows import Host, HostState, StoredReport
from hostbench_fleet.store.session import Session

MAX_CHARS = 256 * 2**20
MAX_CLOCK_LEAD = timedelta(minutes=10)
_DOCUMENT = re.compile(r"^[ \t]*(?=\{)", re.MULTILINE)

Name = Annotated[str, Field(pattern=r"^[-\w, ]{1,200}$")]


class _Result(BaseModel):
    check: Name


class Sent(BaseModel):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
    host: str
    checked_at: AwareDatetime
    suite: Name
    type: str | None = None
    # Only for which checks were run. Their verdicts are not read.
    results: Annotated[list[_Result], Field(min_length=1, max_length=1000)]
    evidence: list[Any]


class _Document(BaseModel):
    version: Literal[1]
    simulated: Literal[False]
    hosts: list[Sent]


@dataclass(frozen=True)
class Imported:
    host: str
    id: str
    # None for one that was stored before.
    status: Status | None
    # Stored, but the host has a later result, so no state changed.
    late: bool = False


def read_reports(name: str, stream: IO[bytes], now: datetime) -> list[Sent]:
    """A file may hold several documents, one after another."""
    try:
        sent = [
            each
            for document in _documents(_text(stream))
            for each in _Document.model_validate(document).hosts
        ]
        for each in sent:
            _validate(each, now)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadInput(
            f"{name} is not a report from this release's .pyz: {where}: {problem['msg']}."
        ) from error
    except HostbenchError as error:
        raise BadInput(f"{name}: {error}") from error
    if not sent:
        raise BadInput(f"{name} holds no report. Save what `python3 probe.pyz --json` prints.")
    return sent


def import_reports(home: Home, sent: Sequence[Sent], now: datetime) -> list[Imported]:
    """All or none. A report can quarantine a host, and never releases one."""
    policy = load_config(home).checks.policy
    with ledger.changing(home, now) as db:
        ledger.refuse_simulated(db, home)
        return [
            _take_in(db, each, policy, now)
            for each in sorted(sent, key=lambda each: each.checked_at)
        ]


def _text(stream: IO[bytes]) -> str:
    parts, size = [], 0
    for chunk in read_chunks(stream, max_line_chars=MAX_CHARS):
        parts.append(chunk)
        if (size := size + len(chunk)) > MAX_CHARS:
            raise BadInput(f"It is over the limit of {MAX_CHARS // 2**20} MiB.")
    return "".join(parts)


def _documents(text: str) -> Iterator[Any]:
    position = 0
    while start := _DOCUMENT.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start.end()) + 1
            raise BadInput(f"The JSON from line {line} is cut short or malformed.") from error
        yield document


def _validate(sent: Sent, now: datetime) -> None:
    hosts.require_valid_name(sent.host)
    evidence_from(sent.evidence)
    if sent.type:
        find_type(sent.type)
    # It would make every honest report until then count as late.
    if sent.checked_at > now + MAX_CLOCK_LEAD:
        raise BadInput(
            f"The report of {sent.host} is dated in the future. Correct that host's clock."
        )


def _take_in(db: Session, sent: Sent, policy: Policy, now: datetime) -> Imported:
    if db.select(StoredReport, "id = ?", sent.id):
        return Imported(sent.host, sent.id, None)
    host = _host_of(db, sent, now)
    states = db.among(HostState, "id", [host.id])
    late = any(sent.checked_at < state.checked_at for state in states)
    expected = checking.expectations(db, [host], policy, sent.suite)[host]
    if late:
        expected = replace(expected, memory={}, gpus=())
    known, names = (
        suites.all_checks(policy),
        list(dict.fromkeys(each.check for each in sent.results)),
    )
    checks = [known[name] for name in names if name in known and name not in policy.skip]
    seen = Observation(evidence_from(sent.evidence), expected)
    report = report_of(sent.id, host.id, sent.suite, sent.checked_at, checks, seen)
    unknown = tuple(_not_defined(name) for name in names if name not in known)
    report = replace(report, results=report.results + unknown, late=late)
    intake.take_in(db, Batch(sent.id, reports=[report]))
    return Imported(host.name, sent.id, report.status, late)


def _host_of(db: Session, sent: Sent, now: datetime) -> Host:
    """A name that is not enrolled becomes a host. An enrolled host keeps its own type."""
    host = hosts.lookup(db, sent.host)
    if host is None or (host.gone_at and not host.instance_id):
        host = Host(new_id(now), sent.host, now)
    if sent.type and not host.instance_type:
        instance_type = find_type(sent.type)
        host = replace(host, provider=instance_type.provider, instance_type=instance_type.name)
    db.replace([host])
    return host


def _not_defined(name: str) -> CheckResult:
    message = f"This home's config does not define the check {name}."
    found = finding("not_defined", "error", "config", message, "Build the .pyz from this home.")
    return CheckResult(name, "error", (found,))
