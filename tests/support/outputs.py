"""The project's own fixtures for each tool: healthy by default, with a knob for each fault."""

import json
import textwrap

from support import smi

H100 = "NVIDIA H100 80GB HBM3"
RULE = "-" * 87


def host_facts(**changes):
    facts = {
        "boot_id": "first",
        "uptime_seconds": 86_400,
        "kernel": "6.8.0",
        "image": "Test Linux",
        "nccl": None,
        "modules": ["nvidia", "nvidia_uvm"],
        "memory_total_bytes": 2e12,
        "memory_available_bytes": 1e12,
        "disks": [{"path": "/", "total_bytes": 1e11, "free_bytes": 5e10, "free_inodes": 10**6}],
        "runs_fabric_manager": False,
    }
    return json.dumps({**facts, **changes})


def gpu_lines(count, name=H100):
    return [f"GPU {gpu}: {name} (UUID: {smi.uuid(gpu)})" for gpu in range(count)]


def nvlink(down=None, count=8, name=H100, links=18):
    """`down` maps a GPU to how many of its links are inactive."""
    lines = []
    for gpu, heading in enumerate(gpu_lines(count, name)):
        lost = (down or {}).get(gpu, 0)
        each = [f"\t Link {n}: {'<inactive>' if n < lost else '26.562 GB/s'}" for n in range(links)]
        none = ["NVML: Unable to retrieve NVLink information as all links are inActive"]
        lines += [heading, *(none if lost == links else each)]
    return "\n".join(lines) + "\n"


def topology(cut_off=(), count=8):
    names = [f"GPU{gpu}" for gpu in range(count)]
    lines = ["\t\x1b[4m" + "\t".join([*names, "NIC0", "CPU Affinity", "NUMA Affinity"]) + "\x1b[0m"]
    for one in range(count):
        cells = (
            " X " if one == n else "SYS" if {one, n} & set(cut_off) else "NV18"
            for n in range(count)
        )
        lines.append("\t".join([names[one], *cells, "PXB", "0-47", "0"]))
    return "\n".join(lines) + "\n\nLegend:\n\n  X    = Self\n"


def smi_csv(
    *rows,
    header="index, name, temperature.gpu, power.draw [W], "
    "clocks_throttle_reasons.active, ecc.errors.uncorrected.volatile.total",
):
    rows = rows or (
        f"0, {H100}, 41, 70.25 W, 0x0000000000000001, 0",
        f"1, {H100}, 44, [N/A], 0x0000000000000004, 0",
    )
    return "\n".join([header, *rows]) + "\n"


def exporter(**values):
    labels = (
        f'gpu="1",UUID="{smi.uuid(1)}",modelName="{H100}",DCGM_FI_DRIVER_VERSION="5",hostname="a b"'
    )
    samples = {"GPU_TEMP": 47, "XID_ERRORS": 0, "ECC_DBE_VOL_TOTAL": 9.223372036854776e18, **values}
    return "\n".join(
        f"# TYPE DCGM_FI_DEV_{k} gauge\nDCGM_FI_DEV_{k}{{{labels}}} {v}" for k, v in samples.items()
    )


def dcgm_json(
    version=4, status="Pass", message=None, error_id=None, test="memory", severity=None, count=8
):
    """GPU 1 gets the status and the message."""

    def result(gpu, own):
        said = {"status": status if own else "Pass"}
        if own and message:
            warning = {"warning": message, "error_id": error_id, "error_severity": severity}
            said["warnings"] = message if version == 2 else [warning]
        ids = {
            2: {"gpu_ids": str(gpu)},
            3: {"gpu_id": gpu},
            4: {"entity_group": "GPU", "entity_id": gpu},
        }
        return {**ids[version], **said}

    categories = [
        {
            "category": category,
            "tests": [
                {
                    "name": name,
                    "results": [result(g, g == 1 and name == test) for g in range(count)],
                }
            ],
        }
        for category, name in (
            ("Deployment", "software"),
            ("Hardware", "memory"),
            ("Integration", "pcie"),
        )
    ]
    root = "DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic"
    return json.dumps({root: {"test_categories": categories}}, indent=1)


