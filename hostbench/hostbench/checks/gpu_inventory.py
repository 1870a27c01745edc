"""Whether the host has the GPUs that it should have."""

from __future__ import annotations

import re
from collections import Counter

from hostbench.catalogue import InstanceType
from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.observation import Observation
from hostbench.records import Finding, Measurement
from hostbench.tools import nvidia_smi, pci_bus
from hostbench.tools.nvidia_smi import Gpu

_CHECK_TYPE = "If the host's --type is wrong, correct it; otherwise replace the host."


def judge(seen: Observation) -> Judgement:
    gpus, instance_type = seen.gpus(), seen.expected.instance_type
    yield Measurement("gpu_count", len(gpus))
    mismatches = list(_mismatches(gpus, instance_type)) if instance_type else []
    yield from mismatches
    # Against the wrong type, a count says nothing about the hardware.
    if not any(each.status == "fail" for each in mismatches):
        yield from _judge_count(seen, gpus)
    yield from _known_bad(seen, gpus)
    names = Counter(gpu.name or "unnamed GPU" for gpu in gpus)
    found = ", ".join(f"{count} x {name}" for name, count in names.items())
    yield f"{found}, as {instance_type} should have." if instance_type else f"{found}."


def _known_bad(seen: Observation, gpus: tuple[Gpu, ...]) -> Judgement:
    listed = seen.expected.quarantined_ids
    for gpu in (each for each in gpus if each.id.uuid in listed):
        message = f"{gpu.id.uuid} was quarantined while in another host."
        yield finding("quarantined_gpu", "fail", "hardware", message, "replace", gpu.id)
    if (machine := seen.identity.physical_host_id or seen.expected.physical_host_id) in listed:
        message = f"The physical host {machine} was quarantined under another instance."
        yield finding("quarantined_host", "fail", "hardware", message, "replace", host_wide=True)


def _mismatches(gpus: tuple[Gpu, ...], instance_type: InstanceType) -> list[Finding]:
    model, findings = instance_type.gpu, []
    others = {gpu.name: gpu for gpu in gpus if gpu.model != model and (gpu.name or gpu.model)}
    for name, gpu in others.items():
        message = f"{instance_type} should have {model.name} GPUs, but this host has {name}."
        if gpu.model is None and re.search(rf"\b{re.escape(model.family)}\b", name or ""):
            next_step = "Probably a variant that the catalogue lacks; confirm the host's --type."
            findings.append(finding("gpu_model_unknown", "warn", "unknown", message, next_step))
        else:
            findings.append(finding("gpu_model", "fail", "unknown", message, _CHECK_TYPE))
    if len(gpus) > instance_type.gpu_count:
        wanted = counted(instance_type.gpu_count, "GPU")
        message = f"{instance_type} should have {wanted}, but this host has {len(gpus)}."
        findings.append(finding("gpu_count", "fail", "unknown", message, _CHECK_TYPE))
    return findings


def _judge_count(seen: Observation, gpus: tuple[Gpu, ...]) -> Judgement:
    instance_type, before = seen.expected.instance_type, seen.expected.gpus
    attached = (seen.snapshot.attached_gpus if seen.snapshot else None) or 0
    wanted = max(instance_type.gpu_count if instance_type else len(before), attached)
    if len(gpus) >= wanted:
        if not instance_type and len(gpus) < seen.pci_bus.gpus:
            message = (
                f"nvidia-smi lists {len(gpus)} of the {seen.pci_bus.gpus} GPUs on the PCI bus."
            )
            next_step = (
                "Normal in a container. Otherwise give --type to `hosts add` or to the .pyz."
            )
            yield finding("gpus_not_listed", "warn", "unknown", message, next_step)
        return
    message = f"nvidia-smi lists {len(gpus)} of {counted(wanted, 'GPU')}."
    if not seen.live and not instance_type:
        next_step = "Save the whole output of `nvidia-smi -q -x`, without -i."
        yield finding("gpus_not_listed", "error", "unknown", message, next_step)
        return
    present = {gpu.id.pci_address for gpu in gpus} | {gpu.id.uuid for gpu in gpus if gpu.id.uuid}
    vanished = [gpu for gpu in before if not {gpu.pci_address, gpu.uuid} & present]
    if len(vanished) != wanted - len(gpus):
        yield finding("gpu_count", "fail", "hardware", message, "replace", host_wide=True)
        return
    for gpu in vanished:
        gone = f"it was at {gpu.pci_address} in the last good inventory. {message}"
        yield finding("gpu_vanished", "fail", "hardware", gone, "replace", gpu)


CHECK = Check("gpu_inventory", (nvidia_smi.COMMAND, pci_bus.COMMAND), judge)
