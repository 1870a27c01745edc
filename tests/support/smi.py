"""The project's own `nvidia-smi -q -x` fixture: H100s on a recent driver, open to edits."""

from xml.sax.saxutils import escape

REASONS = "clocks_event_reasons/clocks_event_reason_"
LINK = "pci/pci_gpu_link_info/"
HEALTHY = {
    "product_name": "NVIDIA H100 80GB HBM3",
    "mig_mode/current_mig": "Disabled",
    "gpu_reset_status/reset_required": "Requested functionality has been deprecated",
    "gpu_recovery_action": "None",
    "pci/pci_device_id": "233010DE",
    "fan_speed": "N/A",
    f"{REASONS}gpu_idle": "Active",
    f"{REASONS}sw_power_cap": "Not Active",
    f"{REASONS}hw_slowdown": "Not Active",
    f"{REASONS}hw_thermal_slowdown": "Not Active",
    f"{REASONS}hw_power_brake_slowdown": "Not Active",
    f"{REASONS}sw_thermal_slowdown": "Not Active",
    "clocks_event_reasons_counters/clocks_event_reasons_counters_hw_therm_slowdown": "912 us",
    "ecc_mode/current_ecc": "Enabled",
    "ecc_errors/volatile/sram_uncorrectable_parity": "0",
    "ecc_errors/volatile/sram_uncorrectable_secded": "0",
    "ecc_errors/volatile/dram_uncorrectable": "0",
    "ecc_errors/aggregate/dram_uncorrectable": "0",
    "ecc_errors/aggregate/sram_threshold_exceeded": "No",
    "retired_pages/pending_retirement": "N/A",
    "remapped_rows/remapped_row_unc": "0",
    "remapped_rows/remapped_row_pending": "No",
    "remapped_rows/remapped_row_failure": "No",
    "temperature/gpu_temp": "35 C",
    "temperature/gpu_temp_tlimit": "52 C",
    "temperature/gpu_temp_slow_tlimit_threshold": "-2 C",
    "temperature/gpu_temp_max_gpu_tlimit_threshold": "0 C",
    "temperature/memory_temp": "41 C",
    "fabric/state": "Completed",
    "fabric/status": "Success",
    "fb_memory_usage/total": "81559 MiB",
    "fb_memory_usage/used": "1 MiB",
    "utilization/gpu_util": "0 %",
    "gpu_power_readings/average_power_draw": "71.50 W",
    "gpu_power_readings/current_power_limit": "700.00 W",
    "gpu_power_readings/default_power_limit": "700.00 W",
    "clocks/sm_clock": "1980 MHz",
    "pci/replay_counter": "0",
    f"{LINK}pcie_gen/max_link_gen": "5",
    f"{LINK}pcie_gen/current_link_gen": "5",
    f"{LINK}link_widths/current_link_width": "16x",
    "supported_clocks/supported_mem_clock/value": "2619 MHz",
}
REMAP_FAILURE = {"remapped_rows/remapped_row_failure": "Yes"}


def uuid(gpu):
    return f"GPU-5eed{gpu:04x}-1111-2222-3333-444455556666"


def address(gpu):
    return f"0000:{0x1A + 0x10 * gpu:02x}:00"


def report(edits=None, gpus=range(8), every=None, attached=None):
    """`edits` maps a GPU to {path: text}. None as the text removes the element."""
    blocks = (_gpu(gpu, {**(every or {}), **(edits or {}).get(gpu, {})}) for gpu in gpus)
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
        "<nvidia_smi_log>\n<driver_version>575.57.08</driver_version>\n"
        f"<attached_gpus>{attached or len(gpus)}</attached_gpus>\n"
        f"{''.join(blocks)}</nvidia_smi_log>\n"
    )


def _gpu(gpu, edits):
    tree = {}
    for path, text in {"uuid": uuid(gpu), "serial": "1650000000042", **HEALTHY, **edits}.items():
        *parents, leaf = path.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = text
    return f'<gpu id="0000{address(gpu).upper()}.0">\n{_elements(tree)}</gpu>\n'


def _elements(tree):
    return "".join(
        f"<{tag}>{_elements(inner) if isinstance(inner, dict) else escape(inner)}</{tag}>\n"
        for tag, inner in tree.items()
        if inner is not None
    )
