"""The disk, through a scratch file. Its speed is only recorded: that is what was bought."""

from __future__ import annotations

import re
from dataclasses import replace

from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Expected, Observation
from hostbench.probe.command import Command
from hostbench.records import Measurement
from hostbench.tools import fio
from hostbench.tools.fio import FioRun, Job

COMMAND = Command("fio", load=True)

# Name, pattern and block size. The first lays the file out for the others.
_JOBS = (
    ("sequential_write", "write", "1M"),
    ("sequential_read", "read", "1M"),
    ("random_write", "randwrite", "4k"),
    ("random_read", "randread", "4k"),
)
# EIO, and the EILSEQ of a failed verify on Linux and on Windows.
_MEDIA_ERRORS = (5, 84, 42)


def judge(seen: Observation) -> Judgement:
    evidence = seen.of(COMMAND)
    if not evidence.is_whole or not fio.looks_like(evidence.output):
        raise Unreadable(evidence.trouble())
    run = fio.parse(evidence.output)
    yield from judge_run(seen, run)
    if not evidence.succeeded and not any(job.errno for job in run.jobs):
        raise Unreadable(evidence.trouble())


def judge_run(seen: Observation, run: FioRun) -> Judgement:
    said = f" fio says: {run.complaints[0]}" if run.complaints else ""
    codes = {job.errno for job in run.jobs} | set(
        map(int, re.findall(r"err=(\d{1,4})", " ".join(run.complaints)))
    )
    if codes & set(_MEDIA_ERRORS):
        message = f"The disk gave an I/O error or wrong data.{said}"
        yield finding("disk_error", "fail", "hardware", message, "replace", host_wide=True)
        return
    if any(codes) or run.complaints:
        raise Unreadable(
            f"fio did not run to its end{f' (error {max(codes)})' * any(codes)}.{said}"
        )
    if not run.complete or not run.jobs:
        raise Unreadable("fio's output is cut short.")
    if idle := [job.name for job in run.jobs if not (job.read.iops or job.write.iops)]:
        raise Unreadable(f"fio read and wrote nothing in {idle[0]}.")
    for job in run.jobs:
        yield from _measurements(job)
    yield f"{counted(len(run.jobs), 'job')} ran without an error."


def _measurements(job: Job) -> Judgement:
    traffic = job.read if job.read.iops else job.write
    name = re.sub(r"\W", "_", job.name)
    yield Measurement(f"disk_{name}_gb_s", traffic.bytes_per_s / 1e9)
    yield Measurement(f"disk_{name}_iops", traffic.iops)
    if traffic.p99_seconds is not None:
        yield Measurement(f"disk_{name}_p99_seconds", traffic.p99_seconds)


def _aim(command: Command, expected: Expected) -> Command:
    policy = expected.policy
    shared = (
        "--output-format=json",
        "--directory={scratch}",
        "--filename=data",
        f"--size={policy.fio_size_mib}M",
        f"--runtime={policy.fio_seconds}",
        "--time_based",
        "--direct=1",
        "--ioengine=libaio",
        "--iodepth=32",
        # In threads, since fio's child processes leave its process group and escape a kill.
        "--thread",
    )
    jobs = (
        each
        for name, rw, bs in _JOBS
        for each in (f"--name={name}", f"--rw={rw}", f"--bs={bs}", "--stonewall")
    )
    return replace(
        command,
        argv=("fio", *shared, *jobs),
        scratch_parent=policy.scratch_directory,
        deadline_seconds=len(_JOBS) * policy.fio_seconds + 300,
    )


CHECK = Check("fio", (COMMAND,), judge, _aim)
