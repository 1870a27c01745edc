"""What the probe itself must know of the GPUs: whether they are in use, and how a load goes."""

from __future__ import annotations

import os
import re
import threading
import time

from hostbench.probe.capture import Capture
from hostbench.probe.process import execute

SAMPLE_COLUMNS = "seconds,gpu,temperature_c,sm_clock_mhz,power_w,pcie_lanes,reasons"
# NVML's bit for each clock event reason.
REASON_BITS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
LOOK_SECONDS = 30.0
# A job in another container shows no process, only its memory and its work.
_IDLE_MEMORY_MIB = 1024
_IDLE_PERCENT = 10
_QUERY = (
    "--query-gpu=index,temperature.gpu,clocks.sm,power.draw,pcie.link.width.current,"
    "clocks_throttle_reasons.active"
)
_QUERIED_ROW = re.compile(r"^\d+(?:, [^,\n]*){4}, 0x[0-9A-Fa-f]+$", re.MULTILINE)
_REPORTED = ("gpu_temp", "sm_clock", r"(?:instant_|average_)?power_draw", "current_link_width")


def _ask(nvidia_smi: list[str], *arguments: str) -> tuple[str, str]:
    """How it ended, and what it printed."""
    evidence = execute([*nvidia_smi, *arguments], LOOK_SECONDS, Capture(2**24))
    return evidence["ending"], evidence.get("stdout", "")


def _blocks(report: str) -> list[str]:
    return report.split("<gpu id=")[1:] if "</nvidia_smi_log>" in report else []


def look(nvidia_smi: list[str]) -> tuple[int, str | None]:
    """How many GPUs there are, and why they may not be loaded, if so."""
    ending, report = _ask(nvidia_smi, "-q", "-x")
    gpus = _blocks(report)
    if ending == "missing" and not os.path.exists("/dev/nvidiactl"):  # noqa: PTH110
        return 0, None
    if not gpus:
        return 0, "nvidia-smi gave no report, so the GPUs may be in use."
    objections = (_objection(f"GPU {index}", gpu) for index, gpu in enumerate(gpus))
    return len(gpus), next(filter(None, objections), None)


def _objection(name: str, gpu: str) -> str | None:
    if pid := re.search(r"<pid>\s*(\d+)", gpu.partition("<accounted_processes>")[0]):
        return f"Process {pid[1]} is using {name}."
    # One for the GPU, and one for each MIG instance.
    used = re.findall(r"<fb_memory_usage>.{0,300}?<used>(\d*)", gpu, re.DOTALL)
    if used and not any(used):
        return f"The memory of {name} cannot be read, so it may be in use."
    if (most := max((int(each) for each in used if each), default=0)) > _IDLE_MEMORY_MIB:
        return f"Something holds {most} MiB of {name}'s memory."
    busy = re.search(r"<gpu_util>(\d+)", gpu)
    return f"{name} is {busy[1]}% busy." if busy and int(busy[1]) > _IDLE_PERCENT else None


class Sampler:
    """Reads every GPU once a second, or as often as nvidia-smi answers."""

    def __init__(self, nvidia_smi: list[str]) -> None:
        self._nvidia_smi, self._lines = nvidia_smi, [SAMPLE_COLUMNS]
        self._done = threading.Event()
        threading.Thread(target=self._sample, daemon=True).start()

    def finish(self) -> str:
        """The series, as CSV."""
        self._done.set()
        return "\n".join(self._lines) + "\n"

    def _sample(self) -> None:
        started, can_query = time.monotonic(), True
        while not self._done.is_set():
            seconds = time.monotonic() - started
            # The full report takes seconds on a large host, so it is only the fall-back.
            rows = self._queried() if can_query else []
            can_query = bool(rows)
            self._lines += [f"{seconds:.1f},{row}" for row in rows or self._reported()]
            self._done.wait(1 - (time.monotonic() - started) % 1)

    def _queried(self) -> list[str]:
        _, text = _ask(self._nvidia_smi, _QUERY, "--format=csv,noheader,nounits")
        return [row.replace(", ", ",") for row in _QUERIED_ROW.findall(text)]

    def _reported(self) -> list[str]:
        _, report = _ask(self._nvidia_smi, "-q", "-x")
        return [f"{index},{_row(gpu)}" for index, gpu in enumerate(_blocks(report))]


def _row(gpu: str) -> str:
    found = (re.search(rf"<{tag}>([\d.]*)", gpu) for tag in _REPORTED)
    mask = sum(bit for reason, bit in REASON_BITS.items() if f"_reason_{reason}>Active<" in gpu)
    return ",".join([*(match[1] if match else "" for match in found), hex(mask)])
