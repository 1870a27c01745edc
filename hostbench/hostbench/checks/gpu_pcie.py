"""The PCIe link. An idle one may narrow and slow to save power, so only a busy one is judged."""

from __future__ import annotations

import math

from hostbench.checks.base import (
    Check,
    DoesNotApply,
    Judgement,
    Remember,
    Transient,
    counted,
    degraded,
    finding,
)
from hostbench.observation import Observation
from hostbench.tools import host_facts, nvidia_smi
from hostbench.tools.nvidia_smi import Gpu

BUSY_PERCENT = 50
# DCGM allows 0.06 replays a minute per GT/s per lane (modules/health/DcgmHealthWatch.cpp).
_REPLAYS_PER_GT_LANE_MINUTE = 0.06
_GT_S = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32}
_MEMORY = "pcie_replays"


def judge(seen: Observation) -> Judgement:
    gpus = [gpu for gpu in seen.gpus() if gpu.pcie.lanes]
    if not gpus:
        raise DoesNotApply("These GPUs report no PCIe link.")
    busy = [gpu for gpu in gpus if (gpu.usage.utilization_percent or 0) >= BUSY_PERCENT]
    for gpu in busy:
        yield from judge_lanes(gpu, gpu.pcie.lanes or 0)
        yield from _judge_generation(gpu)
    yield from _judge_replays(seen, gpus)
    idle = f"; {len(gpus) - len(busy)} idle, so their width is not judged" * (busy != gpus)
    yield f"No fault on {counted(len(gpus), 'PCIe link')}{idle}."


def judge_lanes(gpu: Gpu, lanes: int) -> Judgement:
    if gpu.model and lanes < gpu.model.pcie_lanes:
        message = f"its PCIe link is x{lanes} under load; it should be x{gpu.model.pcie_lanes}."
        if gpu.model.form == "SXM":
            yield Transient(degraded("pcie_width", "hardware", message, gpu.id))
        else:  # A card may sit in a narrow slot by design.
            yield finding("pcie_width", "warn", "unknown", message, "watch", gpu.id)


def _judge_generation(gpu: Gpu) -> Judgement:
    now, most = gpu.pcie.generation, gpu.pcie.max_generation
    if gpu.model and gpu.model.pcie_lanes > 1 and now and most and now < most:
        message = f"its PCIe link is at generation {now} under load; it can do {most}."
        yield finding("pcie_generation", "warn", "hardware", message, "watch", gpu.id)


def _judge_replays(seen: Observation, gpus: list[Gpu]) -> Judgement:
    counts = {gpu.key: gpu.pcie.replays for gpu in gpus}
    before, uptime = seen.recall_this_boot(_MEMORY), seen.host.uptime_seconds
    if uptime is None:
        return
    yield Remember(_MEMORY, {"boot_id": seen.host.boot_id, "uptime": uptime, "counts": counts})
    minutes = max((uptime - before.get("uptime", 0)) / 60, 1)
    for gpu in gpus:
        earlier, now = before.get("counts", {}).get(gpu.key), gpu.pcie.replays
        gt_s = _GT_S.get(gpu.pcie.max_generation or 5, 64)
        limit = math.ceil(_REPLAYS_PER_GT_LANE_MINUTE * gt_s * 16)
        if earlier is not None and now is not None and (rate := (now - earlier) / minutes) > limit:
            message = (
                f"{rate:,.0f} PCIe replays a minute since the last check; the limit is {limit}."
            )
            yield Transient(degraded("pcie_replays", "hardware", message, gpu.id))


CHECK = Check("gpu_pcie", (nvidia_smi.COMMAND, host_facts.COMMAND), judge)
