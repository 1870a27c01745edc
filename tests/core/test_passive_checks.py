"""The checks that go by what has changed, and by what repeats."""

import asyncio
import json

import pytest

from hostbench.catalogue import find_type
from hostbench.checks import (
    dcgm_health,
    dns,
    gpu_fabric,
    gpu_memory,
    gpu_pcie,
    host_resources,
    kernel_modules,
    nvlink,
    rdma_ports,
    topology,
    xid,
)
from hostbench.examination import request_for
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench.probe.command import Evidence
from hostbench_providers.transports.base import probe
from hostbench_providers.transports.local import LocalTransport
from support import outputs, smi
from support.outputs import host_facts
from support.records import P5, Watched, judged
from support.standins import CLEAN_LOG, xid_line

MISSING = Evidence("tool", ("tool",), "missing", None)


def statuses(watched, name, texts):
    return [watched(**{name: text}).status for text in texts]


def logs(text, **others):
    return {"kernel_journal": MISSING, "kernel_ring_buffer": CLEAN_LOG + text, **others}


def test_a_transient_fault_must_repeat_on_the_same_gpu_with_no_pass_between():
    one, other, fine = outputs.nvlink({1: 2}), outputs.nvlink({2: 2}), outputs.nvlink()
    seen = statuses(Watched(nvlink.CHECK), "nvlink", [one, fine, one, other, other, fine])
    assert seen == ["warn", "pass", "warn", "warn", "fail", "pass"]


def test_a_check_that_could_not_tell_does_not_restart_the_count():
    down = outputs.nvlink({1: 2})
    assert statuses(Watched(nvlink.CHECK), "nvlink", [down, "garbage", down]) == [
        "warn",
        "error",
        "fail",
    ]


def test_links_get_time_to_train_after_a_boot():
    watched, down = Watched(nvlink.CHECK), outputs.nvlink({1: 18})
    seen = [
        watched(nvlink=down, host_facts=host_facts(uptime_seconds=s)).status
        for s in (60, 290, 310, 610)
    ]
    assert seen == ["error", "error", "warn", "fail"]


@pytest.mark.parametrize(
    ("check", "name"), [(nvlink.CHECK, "nvlink"), (topology.CHECK, "topology")]
)
def test_a_cut_or_empty_capture_is_an_error_and_one_gpu_is_skipped(check, name):
    whole = getattr(outputs, name)()
    assert judged(check, **{name: whole}).status == "pass"
    for evidence in (
        Evidence(name, stdout=whole, truncated=True),
        Evidence(name, stdout=whole, exit_code=-9),
        "",
    ):
        assert judged(check, **{name: evidence}).status == "error"
    assert (
        judged(check, Expected(), nvidia_smi=smi.report(gpus=[0]), **{name: ""}).status == "skipped"
    )


def test_a_warning_xid_is_told_once_and_again_only_when_it_recurs():
    watched, first, second = Watched(xid.CHECK), xid_line(1, 31), xid_line(1, 31, "pid=2, again")
    # In the last, the ring buffer has wrapped.
    seen = [watched(**logs(text)).status for text in (first, first, first + second, second)]
    assert seen == ["warn", "pass", "warn", "pass"]


@pytest.mark.parametrize(("code", "afterwards"), [(79, "fail"), (119, "warn")])
def test_a_failing_xid_outlasts_its_line_but_not_its_boot(code, afterwards):
    watched, line = Watched(xid.CHECK), xid_line(1, code)
    assert [watched(**logs(text)).status for text in (line, line, "")] == [
        "fail",
        afterwards,
        afterwards,
    ]
    assert watched(**logs("", host_facts=host_facts(boot_id="second"))).status == "pass"
    assert watched(**logs(line, host_facts=host_facts(boot_id="third"))).status == "fail"


def test_a_dead_network_card_fails_the_host():
    line = "[ 9.000000] mlx5_core 0000:3b:00.0: device's health compromised - reached miss count\n"
    (found,) = judged(xid.CHECK, **logs(line)).findings
    assert (found.status, found.pci_address, found.host_wide) == ("fail", "0000:3b:00.0", True)


def test_lifetime_counts_are_judged_by_their_rise():
    def counts(errors, rows):
        edits = {
            "ecc_errors/aggregate/dram_uncorrectable": errors,
            "remapped_rows/remapped_row_unc": rows,
        }
        return smi.report({3: edits})

    history = [
        counts("7", "2"),
        counts("7", "2"),
        counts("8", "3"),
        counts("9", "3"),
        counts("9", "3"),
    ]
    assert statuses(Watched(gpu_memory.CHECK), "nvidia_smi", history) == [
        "pass",
        "pass",
        "warn",
        "fail",
        "pass",
    ]


