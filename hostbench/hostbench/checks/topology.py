"""Behind NVSwitches, every pair of GPUs is joined alike. Elsewhere any layout can be right."""

from __future__ import annotations

from collections import Counter

from hostbench.checks.base import (
    Check,
    DoesNotApply,
    Judgement,
    Transient,
    counted,
    finding,
    naming,
)
from hostbench.observation import Observation
from hostbench.tools import host_facts, nvidia_smi, topology
from hostbench.tools.topology import Topology

# With this share of pairs on one kind of NVLink path, the rest should be too. A mesh has less.
_SWITCHED_SHARE = 0.7


def judge(seen: Observation) -> Judgement:
    gpus = seen.gpus()
    if len(gpus) == 1 or any(gpu.mig_enabled for gpu in gpus):
        raise DoesNotApply("There is one GPU, or MIG is on.")
    yield from judge_matrix(seen, topology.parse(seen.of(topology.COMMAND).whole_stdout()))


def judge_matrix(seen: Observation, matrix: Topology) -> Judgement:
    if not matrix.paths:
        raise DoesNotApply("There is one GPU.")
    usual, times = Counter(matrix.paths.values()).most_common(1)[0]
    looks_switched = usual.startswith("NV") and times >= _SWITCHED_SHARE * len(matrix.paths)
    is_mesh = any(gpu.model and gpu.model.family == "V100" for gpu in seen.listed_gpus)
    odd = {pair: path for pair, path in matrix.paths.items() if path != usual}
    if not usual.startswith("NV"):
        odd = {pair: path for pair, path in matrix.paths.items() if not path.startswith("NV")}
    if odd and (looks_switched or (seen.has_nvswitch and not is_mesh)):
        (one, other), path = next(iter(odd.items()))
        message = (
            f"{len(odd)} of {counted(len(matrix.paths), 'GPU pair')} lack the full NVLink path: "
            f"GPU {one} reaches GPU {other} by {path}."
        )
        involved = Counter(gpu for pair in odd for gpu in pair)
        culprits = [gpu for gpu, count in involved.items() if count == max(involved.values())]
        found = finding("topology", "fail", "unknown", message, "reboot")
        yield Transient(naming(found, [seen.numbered(gpu) for gpu in culprits]), settles=True)
    paths = ", ".join(sorted(set(matrix.paths.values())))
    yield f"{counted(len(matrix.gpus), 'GPU')} joined by {paths}."


CHECK = Check("topology", (topology.COMMAND, nvidia_smi.COMMAND, host_facts.COMMAND), judge)
