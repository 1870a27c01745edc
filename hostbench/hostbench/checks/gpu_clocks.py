"""Clock event reasons. Idling, application clocks and the power cap are normal."""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, Observation, counted, finding
from hostbench.tools import nvidia_smi
from hostbench.tools.nvidia_smi import Gpu

# Most telling first: the last is also set along with either of the others.
_HARDWARE_SLOWDOWNS = {
    "hw_power_brake_slowdown": "the power supply has put the brake on its clocks",
    "hw_thermal_slowdown": "the hardware has cut its clocks because of heat",
    "hw_slowdown": "the hardware has cut its clocks",
}


def judge(seen: Observation) -> Judgement:
    gpus = [gpu for gpu in seen.gpus() if gpu.clock_reasons is not None]
    if not gpus:
        raise DoesNotApply("These GPUs report no clock event reasons.")
    for gpu in gpus:
        yield from _judge_gpu(gpu, gpu.clock_reasons or frozenset())
    yield f"No slowdown on {counted(len(gpus), 'GPU')}."


def _judge_gpu(gpu: Gpu, active: frozenset[str]) -> Judgement:
    if reason := next((each for each in _HARDWARE_SLOWDOWNS if each in active), None):
        yield finding(
            reason,
            "fail",
            "hardware",
            f"{_HARDWARE_SLOWDOWNS[reason]} ({reason}).",
            "replace",
            gpu.id,
            severity="degraded",
            host_wide=reason == "hw_power_brake_slowdown",
        )
    elif "sw_thermal_slowdown" in active:
        message = "the driver has lowered its clocks because of heat (sw_thermal_slowdown)."
        yield finding("sw_thermal_slowdown", "warn", "hardware", message, "watch", gpu.id)


CHECK = Check("gpu_clocks", (nvidia_smi.COMMAND,), judge)
