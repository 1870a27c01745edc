"""ECC errors, row remapping and retired pages.

Lifetime counts hold earlier tenants' repaired faults, so only their rise is judged.
"""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, Remember, counted, finding
from hostbench.observation import Observation
from hostbench.records import Finding, Measurement, Severity, Status
from hostbench.tools import host_facts, nvidia_smi
from hostbench.tools.nvidia_smi import Gpu
from hostbench.verdict import CURSOR

# DCGM's limits, from common/DcgmGPUHardwareLimits.h in NVIDIA/DCGM.
MAX_REMAPPED_ROWS = 512
MAX_RETIRED_PAGES = 63
_CURSOR, _HELD = f"ecc{CURSOR}", "ecc_held"


def judge(seen: Observation) -> Judgement:
    gpus = seen.gpus()
    before, held = seen.recall(_CURSOR) or {}, seen.recall(_HELD) or []
    this_boot = bool(seen.recall_this_boot(_CURSOR))
    failing = []
    for gpu in gpus:
        counts = before.get("gpus", {}).get(gpu.key, {})
        # Only a forced release takes a GPU off `held` while its errors still show.
        forgiven = counts.get("volatile") or 0 if this_boot and gpu.key not in held else 0
        if (gpu.memory.dram_errors or 0) > forgiven:
            failing.append(gpu.key)
        yield from _worn_out(gpu)
        yield from _awaiting_reset(gpu)
        yield from _errors(gpu, gpu.key in failing)
        yield from _rises(gpu, counts)
    yield Remember(_HELD, failing)
    yield Remember(
        _CURSOR, {"boot_id": seen.host.boot_id, "gpus": {gpu.key: _counts(gpu) for gpu in gpus}}
    )
    with_counters = sum(gpu.memory.errors is not None for gpu in gpus)
    if not with_counters:
        raise DoesNotApply("These GPUs report no ECC counters.")
    yield f"No uncorrectable errors or pending repairs on {counted(with_counters, 'GPU')}."


def _failure(gpu: Gpu, code: str, message: str, step: str, severity: Severity) -> Finding:
    return finding(code, "fail", "hardware", message, step, gpu.id, severity=severity)


def _worn_out(gpu: Gpu) -> Judgement:
    memory = gpu.memory
    rows, pages = memory.remapped_rows or 0, memory.retired_pages or 0
    for code, holds, message in (
        ("remap_failure", memory.remap_failure, "a faulty memory row could not be remapped."),
        ("unrepairable_memory", memory.unrepairable, "its memory is marked unrepairable."),
        ("sram_threshold", memory.sram_threshold_exceeded, "SRAM errors passed NVIDIA's limit."),
        (
            "remap_limit",
            rows >= MAX_REMAPPED_ROWS,
            f"{rows} rows are remapped; the limit is {MAX_REMAPPED_ROWS}.",
        ),
        (
            "retired_pages_limit",
            pages >= MAX_RETIRED_PAGES,
            f"{pages} pages are retired; the limit is {MAX_RETIRED_PAGES}.",
        ),
    ):
        if holds:
            yield _failure(gpu, code, message, "replace", "critical")


def _awaiting_reset(gpu: Gpu) -> Judgement:
    for code, holds, what in (
        ("remap_pending", gpu.memory.remap_pending, "a row remapping"),
        ("retirement_pending", gpu.memory.retirement_pending, "a page retirement"),
        ("repair_pending", gpu.memory.repair_pending, "a channel or TPC repair"),
    ):
        if holds:
            yield _failure(gpu, code, f"{what} is waiting for a reset.", "reset", "degraded")


def _counts(gpu: Gpu) -> dict[str, int | None]:
    memory = gpu.memory
    repaired = nvidia_smi.total([memory.remapped_rows, memory.retired_pages])
    return {
        "volatile": memory.dram_errors,
        "lifetime": memory.lifetime_dram_errors,
        "repaired": repaired,
    }


def _rises(gpu: Gpu, before: dict[str, int | None]) -> Judgement:
    """Without persistence mode the driver unloads between jobs, and forgets the volatile count."""
    errors, repaired = (
        (_counts(gpu)[name] or 0) - then if (then := before.get(name)) is not None else 0
        for name in ("lifetime", "repaired")
    )
    if gpu.memory.dram_errors or gpu.memory.remap_pending or gpu.memory.retirement_pending:
        return
    if repaired > 0:
        message = (
            f"{repaired:,} more memory rows or pages were taken out of use since the last check."
        )
        yield finding("remap_rise", "warn", "hardware", message, "watch", gpu.id)
    elif errors > 0:
        message = (
            f"{counted(errors, 'uncorrectable memory error')} since the last check; the limit is 0."
        )
        yield _failure(gpu, "ecc_rise", message, "reset", "critical")


def _errors(gpu: Gpu, is_failing: bool) -> Judgement:
    memory = gpu.memory
    if memory.errors is not None:
        yield Measurement("uncorrectable_ecc_volatile", memory.errors, gpu.id.index)
    if memory.dram_errors:
        errors = counted(memory.dram_errors, "uncorrectable memory error")
        message = f"{errors} since the driver loaded; the limit is 0."
        status: Status = "fail" if is_failing else "warn"
        yield finding("ecc_uncorrectable", status, "hardware", message, "reset", gpu.id)
    if memory.sram_errors and not memory.sram_threshold_exceeded:
        errors = counted(memory.sram_errors, "uncorrectable SRAM error")
        message = f"{errors} since the driver loaded, which is under NVIDIA's limit."
        yield finding("ecc_sram", "warn", "hardware", message, "watch", gpu.id)
    if gpu.model and memory.ecc_enabled is False:
        message = "ECC is off, so memory errors go unseen."
        next_step = "Run `nvidia-smi -e 1` and reboot."
        yield finding("ecc_disabled", "warn", "config", message, next_step, gpu.id)
    elif memory.ecc_enabled and memory.errors is None and not gpu.fault_sign:
        message = "ECC is on, but nvidia-smi gave no error counts."
        yield finding("ecc_unread", "warn", "unknown", message, "watch", gpu.id)


CHECK = Check("gpu_memory", (nvidia_smi.COMMAND, host_facts.COMMAND), judge)
