"""`nvidia-smi -q -x`, from driver 384 on. Layouts differ, so it goes by the elements present."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hostbench import ids
from hostbench.catalogue import GpuModel, identify_gpu
from hostbench.probe.command import Command
from hostbench.probe.gpu_state import REASON_BITS
from hostbench.records import GpuId
from hostbench.text import excerpt
from hostbench.tools import xml_forms
from hostbench.tools.safe_xml import Leaves, cut_out

ROOT = "nvidia_smi_log"
REASON_PATH = "clocks_event_reasons/clocks_event_reason_"
COMMAND = Command(
    "nvidia_smi",
    argv=("nvidia-smi", "-q", "-x"),
    # Without persistence mode, each GPU takes seconds to wake.
    deadline_seconds=30,
    second_try=True,
    # A slowdown also shows for a moment when clocks change, so it must be seen twice.
    retry_on=r"_hw_\w*slowdown>Active<|>(ERR!|Unknown Error)<",
)

# Unused. The first is most of the text; the second holds unescaped text of anyone's choosing;
# the rest would give each host a form of its own.
_DROPPED = ("supported_clocks", "process_name", "processes", "accounted_processes")
_NUMBER = re.compile(r"(-?[0-9]{1,20}(?:\.[0-9]{1,9})?)(?: ?[A-Za-z%]{1,3})?")
_REASON = re.compile(r"clocks_[a-z]+_reasons/clocks_(?:event|throttle)_reason_(\w+)")
_FAULT_SIGNS = ("gpu is lost", "gpu requires reset", "err!", "unknown error")
_NO_ANSWER = re.compile(r"n/a|.*(deprecated|permissions?|not supported|not found)", re.IGNORECASE)


@dataclass(frozen=True)
class Memory:
    """Counts are of uncorrectable errors since the driver loaded, unless named otherwise."""

    ecc_enabled: bool | None
    dram_errors: int | None
    sram_errors: int | None
    sram_threshold_exceeded: bool | None
    remapped_rows: int | None
    remap_pending: bool | None
    remap_failure: bool | None
    retired_pages: int | None
    retirement_pending: bool | None
    repair_pending: bool | None
    unrepairable: bool | None
    errors: int | None
    lifetime_dram_errors: int | None


@dataclass(frozen=True)
class Usage:
    memory_total_mib: float | None
    memory_used_mib: float | None
    utilization_percent: float | None
    power_w: float | None
    power_limit_w: float | None
    default_power_limit_w: float | None


@dataclass(frozen=True)
class Pcie:
    generation: int | None
    # The most that this GPU and its slot can do together.
    max_generation: int | None
    lanes: int | None
    replays: int | None


@dataclass(frozen=True)
class Fabric:
    state: str | None
    status: str | None
    # The NVLink domain, as cluster and clique.
    domain: tuple[str | None, str | None]
    # By name, such as `summary` and `route_unhealthy`.
    health: dict[str, str | None]


@dataclass(frozen=True)
class Temperature:
    core_c: float | None
    max_operating_c: float | None
    slowdown_c: float | None
    memory_c: float | None
    memory_max_c: float | None


@dataclass(frozen=True)
class Gpu:
    id: GpuId
    name: str | None
    model: GpuModel | None
    serial: str | None
    # What stands in place of a value when the GPU does not answer, and where.
    fault_sign: str | None
    faulty_fields: tuple[str, ...]
    recovery_action: str | None
    mig_enabled: bool | None
    fabric: Fabric
    pcie: Pcie
    usage: Usage
    # The active ones, or None if the driver reports none either way.
    clock_reasons: frozenset[str] | None
    memory: Memory
    temperature: Temperature

    @property
    def key(self) -> str:
        """What to remember its counters under."""
        return self.id.uuid or self.id.pci_address or str(self.id.index)


@dataclass(frozen=True)
class Snapshot:
    driver_version: str | None
    cuda_version: str | None
    attached_gpus: int | None
    gpus: tuple[Gpu, ...]


def parse(text: str) -> Snapshot:
    children = xml_forms.children(cut_out(text, ROOT, drop=_DROPPED))
    header = {each.tag: each.text for each in children}
    gpus = enumerate(each for each in children if each.tag == "gpu")
    return Snapshot(
        driver_version=text_at(header, "driver_version"),
        cuda_version=text_at(header, "cuda_version"),
        attached_gpus=_count(header, "attached_gpus"),
        gpus=tuple(gpu_from(index, gpu.id, gpu.leaves) for index, gpu in gpus),
    )


def facts(snapshot: Snapshot) -> dict[str, object]:
    gpus = snapshot.gpus
    names = {gpu.name for gpu in gpus}
    temperatures = [gpu.temperature.core_c for gpu in gpus]
    return {
        "gpu_count": len(gpus),
        "gpu_name": names.pop() if len(names) == 1 else None,
        "driver_version": snapshot.driver_version,
        "cuda_version": snapshot.cuda_version,
        "max_temperature_c": max((each for each in temperatures if each is not None), default=None),
        "uncorrectable_ecc_volatile": total(gpu.memory.errors for gpu in gpus),
        "active_clock_reasons": sorted({each for gpu in gpus for each in gpu.clock_reasons or ()}),
    }


def total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def gpu_from(index: int, address: str | None, gpu: Leaves) -> Gpu:
    name = text_at(gpu, "product_name")
    device_id = (text_at(gpu, "pci/pci_device_id") or "").upper().removeprefix("0X")[:4]
    faulty = set(filter(is_fault_sign, set(gpu.values())))
    fields = gpu.items() if faulty else ()
    signs = {path.rpartition("/")[2]: text for path, text in fields if text in faulty}
    return Gpu(
        id=GpuId(index, ids.gpu_uuid(text_at(gpu, "uuid")), ids.pci_address(address)),
        name=name,
        model=identify_gpu(device_id, name),
        serial=ids.real_id(text_at(gpu, "serial")),
        fault_sign=min(signs.values(), key=lambda s: _FAULT_SIGNS.index(_bare(s)), default=None),
        faulty_fields=tuple(signs),
        recovery_action=_recovery_action(gpu),
        mig_enabled=_flag(gpu, "mig_mode/current_mig"),
        fabric=_fabric(gpu),
        pcie=_pcie(gpu),
        usage=_usage(gpu),
        clock_reasons=_clock_reasons(gpu),
        memory=_memory(gpu),
        temperature=_temperature(gpu),
    )


def reasons_in_mask(mask: int) -> Leaves:
    states = {reason: mask & bit for reason, bit in REASON_BITS.items()}
    return {REASON_PATH + reason: "Active" if on else "Not Active" for reason, on in states.items()}


def _fabric(gpu: Leaves) -> Fabric:
    health = [path for path in gpu if "/health/" in path and path.startswith("fabric/health/")]
    return Fabric(
        state=text_at(gpu, "fabric/state"),
        status=text_at(gpu, "fabric/status"),
        domain=(text_at(gpu, "fabric/clusterUuid"), text_at(gpu, "fabric/cliqueId")),
        health={path.rpartition("/")[2]: text_at(gpu, path) for path in health},
    )


def _pcie(gpu: Leaves) -> Pcie:
    link = "pci/pci_gpu_link_info"
    return Pcie(
        generation=_count(gpu, f"{link}/pcie_gen/current_link_gen"),
        max_generation=_count(gpu, f"{link}/pcie_gen/max_link_gen"),
        lanes=_count(gpu, f"{link}/link_widths/current_link_width"),
        replays=_count(gpu, "pci/replay_counter"),
    )


def _usage(gpu: Leaves) -> Usage:
    def power(*names: str) -> float | None:
        paths = (f"{block}power_readings/{name}" for name in names for block in ("gpu_", ""))
        return next(filter(None, (number_at(gpu, path) for path in paths)), None)

    return Usage(
        memory_total_mib=number_at(gpu, "fb_memory_usage/total"),
        memory_used_mib=number_at(gpu, "fb_memory_usage/used"),
        utilization_percent=number_at(gpu, "utilization/gpu_util"),
        power_w=power("power_draw", "average_power_draw", "instant_power_draw"),
        power_limit_w=power("enforced_power_limit", "current_power_limit", "power_limit"),
        default_power_limit_w=power("default_power_limit"),
    )


def _recovery_action(gpu: Leaves) -> str | None:
    action = text_at(gpu, "gpu_recovery_action")
    if action and action.lower() != "none":
        return action
    if _flag(gpu, "gpu_reset_status/drain_and_reset_recommended"):
        return "Drain and Reset"
    return "Reset" if _flag(gpu, "gpu_reset_status/reset_required") else None


def _clock_reasons(gpu: Leaves) -> frozenset[str] | None:
    found = (_REASON.fullmatch(path) for path in gpu if "_reason_" in path)
    states = {match[1]: gpu[match[0]] for match in found if match}
    if not {"Active", "Not Active"} & set(states.values()):
        return None
    return frozenset(reason for reason, state in states.items() if state == "Active")


def _memory(gpu: Leaves) -> Memory:
    volatile = "ecc_errors/volatile"
    kinds = ("", "_parity", "_secded")
    sram = total(_count(gpu, f"{volatile}/sram_uncorrectable{kind}") for kind in kinds)
    dram, stated = _dram_errors(gpu, volatile), _count(gpu, f"{volatile}/total")
    if dram is None and stated is not None:
        dram = stated - (sram or 0)
    retired = ("multiple_single_bit_retirement", "double_bit_retirement")
    return Memory(
        ecc_enabled=_flag(gpu, "ecc_mode/current_ecc"),
        errors=total([dram, sram]) if stated is None else stated,
        dram_errors=dram,
        sram_errors=sram,
        lifetime_dram_errors=_dram_errors(gpu, "ecc_errors/aggregate"),
        sram_threshold_exceeded=_flag(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"),
        remapped_rows=_count(gpu, "remapped_rows/remapped_row_unc"),
        remap_pending=_flag(gpu, "remapped_rows/remapped_row_pending"),
        remap_failure=_flag(gpu, "remapped_rows/remapped_row_failure"),
        retired_pages=total(_count(gpu, f"retired_pages/{each}/retired_count") for each in retired),
        retirement_pending=_flag(
            gpu, "retired_pages/pending_retirement", "retired_pages/pending_blacklist"
        ),
        repair_pending=_flag(
            gpu, "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"
        ),
        unrepairable=_flag(gpu, "ecc_errors/unrepairable_memory"),
    )


def _dram_errors(gpu: Leaves, block: str) -> int | None:
    count = _count(gpu, f"{block}/dram_uncorrectable")
    return _count(gpu, f"{block}/double_bit/total") if count is None else count


def _temperature(gpu: Leaves) -> Temperature:
    core = number_at(gpu, "temperature/gpu_temp")
    headroom = number_at(gpu, "temperature/gpu_temp_tlimit")

    def limit(name: str) -> float | None:
        # From Ada on, a limit is given as the headroom that is left when it is reached.
        margin = number_at(gpu, f"temperature/gpu_temp_{name}_tlimit_threshold")
        if core is not None and headroom is not None and margin is not None:
            return core + headroom - margin
        return number_at(gpu, f"temperature/gpu_temp_{name}_threshold") or None

    return Temperature(
        core_c=core,
        max_operating_c=limit("max_gpu"),
        slowdown_c=limit("slow"),
        memory_c=number_at(gpu, "temperature/memory_temp"),
        memory_max_c=number_at(gpu, "temperature/gpu_temp_max_mem_threshold") or None,
    )


def _bare(text: str) -> str:
    return text.strip("[]").lower()


def is_fault_sign(text: str) -> bool:
    return _bare(text) in _FAULT_SIGNS


def text_at(fields: Leaves, path: str) -> str | None:
    text = fields.get(path)
    return (
        None
        if not text or is_fault_sign(text) or _NO_ANSWER.fullmatch(_bare(text))
        else excerpt(text)
    )


def number_at(fields: Leaves, path: str) -> float | None:
    match = _NUMBER.fullmatch(fields.get(path, ""))
    return float(match[1]) if match else None


def _count(fields: Leaves, path: str) -> int | None:
    value = number_at(fields, path)
    return None if value is None else int(value)


def _flag(fields: Leaves, *paths: str) -> bool | None:
    """True if any of the paths says so."""
    answers = {_bare(fields[path]) for path in paths if path in fields}
    if answers & {"yes", "enabled", "1"}:
        return True
    return False if answers & {"no", "disabled", "0"} else None
