"""Heat and clocks during the burn: how long each GPU was throttled, why, and what it lost."""

from __future__ import annotations

import statistics
from functools import partial

from hostbench.checks import burn, gpu_pcie, peers
from hostbench.checks.base import Check, Judgement, finding
from hostbench.checks.gpu_clocks import HARDWARE_SLOWDOWNS
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.records import GpuId, Measurement
from hostbench.tools import nvidia_smi, samples
from hostbench.tools.nvidia_smi import Gpu
from hostbench.tools.samples import Sample

# A slowdown shows for a moment when clocks change.
MIN_HARDWARE_SAMPLES = 3
MAX_THERMAL_SHARE = 0.10
MAX_THROUGHPUT_LOSS = 0.10
_THERMAL = "sw_thermal_slowdown"
_REPORTED = ("sw_power_cap", _THERMAL, *HARDWARE_SLOWDOWNS)


def judge(command: Command, seen: Observation) -> Judgement:
    gpus, evidence = seen.gpus(), seen.of(command)
    series, rates = samples.parse(evidence.samples), burn.rates_of(seen, evidence)
    if not any(rates.values()):
        raise Unreadable("No load ran, so there was no heat to measure. See the burn check.")
    last = {gpu: each[-1][1] for gpu, each in rates.items() if each}
    slower = {gpu for gpu, _, _ in peers.stragglers(last, peers.COMPUTE_TOLERANCE)}
    if len(series) > len(gpus):
        raise Unreadable("A GPU vanished during the load, so the samples cannot be told apart.")
    for index, gpu in enumerate(gpus):
        if own := series.get(index):
            yield from _measurements(index, own)
            yield from _judge_throttling(gpu.id, own, gpu.id in slower)
            yield from _judge_lanes(gpu, own)
        yield from _judge_loss(gpu.id, rates.get(gpu.id, []))
    if not evidence.succeeded:
        raise Unreadable(f"The load did not run to its end: {evidence.trouble()}")
    temperatures = [s.temperature_c for own in series.values() for s in own if s.temperature_c]
    if len(series) < len(gpus) or not temperatures or len(last) < len(gpus):
        raise Unreadable("Not every GPU was loaded and sampled.")
    yield f"No thermal throttling under load; the hottest GPU reached {max(temperatures):.0f} C."


def seconds_throttled(own: list[Sample], reason: str) -> float:
    """A sample stands for the time until the next."""
    ends = [each.seconds for each in own[1:]] + [own[-1].seconds + 1]
    return sum(end - each.seconds for each, end in zip(own, ends) if reason in each.reasons)


def _under_load(own: list[Sample]) -> list[Sample]:
    return [each for each in own if "gpu_idle" not in each.reasons]


def _measurements(index: int, own: list[Sample]) -> Judgement:
    for reason in _REPORTED:
        yield Measurement(
            f"throttled_{reason}_seconds", round(seconds_throttled(own, reason), 1), index
        )
    for metric, pick, readings in (
        ("load_max_temperature_c", max, [each.temperature_c for each in own]),
        ("load_max_power_w", max, [each.power_w for each in own]),
        ("load_median_sm_clock_mhz", statistics.median, [s.sm_clock_mhz for s in _under_load(own)]),
    ):
        if known := [each for each in readings if each is not None]:
            yield Measurement(metric, pick(known), index)


def _judge_throttling(gpu: GpuId, own: list[Sample], is_slower: bool) -> Judgement:
    hottest = max(each.temperature_c or 0 for each in own)

    def told(reason: str) -> str:
        seconds, whole = seconds_throttled(own, reason), own[-1].seconds + 1
        return f"{reason} for {seconds:.0f} of {whole:.0f} s under load, at up to {hottest:.0f} C"

    counts = {reason: sum(reason in each.reasons for each in own) for reason in _REPORTED}
    if reason := next((each for each in HARDWARE_SLOWDOWNS if counts[each]), None):
        lasting = counts[reason] >= MIN_HARDWARE_SAMPLES
        yield finding(
            reason,
            "fail" if lasting else "warn",
            "hardware",
            f"{told(reason)}; the limit is {MIN_HARDWARE_SAMPLES - 1} samples.",
            "replace" if lasting else "watch",
            gpu,
            severity="degraded",
            host_wide=reason == "hw_power_brake_slowdown",
        )
    if counts[_THERMAL] > MAX_THERMAL_SHARE * len(_under_load(own) or own):
        message = f"{told(_THERMAL)}; the limit is {MAX_THERMAL_SHARE:.0%} of the time."
        if is_slower:
            message += " It ended slower than its siblings."
            yield finding(
                _THERMAL, "fail", "hardware", message, "replace", gpu, severity="degraded"
            )
        else:
            yield finding(_THERMAL, "warn", "hardware", message, "watch", gpu)


def _judge_lanes(gpu: Gpu, own: list[Sample]) -> Judgement:
    if widths := [each.pcie_lanes for each in _under_load(own) if each.pcie_lanes]:
        yield from gpu_pcie.judge_lanes(gpu, int(max(widths)))


def _judge_loss(gpu: GpuId, rates: burn.Rates) -> Judgement:
    """The first readings include the start-up, so the start is the best of the first third."""
    if len(rates) < 2:
        return
    values = [rate for _, rate in rates]
    start = max(values[: max(len(values) // 3, 1)])
    end = statistics.median(values[-max(len(values) // 10, 1) :])
    loss = max(1 - end / start, 0) if start else 0
    yield Measurement("throughput_loss_percent", round(100 * loss, 1), gpu.index)
    if loss > MAX_THROUGHPUT_LOSS:
        message = (
            f"its rate fell {loss:.0%} under load, from {start:,.1f} to {end:,.1f} TFLOP/s; "
            f"the limit is {MAX_THROUGHPUT_LOSS:.0%}."
        )
        # Small, passively cooled cards do this on every host, so it never fails by itself.
        yield finding("throughput_loss", "warn", "unknown", message, "retest", gpu)


CHECK, DEEP = (
    Check(name, (command, nvidia_smi.COMMAND), partial(judge, command), burn.aim)
    for name, command in (("thermal", burn.COMMAND), ("thermal_deep", burn.DEEP_COMMAND))
)
