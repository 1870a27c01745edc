"""InfiniBand, RoCE and EFA ports. Hosts have ports that were never cabled, which is no fault."""

from __future__ import annotations

from hostbench.checks.base import (
    Check,
    DoesNotApply,
    Judgement,
    Remember,
    Slow,
    Transient,
    counted,
    degraded,
    finding,
)
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.tools import host_facts, rdma_ports
from hostbench.tools.rdma_ports import Port, Ports

# NVSentinel's limit (docs/designs/046).
MAX_SYMBOL_ERRORS_PER_HOUR = 120
# Slower Ethernet ports serve storage and management.
_FABRIC_GBIT_S = 200
_GROUP = 4
_NEXT_STEP = "Have the provider check the cable and the switch port."
_ACTIVE, _COUNTERS = "rdma_active", "rdma_counters"


def judge(seen: Observation) -> Judgement:
    found = rdma_ports.parse_sysfs(seen.of(rdma_ports.SYSFS).whole_stdout())
    ibstat = seen.of(rdma_ports.IBSTAT)
    if not found.ports and ibstat.ending != "missing":
        if not ibstat.is_whole or (
            ibstat.stdout.strip() and not rdma_ports.looks_like(ibstat.stdout)
        ):
            raise Unreadable(ibstat.trouble())
        # With no device, ibstat prints nothing or only a complaint.
        found = rdma_ports.parse_ibstat(ibstat.output if ibstat.stdout.strip() else "")
    yield from judge_ports(seen, found)


def judge_ports(seen: Observation, found: Ports) -> Judgement:
    active = [port for port in found.ports if port.is_active]
    names, were_active = set(map(str, active)), seen.recall(_ACTIVE) or []
    yield Remember(_ACTIVE, sorted(names.union(were_active)))
    lost = [name for name in were_active if name not in names]
    if lost and not found.panic:
        message = f"No longer active: {', '.join(lost)}."
        yield Transient(
            finding("rdma_port_lost", "fail", "hardware", message, _NEXT_STEP, host_wide=True),
            settles=True,
        )
    rates = {
        kind: sorted(each.rate_gbit_s for each in active if _kind(each) == kind)
        for kind in set(map(_kind, found.ports))
    }
    for port in found.ports:
        if str(port) not in lost:
            yield from _judge_port(port, rates[_kind(port)])
    yield from _judge_counters(seen, active)
    if found.panic:
        raise Unreadable(f"ibstat gave up, so some ports were not seen: {found.panic}")
    yield from _judge_total(seen, found.ports)
    if not active:
        raise DoesNotApply("This host has no active InfiniBand, RoCE or EFA port.")
    yield f"{len(active)} of {counted(len(found.ports), 'port')} active."


def _kind(port: Port) -> tuple[str, str]:
    return port.card, port.link_layer


def _judge_port(port: Port, rates: list[float]) -> Judgement:
    """`rates` are of the active ports of its kind, and rise."""
    usual = rates[len(rates) // 2] if rates else 0
    in_fabric = port.link_layer != "Ethernet" or usual >= _FABRIC_GBIT_S
    if in_fabric and not port.is_active:
        message = f"{port} ({port.link_layer}) is {port.state}, beside {len(rates)} active like it."
        yield finding(
            "rdma_port_down", "warn", "unknown", message, f"Unless it is unused: {_NEXT_STEP}"
        )
    # Some boards manage their NVSwitches through several slow ports of the same card.
    elif in_fabric and port.rate_gbit_s < usual and rates.count(port.rate_gbit_s) < _GROUP:
        message = f"{port} runs at {port.rate_gbit_s:g} Gbit/s, and others like it at {usual:g}."
        yield finding("rdma_port_slow", "warn", "hardware", message, _NEXT_STEP)


def _judge_total(seen: Observation, ports: list[Port]) -> Judgement:
    instance_type = seen.expected.instance_type
    wanted = instance_type.infiniband_gbit_s if instance_type else None
    infiniband = [port for port in ports if port.link_layer == "InfiniBand"]
    total = sum(port.rate_gbit_s for port in infiniband if port.is_active)
    if not wanted or total >= wanted:
        return
    message = (
        f"Active InfiniBand adds up to {total:g} Gbit/s; {instance_type} should have {wanted:g}."
    )
    if infiniband:
        yield Transient(
            finding("infiniband_short", "fail", "hardware", message, _NEXT_STEP, host_wide=True),
            settles=True,
        )
    else:
        yield finding(
            "infiniband_absent", "warn", "config", message, "Use an image with InfiniBand drivers."
        )


def _judge_counters(seen: Observation, ports: list[Port]) -> Judgement:
    before, uptime = seen.recall_this_boot(_COUNTERS), seen.host.uptime_seconds or 0
    counts = {str(port): port.counters for port in ports if port.counters}
    yield Remember(_COUNTERS, {"boot_id": seen.host.boot_id, "uptime": uptime, "counts": counts})
    hours = max((uptime - before.get("uptime", 0)) / 3600, 1)
    for port, counters in counts.items():
        for name, count in counters.items():
            rise = count - before.get("counts", {}).get(port, {}).get(name, count)
            limit = MAX_SYMBOL_ERRORS_PER_HOUR * hours if name == "symbol_error" else 0
            if rise > limit:
                message = (
                    f"{port}: {name} rose by {rise:,.0f} since the last check; the limit is "
                    f"{limit:,.0f}."
                )
                yield Slow(degraded(f"rdma_{name}", "unknown", message))


CHECK = Check("rdma_ports", (rdma_ports.SYSFS, rdma_ports.IBSTAT, host_facts.COMMAND), judge)
