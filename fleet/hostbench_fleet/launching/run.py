"""Carries out a plan, on real clouds or simulated ones."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Protocol

from hostbench.ids import new_id
from hostbench.records import Status, combine
from hostbench_fleet import ledger
from hostbench_fleet.checking import quarantined_hardware
from hostbench_fleet.home import Home
from hostbench_fleet.launching import controller, footprint, outcome
from hostbench_fleet.launching.access import Access
from hostbench_fleet.launching.attempt import Attempt, Brief, Result, Shared
from hostbench_fleet.launching.plan import Order, Plan
from hostbench_fleet.launching.retries import patiently
from hostbench_fleet.launching.watcher import Watcher
from hostbench_fleet.store.rows import Launch
from hostbench_providers.clouds.base import Cloud, CloudError, CloudSettings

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
    # Between two tries over SSH.
    try_seconds: float = 1.0
    linger_seconds: float = 0.0
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    tell: Callable[[Launch, str], None] = lambda launch, event: None


@dataclass(frozen=True)
class Run:
    results: list[Result]
    store_trouble: str | None
    was_stopped: bool = False

    @property
    def usd(self) -> float:
        """Of the instances whose deletion is confirmed."""
        return sum(result.launch.usd or 0.0 for result in self.results)

    @property
    def is_interrupted(self) -> bool:
        return self.was_stopped or any(each.launch.outcome == "cancelled" for each in self.results)

    @property
    def is_alarming(self) -> bool:
        return self.is_interrupted or any(each.not_deleted for each in self.results)

    @property
    def status(self) -> Status:
        """A possible leak outranks a failed boot, since it is the one that needs acting on."""
        return "error" if self.is_alarming else combine(each.status for each in self.results)


@dataclass(frozen=True)
class Work:
    """Launches whose intents are stored."""

    home: Home
    plan: Plan
    clock: ledger.Clock
    outside: Outside
    brief: Brief
    launches: list[tuple[Launch, Order]]
    # By the account of a prepared order.
    clouds: Mapping[CloudSettings, Cloud]


class Engine(Protocol):
    # Where its launches are looked after, for `reap` to ask.
    machine: str

    async def run(self, work: Work) -> tuple[list[Result], str | None]:
        """Also why some results did not reach the database, if any did not."""


class Embedded:
    def __init__(self) -> None:
        self.machine = controller.this_machine()

    async def run(self, work: Work) -> tuple[list[Result], str | None]:
        brief, clock, outside = work.brief, work.clock, work.outside
        watchers = {key: Watcher(cloud, brief.home_id) for key, cloud in work.clouds.items()}
        recorder = ledger.Recorder(work.home, clock, work.plan.rules, outside.linger_seconds)
        shared = Shared(
            brief, clock, recorder, outside.access, outside.stop, outside.tell, outside.try_seconds
        )
        async with recorder:
            results = await _all(
                [Attempt(i, o, watchers[o.account], shared) for i, o in work.launches]
            )
        return results, recorder.trouble


async def carry_out(
    home: Home, plan: Plan, clock: ledger.Clock, outside: Outside, engine: Engine | None = None
) -> Run:
    engine = engine or Embedded()
    prepared = await asyncio.gather(*(_prepare(order, plan, outside) for order in plan.orders))
    run_id = new_id(now := clock())
    intents = _intents(prepared, plan, run_id, engine.machine, now)
    wanted = [(intent, each.order) for intent, each in intents if not each.refusal]
    clouds = {each.order.account: each.cloud for _, each in intents if not each.refusal}
    with controller.alive(home, run_id):
        brief = _commit(home, plan, [intent for intent, _ in intents], clouds, now)
        results, trouble = await engine.run(Work(home, plan, clock, outside, brief, wanted, clouds))
    refused = [Result(intent, (), ()) for intent, each in intents if each.refusal]
    return Run(results + refused, trouble, outside.stop.is_set())


def _commit(
    home: Home, plan: Plan, intents: list[Launch], accounts: Iterable[CloudSettings], now: datetime
) -> Brief:
    """Before anything is launched. If this fails, nothing is."""
    with ledger.changing(home, now) as db:
        db.insert(intents)
        home_id = footprint.widen(home, accounts, now).home_id
        listed = frozenset[str]().union(*quarantined_hardware(db).values())
        proven = frozenset(
            r["settings_id"] for r in db.query(_PROVEN_SETTINGS, plan.max_minutes * 60)
        )
    return Brief(home_id, plan.policy, plan.afterwards, listed, proven)


@dataclass(frozen=True)
class _Prepared:
    order: Order
    cloud: Cloud
    refusal: CloudError | None = None


async def _prepare(order: Order, plan: Plan, outside: Outside) -> _Prepared:
    """Only reads. The account is stored, so that `reap` cannot mistake another for it."""
    cloud = outside.clouds[order.account]
    asked = replace(order.request, public_key=outside.public_key, lifetime_minutes=plan.max_minutes)
    try:
        request = await patiently(lambda: cloud.prepare(asked), lambda: not outside.stop.is_set())
        account = replace(order.account, account=order.account.account or await cloud.account())
    except CloudError as error:
        return _Prepared(order, cloud, error)
    return _Prepared(replace(order, request=request, account=account), cloud)


def _intents(
    prepared: Sequence[_Prepared], plan: Plan, run_id: str, machine: str, now: datetime
) -> list[tuple[Launch, _Prepared]]:
    """Orders take turns, so that none is always launched last. Each launch's time starts at its
    own turn in its cloud's queue."""
    turns = ((number, each) for each in prepared for number in range(each.order.count))
    queues, intents = Counter[CloudSettings](), []
    for _, each in sorted(turns, key=lambda turn: turn[0]):
        wait = each.cloud.traits.launches.wait_of(queues[each.order.account])
        queues[each.order.account] += not each.refusal
        intent = _intent(each.order, plan, run_id, machine, now + timedelta(seconds=wait))
        intents.append((_refused(intent, each.refusal, now) if each.refusal else intent, each))
    return intents


def _refused(intent: Launch, error: CloudError, now: datetime) -> Launch:
    verdict, detail = outcome.of_refusal(error)
    closed = replace(intent, requested_at=now, billed_seconds=0.0, settled_at=now)
    return replace(closed, outcome=verdict, detail=detail, error=error.kind)


async def _all(attempts: list[Attempt]) -> list[Result]:
    """A bug in one attempt must not cut short another's clean-up."""
    tasks = [asyncio.create_task(attempt.run()) for attempt in attempts]
    if tasks:
        await asyncio.wait(tasks)
    return [task.result() for task in tasks]


def _intent(order: Order, plan: Plan, run_id: str, machine: str, now: datetime) -> Launch:
    return Launch(
        id=new_id(now),
        controller=run_id,
        machine=machine,
        account=order.account,
        settings_id=order.settings_id,
        provider=order.instance_type.provider,
        instance_type=order.instance_type.name,
        region=order.account.region,
        zone=order.request.zone,
        image=order.request.image,
        market=order.market,
        usd_per_hour=order.price.usd_per_hour,
        requested_at=now,
        expires_at=now + timedelta(minutes=plan.max_minutes),
    )
