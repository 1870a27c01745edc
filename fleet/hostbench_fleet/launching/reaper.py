"""Deletes what this home launched and nobody is looking after."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hostbench.errors import CouldNotTell, HostbenchError
from hostbench.ids import new_id
from hostbench.times import utc_now
from hostbench_fleet import ledger
from hostbench_fleet.home import Home
from hostbench_fleet.launching import controller, footprint, teardown
from hostbench_fleet.launching.watcher import EXPIRES_TAG, LAUNCH_TAG, Watcher
from hostbench_fleet.store import database
from hostbench_fleet.store.batch import Batch, Reaping
from hostbench_fleet.store.rows import Launch
from hostbench_fleet.store.session import Session
from hostbench_providers import clouds
from hostbench_providers.clouds.base import CloudSettings, Instance

# After this long, an instance that no list shows was never made or is gone.
SURELY_LISTED_AFTER = timedelta(minutes=10)


@dataclass
class Reaped:
    deleted: list[str] = field(default_factory=list)
    # What may still exist, and why.
    problems: list[str] = field(default_factory=list)
    # Accounts that could not be listed, in which every launch was already confirmed gone.
    unlisted: list[str] = field(default_factory=list)
    # Launches left alone, since their controller may be alive.
    live: int = 0
    # Abandoned launches of which no instance shows, but so young that one still might.
    unconfirmed: int = 0
    simulated: bool = False


def has_leftovers(home: Home) -> bool:
    with database.reading(home) as db:
        return any(_is_abandoned(home, each, utc_now()) for each in _unsettled(db))


def reap(home: Home, *, everything: bool = False) -> Reaped:
    now, reaped = utc_now(), Reaped()
    unsettled: list[Launch] | None = None
    due = []
    try:
        with database.reading_even_if_held(home) as db:
            if db.simulated:
                return Reaped(simulated=True)
            unsettled = _unsettled(db) if home.database.exists() else None
            # Under the lock, so that no controller can settle a launch and exit in between.
            due = [each for each in unsettled or () if everything or _is_abandoned(home, each, now)]
    except CouldNotTell as error:
        reaped.problems.append(f"{error} Going by the instances' tags alone.")
    reaped.live = len(unsettled or ()) - len(due)
    gone = {}
    if used := footprint.read(home):
        reaping = _Reaping(used.home_id, now, everything, unsettled, due, reaped)
        asyncio.run(reaping.through(used.accounts))
        gone = reaping.gone
    now = utc_now()
    batch = Batch(
        new_id(now), reapings=[Reaping(key, now, running) for key, running in gone.items()]
    )
    if trouble := ledger.save(home, batch, now):
        reaped.problems.append(trouble)
    return reaped


def _unsettled(db: Session) -> list[Launch]:
    return db.select(Launch, "settled_at IS NULL")


def _is_abandoned(home: Home, launch: Launch, now: datetime) -> bool:
    return launch.expires_at <= now or controller.is_dead(home, launch)


@dataclass
class _Reaping:
    home_id: str
    now: datetime
    everything: bool
    # None without a database.
    unsettled: list[Launch] | None
    due: list[Launch]
    reaped: Reaped
    # Launch ids, each with whether it was still running when found.
    gone: dict[str, bool] = field(default_factory=dict)

    async def through(self, accounts: Sequence[CloudSettings]) -> None:
        await asyncio.gather(*map(self._account, accounts))

    async def _account(self, account: CloudSettings) -> None:
        try:
            watcher = Watcher(clouds.connect(account), self.home_id)
            listing = await watcher.look()
            if listing.error:
                raise listing.error
        except HostbenchError as error:
            # A mistyped region or a retired profile must not raise an alarm for ever.
            in_doubt = self.unsettled is None or account in (
                each.account for each in self.unsettled
            )
            said = self.reaped.problems if in_doubt else self.reaped.unlisted
            said.append(f"Cannot list {account.provider} {account.region}. {error}")
            return
        due = {launch.id: launch for launch in self.due if launch.account == account}
        by_tag = {each.tags.get(LAUNCH_TAG, "") for each in listing.instances if self._is_due(each)}
        await asyncio.gather(
            *(
                self._launch(watcher, launch_id, due.get(launch_id), listing.of(launch_id))
                for launch_id in by_tag.union(due)
            )
        )

    def _is_due(self, instance: Instance) -> bool:
        """From its tags alone, in case the record is wrong or missing."""
        expires = instance.tags.get(EXPIRES_TAG, "")
        expired = expires.isdecimal() and int(expires) <= self.now.timestamp()
        return instance.state not in ("deleting", "gone") and (self.everything or expired)

    async def _launch(
        self, watcher: Watcher, launch_id: str, launch: Launch | None, listed: list[Instance]
    ) -> None:
        alive = [each.id for each in listed if each.state not in ("deleting", "gone")]
        young = launch is not None and self.now - launch.requested_at < SURELY_LISTED_AFTER
        unlisted_id = launch.instance_id if launch and young and not listed else None
        if young and not listed and not unlisted_id:
            self.reaped.unconfirmed += 1
            return
        if targets := alive or ([unlisted_id] if unlisted_id else []):
            try:
                await teardown.delete(watcher, launch_id, targets[0])
            except teardown.NotDeleted as error:
                self.reaped.problems.append(f"{', '.join(targets)} may still be running. {error}")
                return
            self.reaped.deleted += targets
        self.gone[launch_id] = bool(targets)
