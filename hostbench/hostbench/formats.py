"""The kinds of tool output that can be recognised from their content, and judged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hostbench import tools
from hostbench.checks import (
    burn,
    dcgm_diag,
    dcgm_health,
    fio,
    gpu_clocks,
    gpu_driver,
    gpu_fabric,
    gpu_inventory,
    gpu_memory,
    gpu_pcie,
    gpu_power,
    gpu_temperature,
    nccl,
    network,
    nvbandwidth,
    nvlink,
    rdma_ports,
    topology,
    xid,
)
from hostbench.checks.base import Check, DoesNotApply, Judgement
from hostbench.errors import Unreadable
from hostbench.observation import NoGpuReading, Observation
from hostbench.probe.command import Evidence
from hostbench.tools import (
    dcgm_exporter,
    ethtool,
    gpu_burn,
    iperf3,
    kernel_log,
    nccl_tests,
    nvidia_smi,
    nvidia_smi_csv,
    nvidia_smi_error,
    perftest,
)
from hostbench.tools.dcgm_exporter import Scrape
from hostbench.tools.nvidia_smi import Snapshot

Facts = dict[str, object]
Judge = Callable[[Observation], Judgement]

_READINGS = (gpu_memory, gpu_clocks, gpu_temperature, gpu_power, gpu_pcie, gpu_fabric)


@dataclass(frozen=True)
class Format:
    # Is given the start of the text.
    recognises: Callable[[str], bool]
    parse: Callable[[str], Any]
    facts: Callable[[Any], Facts]
    judge: Callable[[Observation, Any], Judgement]

    def read(self, text: str) -> tuple[Facts, Judge]:
        parsed = self.parse(text)
        return self.facts(parsed), lambda seen: self.judge(seen, parsed)


def _of(tool: Any, judge: Callable[[Observation, Any], Judgement]) -> Format:
    return Format(tool.looks_like, tool.parse, tool.facts, judge)


def _hear(seen: Observation, *heard: Check, may_pass: bool = True) -> Judgement:
    """Several checks as one. Without `may_pass`, they can only find fault."""
    for check in heard:
        with contextlib.suppress(DoesNotApply, NoGpuReading):
            yield from (each for each in check.judge(seen) if may_pass or not isinstance(each, str))


def _judge_described(seen: Observation, snapshot: Snapshot, *also: Check) -> Judgement:
    """A file that holds no reading to judge does not pass for listing GPUs."""
    evidence = {nvidia_smi.COMMAND.name: Evidence(nvidia_smi.COMMAND.name)}
    seen = replace(seen, evidence=evidence, described=snapshot)
    yield from _hear(seen, gpu_driver.CHECK, *also, may_pass=False)
    yield from _hear(seen, *(each.CHECK for each in _READINGS))


def _judge_csv(seen: Observation, snapshot: Snapshot) -> Judgement:
    return _judge_described(seen, snapshot, gpu_inventory.CHECK)


def _judge_scrape(seen: Observation, scrape: Scrape) -> Judgement:
    yield from _judge_described(seen, scrape.snapshot)
    for gpu, code in dcgm_exporter.xids(scrape):
        yield from xid.judge_last_code(seen, gpu, code)
    for gpu, incident in scrape.incidents:
        yield dcgm_health.judge_incident(seen, incident, gpu)


def _judge_printed(seen: Observation, text: str) -> Judgement:
    name = nvidia_smi.COMMAND.name
    seen = replace(seen, evidence={name: Evidence(name, stdout=text)})
    return _hear(seen, gpu_driver.CHECK, gpu_inventory.CHECK, *(each.CHECK for each in _READINGS))


def _xml_facts(text: str) -> Facts:
    try:
        return nvidia_smi.facts(nvidia_smi.parse(text))
    except Unreadable:
        return {}


KERNEL_LOG = "kernel-log"
# The first that recognises a file names it.
FORMATS = {
    "nvidia-smi-xml": Format(lambda head: nvidia_smi.ROOT in head, str, _xml_facts, _judge_printed),
    "dcgm-diag": _of(tools.dcgm_diag, dcgm_diag.judge_diagnosis),
    "dcgm-health": _of(tools.dcgm_health, dcgm_health.judge_health),
    "dcgm-exporter": _of(dcgm_exporter, _judge_scrape),
    "gpu-burn": _of(gpu_burn, burn.judge_burn),
    "nccl-tests": _of(nccl_tests, nccl.judge_runs),
    "nvbandwidth": _of(tools.nvbandwidth, nvbandwidth.judge_copies),
    "nvidia-smi-nvlink": _of(tools.nvlink, nvlink.judge_links),
    "nvidia-smi-topo": _of(tools.topology, topology.judge_matrix),
    "nvidia-smi-csv": Format(
        nvidia_smi_csv.looks_like, nvidia_smi_csv.parse, nvidia_smi.facts, _judge_csv
    ),
    "ibstat": Format(
        tools.rdma_ports.looks_like,
        tools.rdma_ports.parse_ibstat,
        tools.rdma_ports.facts,
        rdma_ports.judge_ports,
    ),
    "perftest": _of(perftest, network.judge_perftest),
    "fio": _of(tools.fio, fio.judge_run),
    "iperf3": _of(iperf3, network.judge_iperf3),
    "ethtool": _of(ethtool, network.judge_ethtool),
    KERNEL_LOG: Format(
        kernel_log.looks_like,
        lambda text: kernel_log.parse([text]),
        kernel_log.facts,
        xid.judge_saved,
    ),
    "nvidia-smi-error": Format(
        lambda head: bool(nvidia_smi_error.parse(head)), str, lambda text: {}, _judge_printed
    ),
}
