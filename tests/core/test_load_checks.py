import json

import pytest

from hostbench.checks import burn, cpu, dcgm_diag, nccl, nvbandwidth, thermal
from hostbench.probe.command import Evidence
from hostbench.probe.gpu_state import SAMPLE_COLUMNS
from support import outputs, smi
from support.records import Watched, judged


def burned(throttled=0, seconds=0, lanes=16, **knobs):
    """A minute's burn, in whose last `seconds` GPU 3 has the reasons in the mask `throttled`."""
    rows = (
        f"{t},{gpu},{60 + t // 3},1700,690,{lanes if gpu == 3 else 16},"
        f"{hex(4 | throttled * (gpu == 3 and t >= 60 - seconds))}"
        for t in range(60)
        for gpu in range(8)
    )
    return Evidence(
        "burn", stdout=outputs.gpu_burn(**knobs), samples="\n".join([SAMPLE_COLUMNS, *rows])
    )


def test_the_thermal_probe_reports_time_throttled_by_reason_and_throughput_lost():
    result = judged(thermal.CHECK, burn=burned(0x20, 20, last={3: 16_800}))
    measured = {each.metric: each.value for each in result.measurements if each.gpu == 3}
    wanted = {
        "throttled_sw_thermal_slowdown_seconds": 20,
        "throttled_sw_power_cap_seconds": 60,
        "throttled_hw_slowdown_seconds": 0,
        "load_max_temperature_c": 79,
    }
    assert measured.items() >= wanted.items()
    assert measured["throughput_loss_percent"] == pytest.approx(66.4, abs=0.1)


@pytest.mark.parametrize(
    ("evidence", "status", "codes"),
    [
        (burned(), "pass", []),
        (burned(0x48, 1), "warn", ["hw_thermal_slowdown"]),
        (burned(0x48, 3), "fail", ["hw_thermal_slowdown"]),
        (burned(0x20, 3), "pass", []),
        (burned(0x20, 30), "warn", ["sw_thermal_slowdown"]),
        (burned(0x20, 30, last={3: 40_000}), "fail", ["sw_thermal_slowdown", "throughput_loss"]),
        (burned(lanes=8), "fail", ["pcie_width"]),
    ],
    ids=range(7),
)
def test_thermal_verdicts(evidence, status, codes):
    result = judged(thermal.CHECK, burn=evidence)
    assert (result.status, [each.code for each in result.findings]) == (status, codes)
    assert all(each.gpu_uuids == (smi.uuid(3),) for each in result.findings)


def test_no_samples_or_no_load_is_no_thermal_pass():
    for evidence in (
        Evidence("burn", stdout=outputs.gpu_burn()),
        Evidence("burn", samples=burned().samples),
    ):
        assert judged(thermal.CHECK, burn=evidence).status == "error"


def test_slowness_fails_only_when_a_separate_run_agrees():
    watched, slow = Watched(nvbandwidth.CHECK), outputs.nvbandwidth(pairs={(1, 4): 120})
    assert [watched(nvbandwidth=slow).status for _ in range(2)] == ["warn", "fail"]
    assert judged(nvbandwidth.CHECK, nvbandwidth=slow).status == "warn"


@pytest.mark.parametrize(
    ("check", "whole"),
    [
        (burn.CHECK, outputs.gpu_burn),
        (nccl.ALL_REDUCE, outputs.nccl),
        (nvbandwidth.CHECK, outputs.nvbandwidth),
        (dcgm_diag.CHECK, outputs.dcgm_json),
    ],
)
def test_good_output_passes_only_if_the_tool_ended_well(check, whole):
    assert judged(check, **{check.name: whole()}).status == "pass"
    endings = (
        {"ending": "timed_out", "exit_code": None},
        {"truncated": True},
        {"exit_code": -9},
        {"exit_code": 3},
    )
    for ending in endings:
        evidence = Evidence(check.name, stdout=whole(), **ending)
        assert judged(check, **{check.name: evidence}).status == "error", ending
    assert (
        judged(check, **{check.name: Evidence(check.name, ending="missing", exit_code=None)}).status
        == "error"
    )


def test_a_test_that_left_gpus_out_does_not_pass():
    assert judged(burn.CHECK, burn=outputs.gpu_burn(4)).status == "error"
    assert judged(nccl.ALL_REDUCE, nccl_all_reduce=outputs.nccl(ranks=4)).status == "error"
    assert judged(nvbandwidth.CHECK, nvbandwidth=outputs.nvbandwidth(count=4)).status == "error"
    assert judged(dcgm_diag.CHECK, dcgm_diag=outputs.dcgm_json(count=2)).status == "error"


@pytest.mark.parametrize(
    ("core", "status"), [({}, "pass"), ({"wrong": 1}, "fail"), ({"gb_s": 0.2}, "warn")]
)
def test_cpu(core, status):
    cores = [{"core": n, "gb_s": 1.5, "wrong": 0, **(core if n == 2 else {})} for n in range(4)]
    assert judged(cpu.CHECK, cpu=json.dumps({"cores": cores})).status == status
