"""Disk space and memory."""

from __future__ import annotations

from hostbench.checks.base import Check, Judgement, Remember, finding
from hostbench.observation import Observation
from hostbench.records import Measurement
from hostbench.tools import host_facts
from hostbench.tools.host_facts import Disk, HostFacts

MIN_FREE_SHARE = 0.05
# A large disk with this much left is not short, whatever its share.
ENOUGH_FREE_BYTES = 50e9
MIN_FREE_INODES = 1000
MIN_AVAILABLE_MEMORY_SHARE = 0.02
MAX_MEMORY_SHRINK = 0.03
_WRITABLE, _MEMORY = "writable_disks", "memory_total_bytes"


def judge(seen: Observation) -> Judgement:
    facts = host_facts.parse(seen.of(host_facts.COMMAND).whole_stdout())
    were_writable = seen.recall(_WRITABLE) or []
    writable = [disk.path for disk in facts.disks if not disk.read_only and not disk.error]
    yield Remember(_WRITABLE, sorted({*were_writable, *writable}))
    for disk in facts.disks:
        yield from _judge_disk(disk, disk.path in were_writable)
    yield from _judge_memory(facts, seen.recall(_MEMORY) or 0)
    yield "Disk space and memory are not short."


def _judge_disk(disk: Disk, was_writable: bool) -> Judgement:
    if disk.error:
        message = f"{disk.path} cannot be read: {disk.error}."
        yield finding(
            "disk_unreadable", "warn", "config", message, "Mount it, or correct checks.disks."
        )
    elif disk.read_only:
        # Some images have a read-only root by design.
        if was_writable:
            message = f"{disk.path} has become read-only, as a file system does after I/O errors."
            yield finding("disk_read_only", "fail", "unknown", message, "reboot")
    elif disk.free_bytes < min(MIN_FREE_SHARE * disk.total_bytes, ENOUGH_FREE_BYTES):
        share = disk.free_bytes / disk.total_bytes
        message = (
            f"{disk.path} has {disk.free_bytes / 1e9:.1f} GB free, {share:.1%}; the limit is "
            f"{MIN_FREE_SHARE:.0%}."
        )
        yield finding("disk_full", "warn", "config", message, "Free some space.")
    elif disk.free_inodes is not None and disk.free_inodes < MIN_FREE_INODES:
        message = (
            f"{disk.path} has {disk.free_inodes:.0f} inodes free; the limit is {MIN_FREE_INODES}."
        )
        yield finding("disk_inodes", "warn", "config", message, "Delete some files.")


def _judge_memory(facts: HostFacts, most_seen: float) -> Judgement:
    total, available = facts.memory_total_bytes, facts.memory_available_bytes
    if not total or available is None:
        return
    yield Measurement("host_memory_available_bytes", available)
    yield Remember(_MEMORY, max(total, most_seen))
    if total < most_seen * (1 - MAX_MEMORY_SHRINK):
        message = (
            f"The host has {total / 1e9:,.0f} GB of memory, and once had {most_seen / 1e9:,.0f}."
        )
        yield finding(
            "memory_shrank", "warn", "hardware", message, "Ask the provider about its DIMMs."
        )
    if available < MIN_AVAILABLE_MEMORY_SHARE * total:
        message = (
            f"{available / total:.1%} of memory is available; the limit is "
            f"{MIN_AVAILABLE_MEMORY_SHARE:.0%}."
        )
        yield finding("memory_low", "warn", "application", message, "fix_application")


CHECK = Check("host_resources", (host_facts.COMMAND,), judge)
