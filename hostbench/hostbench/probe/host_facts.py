"""Prints what the kernel says of the host, as JSON. In a child, as a dead mount can hang it."""

from __future__ import annotations

import glob
import json
import os
import re

_NCCL_FOLDERS = (
    "/usr/lib*",
    "/usr/lib/*-linux-gnu",
    "/usr/local/lib",
    "/usr/local/cuda/lib*",
    "/opt/nccl/build/lib",
)


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:  # noqa: PTH123
            return file.read(2**20)
    except OSError:
        return ""


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def _kib(name: str, meminfo: str) -> int | None:
    found = _first(rf"^{name}: +(\d+) kB", meminfo)
    return int(found) * 1024 if found else None


def _disk(path: str) -> dict[str, object]:
    try:
        disk = os.statvfs(path)
    except OSError as error:
        return {"path": path, "error": error.strerror}
    return {
        "path": path,
        "total_bytes": disk.f_blocks * disk.f_frsize,
        "free_bytes": disk.f_bavail * disk.f_frsize,
        "free_inodes": disk.f_favail if disk.f_files else None,
        "read_only": bool(disk.f_flag & os.ST_RDONLY),
    }


def _nccl_version() -> str | None:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *_NCCL_FOLDERS]
    paths = (path for folder in folders for path in glob.glob(f"{folder}/libnccl.so.*.*"))  # noqa: PTH207
    return _first(r"libnccl\.so\.([\d.]+)$", "\n".join(paths))


def _runs_fabric_manager() -> bool:
    """It may run in a container, where systemd knows nothing of it."""
    return any(_read(path).startswith("nv-fabricmanag") for path in glob.glob("/proc/[0-9]*/comm"))  # noqa: PTH207


def main(arguments: list[str]) -> int:
    meminfo, uptime = _read("/proc/meminfo"), _first(r"^([\d.]+)", _read("/proc/uptime"))
    facts = {
        "boot_id": _read("/proc/sys/kernel/random/boot_id").strip() or None,
        "uptime_seconds": float(uptime) if uptime else None,
        "kernel": os.uname().release,
        "image": _first(r'^PRETTY_NAME="?([^"\n]+)', _read("/etc/os-release")),
        "nccl": _nccl_version(),
        "modules": re.findall(r"^\S+", _read("/proc/modules"), re.MULTILINE),
        "memory_total_bytes": _kib("MemTotal", meminfo),
        "memory_available_bytes": _kib("MemAvailable", meminfo),
        "disks": [_disk(path) for path in arguments[1:]],
        "runs_fabric_manager": _runs_fabric_manager(),
    }
    print(json.dumps(facts))
    return 0
