"""Judges of saved network tests and counters. One file cannot say which end is at fault."""

from __future__ import annotations

from hostbench.checks.base import DoesNotApply, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.tools import ethtool
from hostbench.tools.iperf3 import Transfer
from hostbench.tools.perftest import RdmaRun

MAX_LOST_PERCENT = 1.0


def judge_iperf3(seen: Observation, transfer: Transfer) -> Judgement:
    if transfer.error or not transfer.gbit_s:
        raise Unreadable(f"iperf3 measured nothing: {transfer.error or 'no data arrived'}.")
    if (lost := transfer.lost_percent or 0) > MAX_LOST_PERCENT:
        message = f"{lost:.1f}% of the datagrams were lost; the limit is {MAX_LOST_PERCENT:g}%."
        yield finding("packet_loss", "warn", "unknown", message, "Test again at a lower rate.")
    yield f"{transfer.gbit_s:,.2f} Gbit/s arrived."


def judge_perftest(seen: Observation, run: RdmaRun) -> Judgement:
    if run.trouble:
        raise Unreadable(f"perftest did not finish: {run.trouble}")
    if not run.complete or not any([*run.gbit_s, *run.latency_us]):
        raise Unreadable("perftest's output is cut short, or holds no result.")
    yield "The test ran to its end."


def judge_ethtool(seen: Observation, counters: dict[str, int]) -> Judgement:
    if not counters:
        raise DoesNotApply("This interface keeps no counters.")
    if errors := ethtool.crc_errors(counters):
        message = (
            f"{counted(errors, 'frame')} arrived with a bad checksum since the counters began; "
            "the limit is 0."
        )
        next_step = "Read the counters again. If this one rises, have the cable or optic checked."
        yield finding("crc_errors", "warn", "hardware", message, next_step)
    yield "No checksum errors are counted."
