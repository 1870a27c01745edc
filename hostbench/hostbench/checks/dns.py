"""Whether the host can resolve the names that jobs need. A failure is never the host's fault."""

from __future__ import annotations

from dataclasses import replace

from hostbench.checks.base import Check, DoesNotApply, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Expected, Observation
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command
from hostbench.text import excerpt
from hostbench.tools.safe_json import parse_lines

COMMAND = Command("dns", script=script_of("resolve_names"))


def judge(seen: Observation) -> Judgement:
    if not seen.policy.dns_names:
        raise DoesNotApply("The config names nothing to look up.")
    evidence = seen.of(COMMAND)
    if not evidence.succeeded and evidence.ending != "timed_out":
        raise Unreadable(evidence.trouble())
    answers = {str(line.get("name")): line.get("error") for line in parse_lines(evidence.stdout)}
    for name in seen.policy.dns_names:
        if problem := answers.get(name, "no answer in time"):
            message = f"{excerpt(name)} does not resolve: {excerpt(str(problem))}."
            yield finding(
                "dns", "warn", "config", message, "Check the host's resolver and the name."
            )
    yield f"{counted(len(seen.policy.dns_names), 'name')} resolved."


def _aim(command: Command, expected: Expected) -> Command | None:
    names = expected.policy.dns_names
    return replace(command, script_argv=names) if names else None


CHECK = Check("dns", (COMMAND,), judge, _aim)
