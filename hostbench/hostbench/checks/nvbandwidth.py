"""Copies between the host and each GPU, and between each pair of GPUs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from hostbench.catalogue import GpuModel, identify_gpu
from hostbench.checks import peers
from hostbench.checks.base import Check, Judgement, Slow, counted, degraded, finding, naming
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.records import Finding, GpuId, Measurement
from hostbench.tools import nvbandwidth, nvidia_smi
from hostbench.tools.nvbandwidth import (
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    PEER_READ,
    PEER_WRITE,
    Copies,
    Matrix,
)

COMMAND = Command(
    "nvbandwidth",
    argv=("nvbandwidth", "-t", HOST_TO_DEVICE, DEVICE_TO_HOST, PEER_READ, PEER_WRITE),
    deadline_seconds=900,
    load=True,
    min_gpus=1,
)

PAIR_TOLERANCE = 0.20
_SWITCHED_NVLINKS = 12
_HOST_COPIES = {
    HOST_TO_DEVICE: ("h2d", "copying to it"),
    DEVICE_TO_HOST: ("d2h", "copying from it"),
}


def judge(seen: Observation) -> Judgement:
    gpus, evidence = seen.gpus(), seen.of(COMMAND)
    if not nvbandwidth.looks_like(evidence.stdout):
        raise Unreadable(evidence.trouble())
    copies = nvbandwidth.parse(evidence.output)
    yield from judge_copies(seen, copies)
    if not evidence.succeeded and not copies.errors:
        raise Unreadable(evidence.trouble())
    if len(copies.devices) < len(gpus):
        raise Unreadable(f"nvbandwidth saw {len(copies.devices)} of {len(gpus)} GPUs.")
    if seen.has_nvswitch and not copies.errors and not any(map(_is_between_gpus, copies.tests)):
        raise Unreadable("nvbandwidth made no copy between GPUs, though they should have NVLink.")


def judge_copies(seen: Observation, copies: Copies) -> Judgement:
    names = {name for name, _ in copies.devices.values()}
    model = identify_gpu(None, next(iter(names))) if len(names) == 1 else None
    for test, (metric, what) in _HOST_COPIES.items():
        # A row for each CPU, of which a GPU is judged by its best.
        cells = sorted(copies.tests.get(test, {}).items(), key=lambda cell: (cell[0][1], cell[1]))
        best = {_gpu(seen, copies, column): value for (_, column), value in cells}
        yield from (
            Measurement(f"nvbandwidth_{metric}_gb_s", v, gpu.index) for gpu, v in best.items()
        )
        if len(names) <= 1:
            floor = model.host_copy_floor_gb_s if model else None
            yield from peers.judge_speeds(metric, what, "GB/s", best, peers.COPY_TOLERANCE, floor)
    yield from _judge_pairs(seen, copies, model)
    for error in copies.errors[:3]:
        if "Invalid value when checking" in error:
            message = f"A copy arrived with wrong data: {error}"
            yield finding("copy_corrupt", "fail", "hardware", message, "replace", host_wide=True)
        else:
            yield finding(
                "could_not_run", "error", "unknown", f"nvbandwidth says: {error}", "retry"
            )
    if not copies.errors and (not copies.complete or not any(copies.tests.values())):
        raise Unreadable("nvbandwidth's output is cut short, or holds no bandwidth test.")
    yield f"Even bandwidth in {counted(len(copies.tests), 'test')}."


def _is_between_gpus(test: str) -> bool:
    return test.startswith("device_to_device")


def _gpu(seen: Observation, copies: Copies, index: int) -> GpuId:
    address = copies.devices.get(index, ("", None))[1]
    found = seen.locate(pci_address=address)
    return found if found.index is not None else GpuId(index, None, address)


def _judge_pairs(seen: Observation, copies: Copies, model: GpuModel | None) -> Judgement:
    matrices = {
        # Some versions print 0.00 for a GPU with itself.
        test: {pair: value for pair, value in matrix.items() if pair[0] != pair[1]}
        for test, matrix in copies.tests.items()
        if _is_between_gpus(test)
    }
    one_way = [v for test in (PEER_READ, PEER_WRITE) for v in matrices.get(test, {}).values()]
    if one_way:
        yield Measurement("nvbandwidth_weakest_pair_gb_s", min(one_way))
    # Cards, and the V100's mesh, have near and far pairs by design.
    if model and model.nvlinks < _SWITCHED_NVLINKS:
        return
    for test, matrix in matrices.items():
        if weak := _weak_pairs(seen, copies, test, matrix):
            yield Slow(weak) if model else replace(weak, status="warn", severity=None)
            return
    floor = model.peer_copy_floor_gb_s if model and len(copies.devices) >= 8 else None
    if floor and one_way and min(one_way) < floor:
        message = (
            f"The weakest pair copies at {min(one_way):,.1f} GB/s, under this model's floor of "
            f"{floor:,.0f}."
        )
        yield finding("pair_under_floor", "warn", "unknown", message, "retest")


def _weak_pairs(seen: Observation, copies: Copies, test: str, matrix: Matrix) -> Finding | None:
    weak = sorted(peers.stragglers(matrix, PAIR_TOLERANCE), key=lambda each: each[1])
    if not weak:
        return None
    (one, other), value, median = weak[0]
    message = (
        f"GPUs {min(one, other)} and {max(one, other)} are the weakest pair in {test}: "
        f"{value:,.1f} GB/s, "
        f"against {median:,.1f} for most; the limit is {PAIR_TOLERANCE:.0%} under."
    )
    # A GPU in every weak pair is the culprit, and its partners are not.
    involved = Counter(gpu for pair, _, _ in weak for gpu in pair)
    culprits = sorted(gpu for gpu, count in involved.items() if count == max(involved.values()))
    return naming(
        degraded("pair_slow", "unknown", message), [_gpu(seen, copies, gpu) for gpu in culprits]
    )


CHECK = Check("nvbandwidth", (COMMAND, nvidia_smi.COMMAND), judge)
