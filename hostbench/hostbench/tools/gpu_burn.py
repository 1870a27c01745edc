"""gpu-burn's output. It exits 0 whatever it found, and says OK even if no work was done."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from hostbench import ids
from hostbench.text import excerpt
from hostbench.tools.nvlink import GPU_LINE
from hostbench.tools.safe_json import laid_out_as

_PERCENT = re.compile(r"(\d{1,3}\.\d)% *$")
_WORK = re.compile(r"(-?\d{1,19}) ?K? \((-?\d{1,19}|-?nan|inf) Gflop/s\)")
# A minus sign is followed at once by its digits, and a separator by a space.
_ERRORS = re.compile(r"(-?\d{1,19}) *(\((?:WARNING|DIED)!\))?")
_TEMPERATURE = re.compile(r"(\d{1,3}) C")
_FOOTER = re.compile(r"Tested (\d{1,4}) GPUs:")
_VERDICT = re.compile(r"GPU (\d{1,4}): (OK|FAULTY)")


@dataclass
class Worker:
    # Each different rate that it reported, with how far the run had got, in percent.
    gflops: list[tuple[float, int]] = field(default_factory=list)
    last_gflops: int = 0
    # How far the run had got each time its count rose. A hung worker's rate stays as it was.
    advanced_at: list[float] = field(default_factory=list)
    done: int = 0
    # The most in any one stretch: the count restarts at each summary.
    errors: int = 0
    died: bool = False
    verdict: str | None = None


@dataclass
class Burn:
    # Every GPU of the host, by index, with its name and UUID.
    listed: dict[int, tuple[str, str | None]]
    workers: list[Worker] = field(default_factory=list)
    tested: int | None = None
    percent: float = 0
    max_temperature_c: int | None = None


def looks_like(head: str) -> bool:
    marks = ("proc'd: ", "Burning for ", "Using compare file", "No clients are alive")
    return any(mark in head for mark in marks) or bool(_FOOTER.search(head))


@laid_out_as("gpu-burn prints it")
def parse(text: str) -> Burn:
    found = GPU_LINE.findall(text)
    burn = Burn({int(index): (excerpt(name), ids.gpu_uuid(uuid)) for index, name, uuid in found})
    for line in text.splitlines():
        if len(line) < 20_000 and "temps: " in line:
            _read_progress(burn, line)
    for footer in _FOOTER.finditer(text):
        burn.tested = int(footer[1])
    for index, verdict in _VERDICT.findall(text):
        worker = _worker(burn, int(index))
        worker.verdict = "FAULTY" if worker.verdict == "FAULTY" else verdict
    # In a file of several runs, a later one that was cut short leaves no result.
    if text.rfind("proc'd: ") > text.rfind("Tested "):
        burn.tested = None
    return burn


def facts(burn: Burn) -> dict[str, object]:
    return {
        "gpu_count": len(burn.workers) or len(burn.listed),
        "faulty_gpus": [
            index for index, each in enumerate(burn.workers) if each.verdict == "FAULTY"
        ],
        "final_gflops": [each.last_gflops for each in burn.workers],
        "max_temperature_c": burn.max_temperature_c,
    }


def _worker(burn: Burn, index: int) -> Worker:
    burn.workers += [Worker() for _ in range(len(burn.workers), index + 1)]
    return burn.workers[index]


def _read_progress(burn: Burn, line: str) -> None:
    head, _, rest = line.partition("proc'd: ")
    work, _, rest = rest.partition("errors: ")
    wrong, _, heat = rest.partition("temps: ")
    percent = _PERCENT.search(head[-20:])
    if not percent or not heat:
        return
    burn.percent = float(percent[1])
    columns = zip(_WORK.findall(work), _ERRORS.findall(wrong))
    for index, ((done, rate), (errors, mark)) in enumerate(columns):
        worker = _worker(burn, index)
        gflops = int(rate) if rate.isdecimal() else 0
        if gflops and gflops != worker.last_gflops:
            worker.gflops.append((burn.percent, gflops))
        if int(done) > 0 and int(done) != worker.done:
            worker.advanced_at.append(burn.percent)
        worker.last_gflops, worker.done = gflops, int(done)
        worker.died |= "DIED" in mark or done == "-1"
        if "DIED" not in mark:
            worker.errors = max(worker.errors, abs(int(errors)), int("WARNING" in mark))
    temperatures = [*map(int, _TEMPERATURE.findall(heat)), burn.max_temperature_c or 0]
    burn.max_temperature_c = max(temperatures) or None
