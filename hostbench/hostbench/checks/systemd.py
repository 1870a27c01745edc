"""Failed systemd units."""

from __future__ import annotations

import re

from hostbench.checks.base import Check, DoesNotApply, Judgement, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.text import excerpt
from hostbench.tools import host_facts, nvidia_smi, pci_bus

COMMAND = Command(
    "systemd", argv=("systemctl", "list-units", "--failed", "--no-legend", "--plain", "--no-pager")
)

_FABRIC_MANAGER = "nvidia-fabricmanager.service"
_FAILED_UNIT = re.compile(r"^\W{0,4}(\S{1,255}\.[a-z]+) +\S+ +failed\b", re.MULTILINE)
_NONE_FAILED = re.compile(r"\b0 loaded units listed")


def failed_units(text: str) -> list[str]:
    units = [excerpt(unit) for unit in _FAILED_UNIT.findall(text)]
    if text.strip() and not units and not _NONE_FAILED.search(text):
        raise Unreadable(f"systemctl printed something other than units: {excerpt(text)}")
    return units


def judge(seen: Observation) -> Judgement:
    evidence = seen.of(COMMAND)
    if evidence.ending == "missing" or "not been booted with systemd" in evidence.output:
        raise DoesNotApply("This host does not run systemd.")
    for unit in failed_units(evidence.whole_stdout()):
        read_log = f"Read `journalctl -u {unit}`."
        # GPU images enable the unit everywhere, and it fails where it has no switch to manage.
        if (
            unit == _FABRIC_MANAGER
            and seen.has_local_nvswitch
            and not seen.host.runs_fabric_manager
        ):
            message = f"{unit} has failed, and CUDA cannot start on an NVSwitch host without it."
            yield finding("fabric_manager_failed", "fail", "driver", message, read_log)
        else:
            # Stock images often have a failed updater or message-of-the-day unit.
            yield finding("unit_failed", "warn", "config", f"{unit} has failed.", read_log)
    yield "No failed units."


CHECK = Check("systemd", (COMMAND, pci_bus.COMMAND, nvidia_smi.COMMAND, host_facts.COMMAND), judge)
