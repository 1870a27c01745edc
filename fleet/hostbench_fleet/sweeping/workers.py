"""What a sweep asks of an engine that checks hosts from elsewhere, and posts the reports itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

from hostbench.observation import Expected
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Host
from hostbench_fleet.sweeping.outcome import Outcome
from hostbench_providers.schedulers.base import Node
from hostbench_providers.transports.via import LOCAL


@dataclass(frozen=True)
class Tested:
    report: Report
    # Why it is not in the database, if it is not.
    trouble: str | None


class Workers(Protocol):
    # How long a test may wait for a worker.
    start_within: timedelta

    async def check(self, expected: Mapping[Host, Expected], outcome: Outcome) -> None:
        """Passively."""

    async def require_ready(self, host: Host) -> None:
        """Raises unless a test of it could start now, and its result be stored."""

    async def test(
        self,
        host: Host,
        suite: str,
        expected: Expected,
        job_on: tuple[Node, float] | None,
        start_by: datetime,
    ) -> Tested | None:
        """Under the caller's grant, or in a job on that node which may wait so many seconds.

        Cancelled, it ends the load and returns None. It raises `Obstructed` if a load may run on,
        or may yet start. None starts after `start_by`.
        """


def is_this_machine(host: Host) -> bool:
    """On a worker, `local` would be another machine."""
    return host.via == LOCAL
