"""What each Xid and SXid means for a host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import cast

from hostbench.records import Cause, Status
from hostbench.tables import read_table


@dataclass(frozen=True)
class Rule:
    status: Status
    cause: Cause
    action: str
    meaning: str


UNKNOWN_CODE = Rule("warn", "unknown", "watch", "a code that is not in the policy table")


def rule_for(kind: str, code: int) -> Rule:
    """`kind` is `xid` or `sxid`."""
    return _rules(kind).get(code, UNKNOWN_CODE)


@cache
def _rules(kind: str) -> dict[int, Rule]:
    return {
        code: Rule(
            cast(Status, row["status"]), cast(Cause, row["cause"]), row["action"], row["meaning"]
        )
        for row in read_table(f"{kind}s")
        for code in expand_codes(row["codes"])
    }


def expand_codes(cell: str) -> list[int]:
    """`8 39-41` is 8, 39, 40 and 41."""
    spans = (part.split("-") for part in cell.split())
    return [code for span in spans for code in range(int(span[0]), int(span[-1]) + 1)]
