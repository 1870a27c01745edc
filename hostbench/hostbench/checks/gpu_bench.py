"""Matrix speed, memory bandwidth and host copies of each GPU, with every result verified."""

from __future__ import annotations

from dataclasses import replace

from hostbench.checks import peers
from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Expected, Observation
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command, Evidence
from hostbench.probe.cuda_readback import HARDWARE_CODES
from hostbench.records import GpuId, Measurement
from hostbench.tools import gpu_bench, nvidia_smi
from hostbench.tools.gpu_bench import BenchRun, Tested

COMMAND = Command("gpu_bench", script=script_of("gpu_bench"), load=True, min_gpus=1)

# Healthy GPUs reach from about half of their datasheet figure to all of it.
MIN_SHARE_OF_DATASHEET = 0.4
_MAX_GPUS = 16
# Pageable copies are recorded and never judged: they mostly measure the host's memory.
_JUDGED = {
    "gemm_bf16_tflops": ("its bf16 matrix rate", "TFLOP/s", peers.COMPUTE_TOLERANCE),
    "gemm_fp16_tflops": ("its fp16 matrix rate", "TFLOP/s", peers.COMPUTE_TOLERANCE),
    "gemm_fp32_tflops": ("its fp32 matrix rate", "TFLOP/s", peers.COMPUTE_TOLERANCE),
    "memory_gb_s": ("its memory bandwidth", "GB/s", peers.COMPUTE_TOLERANCE),
    "h2d_pinned_gb_s": ("copying to it", "GB/s", peers.COPY_TOLERANCE),
    "d2h_pinned_gb_s": ("copying from it", "GB/s", peers.COPY_TOLERANCE),
}


def judge(seen: Observation) -> Judgement:
    listed, evidence = seen.gpus(), seen.of(COMMAND)
    run = gpu_bench.parse(evidence.stdout)
    tested = identified(seen, run)
    for gpu, each in tested.items():
        yield from (Measurement(metric, value, gpu.index) for metric, value in each.metrics.items())
    for example in {gpu.name: gpu for gpu in listed}.values():
        alike = {gpu.id for gpu in listed if gpu.name == example.name}
        yield from _judge_speeds(
            example, {gpu: each for gpu, each in tested.items() if gpu in alike}
        )
    yield from judge_run(seen, run, evidence)
    if not all(each.metrics or each.wrong for each in tested.values()):
        raise Unreadable("The benchmark measured nothing on some GPU.")
    yield f"{counted(len(tested), 'GPU')} measured through {run.backend}, with right results."


def _judge_speeds(example: nvidia_smi.Gpu, alike: dict[GpuId, Tested]) -> Judgement:
    for metric, (what, unit, tolerance) in _JUDGED.items():
        values = {
            gpu: each.metrics[metric] for gpu, each in alike.items() if metric in each.metrics
        }
        code = metric.removesuffix("_tflops").removesuffix("_gb_s")
        yield from peers.judge_speeds(code, what, unit, values, tolerance, _floor(metric, example))


def identified(seen: Observation, run: BenchRun) -> dict[GpuId, Tested]:
    return {_id(seen, run, ordinal): each for ordinal, each in run.gpus.items()}


def _id(seen: Observation, run: BenchRun, ordinal: int) -> GpuId:
    tested = run.gpus[ordinal]
    if tested.uuid or tested.pci_address:
        return seen.locate(tested.uuid, tested.pci_address)
    return seen.numbered(ordinal, among=len(run.gpus))


def judge_run(seen: Observation, run: BenchRun, evidence: Evidence) -> Judgement:
    """Wrong results, errors, and whether every GPU was reached."""
    for gpu, each in identified(seen, run).items():
        if each.wrong:
            yield finding("wrong_result", "fail", "hardware", each.wrong[0], "replace", gpu)
    ids = {ordinal: _id(seen, run, ordinal) for ordinal in run.gpus}
    for trouble in run.troubles:
        gpu_id = None if trouble.ordinal is None else ids.get(trouble.ordinal)
        # A fatal error spoils the process, so only the first shows which GPU had it.
        if trouble.cuda_code in HARDWARE_CODES and trouble is run.troubles[0]:
            yield finding("cuda_error", "fail", "hardware", trouble.detail, "reset", gpu_id)
        else:
            yield finding("could_not_run", "error", "unknown", trouble.detail, "retry", gpu_id)
    if not evidence.succeeded or not run.ended:
        raise Unreadable(evidence.trouble())
    if not run.troubles and len(run.gpus) < len(seen.gpus()):
        raise Unreadable(f"CUDA offered {len(run.gpus)} of {counted(len(seen.gpus()), 'GPU')}.")


def _floor(metric: str, gpu: nvidia_smi.Gpu) -> float | None:
    if gpu.model is None or gpu.mig_enabled:
        return None
    if metric in ("gemm_bf16_tflops", "gemm_fp16_tflops"):
        return (gpu.model.dense_tflops or 0) * MIN_SHARE_OF_DATASHEET
    return gpu.model.host_copy_floor_gb_s if metric.endswith("_pinned_gb_s") else None


def _aim(command: Command, expected: Expected) -> Command:
    seconds = expected.policy.bench_seconds
    deadline = 120 + _MAX_GPUS * (4 * seconds + 30)
    return replace(command, script_argv=("bench", str(seconds)), deadline_seconds=deadline)


CHECK = Check("gpu_bench", (COMMAND, nvidia_smi.COMMAND), judge, _aim)
