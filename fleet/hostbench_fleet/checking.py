"""Checks enrolled hosts and stores what it finds."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hostbench import suites
from hostbench.catalogue import instance_types
from hostbench.errors import BadInput
from hostbench.examination import inventory_passed
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench.times import utc_now
from hostbench_fleet import hosts, ledger
from hostbench_fleet.config import Config, load_config, ssh_config_file
from hostbench_fleet.examine import Examiner
from hostbench_fleet.home import Home
from hostbench_fleet.store import database
from hostbench_fleet.store.batch import Report
from hostbench_fleet.store.rows import Host, HostState
from hostbench_fleet.store.session import Session
from hostbench_providers.transports.base import Transport
from hostbench_providers.transports.host_keys import KnownHosts
from hostbench_providers.transports.local import LocalTransport
from hostbench_providers.transports.prefix import PrefixTransport
from hostbench_providers.transports.ssh import SshTransport
from hostbench_providers.transports.via import ExecTarget, parse_via

# sshd starts dropping at ten unauthenticated connections, and a jump host sees all of ours.
CONCURRENT_HOSTS = 10
_LISTED_HARDWARE = """
    SELECT host_id, list(hardware_id) AS ids FROM quarantines
    WHERE ended_at IS NULL AND hardware_id IS NOT NULL GROUP BY ALL
"""
_FATES = """
    SELECT r.id, fate FROM reports r JOIN (
        SELECT id AS host_id, held_by AS fate FROM held_back
        UNION SELECT host_id, 'quarantined' FROM quarantines
        WHERE kind = 'host' AND ended_at IS NULL
    ) USING (host_id) WHERE r.id IN (SELECT unnest(?::VARCHAR[])) ORDER BY fate = 'quarantined'
"""


@dataclass(frozen=True)
class Checked:
    # By host name.
    reports: dict[str, Report]
    store_trouble: str | None = None
    # By host name, of those that failed: `quarantined`, or what held it back.
    fates: dict[str, str] = field(default_factory=dict)


def check_this_machine(home: Home, suite: str, *, exclusive: bool) -> Checked:
    """Stores nothing."""
    examiner = Examiner(suite, load_config(home).checks.policy, utc_now, exclusive)
    report = asyncio.run(examiner.examine("", LocalTransport(), Expected(policy=examiner.policy)))
    return Checked({socket.gethostname(): report})


def check_enrolled(home: Home, names: Sequence[str], suite: str, *, exclusive: bool) -> Checked:
    config = load_config(home)
    examiner = Examiner(suite, config.checks.policy, utc_now, exclusive)
    suites.checks_of(suite, examiner.policy)
    with database.reading_even_if_held(home) as db:
        ledger.refuse_simulated(db, home)
        chosen = expectations(db, [hosts.find(db, name) for name in names], examiner.policy, suite)
    transports = {host: transport_to(home, config, host) for host in chosen}

    async def check_and_store() -> Checked:
        async with ledger.Recorder(home, utc_now, config.quarantine.rules) as recorder:
            reports = await check(recorder, examiner, chosen, transports)
        return Checked({host.name: each for host, each in reports.items()}, recorder.trouble)

    checked = asyncio.run(check_and_store())
    if checked.store_trouble or all(each.status != "fail" for each in checked.reports.values()):
        return checked
    with database.reading_even_if_held(home) as db:
        failed = {name: each.id for name, each in checked.reports.items() if each.status == "fail"}
        by_report = fates_of(db, list(failed.values()))
    return replace(
        checked, fates={n: by_report[key] for n, key in failed.items() if key in by_report}
    )


def fates_of(db: Session, report_ids: Sequence[str]) -> dict[str, str]:
    """By report: `quarantined` if its host now is, or what held that back."""
    return {row["id"]: row["fate"] for row in db.query(_FATES, list(report_ids))}


async def check(
    recorder: ledger.Recorder,
    examiner: Examiner,
    chosen: Mapping[Host, Expected],
    transports: Mapping[Host, Transport],
) -> dict[Host, Report]:
    slots = asyncio.Semaphore(CONCURRENT_HOSTS)

    async def check_one(host: Host) -> Report:
        async with slots:
            report = await examiner.examine(host.id, transports[host], chosen[host])
        recorder.add(reports=[report])
        return report

    return dict(zip(chosen, await asyncio.gather(*map(check_one, chosen)), strict=True))


def quarantined_hardware(db: Session) -> dict[str, list[str]]:
    """The ids of GPUs and physical hosts, by the host in which each failed."""
    return {row["host_id"]: row["ids"] for row in db.query(_LISTED_HARDWARE)}


def expectations(
    db: Session, chosen: Sequence[Host], policy: Policy, suite: str
) -> dict[Host, Expected]:
    states = {state.id: state for state in db.among(HostState, "id", [host.id for host in chosen])}
    listed = quarantined_hardware(db)
    listed_ids = frozenset[str]().union(*listed.values())

    def of(host: Host) -> Expected:
        own = listed.get(host.id)
        return Expected(
            instance_type=instance_types().get(host.type or ""),
            gpus=tuple(gpu.id for gpu in states[host.id].gpus) if host.id in states else (),
            quarantined_ids=listed_ids.difference(own) if own else listed_ids,
            physical_host_id=host.physical_host_id,
            policy=policy,
            memory=states[host.id].memory if host.id in states else {},
            will_recheck=not suites.is_gate(suite),
        )

    return {host: of(host) for host in chosen}


def recalling(expected: Expected, report: Report) -> Expected:
    """As the store would tell the next check, without waiting for the write."""
    passed = inventory_passed(report.results)
    gpus = tuple(gpu.id for gpu in report.gpus) if passed else expected.gpus
    return replace(expected, memory={**expected.memory, **report.memory}, gpus=gpus)


def transport_to(home: Home, config: Config, host: Host) -> Transport:
    if host.gone_at:
        raise BadInput(f"{host.name} is gone, and cannot be checked.")
    if not host.via and host.scheduler:
        raise BadInput(
            f"{host.scheduler} offers no way in to {host.name}. Start its probe pod, or set via "
            f"under [schedulers.{host.scheduler}]. Then run `hostbench hosts sync`."
        )
    if not host.via:
        raise BadInput(f"Say how to reach {host.name} with `hostbench hosts add --via`.")
    target = parse_via(host.via)
    if target is None:
        return LocalTransport()
    if isinstance(target, ExecTarget):
        return PrefixTransport(target.prefix)
    known = KnownHosts(home.known_hosts, accept_new=config.ssh.host_keys == "accept-new")
    return SshTransport(
        replace(target, user=target.user or config.ssh.user, port=target.port or config.ssh.port),
        host_keys=known,
        config_file=ssh_config_file(home, config),
        jump_host_keys=known,
    )
