"""Whether the driver answers, and each GPU through it."""

from __future__ import annotations

from hostbench.checks.base import Check, Judgement, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.probe.command import Evidence
from hostbench.records import Cause, Finding
from hostbench.tools import nvidia_smi, nvidia_smi_error, pci_bus

_COMPLAINTS: dict[str, tuple[Cause, str]] = {
    "driver_mismatch": ("driver", "reboot"),
    "driver_not_loaded": ("driver", "fix_driver"),
    "driver_unusable": ("driver", "reboot"),
    "no_devices": ("unknown", "reboot"),
}
# Without these, the rest of a report cannot be trusted either.
_VITAL_FIELDS = {"gpu_temp", "uuid", "product_name", "total", "used", "remapped_rows"}
_FABRIC_STARTING = ("Not Started", "In Progress")

NO_GPU = finding(
    "no_gpu",
    "error",
    "unknown",
    "No NVIDIA GPU was found on this machine.",
    "Run this on a GPU host. If this is one, give --type to `hosts add` or to the .pyz.",
)


def is_ready(evidence: Evidence) -> bool:
    """Whether a booting host has nothing more to wait for before it is judged."""
    gpus = Observation({evidence.name: evidence}).listed_gpus
    return bool(gpus) and not any(gpu.fabric.state in _FABRIC_STARTING for gpu in gpus)


def judge(seen: Observation) -> Judgement:
    evidence = seen.of(nvidia_smi.COMMAND)
    complaints = nvidia_smi_error.parse(_outside_report(evidence))
    lost = any(complaint.kind == "gpu_lost" for complaint in complaints)
    if seen.live and not (seen.should_have_gpu or lost or _unclear(seen, evidence)):
        yield NO_GPU
        return
    yield from (_complaint(seen, complaint) for complaint in complaints)
    for gpu in seen.listed_gpus:
        yield from _judge_gpu(gpu)
    if seen.snapshot and seen.listed_gpus:
        yield f"Driver {seen.snapshot.driver_version or 'of unknown version'} answers."
        if not evidence.succeeded and not any(gpu.fault_sign for gpu in seen.listed_gpus):
            raise Unreadable(evidence.trouble())
    elif not complaints:
        yield _no_report(seen, evidence)


def _outside_report(evidence: Evidence) -> str:
    before, _, rest = evidence.stdout.partition(f"<{nvidia_smi.ROOT}>")
    return "\n".join(
        [before, rest.rpartition(f"</{nvidia_smi.ROOT}>")[2][-65536:], evidence.stderr]
    )


def _unclear(seen: Observation, evidence: Evidence) -> bool:
    """A hang or a garbled report does not show that there is no GPU."""
    complained = evidence.ending == "missing" or nvidia_smi_error.parse(evidence.output)
    return not complained and seen.snapshot is None


def _complaint(seen: Observation, complaint: nvidia_smi_error.Complaint) -> Finding:
    message = f"nvidia-smi says: {complaint.line}"
    if complaint.kind == "gpu_lost":
        gpu = seen.locate(pci_address=complaint.pci_address)
        return finding("gpu_lost", "fail", "hardware", message, "replace", gpu)
    if complaint.kind == "no_gpu_access":
        next_step = "Give this user or container access to the GPUs, and check again."
        return finding(complaint.kind, "error", "config", message, next_step)
    cause, next_step = _COMPLAINTS[complaint.kind]
    return finding(complaint.kind, "fail", cause, message, next_step)


def _no_report(seen: Observation, evidence: Evidence) -> Finding:
    if evidence.exit_code == 0:
        nvidia_smi.parse(evidence.whole_stdout())  # Raises with the reason, if it is garbled.
        return finding("no_devices", "fail", "unknown", "nvidia-smi lists no GPU.", "reboot")
    if seen.should_have_gpu and evidence.ending == "missing":
        message = f"{evidence.trouble()} This host should have GPUs."
        return finding("driver_missing", "fail", "config", message, "fix_driver")
    if seen.should_have_gpu and evidence.tries > 1 and evidence.ending != "not_started":
        code = "driver_hung" if evidence.ending == "timed_out" else "driver_unusable"
        return finding(code, "fail", "driver", f"On a second try, {evidence.trouble()}", "reboot")
    raise Unreadable(evidence.trouble())


def _judge_gpu(gpu: nvidia_smi.Gpu) -> Judgement:
    if gpu.fault_sign:
        yield _fault_sign(gpu, gpu.fault_sign)
    if gpu.recovery_action:
        message = f"the driver asks for the recovery action '{gpu.recovery_action}'."
        # One GPU's fault makes the driver ask this of its healthy neighbours too.
        yield finding("recovery_action", "fail", "unknown", message, "reset", gpu.id)


def _fault_sign(gpu: nvidia_smi.Gpu, sign: str) -> Finding:
    fields = ", ".join(gpu.faulty_fields[:3]) + (" and more" if gpu.faulty_fields[3:] else "")
    message = f"nvidia-smi reads '{sign}' for {fields}."
    if "lost" in sign.lower():
        return finding("gpu_lost", "fail", "hardware", message, "replace", gpu.id)
    vital = len(gpu.faulty_fields) > 2 or _VITAL_FIELDS.intersection(gpu.faulty_fields)
    if "reset" in sign.lower() or vital or "ERR!" in sign:
        return finding("gpu_unresponsive", "fail", "unknown", message, "reset", gpu.id)
    return finding("gpu_reading_failed", "warn", "unknown", message, "watch", gpu.id)


CHECK = Check("gpu_driver", (nvidia_smi.COMMAND, pci_bus.COMMAND), judge)
