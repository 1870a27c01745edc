"""Core and memory temperature, against each GPU's own limits."""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, Transient, finding
from hostbench.observation import Observation
from hostbench.records import Measurement
from hostbench.tools import nvidia_smi
from hostbench.tools.nvidia_smi import Gpu

# For a GPU with no known limit. Modal alerts above this: https://modal.com/blog/gpu-health
DEFAULT_MAX_OPERATING_C = 88.0


def judge(seen: Observation) -> Judgement:
    readings = [(gpu, c) for gpu in seen.gpus() if (c := gpu.temperature.core_c) is not None]
    if not readings:
        raise DoesNotApply("These GPUs report no temperature.")
    for gpu, core_c in readings:
        yield Measurement("temperature_c", core_c, gpu.id.index)
        yield from _judge_core(gpu, core_c)
        yield from _judge_memory(gpu)
    yield f"The hottest GPU is at {max(core_c for _, core_c in readings):.0f} C."


def _lowest(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _judge_core(gpu: Gpu, core_c: float) -> Judgement:
    own, model = gpu.temperature, gpu.model
    slowdown_c = own.slowdown_c or (model.slowdown_c if model else None)
    max_c = _lowest(own.max_operating_c, model.max_operating_c if model else None)
    if slowdown_c is not None and core_c >= slowdown_c:
        message = f"its core is at {core_c:.0f} C; it slows down at {slowdown_c:.0f} C."
        yield Transient(
            finding(
                "overheated", "fail", "hardware", message, "replace", gpu.id, severity="degraded"
            )
        )
    elif core_c > (limit := max_c or DEFAULT_MAX_OPERATING_C):
        message = f"its core is at {core_c:.0f} C, over its operating limit of {limit:.0f} C."
        yield finding("hot", "warn", "hardware", message, "watch", gpu.id)


def _judge_memory(gpu: Gpu) -> Judgement:
    memory_c, limit = gpu.temperature.memory_c, gpu.temperature.memory_max_c
    if memory_c is not None and limit is not None and memory_c > limit:
        message = f"its memory is at {memory_c:.0f} C, over its limit of {limit:.0f} C."
        yield finding("memory_hot", "warn", "hardware", message, "watch", gpu.id)


CHECK = Check("gpu_temperature", (nvidia_smi.COMMAND,), judge)
