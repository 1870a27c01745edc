"""Checks that users define in the config: a command, and how to read it."""

from __future__ import annotations

import math
import re
from functools import partial

from hostbench.checks.base import Check, Judgement, Slow, Transient, finding
from hostbench.errors import Unreadable
from hostbench.formats import FORMATS
from hostbench.observation import Observation
from hostbench.policy import CustomCheck
from hostbench.probe.command import Command, Evidence
from hostbench.records import Finding, Measurement, Status
from hostbench.text import decode, excerpt
from hostbench.tools import nvidia_smi

_BY_EXIT_STATUS: dict[str, dict[int | None, Status]] = {
    "exit-status": {0: "pass", 1: "fail"},
    "nagios": {0: "pass", 1: "warn", 2: "fail"},
}
READERS = (*_BY_EXIT_STATUS, "patterns", *FORMATS)


def check_of(name: str, custom: CustomCheck) -> Check:
    command = Command(
        f"custom_{name}", custom.command, deadline_seconds=custom.deadline_seconds, load=custom.load
    )
    return Check(name, (command, nvidia_smi.COMMAND), partial(_judge, name, custom, command))


def _judge(name: str, custom: CustomCheck, command: Command, seen: Observation) -> Judgement:
    evidence = seen.of(command)
    if not evidence.is_whole:
        raise Unreadable(evidence.trouble())
    yield from _measurements(custom, evidence.stdout)
    if custom.read in FORMATS:
        _, judge = FORMATS[custom.read].read(decode(evidence.output.encode()))
        explained = False
        for said in judge(seen):
            explained |= isinstance(said, (Finding, Slow, Transient))
            yield said
        if not evidence.succeeded and not explained:
            raise Unreadable(evidence.trouble())
        return
    status, words = (
        _by_pattern(custom, evidence) if custom.read == "patterns" else _by_exit(custom, evidence)
    )
    if status == "pass":
        yield words or "It passed."
    else:
        next_step = f"See your own check, {name}."
        yield finding(name, status, custom.cause, f"{name}: {words or 'no output'}", next_step)


def _by_exit(custom: CustomCheck, evidence: Evidence) -> tuple[Status, str]:
    if evidence.exit_code not in _BY_EXIT_STATUS[custom.read]:
        raise Unreadable(evidence.trouble())
    return _BY_EXIT_STATUS[custom.read][evidence.exit_code], excerpt(evidence.output)


def _by_pattern(custom: CustomCheck, evidence: Evidence) -> tuple[Status, str]:
    patterns: dict[Status, str | None] = {
        "fail": custom.fail_pattern,
        "warn": custom.warn_pattern,
        "pass": custom.pass_pattern,
    }
    for status, pattern in patterns.items():
        if pattern and (match := re.search(pattern, evidence.output, re.MULTILINE)):
            if status == "pass" and not evidence.succeeded:
                break
            line_start = evidence.output.rfind("\n", 0, match.start()) + 1
            return status, excerpt(evidence.output[line_start:].partition("\n")[0])
    raise Unreadable(f"Nothing that it printed shows a pass. {evidence.trouble()}")


def _measurements(custom: CustomCheck, text: str) -> Judgement:
    for metric, pattern in custom.metrics.items():
        match = re.search(pattern, text, re.MULTILINE)
        try:
            value = float(match[1]) if match else math.nan
        except (TypeError, ValueError):
            value = math.nan
        if math.isfinite(value):
            yield Measurement(metric, value)
        else:
            message = f"Its output holds no number for {metric}."
            yield finding(
                "metric_missing", "error", "config", message, "Correct the metric's pattern."
            )
