"""NCCL collectives between the GPUs of one host."""

from __future__ import annotations

import re
from functools import partial

from hostbench.catalogue import identify_gpu
from hostbench.checks.base import Check, DoesNotApply, Judgement, Slow, counted, degraded, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.records import Measurement
from hostbench.tools import nccl_tests, nvidia_smi
from hostbench.tools.nccl_tests import Run

# Floors hold only for messages this large.
FLOOR_FROM_BYTES = 2**30
_THE_GPUS = re.compile(r"uncorrectable (ECC|NVLink)", re.IGNORECASE)
_NOT_THE_GPUS = re.compile(
    r"out of memory|invalid (usage|argument|device)|system error|network error|remote process"
    r"|no kernel image|driver version|busy or unavailable|no CUDA-capable"
    r"|unsupported toolchain|not yet initialized|shared memory|No space left"
)


def judge(command: Command, collective: str, seen: Observation) -> Judgement:
    gpus = seen.gpus()
    if len(gpus) < 2 or any(gpu.mig_enabled for gpu in gpus):
        raise DoesNotApply("There is one GPU, or MIG is on.")
    evidence = seen.of(command)
    runs = nccl_tests.parse(evidence.output)
    if not runs:
        raise Unreadable(evidence.trouble())
    yield from judge_runs(seen, runs, collective)
    if not evidence.succeeded and not any(run.wrong or run.failure for run in runs):
        raise Unreadable(evidence.trouble())
    if runs[-1].completed and len(runs[-1].ranks) < len(gpus):
        raise Unreadable(f"NCCL ran on {len(runs[-1].ranks)} of {len(gpus)} GPUs.")


def judge_runs(seen: Observation, runs: list[Run], collective: str | None = None) -> Judgement:
    if not runs:
        raise Unreadable("nccl-tests' output is cut short before its first run.")
    for run in runs:
        yield from _judge_run(run, run.collective or collective)
    peak = max((run.peak.busbw_gb_s for run in runs if run.peak), default=0)
    yield f"Right results on {counted(len(runs[-1].ranks), 'GPU')}, at up to {peak:,.0f} GB/s."


def _judge_run(run: Run, collective: str | None) -> Judgement:
    name = collective or "The collective"
    one_host = len({host for host, _ in run.ranks.values()}) == 1
    if run.wrong:
        message = f"{name} returned {counted(run.wrong, 'wrong value')}; the limit is 0."
        next_step = "replace" if one_host else "Run it on each host alone to find the culprit."
        yield finding("nccl_wrong", "fail", "hardware", message, next_step, host_wide=True)
    elif run.failure and one_host and _broke_under_way(run):
        yield finding("nccl_failed", "fail", "unknown", f"{name} failed: {run.failure}", "reboot")
    elif problem := _why_unusable(run):
        next_step = "Run it again with NCCL_DEBUG=INFO, on two or more GPUs."
        yield finding("nccl_unclear", "error", "unknown", f"{name} {problem}", next_step)
    elif peak := run.peak:
        if collective and re.fullmatch(r"\w+", collective):
            yield Measurement(f"nccl_{collective}_busbw_gb_s", peak.busbw_gb_s)
        if run.under_own_minimum:
            message = f"{name} was slower than the minimum that it was given."
            yield finding("nccl_under_floor", "warn", "unknown", message, "retest")
        if not run.validated:
            message = f"{name} ran with validation off, so its results were not checked."
            yield finding("nccl_unvalidated", "warn", "config", message, "Run it with -c 1.")
        if one_host and collective in ("all_reduce", None):
            yield from _judge_speed(run, peak.busbw_gb_s, named=collective is not None)


def _broke_under_way(run: Run) -> bool:
    """Before any result, a bare "unhandled cuda error" is far more often the software's."""
    said = " ".join([run.failure or "", *run.warnings])
    return bool(_THE_GPUS.search(said) or (run.rows and not _NOT_THE_GPUS.search(said)))


def _why_unusable(run: Run) -> str | None:
    if run.failure:
        return " ".join(
            ["stopped, and no GPU is shown to be at fault:", run.failure, *run.warnings[:1]]
        )
    if not run.completed:
        return "did not finish: it hung, was killed, or its output is cut short."
    if len(run.ranks) < 2:
        return "ran on one GPU, which exercises no link."
    return None if run.peak and run.peak.busbw_gb_s else "moved too little data to measure."


def _judge_speed(run: Run, busbw: float, named: bool) -> Judgement:
    model = identify_gpu(None, next(iter(run.ranks.values()))[1])
    floor = model.all_reduce_floor_gb_s if model else None
    large = max(row.size_bytes for row in run.rows) >= FLOOR_FROM_BYTES
    # An old log does not name its collective, and others are slower, though never by half.
    if not floor or not large or len(run.ranks) < 8 or busbw >= (floor if named else floor / 2):
        return
    message = f"Bus bandwidth peaks at {busbw:,.1f} GB/s, under this model's floor of {floor:,.0f}."
    if busbw < floor / 2:
        yield Slow(degraded("nccl_slow", "unknown", f"{message} NVLink may not be in use."))
    else:
        yield finding("nccl_under_floor", "warn", "unknown", message, "retest")


def _of(collective: str) -> Check:
    # Sizes of up to 2 GiB fit the smallest GPU three times over, as the test needs.
    argv = (f"{collective}_perf", "-b", "256M", "-e", "2G", "-f", "2", "-c", "1", "-g", "{gpus}")
    command = Command(f"nccl_{collective}", argv, deadline_seconds=600, load=True, min_gpus=2)
    return Check(command.name, (command, nvidia_smi.COMMAND), partial(judge, command, collective))


ALL_REDUCE, ALL_TO_ALL = _of("all_reduce"), _of("alltoall")
