"""`nvidia-smi --query-gpu=... --format=csv`, read by header name into what the XML would say."""

from __future__ import annotations

import csv
import re
from collections import Counter

from hostbench.errors import Unreadable
from hostbench.tools import nvidia_smi
from hostbench.tools.nvidia_smi import REASON_PATH, Snapshot
from hostbench.tools.safe_json import laid_out_as
from hostbench.tools.safe_xml import Leaves

MAX_GPUS = 1024
_VOLATILE, _UNCORRECTED = "ecc_errors/volatile/", "ecc.errors.uncorrected."
_AGGREGATE, _RETIRED = "ecc_errors/aggregate/", "retired_pages/{}_retirement/retired_count"
_PATHS = {
    "name": "product_name",
    "pci.device_id": "pci/pci_device_id",
    "mig.mode.current": "mig_mode/current_mig",
    "temperature.gpu": "temperature/gpu_temp",
    "temperature.gpu.tlimit": "temperature/gpu_temp_tlimit",
    "temperature.memory": "temperature/memory_temp",
    "utilization.gpu": "utilization/gpu_util",
    "memory.total": "fb_memory_usage/total",
    "memory.used": "fb_memory_usage/used",
    "power.draw": "gpu_power_readings/power_draw",
    "power.draw.average": "gpu_power_readings/average_power_draw",
    "power.limit": "gpu_power_readings/current_power_limit",
    "enforced.power.limit": "power_readings/enforced_power_limit",
    "power.default_limit": "gpu_power_readings/default_power_limit",
    "pcie.link.width.current": "pci/pci_gpu_link_info/link_widths/current_link_width",
    "pcie.link.gen.gpucurrent": "pci/pci_gpu_link_info/pcie_gen/current_link_gen",
    "pcie.link.gen.max": "pci/pci_gpu_link_info/pcie_gen/max_link_gen",
    "ecc.mode.current": "ecc_mode/current_ecc",
    f"{_UNCORRECTED}volatile.total": f"{_VOLATILE}total",
    f"{_UNCORRECTED}volatile.dram": f"{_VOLATILE}dram_uncorrectable",
    f"{_UNCORRECTED}volatile.device_memory": f"{_VOLATILE}double_bit/total",
    f"{_UNCORRECTED}volatile.sram": f"{_VOLATILE}sram_uncorrectable",
    f"{_UNCORRECTED}aggregate.sram.thresholdexceeded": f"{_AGGREGATE}sram_threshold_exceeded",
    "retired_pages.single_bit_ecc.count": _RETIRED.format("multiple_single_bit"),
    "retired_pages.double_bit.count": _RETIRED.format("double_bit"),
    "retired_pages.pending": "retired_pages/pending_retirement",
    "remapped_rows.uncorrectable": "remapped_rows/remapped_row_unc",
    "remapped_rows.pending": "remapped_rows/remapped_row_pending",
    "remapped_rows.failure": "remapped_rows/remapped_row_failure",
    "reset_status.reset_required": "gpu_reset_status/reset_required",
    "reset_status.drain_and_reset_recommended": "gpu_reset_status/drain_and_reset_recommended",
    "fabric.cliqueid": "fabric/cliqueId",
    "fabric.clusteruuid": "fabric/clusterUuid",
}
_ON_CHIP = (
    "register_file",
    "l1_cache",
    "l2_cache",
    "texture_memory",
    "cbu",
    "sram.parity",
    "sram.secded",
)
_SYNONYMS = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
}
_FIELD = re.compile(
    r"(temperature|power|utilization|memory|pcie?|ecc|fan|remapped_rows|retired_pages|fabric|mig"
    r"|clocks(_event_reasons|_throttle_reasons)?)\.[\w.]+|gpu_(name|uuid|recovery_action)|pstate"
    r"|driver_version"
)
_REASON = re.compile(r"clocks_(?:event|throttle)_reasons\.(\w+)")
# A shell prompt, an interrupt, or the fence around a paste.
_NOT_A_ROW = re.compile(r"[$#>%]( |$)(?<!\d %)|\^C|```")
_HEADER_WITHIN_LINES = 20


