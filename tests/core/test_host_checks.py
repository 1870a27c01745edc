import importlib
import pkgutil

import pytest

from hostbench import checks, suites
from hostbench.catalogue import find_type
from hostbench.checks import cloud_init, systemd, xid
from hostbench.checks.base import Check, finding
from hostbench.observation import Expected
from hostbench.probe.command import Evidence
from hostbench.verdict import result_of
from support import records, smi
from support.records import observation
from support.standins import CLEAN_LOG, xid_line

FABRIC_MANAGER = "nvidia-fabricmanager.service loaded failed failed NVIDIA fabric manager\n"
RESET = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
NO_RESET = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
SXID = "[ 9.000001] nvidia-nvswitch1: SXid (PCI:0000:86:00.0): {}\n"


def judged(module, expected=None, **outputs):
    return records.judged(module.CHECK, expected, **outputs)


def ended(**fields):
    return Evidence("tool", ("tool",), **fields)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("", "pass"),
        ("  UNIT LOAD ACTIVE SUB DESCRIPTION\n0 loaded units listed.\n", "pass"),
        ("● motd-news.service loaded failed failed Message of the Day\n", "warn"),
        (FABRIC_MANAGER, "fail"),
        ("something else\n", "error"),
        (ended(exit_code=1, stderr="Failed to connect to bus"), "error"),
        (ended(ending="timed_out", exit_code=None), "error"),
        (ended(exit_code=1, stderr="System has not been booted with systemd"), "skipped"),
        (ended(ending="missing", exit_code=None), "skipped"),
    ],
)
def test_systemd(output, status):
    assert judged(systemd, systemd=output).status == status


def test_a_failed_fabric_manager_is_harmless_without_an_nvswitch():
    one_gpu = Expected(find_type("aws/p5.4xlarge"))
    assert judged(systemd, one_gpu, systemd=FABRIC_MANAGER).status == "warn"


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("\nstatus: done\n", "pass"),
        (ended(stdout="status: done\n", exit_code=2), "warn"),
        ("status: done\nextended_status: degraded done\n", "warn"),
        (ended(stdout="status: error\nerrors:\n\t- scripts_user\n", exit_code=1), "fail"),
        ("status: running\n", "error"),
        ("", "error"),
        ("status: disabled\n", "skipped"),
        (ended(ending="missing", exit_code=None), "skipped"),
    ],
)
def test_cloud_init(output, status):
    assert judged(cloud_init, cloud_init=output).status == status


@pytest.mark.parametrize(
    ("lines", "status", "cause"),
    [
        (xid_line(2, 79), "fail", "hardware"),
        (xid_line(2, 119), "fail", "driver"),
        (xid_line(2, 31).replace("): 31", " GPU-I:03 GPU-CI:01): 31"), "warn", "application"),
        (xid_line(2, 13).replace("PCI:", ""), "warn", "application"),
        (xid_line(2, 45, "Ch 00000008 caused by previous Xid 79"), "warn", "application"),
        (xid_line(2, 94), "warn", "hardware"),
        (xid_line(2, 999), "warn", "unknown"),
        (xid_line(2, 145, "RLW_RXPIPE Nonfatal XC0"), "warn", "hardware"),
        (xid_line(2, 145, "pid=3, name=a Fatal b, RLW Nonfatal XC0"), "warn", "hardware"),
        (
            xid_line(2, 149, "A Nonfatal XC0") + xid_line(2, 149, "A  Fatal  XC0"),
            "fail",
            "hardware",
        ),
        (xid_line(2, 154, RESET), "fail", "unknown"),
        (
            f"[ 5.000001] NVRM: GPU {smi.address(2)}.0: GPU has fallen off the bus.\n",
            "fail",
            "hardware",
        ),
        (
            f"[ 5.000001] NVRM: The NVIDIA GPU {smi.address(2)}.0\n NVRM: (PCI ID: 10de:2330) has\n"
            " NVRM: fallen off the bus and is not responding to commands.\n",
            "fail",
            "hardware",
        ),
        (
            f"[ 5.000001] NVRM: GPU {smi.address(2)}.0: RmInitAdapter failed! (0x62)\n",
            "warn",
            "unknown",
        ),
    ],
)
def test_an_xid_is_judged_and_tied_to_its_gpu(lines, status, cause):
    (found,) = judged(xid, kernel_ring_buffer=CLEAN_LOG + lines, kernel_journal=lines).findings
    assert (found.status, found.cause) == (status, cause)
    assert (found.gpus, found.gpu_uuids) == ((2,), (smi.uuid(2),))


@pytest.mark.parametrize(
    "lines", [xid_line(2, 154, RESET) + xid_line(2, 154, NO_RESET), xid_line(2, 106)]
)
def test_a_withdrawn_request_or_a_notice_passes(lines):
    assert judged(xid, kernel_ring_buffer=lines).status == "pass"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("20009, Fatal, Link 3", "fail"),
        ("20034, Non-fatal, Link 3", "warn"),
        ("23001, Severity 1", "fail"),
        ("12345, Severity 1", "warn"),
    ],
)
def test_an_sxid_goes_by_its_own_word_first(words, status):
    (found,) = judged(xid, kernel_journal=SXID.format(words)).findings
    assert (found.status, found.host_wide, found.gpus) == (status, True, ())


def test_the_log_names_a_gpu_that_nvidia_smi_no_longer_lists():
    log = f"[ 1.000000] NVRM: GPU at PCI:{smi.address(3)}: {smi.uuid(3)}\n" + xid_line(3, 79)
    (found,) = judged(xid, kernel_journal=log, nvidia_smi=smi.report(gpus=[0, 1, 2, 4])).findings
    assert (found.gpus, found.gpu_uuids) == ((), (smi.uuid(3),))


@pytest.mark.parametrize(
    ("journal", "ring_buffer", "status"),
    [
        (CLEAN_LOG, ended(exit_code=1, stderr="Operation not permitted"), "pass"),
        ("-- No entries --\n", ended(exit_code=1, stderr="Operation not permitted"), "error"),
        ("", "", "error"),
        (CLEAN_LOG, ended(stdout=CLEAN_LOG, truncated=True), "error"),
        (CLEAN_LOG, ended(stdout=xid_line(0, 48), truncated=True), "fail"),
    ],
)
def test_only_a_log_that_was_read_can_pass(journal, ring_buffer, status):
    assert judged(xid, kernel_journal=journal, kernel_ring_buffer=ring_buffer).status == status


def test_every_check_is_in_a_suite():
    names = (each.name for each in pkgutil.iter_modules(checks.__path__))
    modules = (importlib.import_module(f"hostbench.checks.{name}") for name in names)
    written = {
        each for module in modules for each in vars(module).values() if isinstance(each, Check)
    }
    assert written == {check for suite in suites.BUILT_IN.values() for check in suite}


def test_a_judge_that_crashes_keeps_its_failure_and_one_that_says_nothing_does_not_pass():
    def crashes(seen):
        yield finding("broken", "fail", "hardware", "It is broken.", "replace")
        raise KeyError

    crashed = result_of("test", crashes, observation())
    assert [each.status for each in crashed.findings] == ["fail", "error"]
    assert result_of("test", lambda seen: iter(()), observation()).status == "skipped"