def dcgm_table(message=None):
    def row(label, cell):
        return f"| {label:26}| {cell:47}|"

    rule = f"+{'-' * 27}+{'-' * 48}+"
    rows = [row("GPU Memory", "Pass - All")]
    if message:
        pieces = [message[at : at + 45] for at in range(0, len(message), 45)]
        rows = [row("GPU Memory", "Pass - GPUs: 0, 2"), row("", "Fail - GPU: 1")]
        rows += [row("" if at else "Warning", piece) for at, piece in enumerate(pieces)]
    section = f"+-----  Hardware  {'-' * 10}+{'-' * 48}+"
    return (
        "\n".join([rule, row("Diagnostic", "Result"), rule.replace("-", "="), section, *rows, rule])
        + "\n"
    )


def dcgm_health(grade="Healthy", message="", table=False):
    if table:
        rows = [("Overall Health", grade)]
        if message:
            rows += [
                ("GPU", ""),
                ("-> 1", grade),
                ("   -> Errors", ""),
                ("   -> Memory system", grade),
            ]
            rows += [("", piece) for piece in textwrap.wrap(message, 40)]
        return (
            "+---+---+\n| Health Monitor Report |\n"
            + "".join(f"| {a:24}| {b:42}|\n" for a, b in rows)
            + "+---+---+\n"
        )
    errors = {"Errors": {"children": {"Memory system": {"overflow": [message], "value": grade}}}}
    gpus = {"GPU": {"children": {"1": {"children": errors, "value": grade}}}} if message else {}
    return json.dumps(
        {"body": {**gpus, "Overall Health": {"value": grade}}, "header": ["Health Monitor Report"]}
    )


def gpu_burn(count=8, errors=None, died=(), last=None, stalled=()):
    """`errors` show in the middle of the run only. `last` maps a GPU to its final Gflop/s."""
    text = "Burning for 60 seconds.\n" + "\n".join(gpu_lines(count)) + "\n"
    for step in range(7):
        cells = [[], [], []]
        for gpu in range(count):
            rate = [0, 21_000][step] if step < 2 else 50_000 + step
            rate = (last or {}).get(gpu, rate) if step == 6 else rate
            wrong = (errors or {}).get(gpu, 0) if step == 3 else 0
            is_dead = gpu in died and step > 3
            cells[0].append(
                f"{-1 if is_dead else min(step, 1 if gpu in stalled else 6) * 281} ({rate} "
                "Gflop/s) "
            )
            cells[1].append("-1  (DIED!)" if is_dead else f"{wrong} " + " (WARNING!)" * bool(wrong))
            cells[2].append(f"{50 + step * 3} C " if step else "-- ")
        work, wrongs, temperatures = ("- ".join(each) for each in cells)
        text += f"\r{step * 100 / 6:.1f}%  proc'd: {work}  errors: {wrongs}  temps: {temperatures}"
    verdicts = (
        f"\tGPU {g}: {'FAULTY' if g in (errors or ()) or g in died else 'OK'}\n"
        for g in range(count)
    )
    return (
        f"{text}\nKilling processes with SIGTERM (soft kill)\ndone\n\nTested {count} "
        f"GPUs:\n{''.join(verdicts)}"
    )


def nccl(collective="all_reduce", ranks=8, busbw=465.5, wrong=0, failure=None, chatter=False):
    host = "9f3c0de"
    lines = [
        "# nccl-tests version 2.17.1 nccl-headers=22705 nccl-library=22705",
        f"# Collective test starting: {collective}_perf",
        f"# nThread 1 nGpus {ranks} minBytes 1 maxBytes 2 step: 2(factor) iters: 20 validation: 1",
        *(
            f"#  Rank  {n} Group  0 Pid  77 on  {host} device  {n} [0x1a] {H100}"
            for n in range(ranks)
        ),
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong",
    ]
    log = f"{host}:77:77 [0] NCCL INFO AllReduce: 8 Bytes\n" * 2 * chatter
    for size, share in ((2**28, 0.9), (2**31, 1)):
        cells = f"  1.6e+04  266.00  {busbw * share:.2f}  {wrong if share == 1 else 0}"
        lines.append(f"  {size}  {size // 4}  float  sum  -1{log}{cells}{log}{cells}")
    if failure:
        return "\n".join([*lines, f"{host}: Test NCCL failure common.cu:1 '{failure} / '\n"])
    footer = f"# Out of bounds values : {int(bool(wrong))} {'FAILED' if wrong else 'OK'}"
    return "\n".join(
        [
            *lines,
            footer,
            "# Avg bus bandwidth : 400",
            f"# Collective test concluded: {collective}_perf\n",
        ]
    )


