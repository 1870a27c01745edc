"""All that passes through Temporal, and so stays in its history. Give a new field a default."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench_fleet.config import SshConfig
from hostbench_fleet.engines.settings import TIMEOUTS_TO_STALL
from hostbench_fleet.launching.attempt import Brief, Trace
from hostbench_fleet.launching.plan import Order
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Host, Launch
from hostbench_providers.schedulers.base import Node, SchedulerSettings

BATCH_HOSTS = 25


@dataclass(frozen=True)
class Hello:
    version: str
    can_post: bool


@dataclass(frozen=True)
class LaunchJob:
    intent: Launch
    order: Order
    brief: Brief
    ssh: SshConfig
    timeout_seconds: float

    @property
    def unasked_until(self) -> datetime:
        """Until then, its instance may be requested although `serve` cannot be asked."""
        seconds = TIMEOUTS_TO_STALL * self.timeout_seconds
        return self.intent.requested_at + timedelta(seconds=seconds)


@dataclass(frozen=True)
class Progress:
    """Of a launch, in outline."""

    trace: Trace
    events: tuple[str, ...] = ()
    reports: tuple[Report, ...] = ()
    # Why the workflow has no verdict from a worker.
    cut_short: Literal["cancelled", "lost"] | None = None


@dataclass(frozen=True)
class Subject:
    host: Host
    # Without the policy and the quarantined ids, which are sent once for all.
    expected: Expected
    # The quarantined ids that are this host's own.
    own_ids: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SweepJob:
    sweep_id: str | None
    suite: str
    subjects: list[Subject]
    policy: Policy
    quarantined_ids: frozenset[str]
    ssh: SshConfig
    timeout_seconds: float
    # Of one host's suite.
    longest_seconds: float


@dataclass(frozen=True)
class Allocation:
    scheduler: SchedulerSettings
    node: Node
    wait_seconds: float


@dataclass(frozen=True)
class LoadJob:
    """Of one host, whose grant the submitter holds unless it is an allocation."""

    sweep: SweepJob
    allocation: Allocation | None = None
    # The grant is held for a load that starts by then, and for no later one.
    start_by: datetime | None = None


@dataclass(frozen=True)
class Checked:
    # In outline. A host with none was not checked.
    reports: list[Report] = field(default_factory=list)
    # A load was begun, and nobody saw it end.
    cut_off: bool = False
