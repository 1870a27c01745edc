"""DCGM's health watches. Trouble with DCGM itself is never the host's fault."""

from __future__ import annotations

from hostbench.checks import dcgm_rules
from hostbench.checks.base import Check, DoesNotApply, Judgement, Said, Slow, Transient
from hostbench.errors import Unreadable
from hostbench.fault_codes import Rule
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.records import GpuId
from hostbench.tools import dcgm_health, nvidia_smi
from hostbench.tools.dcgm_health import Health, Incident

COMMAND = Command("dcgm_health", argv=("dcgmi", "health", "--check", "--json"), second_try=True)

_UNLISTED = Rule("fail", "unknown", "reset", "a health watch was tripped")


def judge(seen: Observation) -> Judgement:
    evidence = seen.of(COMMAND)
    if evidence.ending == "missing":
        raise DoesNotApply("DCGM is not installed.")
    if "watches not enabled" in evidence.output:
        raise DoesNotApply("DCGM's health watches are off. `dcgmi health --set a` turns them on.")
    if not evidence.is_whole or not dcgm_health.looks_like(evidence.stdout):
        raise Unreadable(evidence.trouble())
    yield from judge_health(seen, dcgm_health.parse(evidence.stdout))


def judge_health(seen: Observation, health: Health) -> Judgement:
    incidents = [each for each in health.incidents if each.grade != "Healthy"]
    if health.overall != "Healthy" and not incidents:
        incidents = [Incident(None, "Overall health", health.overall, "")]
    for each in incidents:
        yield judge_incident(seen, each, None if each.gpu is None else seen.numbered(each.gpu))
    yield "DCGM's watches report no incident."


def judge_incident(seen: Observation, incident: Incident, gpu: GpuId | None) -> Said:
    rule = dcgm_rules.rule_of(seen, incident.text, unlisted=_UNLISTED)
    where, failed = f"{incident.system}, {incident.grade}", incident.grade == "Failure"
    said = dcgm_rules.complaint("dcgm_health", rule, where, incident.text, gpu, failed=failed)
    # A watch reports a state, and not a speed that another run might better.
    return Transient(said.finding, settles=True) if isinstance(said, Slow) else said


CHECK = Check("dcgm_health", (COMMAND, nvidia_smi.COMMAND), judge)
