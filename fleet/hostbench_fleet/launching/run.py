"""Carries out a plan, on real clouds or simulated ones."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hostbench.ids import new_id
from hostbench.records import Status, combine
from hostbench_fleet import ledger
from hostbench_fleet.checking import quarantined_gpus
from hostbench_fleet.examine import Examiner
from hostbench_fleet.home import Home
from hostbench_fleet.launching import controller, footprint
from hostbench_fleet.launching.access import Access
from hostbench_fleet.launching.attempt import Attempt, Result, Shared
from hostbench_fleet.launching.plan import Order, Plan
from hostbench_fleet.launching.watcher import Watcher
from hostbench_fleet.store.rows import Launch
from hostbench_providers.clouds.base import Cloud, CloudSettings
from hostbench_providers.clouds.user_data import cloud_config

_PROVEN_SETTINGS = """
    SELECT settings_id FROM launches WHERE outcome = 'ok'
    GROUP BY settings_id HAVING median(boot_seconds) < ?
"""


@dataclass(frozen=True)
class Outside:
    """All that differs between a real run and a simulated one."""

    clouds: Mapping[CloudSettings, Cloud]
    access: Access
    public_key: str
    poll_seconds: float = 1.0
    linger_seconds: float = 0.0
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    tell: Callable[[Launch, str], None] = lambda launch, event: None


@dataclass(frozen=True)
class Run:
    results: list[Result]
    store_trouble: str | None

    @property
    def usd(self) -> float:
        """Of the instances whose deletion is confirmed."""
        return sum(result.launch.usd or 0.0 for result in self.results)

    @property
    def status(self) -> Status:
        """A possible leak outranks a failed boot, since it is the one that needs acting on."""
        if any(each.not_deleted or each.launch.outcome == "cancelled" for each in self.results):
            return "error"
        return combine(each.status for each in self.results)


async def carry_out(home: Home, plan: Plan, clock: ledger.Clock, outside: Outside) -> Run:
    now = clock()
    deadline = asyncio.get_running_loop().time() + plan.max_minutes * 60
    run_id = new_id(now)
    orders = [order for order in plan.orders for _ in range(order.count)]
    intents = [_intent(order, plan, run_id, now) for order in orders]
    with controller.alive(home, run_id):
        # Committed before any cloud is called. If this fails, nothing is launched.
        with ledger.changing(home, now) as db:
            db.insert(intents)
            home_id = footprint.widen(home, outside.clouds, now).home_id
            listed = frozenset(str(row.hardware_id) for row in quarantined_gpus(db))
            proven = db.query(_PROVEN_SETTINGS, plan.max_minutes * 60)
        watchers = {
            account: Watcher(cloud, home_id, outside.poll_seconds)
            for account, cloud in outside.clouds.items()
        }
        async with ledger.Recorder(home, clock, outside.linger_seconds) as recorder:
            shared = Shared(
                examiner=Examiner("boot", plan.policy, clock, exclusive=True),
                afterwards=Examiner(plan.afterwards, plan.policy, clock, exclusive=True)
                if plan.afterwards
                else None,
                recorder=recorder,
                access=outside.access,
                user_data=cloud_config(outside.public_key, plan.max_minutes),
                deadline=deadline,
                stop=outside.stop,
                quarantined_gpus=listed,
                proven_settings=frozenset(row["settings_id"] for row in proven),
                tell=outside.tell,
            )
            results = await _all(
                [
                    Attempt(intent, order, watchers[order.account], shared)
                    for intent, order in zip(intents, orders, strict=True)
                ]
            )
    return Run(results, recorder.trouble)


async def _all(attempts: list[Attempt]) -> list[Result]:
    """A bug in one attempt must not cut short another's clean-up."""
    tasks = [asyncio.create_task(attempt.run()) for attempt in attempts]
    await asyncio.wait(tasks)
    return [task.result() for task in tasks]


def _intent(order: Order, plan: Plan, run_id: str, now: datetime) -> Launch:
    return Launch(
        id=new_id(now),
        controller=run_id,
        machine=controller.this_machine(),
        account=order.account,
        settings_id=order.settings_id,
        provider=order.instance_type.provider,
        instance_type=order.instance_type.name,
        region=order.account.region,
        zone=order.zone,
        image=order.image,
        market="on-demand",
        usd_per_hour=order.price.usd_per_hour,
        requested_at=now,
        expires_at=now + timedelta(minutes=plan.max_minutes),
    )
