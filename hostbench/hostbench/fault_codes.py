"""What each Xid, SXid and DCGM error means for a host."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

from hostbench.policy import Policy
from hostbench.records import Cause, Status
from hostbench.tables import read_table

# The only Xids whose lines grade themselves.
_NVLINK5_CODES = range(144, 151)


@dataclass(frozen=True)
class Rule:
    status: Status
    cause: Cause
    action: str
    meaning: str


UNKNOWN_CODE = Rule("warn", "unknown", "watch", "a code that is not in the policy table")


def rule_for(kind: str, code: int, policy: Policy, fatal: bool | None = None) -> Rule:
    """`kind` is `xid` or `sxid`, and `fatal` what the line calls itself. The user's word wins."""
    rule = _rules(f"{kind}s").get(code, UNKNOWN_CODE)
    if fatal is not None and (kind == "sxid" or code in _NVLINK5_CODES):
        rule = _graded(
            Rule("fail", "hardware", "reboot", "NVSwitch error") if kind == "sxid" else rule, fatal
        )
    own: dict[str, Any] = dict((policy.xid if kind == "xid" else policy.sxid).get(str(code), {}))
    if own.get("status", rule.status) != rule.status:
        own["action"] = "reset" if own["status"] == "fail" else "watch"
    return replace(rule, **own)


def rule_for_bare_code(code: int, policy: Policy) -> Rule:
    """For an Xid that DCGM passes on without its line, which alone says if it was fatal."""
    return rule_for("xid", code, policy, fatal=False)


def _graded(rule: Rule, fatal: bool) -> Rule:
    if fatal:
        return replace(rule, meaning=f"fatal {rule.meaning}")
    return replace(rule, status="warn", action="watch", meaning=f"{rule.meaning} not marked fatal")


def dcgm_rule(error_id: int | None, message: str) -> Rule | None:
    """By id; else by the message, since DCGM 2 and the table layout give no ids."""
    if error_id in (by_id := _rules("dcgm_errors")):
        return by_id[error_id or 0]
    return next((rule for words, rule in _dcgm_messages() if words.search(message)), None)


def _rule(row: dict[str, str]) -> Rule:
    return Rule(
        cast(Status, row["status"]), cast(Cause, row["cause"]), row["action"], row["meaning"]
    )


@cache
def _rules(table: str) -> dict[int, Rule]:
    return {code: _rule(row) for row in read_table(table) for code in expand_codes(row["codes"])}


@cache
def _dcgm_messages() -> list[tuple[re.Pattern[str], Rule]]:
    """Spaces are optional, as DCGM's table cuts lines anywhere and pasting may trim them."""
    rows = (row for row in read_table("dcgm_errors") if row["words"])
    return [
        (re.compile(row["words"].replace(" ", r"\s?"), re.IGNORECASE), _rule(row)) for row in rows
    ]


def expand_codes(cell: str) -> list[int]:
    """`8 39-41` is 8, 39, 40 and 41."""
    spans = (part.split("-") for part in cell.split())
    return [code for span in spans for code in range(int(span[0]), int(span[-1]) + 1)]
