"""Recognises saved tool output by its content, and judges it as it would a live host's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from hostbench.checks import xid
from hostbench.checks.base import finding
from hostbench.errors import Unreadable
from hostbench.formats import FORMATS, KERNEL_LOG, Facts
from hostbench.observation import Expected, Observation
from hostbench.records import CheckResult, Finding, Status
from hostbench.text import read_chunks
from hostbench.tools import kernel_log
from hostbench.verdict import result_of

# For every format but kernel logs, which are streamed.
MAX_CHARS = 64 * 2**20
MAX_FINDINGS = 1000
_HEAD_CHARS = 2**20


@dataclass(frozen=True)
class Inspection:
    format: str | None
    status: Status
    facts: Facts
    findings: tuple[Finding, ...]
    # What a pass saw, or why there was nothing to judge.
    summary: str | None = None


def inspect(stream: IO[bytes], expected: Expected) -> Inspection:
    seen, name = Observation({}, expected, live=False), None
    try:
        chunks = read_chunks(stream)
        head = "".join(itertools.islice(chunks, 2))
        name, *others = _recognise(head[:_HEAD_CHARS])
        chunks = itertools.chain([head], chunks)
        if name == KERNEL_LOG:
            return _with_failures(_read_log(chunks, seen), others, head, seen)
        text = _whole(chunks)
        return _with_failures(
            _read(name, text, seen), dict.fromkeys([*others, KERNEL_LOG]), text, seen
        )
    except Unreadable as error:
        return _unreadable(name, error)


def _recognise(head: str) -> list[str]:
    if not head.strip():
        raise Unreadable("The file is empty.")
    names = [name for name, each in FORMATS.items() if each.recognises(head)]
    if not names:
        raise Unreadable("This is not the output of any tool that hostbench can read.")
    # A system log can quote any tool.
    return (
        sorted(names, key=lambda name: name != KERNEL_LOG)
        if kernel_log.is_mostly_log(head)
        else names
    )


def _read(name: str, text: str, seen: Observation) -> Inspection:
    try:
        facts, judge = FORMATS[name].read(text)
    except Unreadable as error:
        return _unreadable(name, error)
    return _judged(name, facts, result_of(name, judge, seen))


def _read_log(chunks: Iterator[str], seen: Observation) -> Inspection:
    log = kernel_log.parse(chunks)
    return _judged(
        KERNEL_LOG,
        kernel_log.facts(log),
        result_of(KERNEL_LOG, partial(xid.judge_saved, log=log), seen),
    )


def _judged(name: str, facts: Facts, result: CheckResult) -> Inspection:
    return Inspection(name, result.status, facts, result.findings[:MAX_FINDINGS], result.summary)


def _with_failures(
    main: Inspection, others: Iterable[str], text: str, seen: Observation
) -> Inspection:
    """A pasted ticket holds several tools' output, and a failure in any of them counts."""
    found = (each for name in others for each in _read(name, text, seen).findings)
    failures = tuple(
        dict.fromkeys(f for f in found if f.status == "fail" and f not in main.findings)
    )
    if not failures:
        return main
    return replace(main, status="fail", findings=main.findings + failures, summary=None)


def _unreadable(name: str | None, error: Unreadable) -> Inspection:
    next_step = "Save the tool's whole output, and inspect that."
    return Inspection(
        name, "error", {}, (finding("unreadable", "error", "unknown", str(error), next_step),)
    )


def _whole(chunks: Iterable[str]) -> str:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        if size > MAX_CHARS:
            raise Unreadable(f"The file is over the limit of {MAX_CHARS // 2**20} MiB.")
    return "".join(parts)