def test_pcie_replays_are_judged_by_their_rate():
    watched = Watched(gpu_pcie.CHECK)

    def after(minutes, replays):
        facts = host_facts(uptime_seconds=minutes * 60)
        return watched(
            host_facts=facts, nvidia_smi=smi.report({0: {"pci/replay_counter": str(replays)}})
        ).status

    assert [after(10, 9000), after(20, 9300), after(30, 9700), after(40, 10_100)] == [
        "pass",
        "pass",
        "warn",
        "fail",
    ]


@pytest.mark.parametrize(
    ("type_text", "in_container", "status"),
    [(P5, False, "fail"), (P5, True, "pass"), ("aws/p5.4xlarge", False, "pass")],
)
def test_the_fabric_manager_is_needed_only_with_local_switches(type_text, in_container, status):
    stopped = Evidence("fabric_manager", stdout="inactive\n", exit_code=3)
    facts = host_facts(runs_fabric_manager=in_container)
    assert (
        judged(
            gpu_fabric.CHECK,
            Expected(find_type(type_text)),
            fabric_manager=stopped,
            host_facts=facts,
        ).status
        == status
    )


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (outputs.dcgm_health(), "pass"),
        (outputs.dcgm_health("Failure", "GPU had an uncontained error (XID 95)"), "fail"),
        (MISSING, "skipped"),
        (Evidence("dcgmi", stdout="Error: Health watches not enabled.", exit_code=1), "skipped"),
        (
            Evidence("dcgmi", stdout="Error: unable to establish a connection", exit_code=255),
            "error",
        ),
    ],
)
def test_dcgm_health(evidence, status):
    assert judged(dcgm_health.CHECK, dcgm_health=evidence).status == status


def test_a_port_that_was_active_and_is_lost_fails_but_one_never_cabled_does_not():
    watched = Watched(rdma_ports.CHECK)
    spare, lost = (
        outputs.ibstat({7: ("Down", 10)}),
        outputs.ibstat({7: ("Down", 10), 2: ("Down", 10)}),
    )
    seen = [watched(rdma_sysfs="", ibstat=text).status for text in (spare, spare, lost, lost)]
    assert seen == ["warn", "warn", "warn", "fail"]


def test_efa_ports_come_from_sysfs():
    def seen(*texts):
        watched = Watched(rdma_ports.CHECK)
        return [watched(rdma_sysfs=text, ibstat=MISSING).status for text in texts]

    assert seen("") == ["skipped"]
    assert seen(outputs.efa_sysfs(), "", "") == ["pass", "warn", "fail"]
    assert seen(*(outputs.efa_sysfs(link_downed=n) for n in (5, 5, 6, 7))) == [
        "pass",
        "pass",
        "warn",
        "fail",
    ]


@pytest.mark.parametrize(
    ("loaded", "required", "status"),
    [
        (["nvidia", "nvidia_uvm", "nvidia_peermem"], ["nvidia-peermem"], "pass"),
        (["nvidia", "nvidia_uvm"], ["efa"], "fail"),
        (["nvidia"], [], "warn"),
        (["nouveau"], [], "warn"),
        ([], [], "skipped"),
        ([], ["efa"], "error"),
    ],
)
def test_kernel_modules(loaded, required, status):
    expected = Expected(policy=Policy(kernel_modules=tuple(required)))
    assert (
        judged(kernel_modules.CHECK, expected, host_facts=host_facts(modules=loaded)).status
        == status
    )


@pytest.mark.parametrize(
    ("changes", "at_first", "later"),
    [
        ({"disks": [{"path": "/", "total_bytes": 1e11, "free_bytes": 1e9}]}, "warn", "warn"),
        ({"disks": [{"path": "/", "total_bytes": 1e13, "free_bytes": 1e11}]}, "pass", "pass"),
        ({"disks": [{"path": "/", "read_only": True}]}, "pass", "fail"),
        ({"disks": [{"path": "/data", "error": "No such file or directory"}]}, "warn", "warn"),
        ({"memory_total_bytes": 1.9e12}, "pass", "warn"),
        ({"memory_available_bytes": 1e9}, "warn", "warn"),
    ],
)
def test_disk_and_memory(changes, at_first, later):
    assert judged(host_resources.CHECK, host_facts=host_facts(**changes)).status == at_first
    assert statuses(
        Watched(host_resources.CHECK), "host_facts", [host_facts(), host_facts(**changes)]
    ) == ["pass", later]


def test_dns_only_ever_warns():
    # Neither asks a name server: one is an address, and the other is too long to be sent.
    expected = Expected(policy=Policy(dns_names=("127.0.0.1", "x" * 70)))
    evidence = asyncio.run(probe(LocalTransport(), request_for([dns.CHECK], expected)))
    (found,) = judged(dns.CHECK, expected, dns=evidence["dns"]).findings
    assert (found.status, "xxx does not resolve" in found.message) == ("warn", True)
    hung = Evidence(
        "dns",
        ending="timed_out",
        exit_code=None,
        stdout=json.dumps({"name": "127.0.0.1", "error": None}),
    )
    assert "no answer in time" in judged(dns.CHECK, expected, dns=hung).findings[0].message
