"""InfiniBand, RoCE and EFA ports, from sysfs or from `ibstat`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from hostbench.errors import Unreadable
from hostbench.probe.command import Command
from hostbench.text import excerpt

_ROOT = "/sys/class/infiniband"
COUNTERS = ("link_downed", "symbol_error", "excessive_buffer_overrun_errors")
SYSFS = Command(
    "rdma_sysfs",
    files=(
        f"{_ROOT}/*/hca_type",
        *(f"{_ROOT}/*/ports/*/{name}" for name in ("state", "rate", "link_layer")),
        *(f"{_ROOT}/*/ports/*/counters/{name}" for name in COUNTERS),
    ),
)
IBSTAT = Command("ibstat", argv=("ibstat",))

MAX_PORTS = 1024
_CARD = re.compile(r"^[ \t]*CA '([^'\n]{1,64})'", re.MULTILINE)
_PORT = re.compile(r"^[ \t]*Port (\d{1,3}):", re.MULTILINE)
_NUMBER = re.compile(r"\d{1,20}(\.\d{1,6})?")
_PORT_FILE = re.compile(rf"{_ROOT}/([^/]+)/ports/(\d+)/state")


@dataclass(frozen=True)
class Port:
    device: str
    number: int
    card: str
    state: str
    rate_gbit_s: float
    # InfiniBand, Ethernet (RoCE), or anything else for EFA.
    link_layer: str
    counters: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.device} port {self.number}"

    @property
    def is_active(self) -> bool:
        return self.state.lower() == "active"


@dataclass(frozen=True)
class Ports:
    ports: list[Port]
    # What ibstat said as it gave up, if it did.
    panic: str | None = None


def looks_like(head: str) -> bool:
    return bool("CA '" in head and _CARD.search(head)) or head.lstrip().startswith("ibpanic:")


def parse_ibstat(text: str) -> Ports:
    _, *cards = _CARD.split(text)
    if len(_PORT.findall(text)) > MAX_PORTS:
        raise Unreadable(f"The list is over the limit of {MAX_PORTS} ports.")
    ports = []
    for device, card in zip(cards[::2], cards[1::2]):
        about, *blocks = _PORT.split(card)
        if len(blocks) // 2 < max(_leading_number(_value("Number of ports", about)), 1):
            raise Unreadable(f"ibstat's output is cut short at {excerpt(device)}.")
        for number, block in zip(blocks[::2], blocks[1::2]):
            ports.append(_port(excerpt(device), int(number), _value("CA type", about), block))
    panic = re.search(r"ibpanic:.*", text)
    return Ports(ports, excerpt(panic[0]) if panic else None)


def _port(device: str, number: int, card: str, block: str) -> Port:
    state, link_layer = _value("State", block), _value("Link layer", block)
    if not state or link_layer not in ("InfiniBand", "IB", "Ethernet", "Unknown", "Unspecified"):
        raise Unreadable(f"ibstat's output is cut short at {device}.")
    link_layer = "InfiniBand" if link_layer == "IB" else link_layer
    return Port(device, number, card, state, _leading_number(_value("Rate", block)), link_layer)


def parse_sysfs(text: str) -> Ports:
    files = dict(line.partition("\t")[::2] for line in text.splitlines())
    ports = []
    states = (path for path in files if path.endswith("/state"))
    for match in filter(None, map(_PORT_FILE.fullmatch, states)):
        folder = match[0].removesuffix("/state")
        counters = {name: files.get(f"{folder}/counters/{name}") for name in COUNTERS}
        ports.append(
            Port(
                device=excerpt(match[1]),
                number=int(match[2]),
                card=excerpt(files.get(f"{_ROOT}/{match[1]}/hca_type", "")),
                state=excerpt(files[match[0]].partition(": ")[2].title()),
                rate_gbit_s=_leading_number(files.get(f"{folder}/rate", "")),
                link_layer=excerpt(files.get(f"{folder}/link_layer", "")),
                counters={name: _leading_number(each) for name, each in counters.items() if each},
            )
        )
    return Ports(ports)


def facts(found: Ports) -> dict[str, object]:
    down = dict.fromkeys(port.device for port in found.ports if not port.is_active)
    return {"ports": len(found.ports), "down_devices": list(down)}


def _value(label: str, block: str) -> str:
    match = re.search(rf"^[ \t]*{label}:(.*)", block, re.MULTILINE)
    return excerpt(match[1]) if match else ""


def _leading_number(text: str) -> float:
    match = _NUMBER.match(text)
    return float(match[0]) if match else 0.0
