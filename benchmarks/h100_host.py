"""A healthy 8-GPU host made of the tests' stand-in tools, with output of a real host's size.

`nvidia-smi -q -x` from driver 580 on eight H100s is over 200 kB. Each GPU has 209 values, and a
list of 222 clocks. The tests' fixture has only the values that are judged; the rest are made up.
"""

import random
import re
from xml.etree import ElementTree

import harness

harness.use_test_support()

from support import host_files, outputs, smi, standins  # noqa: E402

TYPE = "aws/p5.48xlarge"
# In every id, for a benchmark to replace with something of each host's own.
ID_MARK = "444455556666"
VALUES, GROUP, MEMORY_CLOCKS_MHZ = 209, 4, (2619, 1593)


def full_report() -> str:
    rng = random.Random(0)
    words = sorted({word for path in smi.HEALTHY for word in re.findall("[a-z]{3,}", path)})
    groups = ["_".join(rng.sample(words, 2)) for _ in range(VALUES)]
    unread = range(VALUES - len(smi.HEALTHY))
    paths = [f"other_{groups[n // GROUP]}/{'_'.join(rng.sample(words, 3))}" for n in unread]

    def value() -> str:
        return rng.choice(["N/A", "0", "Disabled", f"{rng.randrange(10**4)} MiB"])

    shared = {path: value() for path in paths}
    own = {gpu: {path: value() for path in rng.sample(paths, 20)} for gpu in range(8)}
    head, mark, body = smi.report(own, every=shared).partition("<nvidia_smi_log>")
    root = ElementTree.fromstring(mark + body)
    for clocks in root.iter("supported_clocks"):
        _list_clocks(clocks)
    ElementTree.indent(root, "\t")
    return f"{head}{ElementTree.tostring(root, 'unicode')}\n"


def _list_clocks(clocks: ElementTree.Element) -> None:
    clocks.clear()
    for memory in MEMORY_CLOCKS_MHZ:
        pair = ElementTree.SubElement(clocks, "supported_mem_clock")
        ElementTree.SubElement(pair, "value").text = f"{memory} MHz"
        for core in range(1980, 330, -15):
            ElementTree.SubElement(pair, "supported_graphics_clock").text = f"{core} MHz"


def stand_ins(folder) -> standins.StandIns:
    host = standins.StandIns(folder / "tools", standins.build_library(folder))
    host.gpus(full_report())
    host.prints("dcgmi", outputs.dcgm_health())
    host.prints("ofed_info", "MLNX_OFED_LINUX-24.10-1.1.4.0:\n")
    host_files.aws(host.root, f"i-0abc1{ID_MARK}")
    return host


def kernel_files() -> dict[str, str]:
    """By the probe's command, what it would read in /proc and /sys, for which no tool stands in."""
    nvidia = [("0x10de", "0x030200")] * 8 + [("0x10de", "0x068000")] * 4
    devices = enumerate(nvidia + [("0x1d0f", "0x020000")] * 140)
    bus = "".join(
        f"/sys/bus/pci/devices/0000:{number:02x}:00.0/{name}\t{text}\n"
        for number, ids in devices
        for name, text in zip(("vendor", "class"), ids, strict=True)
    )
    return {"host_facts": outputs.host_facts(), "pci_bus": bus, "rdma_sysfs": outputs.efa_sysfs(32)}
