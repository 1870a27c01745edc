"""Results on their way into the store."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_core import to_json

from hostbench.probe.command import Evidence
from hostbench.records import CheckResult, Finding, Status, combine
from hostbench.tools.identity import Identity
from hostbench_fleet.fabric.rows import Flow, Port, Run
from hostbench_fleet.quarantine.rules import Sweep
from hostbench_fleet.store.rows import Alert, Console, Event, Host, InventoryGpu, Launch, Phase

# The one result of a report whose host was not reached.
CONNECTION = "connection"
# The one result of a report from tests across hosts, which no check of one host can repeat.
NETWORK_CHECK = "cluster_network"
CAUSES_BY_GRAVITY = ("hardware", "driver", "unknown", "config", "application")


@dataclass(frozen=True)
class Report:
    """One run of a suite on one host."""

    id: str
    host_id: str
    suite: str
    checked_at: datetime
    results: tuple[CheckResult, ...]
    evidence: tuple[Evidence, ...] = ()
    gpus: tuple[InventoryGpu, ...] = ()
    versions: dict[str, str | None] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    # It came from elsewhere, after a later one: it is stored, and changes no state.
    late: bool = False
    identity: Identity = field(default_factory=Identity)
    workloads: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return combine(result.status for result in self.results)

    @property
    def was_reached(self) -> bool:
        return all(result.check != CONNECTION for result in self.results)

    @property
    def is_unreachable(self) -> bool:
        """Nothing answered, and not because of a jump host of ours."""
        found = (each for r in self.results if r.check == CONNECTION for each in r.findings)
        return any(each.code == "unreachable" and each.cause != "config" for each in found)

    @property
    def failures(self) -> list[tuple[str, Finding]]:
        """Each with the name of its check, the most telling first."""
        found = [(r.check, f) for r in self.results for f in r.findings if f.status == "fail"]
        return sorted(found, key=lambda each: gravity(each[1].cause, each[1].severity))


def gravity(cause: str, severity: str | None = None) -> tuple[int, bool]:
    """Sorts the graver first."""
    return CAUSES_BY_GRAVITY.index(cause), severity != "critical"


@dataclass(frozen=True)
class Reaping:
    """`reap` has confirmed that nothing of this launch exists."""

    launch_id: str
    at: datetime
    was_running: bool


@dataclass
class Batch:
    """Stored whole or not at all, and once however often it is sent."""

    id: str
    hosts: list[Host] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    reapings: list[Reaping] = field(default_factory=list)
    consoles: list[Console] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    fabric_runs: list[Run] = field(default_factory=list)
    fabric_flows: list[Flow] = field(default_factory=list)
    fabric_ports: list[Port] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    sweep: Sweep = field(default_factory=Sweep)


def pack_evidence(evidence: Iterable[Evidence]) -> bytes:
    return zlib.compress(to_json([vars(each) for each in evidence]))


def unpack_evidence(packed: bytes) -> list[Evidence]:
    stored = json.loads(zlib.decompress(packed))
    return [Evidence(**{**each, "argv": tuple(each["argv"])}) for each in stored]
