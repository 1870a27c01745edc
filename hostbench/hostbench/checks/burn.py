"""Minutes of full load on every GPU: gpu-burn, or where that is absent the benchmark's matrices."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from hostbench.checks import gpu_bench, peers
from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Expected, Observation
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command, Evidence
from hostbench.records import GpuId, Measurement
from hostbench.tools import gpu_burn, nvidia_smi
from hostbench.tools.gpu_bench import parse as parse_load
from hostbench.tools.gpu_burn import Burn, Worker

COMMAND = Command(
    "burn",
    other_names=("gpu-burn",),
    # It loads its compare kernel from the working directory.
    in_own_directory=True,
    script=script_of("gpu_bench"),
    # It redraws its progress line many times a second.
    max_bytes=32 * 2**20,
    load=True,
    min_gpus=1,
    sample=True,
)
DEEP_COMMAND = replace(COMMAND, name="burn_deep")

# It starts slowly on large GPUs, and sleeps for 30 s at the end.
_EXTRA_SECONDS = 180
STALL_PERCENT = 20

# How far the run had got, and the TFLOP/s then.
Rates = list[tuple[float, float]]


def judge(command: Command, seen: Observation) -> Judgement:
    seen.gpus()
    evidence = seen.of(command)
    if evidence.from_script:
        yield from _judge_own_load(seen, evidence)
        return
    yield from judge_burn(seen, gpu_burn.parse(evidence.stdout), evidence)


def rates_of(seen: Observation, evidence: Evidence) -> dict[GpuId, Rates]:
    if evidence.from_script:
        tested = gpu_bench.identified(seen, parse_load(evidence.stdout))
        return {gpu: each.rates for gpu, each in tested.items()}
    burn = gpu_burn.parse(evidence.stdout)
    return {
        _gpu(seen, burn, index): [(at, gflops / 1000) for at, gflops in worker.gflops]
        for index, worker in enumerate(burn.workers)
    }


def judge_burn(seen: Observation, burn: Burn, evidence: Evidence | None = None) -> Judgement:
    by_model: dict[str, dict[GpuId, float]] = {}
    for index, worker in enumerate(burn.workers):
        gpu = _gpu(seen, burn, index)
        yield from _judge_worker(gpu, worker, everyone_died=all(w.died for w in burn.workers))
        if worker.last_gflops and burn.tested:
            yield Measurement("burn_tflops", worker.last_gflops / 1000, gpu.index)
            by_model.setdefault(burn.listed.get(index, ("", None))[0], {})[gpu] = (
                worker.last_gflops / 1000
            )
    yield from _judge_stalls(seen, burn)
    for rates in by_model.values():
        yield from peers.judge_speeds("burn", "its rate", "TFLOP/s", rates, peers.COMPUTE_TOLERANCE)
    if evidence and not evidence.succeeded:
        raise Unreadable(evidence.trouble())
    _require_whole(seen, burn)
    yield f"gpu-burn found no errors on {counted(len(burn.workers), 'GPU')}."


def _gpu(seen: Observation, burn: Burn, index: int) -> GpuId:
    """With some GPUs left out, gpu-burn numbers the rest from 0, and its list does not apply."""
    if len(burn.listed) == len(burn.workers) and index in burn.listed:
        return (
            seen.locate(burn.listed[index][1])
            if seen.live and burn.listed[index][1]
            else GpuId(index, burn.listed[index][1])
        )
    return seen.numbered(index, among=len(burn.workers))


def _judge_worker(gpu: GpuId, worker: Worker, everyone_died: bool) -> Judgement:
    if worker.errors or (worker.verdict == "FAULTY" and not worker.died):
        count = f"at least {worker.errors:,} " if worker.errors else ""
        message = f"it computed {count}wrong values under load; the limit is 0."
        yield finding("burn_errors", "fail", "hardware", message, "replace", gpu)
    elif worker.died and not everyone_died:
        message = "its worker died under load, while the others ran on."
        yield finding("burn_died", "fail", "unknown", message, "reset", gpu)


def _has_stalled(worker: Worker, percent: float) -> bool:
    """Large GPUs report seldom, so a silence is measured against the worker's own pace."""
    if not worker.advanced_at or worker.died:
        return False
    longest = max(
        after - before for before, after in zip([0, *worker.advanced_at], worker.advanced_at)
    )
    return percent - worker.advanced_at[-1] > max(STALL_PERCENT, 3 * longest)


def _judge_stalls(seen: Observation, burn: Burn) -> Judgement:
    stalled = {i: each for i, each in enumerate(burn.workers) if _has_stalled(each, burn.percent)}
    if stalled and len(stalled) == len(burn.workers):
        raise Unreadable("gpu-burn made no progress on any GPU for much of its run.")
    for index, worker in stalled.items():
        message = (
            f"it finished no work after {worker.advanced_at[-1]:.0f}% of the burn, while others "
            "did."
        )
        yield finding("burn_stalled", "fail", "unknown", message, "reset", _gpu(seen, burn, index))


def _require_whole(seen: Observation, burn: Burn) -> None:
    if burn.workers and all(worker.died for worker in burn.workers):
        raise Unreadable("Every worker of gpu-burn died, which points to its build or to CUDA.")
    verdicts = sum(worker.verdict is not None for worker in burn.workers)
    if not burn.tested or not verdicts == len(burn.workers) == burn.tested:
        raise Unreadable("gpu-burn's output is cut short: it lacks a verdict for each GPU.")
    if idle := [str(i) for i, each in enumerate(burn.workers) if not each.gflops and not each.died]:
        raise Unreadable(f"gpu-burn finished no work on GPU {', '.join(idle)}. Run it for longer.")
    instance_type = seen.expected.instance_type
    wanted = max(
        len(burn.listed), len(seen.listed_gpus), instance_type.gpu_count if instance_type else 0
    )
    if burn.tested < wanted:
        raise Unreadable(f"gpu-burn tested {burn.tested} of {counted(wanted, 'GPU')}.")


def _judge_own_load(seen: Observation, evidence: Evidence) -> Judgement:
    run = parse_load(evidence.stdout)
    tested = gpu_bench.identified(seen, run)
    last = {gpu: each.rates[-1][1] for gpu, each in tested.items() if each.rates}
    yield from (Measurement("load_tflops", rate, gpu.index) for gpu, rate in last.items())
    if len({gpu.name for gpu in seen.gpus()}) == 1:
        yield from peers.judge_speeds("burn", "its rate", "TFLOP/s", last, peers.COMPUTE_TOLERANCE)
    yield from gpu_bench.judge_run(seen, run, evidence)
    if not run.troubles and not all(each.rates or each.wrong for each in tested.values()):
        raise Unreadable("The load finished no work on some GPU.")
    yield f"No errors on {counted(len(tested), 'GPU')} under the built-in load; gpu-burn is absent."


def aim(command: Command, expected: Expected) -> Command:
    policy = expected.policy
    seconds = policy.deep_burn_seconds if command is DEEP_COMMAND else policy.burn_seconds
    return replace(
        command,
        argv=("gpu_burn", str(seconds)),
        script_argv=("load", str(seconds)),
        deadline_seconds=seconds + _EXTRA_SECONDS,
    )


CHECK, DEEP = (
    Check(command.name, (command, nvidia_smi.COMMAND), partial(judge, command), aim)
    for command in (COMMAND, DEEP_COMMAND)
)
