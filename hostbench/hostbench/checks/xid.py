"""Xids and SXids in this boot's kernel log."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from hostbench.checks.base import Check, Judgement, Observation, finding
from hostbench.errors import Unreadable
from hostbench.probe.command import Evidence
from hostbench.records import Finding
from hostbench.tools import kernel_log, nvidia_smi
from hostbench.tools.kernel_log import Event
from hostbench.xid_policy import Rule, rule_for

_SOURCES = (kernel_log.JOURNAL, kernel_log.RING_BUFFER)
# The only Xids whose lines grade themselves.
_NVLINK5_CODES = range(144, 151)
_ADAPTER_INIT = Rule("warn", "unknown", "watch", "the driver failed to initialise it")
_JOURNAL_NOTE = re.compile(r"-- .* --|No journal files were .*")


def judge(seen: Observation) -> Judgement:
    sources = [seen.of(command) for command in _SOURCES]
    events: dict[tuple[str, int, str | None], Event] = {}
    for source in sources:
        for event in kernel_log.parse([source.stdout]).events:
            key = (event.kind, event.code, event.pci_address)
            # The sources overlap, and the one with more lines has seen more.
            events[key] = max(events.get(key, event), event, key=lambda each: each.count)
    yield from _judge_events(seen, events.values())
    if cut := next((source for source in sources if source.truncated), None):
        raise Unreadable(cut.trouble())
    if not any(map(_was_read, sources)):
        reasons = (
            f"`{s.argv[0]}` printed no log." if s.succeeded else s.trouble() for s in sources
        )
        message = f"The kernel log could not be read. {' '.join(reasons)}"
        next_step = "Add this user to the adm or systemd-journal group, or allow `sudo dmesg`."
        yield finding("kernel_log_unread", "error", "config", message, next_step)


def _was_read(source: Evidence) -> bool:
    """journalctl succeeds and prints no entry when it may not read the journal."""
    lines = (line.strip() for line in source.stdout.splitlines())
    return source.succeeded and any(line and not _JOURNAL_NOTE.fullmatch(line) for line in lines)


def judge_saved(seen: Observation, log: kernel_log.KernelLog) -> Judgement:
    yield from _judge_events(seen, log.events)
    if not log.has_kernel_lines:
        raise Unreadable("This log holds no kernel messages. Save `dmesg` or `journalctl -k`.")


def _judge_events(seen: Observation, events: Iterable[Event]) -> Judgement:
    for event in events:
        rule = _rule(event)
        if rule.status != "pass" and not event.cleared:
            yield _finding(seen, event, rule)
    yield "No Xid that needs attention in the kernel log."


def _rule(event: Event) -> Rule:
    if event.kind == "adapter_init":
        return _ADAPTER_INIT
    rule = rule_for(event.kind, event.code)
    if event.fatal is None or (event.kind == "xid" and event.code not in _NVLINK5_CODES):
        return rule
    if event.kind == "sxid":
        rule = Rule("fail", "hardware", "reboot", "NVSwitch error")
    if event.fatal:
        return replace(rule, meaning=f"fatal {rule.meaning}")
    return replace(rule, status="warn", action="watch", meaning=f"non-fatal {rule.meaning}")


def _finding(seen: Observation, event: Event, rule: Rule) -> Finding:
    times = f", {event.count:,} lines" if event.count > 1 else ""
    what = f"({rule.meaning}{times}). The log says: {event.line}"
    code = f"{event.kind}_{event.code}"
    if event.kind == "sxid":
        message = f"NVSwitch at {event.pci_address}: SXid {event.code} {what}"
        found = finding(code, rule.status, rule.cause, message, rule.action, host_wide=True)
        return replace(found, pci_address=event.pci_address)
    gpu = seen.locate(event.uuid, event.pci_address)
    if event.kind == "adapter_init":
        message = f"RmInitAdapter failed {what}"
        return finding("adapter_init", rule.status, rule.cause, message, rule.action, gpu)
    return finding(code, rule.status, rule.cause, f"Xid {event.code} {what}", rule.action, gpu)


CHECK = Check("xid", (*_SOURCES, nvidia_smi.COMMAND), judge)
