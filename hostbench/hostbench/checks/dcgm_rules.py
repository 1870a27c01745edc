"""One way to read a complaint of DCGM's, whichever of its commands made it."""

from __future__ import annotations

import re
from dataclasses import replace

from hostbench.checks.base import Said, Slow, degraded, finding
from hostbench.fault_codes import Rule, dcgm_rule, rule_for_bare_code
from hostbench.observation import Observation
from hostbench.records import GpuId, combine
from hostbench.text import excerpt

_XID = re.compile(r"\bXID\D{0,12}(\d{1,4})\b", re.IGNORECASE)
_BETWEEN = re.compile(r"\.,? |, (?=[A-Z])")
_GPU = re.compile(r"\bGPU ?(\d{1,4})\b")
_UNLISTED = Rule("fail", "unknown", "retest", "a failure that is not in the policy table")
# By DCGM's own severity, for a code that is not in the table: isolate, config, reset.
_BY_SEVERITY = {
    2: Rule("fail", "unknown", "replace", "DCGM says to isolate the GPU"),
    5: Rule("warn", "config", "fix_setting", "DCGM blames a setting"),
    6: Rule("fail", "unknown", "reset", "DCGM asks for a reset"),
}


def rule_of(
    seen: Observation,
    text: str,
    error_id: int | None = None,
    severity: int | None = None,
    unlisted: Rule = _UNLISTED,
) -> Rule:
    """DCGM joins several incidents into one text, and the gravest of them decides."""
    codes = [int(code) for code in _XID.findall(text)]
    if not codes:
        return dcgm_rule(error_id, text) or _BY_SEVERITY.get(severity or 0, unlisted)
    rules = [rule_for_bare_code(code, seen.policy) for code in codes]
    others = (dcgm_rule(None, part) for part in _BETWEEN.split(text) if not _XID.search(part))
    rules += [rule for rule in others if rule and rule.status == "fail"]
    worst = combine(rule.status for rule in rules)
    return next(rule for rule in rules if rule.status == worst)


def gpu_named_in(text: str) -> int | None:
    match = _GPU.search(text)
    return int(match[1]) if match else None


def complaint(
    code: str, rule: Rule, where: str, text: str, gpu: GpuId | None, *, failed: bool
) -> Said:
    """What DCGM only warns of never fails, and what it fails never passes."""
    message = f"{where}: {rule.meaning}.{f' DCGM says: {excerpt(text, 400)}' if text else ''}"
    if rule.status == "pass" or (rule.status == "fail" and not failed):
        rule = replace(rule, status="warn", action="watch")
    if rule.action == "retest":
        return Slow(replace(degraded(code, rule.cause, message, gpu), host_wide=gpu is None))
    return finding(code, rule.status, rule.cause, message, rule.action, gpu, host_wide=gpu is None)
