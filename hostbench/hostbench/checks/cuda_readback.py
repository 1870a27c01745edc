"""A write to one random GPU, and a read back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hostbench import ids
from hostbench.checks.base import Check, DoesNotApply, Judgement, Remember, finding
from hostbench.errors import Unreadable
from hostbench.observation import Expected, NoGpuReading, Observation
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command, Evidence
from hostbench.probe.cuda_readback import HARDWARE_CODES
from hostbench.records import Cause, Finding, GpuId
from hostbench.text import excerpt
from hostbench.tools import nvidia_smi, pci_bus
from hostbench.tools.safe_json import parse_lines

# A second try, since cuInit fails about once in a thousand on some healthy hosts.
COMMAND = Command(
    "cuda_readback", script=script_of("cuda_readback"), deadline_seconds=30, second_try=True
)

# CUresult values, from cuda.h.
_TAKEN = (2, 46)  # out of memory; held in exclusive mode
_STUB_LIBRARY = 34
_NO_DEVICE = 100
_SUSPECTS = "cuda_readback_suspects"


def parse(text: str) -> dict[str, Any]:
    """Every line's fields together."""
    return {name: value for line in parse_lines(text) for name, value in line.items()}


def judge(seen: Observation) -> Judgement:
    """A GPU that fails is tested in every later check, until it passes."""
    for said in _judge(seen):
        if isinstance(said, str):
            yield Remember(_SUSPECTS, [])
        elif isinstance(said, Finding) and said.status == "fail":
            yield Remember(_SUSPECTS, sorted({*(seen.recall(_SUSPECTS) or ()), *said.gpu_uuids}))
        yield said


def _judge(seen: Observation) -> Judgement:
    evidence = seen.of(COMMAND)
    said = parse(evidence.stdout)
    result, gpu = said.get("result"), _tested_gpu(seen, said)
    if result == "compared" and said["wrong_bytes"]:
        message = f"{said['wrong_bytes']:,} of {said['bytes']:,} bytes came back wrong."
        yield finding("readback_mismatch", "fail", "hardware", message, "replace", gpu)
    elif result == "compared":
        yield f"{gpu} gave back the {said['bytes'] // 2**20} MiB written to it."
    elif not seen.should_have_gpu:
        raise NoGpuReading("Not checked: nvidia-smi reported no GPU.")
    elif result == "no_library" or said.get("code") == _STUB_LIBRARY:
        reason = excerpt(said.get("reason", "it is the toolkit's stub"))
        raise Unreadable(f"The CUDA driver library could not be used: {reason}.")
    elif result == "busy" or (said.get("code") in _TAKEN and _may_be_busy(said)):
        message = "The GPUs are in use, so none was written to."
        yield finding("gpu_busy", "deferred", "application", message, "Check again when idle.")
    elif result == "cuda_error":
        yield _cuda_error(seen, said, gpu)
    else:
        yield _no_result(evidence, gpu)


def _may_be_busy(said: dict[str, Any]) -> bool:
    return said.get("call") in ("cuCtxCreate_v2", "cuMemAlloc_v2")


def _tested_gpu(seen: Observation, said: dict[str, Any]) -> GpuId | None:
    """CUDA's ordinal is not nvidia-smi's index, so it is never used to blame a GPU."""
    if "ordinal" not in said:
        return None
    uuid, address = ids.gpu_uuid(said.get("uuid")), ids.pci_address(said.get("pci_address"))
    gpu = seen.locate(uuid, address)
    # A MIG instance has a UUID of its own, and shares its GPU's address.
    at_address = seen.locate(None, address)
    return at_address if gpu.index is None and at_address.index is not None else gpu


def _cuda_error(seen: Observation, said: dict[str, Any], gpu: GpuId | None) -> Finding:
    error = excerpt(f"{said['code']} {said['error_name']}")
    message = f"{said['call']} failed with error {error}."
    if said["code"] == _NO_DEVICE and said.get("visible_devices") is not None:
        raise Unreadable("CUDA_VISIBLE_DEVICES hides every GPU.")
    if said["code"] == _NO_DEVICE and any(each.mig_enabled for each in seen.listed_gpus):
        raise DoesNotApply("MIG is on, and no MIG instance has been made.")
    cause: Cause = "hardware" if said["code"] in HARDWARE_CODES else "driver"
    return finding("cuda_error", "fail", cause, message, "reboot", gpu)


def _no_result(evidence: Evidence, gpu: GpuId | None) -> Finding:
    if evidence.ending == "timed_out" and evidence.tries > 1:
        message = f"CUDA hung for {evidence.seconds:.0f} s, on a second try."
        return finding("cuda_hung", "fail", "driver", message, "reboot", gpu)
    raise Unreadable(evidence.trouble())


def _aim(command: Command, expected: Expected) -> Command:
    return replace(command, script_argv=tuple(expected.memory.get(_SUSPECTS, ())))


CHECK = Check("cuda_readback", (COMMAND, nvidia_smi.COMMAND, pci_bus.COMMAND), judge, _aim)
