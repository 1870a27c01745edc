"""Recognises saved tool output by its content, and judges it as it would a live host's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from hostbench import suites
from hostbench.checks import gpu_driver, xid
from hostbench.checks.base import Expected, Observation, finding
from hostbench.errors import Unreadable
from hostbench.probe.command import Evidence
from hostbench.records import CheckResult, Finding, Status, combine
from hostbench.text import read_chunks
from hostbench.tools import kernel_log, nvidia_smi, nvidia_smi_error, safe_xml

Facts = dict[str, object]
Reading = tuple[Facts, tuple[CheckResult, ...]]


@dataclass(frozen=True)
class Format:
    name: str
    # Is given the first megabyte.
    recognises: Callable[[str], bool]
    read: Callable[[Iterator[str], Expected], Reading]


@dataclass(frozen=True)
class Inspection:
    format: str | None
    status: Status
    facts: Facts
    findings: tuple[Finding, ...]


def inspect(stream: IO[bytes], expected: Expected) -> Inspection:
    name = None
    try:
        chunks = read_chunks(stream)
        head = "".join(itertools.islice(chunks, 2))
        recognised = _recognise(head)
        name = recognised.name
        facts, results = recognised.read(itertools.chain([head], chunks), expected)
    except Unreadable as error:
        next_step = "Save the tool's whole output, and inspect that."
        unreadable = finding("unreadable", "error", "unknown", str(error), next_step)
        return Inspection(name, "error", {}, (unreadable,))
    findings = (each for result in results for each in result.findings)
    shown = tuple(each for each in findings if each.code != "not_checked")
    return Inspection(name, combine(result.status for result in results), facts, shown)


def _recognise(head: str) -> Format:
    if not head.strip():
        raise Unreadable("The file is empty.")
    for each in FORMATS:
        if each.recognises(head):
            return each
    raise Unreadable("This is neither `nvidia-smi -q -x` output nor a kernel log.")


def _whole(chunks: Iterable[str]) -> str:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        if size > safe_xml.MAX_CHARS:
            raise Unreadable(f"The file is over the limit of {safe_xml.MAX_CHARS // 2**20} MiB.")
    return "".join(parts)


def _as_nvidia_smi(text: str, expected: Expected) -> Observation:
    name = nvidia_smi.COMMAND.name
    return Observation({name: Evidence(name, stdout=text)}, expected, live=False)


def _read_nvidia_smi_xml(chunks: Iterator[str], expected: Expected) -> Reading:
    text = _whole(chunks)
    seen = _as_nvidia_smi(text, expected)
    facts = nvidia_smi.facts(seen.snapshot) if seen.snapshot else {}
    return facts, suites.judge_all(suites.NVIDIA_SMI_CHECKS, seen)


def _read_nvidia_smi_error(chunks: Iterator[str], expected: Expected) -> Reading:
    return {}, suites.judge_all([gpu_driver.CHECK], _as_nvidia_smi(_whole(chunks), expected))


def _read_kernel_log(chunks: Iterator[str], expected: Expected) -> Reading:
    log = kernel_log.parse(chunks)
    result = suites.result_of(
        xid.CHECK.name, lambda seen: xid.judge_saved(seen, log), Observation({}, expected, False)
    )
    return kernel_log.facts(log), (result,)


# The first that recognises a file reads it.
FORMATS = (
    Format("nvidia-smi-xml", lambda head: nvidia_smi.ROOT in head, _read_nvidia_smi_xml),
    Format("kernel-log", kernel_log.looks_like, _read_kernel_log),
    Format(
        "nvidia-smi-error", lambda head: bool(nvidia_smi_error.parse(head)), _read_nvidia_smi_error
    ),
)
