import pytest

from hostbench import suites
from hostbench.catalogue import find_type
from hostbench.checks import gpu_driver
from hostbench.examination import judge_all
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench.probe.command import Evidence
from hostbench.records import GpuId, combine
from hostbench.tools import nvidia_smi
from support import smi
from support.records import observation

GPU_CHECKS = ("gpu_driver", "gpu_inventory", "gpu_memory", "gpu_clocks", "gpu_temperature")
NO_TYPE = Expected()
NOT_LOADED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
ON_THE_BUS = "/sys/bus/pci/devices/0:1/class\t0x030200\n/sys/bus/pci/devices/0:1/vendor\t0x10de\n"
ABSOLUTE_LIMITS = {
    "temperature/gpu_temp_tlimit": None,
    "temperature/gpu_temp_max_gpu_threshold": "85 C",
    "temperature/gpu_temp_slow_threshold": "93 C",
}


def judged(output, expected=None, **others):
    seen = observation(expected, nvidia_smi=output, **others)
    results = judge_all(suites.named(GPU_CHECKS, Policy()), seen).results
    findings = [f for result in results for f in result.findings if f.code != "not_checked"]
    return combine(result.status for result in results), findings


def ended(**fields):
    return Evidence("nvidia_smi", ("nvidia-smi",), **fields)


@pytest.mark.parametrize(
    ("edit", "status", "code"),
    [
        (smi.REMAP_FAILURE, "fail", "remap_failure"),
        ({"remapped_rows/remapped_row_pending": "Yes"}, "fail", "remap_pending"),
        ({"remapped_rows/remapped_row_unc": "512"}, "fail", "remap_limit"),
        ({"retired_pages/pending_blacklist": "Yes"}, "fail", "retirement_pending"),
        (
            {"retired_pages/double_bit_retirement/retired_count": "63"},
            "fail",
            "retired_pages_limit",
        ),
        ({"ecc_errors/tpc_repair_pending": "Yes"}, "fail", "repair_pending"),
        ({"ecc_errors/unrepairable_memory": "Yes"}, "fail", "unrepairable_memory"),
        ({"ecc_errors/volatile/dram_uncorrectable": "1"}, "fail", "ecc_uncorrectable"),
        ({"ecc_errors/volatile": {"double_bit": {"total": "2"}}}, "fail", "ecc_uncorrectable"),
        ({"ecc_errors/aggregate/sram_threshold_exceeded": "Yes"}, "fail", "sram_threshold"),
        ({"ecc_errors/volatile/sram_uncorrectable_parity": "1"}, "warn", "ecc_sram"),
        ({"ecc_mode/current_ecc": "Disabled"}, "warn", "ecc_disabled"),
        ({"ecc_errors": "Insufficient Permissions"}, "warn", "ecc_unread"),
        ({"gpu_recovery_action": "Reboot"}, "fail", "recovery_action"),
        ({"gpu_reset_status/reset_required": "Yes"}, "fail", "recovery_action"),
        ({"remapped_rows": "GPU is lost"}, "fail", "gpu_lost"),
        ({"fan_speed": "[GPU requires reset]"}, "fail", "gpu_unresponsive"),
        ({"temperature/gpu_temp": "ERR!"}, "fail", "gpu_unresponsive"),
        ({"fan_speed": "Unknown Error"}, "warn", "gpu_reading_failed"),
        ({f"{smi.REASONS}hw_slowdown": "Active"}, "fail", "hw_slowdown"),
        ({f"{smi.REASONS}hw_thermal_slowdown": "Active"}, "fail", "hw_thermal_slowdown"),
        ({f"{smi.REASONS}hw_power_brake_slowdown": "Active"}, "fail", "hw_power_brake_slowdown"),
        ({f"{smi.REASONS}sw_thermal_slowdown": "Active"}, "warn", "sw_thermal_slowdown"),
        ({"temperature/gpu_temp": "88 C", "temperature/gpu_temp_tlimit": "-1 C"}, "warn", "hot"),
        (
            {"temperature/gpu_temp": "89 C", "temperature/gpu_temp_tlimit": "-2 C"},
            "fail",
            "overheated",
        ),
        ({**ABSOLUTE_LIMITS, "temperature/gpu_temp": "92 C"}, "warn", "hot"),
        ({**ABSOLUTE_LIMITS, "temperature/gpu_temp": "93 C"}, "fail", "overheated"),
        ({"temperature": {"gpu_temp": "94 C"}}, "fail", "overheated"),
        ({"temperature/gpu_temp_max_mem_threshold": "40 C"}, "warn", "memory_hot"),
    ],
)
def test_a_fault_names_its_gpu_and_no_other(edit, status, code):
    overall, (finding,) = judged(smi.report({5: edit}))
    assert (overall, finding.code) == (status, code)
    assert (finding.gpus, finding.gpu_uuids) == ((5,), (smi.uuid(5),))
    assert finding.pci_address == f"{smi.address(5)}.0"


@pytest.mark.parametrize(
    "edit",
    [
        {},
        {f"{smi.REASONS}sw_power_cap": "Active"},
        {"ecc_errors/aggregate/dram_uncorrectable": "9", "remapped_rows/remapped_row_unc": "9"},
        {"temperature/gpu_temp": "86 C", "temperature/gpu_temp_tlimit": "1 C"},
        {"remapped_rows": "N/A", "gpu_recovery_action": "Insufficient Permissions"},
        {"pci/pci_device_id": "000000DE"},
    ],
)
def test_normal_states_pass(edit):
    assert judged(smi.report(every=edit)) == ("pass", [])