def looks_like(head: str) -> bool:
    return _header(head.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]) is not None


@laid_out_as("nvidia-smi's CSV")
def parse(text: str) -> Snapshot:
    samples: dict[str, list[Leaves]] = {}
    for position, row in enumerate(_rows(text)):
        ids = (row.get(name) for name in ("index", "pci.bus_id", "uuid"))
        # With no id, rows cannot be told apart, and each is taken for a GPU.
        samples.setdefault(next(filter(None, ids), str(position)), []).append(_leaves(row))
    if not samples:
        raise Unreadable("The CSV has a header and no rows.")
    if len(samples) > MAX_GPUS:
        raise Unreadable(f"The CSV has over {MAX_GPUS} GPUs. Add index to the query.")
    gpus = [_worst(each) for each in samples.values()]
    return Snapshot(
        driver_version=nvidia_smi.text_at(gpus[0], "driver_version"),
        cuda_version=None,
        attached_gpus=None,
        gpus=tuple(
            nvidia_smi.gpu_from(int(float(gpu.get("index", position))), gpu.get("pci/bus_id"), gpu)
            for position, gpu in enumerate(gpus)
        ),
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _names(line: str, delimiter: str) -> list[str]:
    names = (cell.partition("[")[0].strip().lower() for cell in _cells(line, delimiter))
    return [_SYNONYMS.get(name, name) for name in names]


def _header(lines: list[str]) -> tuple[int, str] | None:
    """Its line and its delimiter, which a spreadsheet may have changed."""
    for position, line in enumerate(lines):
        delimiter = max(",;\t", key=line.count)
        names = list(filter(None, _names(line, delimiter)))
        plain = all(re.fullmatch(r"[\w.]+", name) for name in names)
        if plain and (any(map(_FIELD.fullmatch, names)) or {"index", "name", "uuid"} <= set(names)):
            return position, delimiter
    return None


def _rows(text: str) -> list[dict[str, str]]:
    lines = text.split("\n")
    start, delimiter = _header(lines[:_HEADER_WITHIN_LINES]) or (0, ",")
    names, rows = _names(lines[start], delimiter), []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = _cells(line, delimiter)
        is_aside = len(cells) == 1 and bool(_NOT_A_ROW.search(line))
        if not any(cells) or line == lines[start] or is_aside:
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise Unreadable(f"Line {number} has {len(cells)} cells, and the header {len(names)}.")
        decimal_points = (re.sub(r"^(\d+),(\d+)", r"\1.\2", cell) for cell in cells)
        rows.append(dict(zip(names, cells if delimiter == "," else decimal_points)))
    return rows


def _leaves(row: dict[str, str]) -> Leaves:
    leaves = {}
    for name, cell in row.items():
        if name.endswith("_reasons.active") and cell.startswith("0x"):
            leaves.update(nvidia_smi.reasons_in_mask(int(cell, 16)))
        elif reason := _REASON.fullmatch(name):
            leaves[REASON_PATH + reason[1]] = cell
        else:
            leaves[_PATHS.get(name) or name.replace(".", "/")] = cell
    counts = (nvidia_smi.number_at(row, f"{_UNCORRECTED}volatile.{part}") for part in _ON_CHIP)
    if f"{_UNCORRECTED}volatile.sram" not in row and (
        known := [each for each in counts if each is not None]
    ):
        leaves[f"{_VOLATILE}sram_uncorrectable"] = str(int(sum(known)))
    return leaves


def _worst(samples: list[Leaves]) -> Leaves:
    """Of a loop's samples: the last, with the hottest reading and whatever was wrong twice."""
    merged = dict(samples[-1])
    seen = Counter((path, cell) for sample in samples for path, cell in sample.items())
    for (path, cell), times in seen.items():
        if nvidia_smi.is_fault_sign(cell) or (cell == "Active" and times > 1):
            merged[path] = cell
    hottest = max(samples, key=lambda each: nvidia_smi.number_at(each, "temperature/gpu_temp") or 0)
    for path, cell in hottest.items():
        if path.startswith("temperature/") and not nvidia_smi.is_fault_sign(merged[path]):
            merged[path] = cell
    return merged