def nvbandwidth(to_device=None, pairs=None, count=8, as_json=False):
    host = [[f"{(to_device or {}).get(gpu, 55.2):.2f}" for gpu in range(count)]]
    peer = [
        ["N/A" if a == b else f"{(pairs or {}).get((a, b), 394.1):.2f}" for b in range(count)]
        for a in range(count)
    ]
    tests = {"host_to_device_memcpy_ce": host, "device_to_device_memcpy_read_ce": peer}
    devices = [f"{gpu}: {H100} (0000{smi.address(gpu)})" for gpu in range(count)]
    about = "memcpy CE bandwidth (GB/s)"
    if as_json:
        cases = [
            {"name": n, "status": "Passed", "bandwidth_description": about, "bandwidth_matrix": m}
            for n, m in tests.items()
        ]
        return json.dumps(
            {
                "nvbandwidth": {
                    "GPU Device list": devices,
                    "testcases": [*cases, {"name": "x", "status": "Waived"}],
                }
            }
        )
    lines = ["nvbandwidth Version: v0.8", *(f"Device {each}" for each in devices)]
    for name, matrix in tests.items():
        lines += [f"Running {name}.", about, "      ".join(["", *map(str, range(count))])]
        lines += [
            *(f" {row}  {'  '.join(cells)}" for row, cells in enumerate(matrix)),
            f"SUM {name} 1.00",
        ]
    return "\n".join([*lines, "Waived:\n"])


def ibstat(changed=None, count=8, layer="InfiniBand"):
    """`changed` maps a card to its state and rate."""
    ports = ((card, *(changed or {}).get(card, ("Active", 400))) for card in range(count))
    return "".join(
        f"CA 'mlx5_{card}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: "
        f"{state}\n"
        f"\t\tPhysical state: LinkUp\n\t\tRate: {rate}\n\t\tLink layer: {layer}\n"
        for card, state, rate in ports
    )


def efa_sysfs(count=4, link_downed=0):
    files = {
        "state": "4: ACTIVE",
        "rate": "100 Gb/sec (4X EDR)",
        "link_layer": "Unknown",
        "counters/link_downed": link_downed,
    }
    return "".join(
        f"/sys/class/infiniband/rdmap{n}/ports/1/{name}\t{text}\n"
        for n in range(count)
        for name, text in files.items()
    )


def perftest(
    header="BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]",
    row="46000.00  \t 45000.00\t\t0.72",
):
    return (
        f"{RULE}\n   RDMA_Write BW Test\n{RULE}\n #bytes     #iterations    {header}\n 65536   "
        f"5000   {row}\n{RULE}\n"
    )


def fio(error=0, version=3):
    read = {
        "iops": 250.5,
        "bw": 1002,
        "bw_bytes": 1_026_048,
        "clat_ns": {"percentile": {"99.000000": 8000}},
    }
    read = (
        read
        if version == 3
        else {"iops": 250.5, "bw": 1002, "clat": {"percentile": {"99.000000": 8}}}
    )
    job = {"jobname": "reads", "error": error, "read": read, "write": {"iops": 0, "bw": 0}}
    return json.dumps({"fio version": f"fio-{version}.1", "jobs": [job]}, indent=2)


FIO_TEXT = (
    "fio-3.33\nreads: (groupid=0, jobs=1): err= 0: pid=7\n"
    "  read: IOPS=12.5k, BW=48.8MiB/s (51.2MB/s)(488MiB/10001msec)\n\nRun status group 0 (all "
    "jobs):\n"
)


def iperf3(**end):
    tcp = {
        "sum_sent": {"bits_per_second": 9.5e9, "retransmits": 4},
        "sum_received": {"bits_per_second": 9.4e9},
    }
    return json.dumps(
        {"start": {"connected": [], "version": "iperf 3.12"}, "end": end or tcp}, indent=1
    )


def ethtool(crc=0):
    return (
        "NIC statistics:\n     rx_packets: 912\n     [0]: rx_errors: 0\n     rx_crc_errors_phy: "
        f"{crc}\n"
    )
