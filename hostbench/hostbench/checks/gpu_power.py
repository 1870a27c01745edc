"""The power limit, and each GPU's memory, utilisation and power for the record."""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, counted, finding
from hostbench.observation import Observation
from hostbench.records import Measurement
from hostbench.tools import nvidia_smi
from hostbench.tools.nvidia_smi import Gpu

MIN_SHARE_OF_DEFAULT = 0.95


def judge(seen: Observation) -> Judgement:
    compared = 0
    for gpu in seen.gpus():
        yield from _measurements(gpu)
        limit, default = gpu.usage.power_limit_w, gpu.usage.default_power_limit_w
        if limit is None or default is None:
            continue
        compared += 1
        if limit < default * MIN_SHARE_OF_DEFAULT:
            message = f"its power limit is {limit:.0f} W, under the default of {default:.0f} W."
            next_step = "If you did not lower it, run `nvidia-smi -pl`, or ask the provider."
            yield finding("power_limit", "warn", "config", message, next_step, gpu.id)
    if not compared:
        raise DoesNotApply("These GPUs report no power limits.")
    yield f"The power limit is not lowered on {counted(compared, 'GPU')}."


def _measurements(gpu: Gpu) -> Judgement:
    usage = gpu.usage
    for metric, value, scale in (
        ("memory_total_bytes", usage.memory_total_mib, 2**20),
        ("memory_used_bytes", usage.memory_used_mib, 2**20),
        ("utilization_percent", usage.utilization_percent, 1),
        ("power_w", usage.power_w, 1),
    ):
        if value is not None:
            yield Measurement(metric, value * scale, gpu.id.index)


CHECK = Check("gpu_power", (nvidia_smi.COMMAND,), judge)