def test_facts_read_the_names_that_drivers_before_535_use():
    old = smi.report({1: {f"{smi.REASONS}sw_power_cap": "Active"}}).replace("_event_", "_throttle_")
    assert nvidia_smi.facts(nvidia_smi.parse(old))["active_clock_reasons"] == [
        "gpu_idle",
        "sw_power_cap",
    ]


def test_a_placeholder_uuid_blames_no_gpu():
    zeros = {"uuid": "GPU-00000000-0000-0000-0000-000000000000", **smi.REMAP_FAILURE}
    _, (finding,) = judged(smi.report({0: zeros}))
    assert (finding.gpus, finding.gpu_uuids) == ((0,), ())


def test_a_missing_gpu_is_the_hosts_fault():
    status, (finding,) = judged(smi.report(gpus=range(7)))
    assert (status, finding.cause, finding.host_wide) == ("fail", "hardware", True)


def test_a_gpu_on_the_bus_that_is_not_listed_is_noticed_without_a_type():
    bus = "".join(ON_THE_BUS.replace("0:1", f"0:{gpu}") for gpu in range(8))
    status, (finding,) = judged(smi.report(gpus=range(7)), NO_TYPE, pci_bus=bus)
    assert (status, finding.code) == ("warn", "gpus_not_listed")


def test_a_slowdown_must_show_on_the_same_gpu_in_both_tries():
    one, other = (smi.report({gpu: {f"{smi.REASONS}hw_slowdown": "Active"}}) for gpu in (1, 5))
    assert judged(ended(first_stdout=one, stdout=other, tries=2))[0] == "warn"
    assert judged(ended(first_stdout=other, stdout=other, tries=2))[0] == "fail"


def test_a_vanished_gpu_is_named_from_the_last_inventory():
    before = tuple(GpuId(gpu, smi.uuid(gpu), f"{smi.address(gpu)}.0") for gpu in range(8))
    _, (finding,) = judged(smi.report(gpus=[0, 1, 2, 4, 5, 6, 7]), Expected(gpus=before))
    assert (finding.code, finding.gpu_uuids) == ("gpu_vanished", (smi.uuid(3),))


@pytest.mark.parametrize(
    "type_text", ["aws/p4d.24xlarge", "aws/p5.4xlarge", "azure/Standard_NC80adis_H100_v5"]
)
def test_the_wrong_type_fails_but_blames_no_hardware(type_text):
    status, findings = judged(smi.report(), Expected(find_type(type_text)))
    assert status == "fail"
    assert {(each.cause, each.gpu_uuids) for each in findings} == {("unknown", ())}


@pytest.mark.parametrize(
    ("name", "status"), [("NVIDIA H100 96GB", "warn"), ("NVIDIA GH100X", "fail")]
)
def test_an_unlisted_model_is_usable_only_if_it_is_of_the_family(name, status):
    assert judged(smi.report(every={"product_name": name, "pci/pci_device_id": None}))[0] == status


@pytest.mark.parametrize(
    ("evidence", "with_gpus", "without"),
    [
        (ended(ending="missing", exit_code=None), "driver_missing", "no_gpu"),
        (ended(exit_code=9, stdout=NOT_LOADED, tries=2), "driver_not_loaded", "no_gpu"),
        (ended(exit_code=6, stdout="No devices were found\n", tries=2), "no_devices", "no_gpu"),
        (ended(ending="timed_out", exit_code=None, tries=2), "driver_hung", "unreadable"),
        (ended(exit_code=-11, tries=2), "driver_unusable", "unreadable"),
    ],
)
def test_an_unusable_driver_fails_only_where_there_should_be_a_gpu(evidence, with_gpus, without):
    history = Expected(gpus=(GpuId(0),))
    for status, (finding,) in (
        judged(evidence),
        judged(evidence, history),
        judged(evidence, NO_TYPE, pci_bus=ON_THE_BUS),
    ):
        assert (status, finding.code) == ("fail", with_gpus)
    status, (finding,) = judged(evidence, NO_TYPE)
    assert (status, finding.code) == ("error", without)


@pytest.mark.parametrize(
    "evidence",
    [
        ended(stdout=""),
        ended(stdout=smi.report()[:900]),
        ended(stdout=smi.report(), truncated=True),
        ended(stdout=smi.report(), exit_code=14, tries=2),
        ended(stdout="Failed to initialize NVML: Insufficient Permissions\n", exit_code=4, tries=2),
    ],
)
def test_doubt_is_an_error_and_condemns_nothing(evidence):
    assert judged(evidence)[0] == "error"


def test_a_lost_gpu_is_named_by_its_address():
    said = f"Unable to determine the device handle for GPU6: {smi.address(6)}.0: Unknown Error\n"
    before = (GpuId(6, smi.uuid(6), f"{smi.address(6)}.0"),)
    _, (finding,) = judged(ended(stdout=said, exit_code=15, tries=2), Expected(gpus=before))
    assert (finding.code, finding.gpu_uuids) == ("gpu_lost", (smi.uuid(6),))


def test_gpus_are_not_ready_while_the_fabric_trains():
    assert gpu_driver.is_ready(ended(stdout=smi.report()))
    assert not gpu_driver.is_ready(ended(stdout=smi.report({3: {"fabric/state": "In Progress"}})))
    assert not gpu_driver.is_ready(ended(stdout=NOT_LOADED, exit_code=9))
