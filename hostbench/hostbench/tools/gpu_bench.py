"""What the probe's own benchmark and load print: one JSON object a line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from hostbench import ids
from hostbench.text import excerpt
from hostbench.tools.safe_json import laid_out_as, number, parse_lines


@dataclass
class Tested:
    uuid: str | None = None
    pci_address: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    # Seconds since the load began, and TFLOP/s.
    rates: list[tuple[float, float]] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Trouble:
    ordinal: int | None
    cuda_code: int | None
    detail: str


@dataclass
class BenchRun:
    backend: str | None = None
    gpus: dict[int, Tested] = field(default_factory=dict)
    troubles: list[Trouble] = field(default_factory=list)
    ended: bool = False


@laid_out_as("the benchmark prints it")
def parse(text: str) -> BenchRun:
    run = BenchRun()
    for line in parse_lines(text):
        event = line.get("event")
        if event == "start":
            run.backend = excerpt(line["backend"])
        elif event in ("error", "unavailable"):
            code = line.get("code") if line.get("library") == "cuda" else None
            run.troubles.append(Trouble(line.get("ordinal"), code, excerpt(line["detail"])))
        elif "ordinal" in line:
            _read(run.gpus.setdefault(int(line["ordinal"]), Tested()), line)
        run.ended = event == "end"
    return run


def _read(gpu: Tested, line: dict[str, Any]) -> None:
    if line["event"] == "gpu":
        gpu.uuid, gpu.pci_address = ids.gpu_uuid(line["uuid"]), ids.pci_address(line["pci_address"])
    elif line["event"] == "metric" and re.fullmatch(r"\w{1,64}", line["metric"]):
        gpu.metrics[line["metric"]] = number(line["value"])
    elif line["event"] == "rate":
        gpu.rates.append((number(line["seconds"]), number(line["tflops"])))
    elif line["event"] == "wrong":
        gpu.wrong.append(excerpt(line["detail"]))
