"""`dcgmi diag`. It fails a test for a wrong setting too, and exits 0 when it skipped them all."""

from __future__ import annotations

from functools import partial

from hostbench.checks import dcgm_rules
from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.fault_codes import Rule
from hostbench.observation import Observation
from hostbench.probe.command import Command
from hostbench.tools import dcgm_diag, nvidia_smi
from hostbench.tools.dcgm_diag import Diagnosis, Message, Outcome

_SOFTWARE = "Deployment"
_SETTING = Rule("warn", "config", "fix_setting", "a software check did not pass")
_UNEXPLAINED = Rule("fail", "unknown", "reset", "the test failed")
# The software checks that read the hardware's state.
_ABOUT_HARDWARE = ("Page Retirement", "Inforom", "SRAM", "software")


def judge(command: Command, seen: Observation) -> Judgement:
    evidence = seen.of(command)
    if not evidence.is_whole or not dcgm_diag.looks_like(evidence.output):
        raise Unreadable(evidence.trouble())
    diagnosis = dcgm_diag.parse(evidence.stdout if evidence.stdout.strip() else evidence.stderr)
    yield from judge_diagnosis(seen, diagnosis)
    ran = [each for each in diagnosis.outcomes if each.status in ("Pass", "Fail", "Warn")]
    if all(each.category == _SOFTWARE for each in ran):
        raise Unreadable("DCGM ran only its software checks, so no GPU was tested.")
    reached = {gpu for each in ran if each.category != _SOFTWARE for gpu in each.gpus}
    listed = {gpu for each in diagnosis.outcomes for gpu in each.gpus}
    # A table's "Pass - All" names no GPU, and one that was skipped has its own warning.
    if reached and len(listed) < len(seen.listed_gpus):
        raise Unreadable(f"DCGM tested {len(listed)} of {len(seen.listed_gpus)} GPUs.")
    if evidence.exit_code and all(each.status == "Pass" for each in ran):
        raise Unreadable(evidence.trouble())


def judge_diagnosis(seen: Observation, diagnosis: Diagnosis) -> Judgement:
    outcomes = diagnosis.outcomes
    for each in outcomes:
        if each.status in ("Fail", "Warn"):
            yield from _judge_outcome(seen, each)
    if diagnosis.runtime_error:
        raise Unreadable(f"DCGM could not run: {diagnosis.runtime_error}")
    # EUD is an add-on that few hosts have.
    skipped = [
        o for o in outcomes if o.status in ("Skip", "Not Run") and "eud" not in o.test.lower()
    ]
    ran = [each for each in outcomes if each.status in ("Pass", "Fail", "Warn")]
    names = ", ".join(dict.fromkeys(each.test for each in skipped))
    if not ran or (skipped and all(each.category == _SOFTWARE for each in ran)):
        raise Unreadable(f"DCGM tested no GPU. It skipped: {names or 'everything'}.")
    if skipped:
        next_step = "Find out why with `dcgmi diag -v`; MIG and ECC off are the usual causes."
        message = f"DCGM skipped, on some or all GPUs: {names}."
        yield finding("dcgm_skipped", "warn", "config", message, next_step)
    yield f"{counted(len({each.test for each in ran}), 'test')} passed."


def _judge_outcome(seen: Observation, outcome: Outcome) -> Judgement:
    is_setting = outcome.category == _SOFTWARE and not outcome.test.startswith(_ABOUT_HARDWARE)
    for message in outcome.messages or [Message("")]:
        rule = dcgm_rules.rule_of(
            seen,
            message.text,
            message.error_id,
            message.severity,
            _SETTING if is_setting else _UNEXPLAINED,
        )
        named = dcgm_rules.gpu_named_in(message.text)
        # One row can list several GPUs, each with a message of its own.
        own = named is not None and (named in outcome.gpus or not outcome.gpus)
        for index in [named] if own else outcome.gpus or [None]:
            yield dcgm_rules.complaint(
                f"dcgm_{message.error_id}" if message.error_id else "dcgm_diag",
                rule,
                f"test {outcome.test}" if index is not None else f"Test {outcome.test}",
                message.text,
                None if index is None else seen.numbered(index),
                failed=outcome.status == "Fail",
            )


def _at_level(name: str, level: int, minutes: int) -> Check:
    argv = ("dcgmi", "diag", "-r", str(level), "-j")
    command = Command(name, argv, deadline_seconds=minutes * 60, load=True)
    return Check(name, (command, nvidia_smi.COMMAND), partial(judge, command))


CHECK = _at_level("dcgm_diag", 2, minutes=30)
DEEP = _at_level("dcgm_diag_deep", 3, minutes=90)
