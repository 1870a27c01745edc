"""A write to one random GPU, and a read back."""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from typing import Any

from hostbench import ids
from hostbench.checks.base import (
    Check,
    DoesNotApply,
    Expected,
    Judgement,
    NoGpuReading,
    Observation,
    finding,
)
from hostbench.errors import Unreadable
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command, Evidence
from hostbench.records import Cause, Finding, GpuId
from hostbench.text import excerpt
from hostbench.tools import nvidia_smi, pci_bus

# A second try, since cuInit fails about once in a thousand on some healthy hosts.
COMMAND = Command(
    "cuda_readback", script=script_of("cuda_readback"), deadline_seconds=30, second_try=True
)

# CUresult values, from cuda.h.
_TAKEN = (2, 46)  # out of memory; held in exclusive mode
_STUB_LIBRARY = 34
_NO_DEVICE = 100
_HARDWARE = (214, 220)  # uncorrectable ECC; uncorrectable NVLink


def parse(text: str) -> dict[str, Any]:
    """Every line's fields together. A driver may print lines of its own between them."""
    fields: dict[str, Any] = {}
    for line in text.splitlines():
        if line.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                fields.update(json.loads(line))
    return fields


def judge(seen: Observation) -> Judgement:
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
    message = f"{said['call']} failed with error {error}, on a second try."
    if said["code"] == _NO_DEVICE and said.get("visible_devices") is not None:
        raise Unreadable("CUDA_VISIBLE_DEVICES hides every GPU.")
    if said["code"] == _NO_DEVICE and any(each.mig_enabled for each in seen.listed_gpus):
        raise DoesNotApply("MIG is on, and no MIG instance has been made.")
    cause: Cause = "hardware" if said["code"] in _HARDWARE else "driver"
    return finding("cuda_error", "fail", cause, message, "reboot", gpu)


def _no_result(evidence: Evidence, gpu: GpuId | None) -> Finding:
    if evidence.ending == "timed_out" and evidence.tries > 1:
        message = f"CUDA hung for {evidence.seconds:.0f} s, on a second try."
        return finding("cuda_hung", "fail", "driver", message, "reboot", gpu)
    raise Unreadable(evidence.trouble())


def _aim(command: Command, expected: Expected) -> Command:
    return replace(command, argv=expected.suspect_uuids) if command is COMMAND else command


CHECK = Check("cuda_readback", (COMMAND, nvidia_smi.COMMAND, pci_bus.COMMAND), judge, _aim)
