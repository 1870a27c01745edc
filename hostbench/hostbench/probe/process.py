"""Runs one child within a deadline, on the host. Returns even if it cannot be killed."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any

from hostbench.probe.capture import Capture

# The fields of `Command` and of `Evidence`, as they travel.
Fields = dict[str, Any]

GRACE_SECONDS = 1.0
# DCGM needs a moment to tell its daemon to stop the test.
LOAD_GRACE_SECONDS = 5.0
_MAX_STDERR_BYTES = 64 * 1024
_TICK_SECONDS = 0.05
# So that a tool's GPU numbers are nvidia-smi's.
_ENVIRONMENT = {"LC_ALL": "C", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def execute(
    argv: list[str],
    seconds: float,
    stdout: Capture,
    *,
    directory: str | None = None,
    grace_seconds: float = GRACE_SECONDS,
    on_start: Callable[[int], object] = lambda pid: None,
) -> Fields:
    until = time.monotonic() + seconds
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            env={"NCCL_DEBUG": "WARN", **os.environ, **_ENVIRONMENT},
            start_new_session=True,
        )
    except OSError as error:
        ending = "missing" if isinstance(error, FileNotFoundError) else "not_started"
        return {"ending": ending, "exit_code": None, "stderr": str(error)}
    on_start(process.pid)
    stderr = Capture(_MAX_STDERR_BYTES)
    finished = _drain(process, {process.stdout: stdout, process.stderr: stderr}, until)
    if not finished:
        _stop(process, grace_seconds)
    return {
        "ending": "exited" if finished else "timed_out",
        "exit_code": process.returncode if finished else None,
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "truncated": stdout.truncated,
    }


def _drain(process: subprocess.Popen[bytes], pipes: dict[Any, Capture], until: float) -> bool:
    """Read until the process has exited and its pipes are quiet. False if time ran out first."""
    with selectors.DefaultSelector() as selector:
        for pipe, capture in pipes.items():
            selector.register(pipe, selectors.EVENT_READ, capture)
        while selector.get_map() and time.monotonic() < until:
            # A daemon that it left behind may hold the pipes open for ever.
            exited = process.poll() is not None
            ready = selector.select(_TICK_SECONDS)
            if exited and not ready:
                break
            for key, _ in ready:
                if data := os.read(key.fd, 65536):
                    key.data.add(data)
                else:
                    selector.unregister(key.fileobj)
    return _exits_within(process, until - time.monotonic())


def _exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(seconds, 0))
    return process.returncode is not None


def _stop(process: subprocess.Popen[bytes], grace_seconds: float) -> None:
    """TERM first, as a KILL can wedge a GPU. A child stuck in the driver is left behind."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGTERM)
    _exits_within(process, grace_seconds)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
