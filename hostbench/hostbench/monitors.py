"""A host's results as node-problem-detector, Nagios, Slurm and Telegraf each want them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hostbench.records import CheckResult, Status, combine

_FINE: dict[Status, int] = {"pass": 0, "skipped": 0, "warn": 0}
EXIT_CODES: dict[str, dict[Status, int]] = {
    "hostbench": {**_FINE, "fail": 1, "error": 3, "deferred": 3},
    # Anything but 0 and 1 sets the condition to Unknown.
    "npd": {**_FINE, "fail": 1, "error": 2, "deferred": 2},
    "nagios": {**_FINE, "warn": 1, "fail": 2, "error": 3, "deferred": 3},
    # Anything but 0 drains the node and holds the job.
    "prolog": {**_FINE, "fail": 1, "error": 0, "deferred": 0},
}
# node-problem-detector cuts its message here.
_LINE_BYTES = 80


def one_line(results: Sequence[CheckResult]) -> str:
    status = combine(result.status for result in results)
    worst = next((f for result in results for f in result.findings if f.status == status), None)
    passed = sum(result.status == "pass" for result in results)
    line = f"{status}: {worst.message if worst else f'{passed} checks passed'}"
    # Nagios reads what follows a bar as performance data.
    return line.replace("|", "/").encode()[: _LINE_BYTES - 1].decode("utf-8", "ignore")


def as_text(host: str, results: Sequence[CheckResult]) -> str:
    lines = [f"{host}: {combine(result.status for result in results)}"]
    for result in results:
        lines.append(f"  {result.status:8} {result.check:16} {result.summary or ''}".rstrip())
        lines += [f"      {each.message} Next: {each.next_step}" for each in result.findings]
    return "\n".join(lines)


def as_influx(host: str, results: Sequence[CheckResult]) -> str:
    """Line protocol, with no time stamps: Telegraf adds its own."""
    tag = f"host={_escaped(host)}"
    lines = [f"hostbench,{tag} {_status_fields(combine(each.status for each in results))}"]
    for result in results:
        tags = f"{tag},check={_escaped(result.check)}"
        lines.append(f"hostbench_check,{tags} {_status_fields(result.status)}")
        for each in result.measurements:
            gpu = "" if each.gpu is None else f",gpu={each.gpu}"
            lines.append(
                f"hostbench_measurement,{tags}{gpu} {_escaped(each.metric)}={float(each.value)!r}"
            )
    return "\n".join(lines)


def _status_fields(status: Status) -> str:
    return f'status="{status}",code={EXIT_CODES["nagios"][status]}i'


def _escaped(text: str) -> str:
    # The protocol has no way to write a line break, or a backslash before a separator.
    return re.sub(r"([,= ])", r"\\\1", re.sub(r"[\\\x00-\x1f]", "_", text))
