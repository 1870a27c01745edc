"""Clock event reasons. Idling, application clocks and the power cap are normal."""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, Transient, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.tools import nvidia_smi
from hostbench.tools.nvidia_smi import Gpu

# Most telling first: the last is also set along with either of the others.
HARDWARE_SLOWDOWNS = {
    "hw_power_brake_slowdown": "the power supply has put the brake on its clocks",
    "hw_thermal_slowdown": "the hardware has cut its clocks because of heat",
    "hw_slowdown": "the hardware has cut its clocks",
}


def judge(seen: Observation) -> Judgement:
    gpus = [gpu for gpu in seen.gpus() if gpu.clock_reasons is not None]
    if not gpus:
        raise DoesNotApply("These GPUs report no clock event reasons.")
    before = _slowed_on_first_try(seen)
    for gpu in gpus:
        yield from _judge_gpu(
            gpu, gpu.clock_reasons or frozenset(), before is None or gpu.key in before
        )
    yield f"No slowdown on {counted(len(gpus), 'GPU')}."


def _slowed_on_first_try(seen: Observation) -> set[str] | None:
    """None where there was only one reading, as in a saved file."""
    evidence = seen.of(nvidia_smi.COMMAND)
    if evidence.tries == 1:
        return None
    try:
        gpus = nvidia_smi.parse(evidence.first_stdout).gpus
    except Unreadable:
        return set()
    return {gpu.key for gpu in gpus if HARDWARE_SLOWDOWNS.keys() & (gpu.clock_reasons or ())}


def _judge_gpu(gpu: Gpu, active: frozenset[str], seen_before: bool) -> Judgement:
    if reason := next((each for each in HARDWARE_SLOWDOWNS if each in active), None):
        found = finding(
            reason,
            "fail" if seen_before else "warn",
            "hardware",
            f"{HARDWARE_SLOWDOWNS[reason]} ({reason}).",
            "replace" if seen_before else "watch",
            gpu.id,
            severity="degraded",
            host_wide=reason == "hw_power_brake_slowdown",
        )
        yield Transient(found) if seen_before else found
    elif "sw_thermal_slowdown" in active:
        message = "the driver has lowered its clocks because of heat (sw_thermal_slowdown)."
        yield finding("sw_thermal_slowdown", "warn", "hardware", message, "watch", gpu.id)


CHECK = Check("gpu_clocks", (nvidia_smi.COMMAND,), judge)
