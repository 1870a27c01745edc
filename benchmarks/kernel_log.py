"""How does `inspect` fare on 100 MB kernel logs, with an Xid storm and without?

Times are the whole process's CPU, and the least of the repeats.
"""

import itertools
import json
import os
import random

import harness
from harness import Row

BYTES, STORM_LINES, REPEATS = 100 * 10**6, 800_000, 5
ORDINARY = (
    "ena 0000:00:05.0 ens5: Link is Up, {0} queues, LLQ is on",
    'audit: type=1400 audit({0}.{1}:7): apparmor="STATUS" operation="profile_load" pid={1}',
    "EXT4-fs (nvme{1}n1): mounted filesystem with ordered data mode. Quota mode: none.",
    "[UFW BLOCK] IN=ens5 OUT= SRC=10.0.0.9 LEN=60 TTL=64 ID={0} PROTO=TCP SPT={1} DPT=22 SYN",
    "cni0: port {1}(veth{0:x}) entered forwarding state",
    "IPv6: ADDRCONF(NETDEV_CHANGE): cali{0:x}: link becomes ready",
)
# The driver logs more than Xids, so that no part of a real log is free of its name.
DRIVER = "NVRM: nvAssertOkFailedNoLog: Assertion failed: Out of memory [NV_ERR_NO_MEMORY] @ {1}"
XID = "NVRM: Xid (PCI:0000:{2:x}:00): 13, pid={0}, name=python3, Graphics Exception: ESR 0x{1:x}"
LAST = "NVRM: Xid (PCI:0000:1a:00): 79, pid=0, name=none, GPU has fallen off the bus."


def write_log(path, size, storm_lines):
    """The storm is an application's. The one line that fails the host comes last."""
    rng = random.Random(0)
    kinds = itertools.chain([XID] * storm_lines, itertools.cycle([*ORDINARY * 150, DRIVER]))
    with path.open("w") as file:
        for number, kind in enumerate(kinds):
            text = kind.format(rng.getrandbits(22), rng.getrandbits(16), 0x1A + number % 8 * 16)
            if (size := size - file.write(f"[{number / 100:12.6f}] {text}\n")) < 0:
                break
        file.write(f"[{number / 100:12.6f}] {LAST}\n" * bool(storm_lines))
    assert number >= storm_lines
    return path


def inspect(path, codes):
    command = [harness.HOSTBENCH, "--home", path.parent / "home", "inspect", "--json", path]
    run = harness.measure(command, statuses=[int(bool(codes))])
    assert json.loads(run.stdout)["results"][0]["facts"]["xid_codes"] == codes
    return run


def by_turns(*works):
    """The least CPU and the highest peak of each. Taking turns, all meet the same machine."""
    rounds = [[work() for work in works] for _ in range(REPEATS)]
    return [
        (min(run.cpu_seconds for run in runs), max(run.peak_mb for run in runs))
        for runs in zip(*rounds, strict=True)
    ]


def rows(folder):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    large = write_log(folder / "storm.log", BYTES, STORM_LINES)
    small = write_log(folder / "quarter.log", BYTES // 4, STORM_LINES // 4)
    (seconds, peak), (quarter, small_peak) = by_turns(
        lambda: inspect(large, [13, 79]), lambda: inspect(small, [13, 79])
    )
    work, under = "`inspect`, 100 MB with 800,000 Xids", harness.at_most(150, "MB")
    yield Row(f"{work}: memory", peak, "MB", under, small_peak, "a quarter of it")
    linear = harness.Target("linear: at most 4.4x", lambda row: row.ratio <= 4.4)
    yield Row(f"{work}: time", seconds, "CPU-s", linear, quarter, "a quarter of it")
    clean = write_log(folder / "clean.log", BYTES, 0)
    count = ["grep", "-c", "NVRM: Xid", clean]
    (seconds, _), (grep, _) = by_turns(
        lambda: inspect(clean, []), lambda: harness.measure(count, statuses=[1])
    )
    work, target = "`inspect`, 100 MB without Xids", harness.ratio_at_most(10)
    yield Row(work, seconds, "CPU-s", target, grep, "`grep -c`")


if __name__ == "__main__":
    harness.main(rows)
