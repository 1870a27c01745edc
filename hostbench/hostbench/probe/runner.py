"""The part that runs on the host. This file is piped to `python3 -`, so it imports no sibling.

The fields of a command and of its evidence are those of `command.py`.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import threading
import time
from typing import IO, Any

REPLY_MARK = "hostbench-probe-1 "
GRACE_SECONDS = 1.0
PAUSE_SECONDS = 1.0
_MAX_STDERR_BYTES = 64 * 1024
_TICK_SECONDS = 0.05


class Capture:
    """Keeps what a pipe gives, up to a limit."""

    def __init__(self, max_bytes: int, keep_lines: str | None = None) -> None:
        self.truncated = False
        self._kept = bytearray()
        self._max_bytes = max_bytes
        self._wanted = re.compile(keep_lines.encode()) if keep_lines else None
        self._unfinished = self._last_dropped = b""

    def add(self, data: bytes) -> None:
        if self._wanted is None:
            self._keep(data)
            return
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[: self._max_bytes]
        for line in filter(bytes.strip, lines):
            if self._wanted.search(line):
                self._keep(line + b"\n")
                self._last_dropped = b""
            else:
                self._last_dropped = line + b"\n"

    def _keep(self, data: bytes) -> None:
        room = self._max_bytes - len(self._kept)
        self._kept += data[:room]
        self.truncated |= len(data) > room

    def text(self) -> str:
        tail = b"" if self.truncated else self._last_dropped + self._unfinished
        return (self._kept + tail).decode("utf-8", "replace")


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


def _stop(process: subprocess.Popen[bytes]) -> None:
    """TERM first, as a KILL can wedge a GPU. A child stuck in the driver is left behind."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGTERM)
    _exits_within(process, GRACE_SECONDS)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _execute(argv: list[str], command: dict[str, Any]) -> dict[str, Any]:
    until = time.monotonic() + command["deadline_seconds"]
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,
        )
    except OSError as error:
        ending = "missing" if isinstance(error, FileNotFoundError) else "not_started"
        return {"ending": ending, "exit_code": None, "stderr": str(error)}
    stdout = Capture(command["max_bytes"], command["keep_lines"])
    stderr = Capture(_MAX_STDERR_BYTES)
    finished = _drain(process, {process.stdout: stdout, process.stderr: stderr}, until)
    if not finished:
        _stop(process)
    return {
        "ending": "exited" if finished else "timed_out",
        "exit_code": process.returncode if finished else None,
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "truncated": stdout.truncated,
    }


def _read_files(patterns: list[str]) -> dict[str, Any]:
    lines = []
    for path in sorted(path for pattern in patterns for path in glob.glob(pattern)):  # noqa: PTH207
        with contextlib.suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            content = file.read(4096).decode("utf-8", "replace")
            lines.append(f"{path}\t{' '.join(content.split())}\n")
    return {"ending": "exited", "exit_code": 0, "stdout": "".join(lines)}


def _try(command: dict[str, Any], argv: list[str], seed: int) -> dict[str, Any]:
    started = time.monotonic()
    if command["files"]:
        evidence = _read_files(command["files"])
    elif command["script"]:
        python = [sys.executable, "-I", "-c", command["script"], str(seed)]
        evidence, argv = _execute(python + argv, command), [command["name"], *argv]
    else:
        evidence = _execute(argv, command)
    return {**evidence, "argv": argv, "seconds": round(time.monotonic() - started, 3)}


def _deserves_second_try(command: dict[str, Any], first: dict[str, Any]) -> bool:
    if not command["second_try"] or first["ending"] == "missing":
        return False
    doubtful = command["retry_on"] and re.search(command["retry_on"], first.get("stdout", ""))
    return bool(first["exit_code"] != 0 or doubtful)


def _run(command: dict[str, Any], results: dict[str, dict[str, Any]]) -> None:
    seed = int.from_bytes(os.urandom(4), "big")
    try:
        evidence = _try(command, command["argv"], seed)
        if _deserves_second_try(command, evidence):
            time.sleep(0 if command["second_argv"] else PAUSE_SECONDS)
            second = _try(command, command["second_argv"] or command["argv"], seed)
            if second["ending"] != "missing":
                evidence = {**second, "tries": 2}
    except Exception as error:
        evidence = {"ending": "not_started", "exit_code": None, "stderr": repr(error)}
    results[command["name"]] = evidence


def longest_seconds(commands: list[dict[str, Any]]) -> float:
    """The most that a run can take."""
    tries = (
        (each["deadline_seconds"] + GRACE_SECONDS + PAUSE_SECONDS) * (1 + each["second_try"])
        for each in commands
    )
    return float(max(tries, default=0))


def run_all(commands: list[dict[str, Any]]) -> list[dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    threads = [threading.Thread(target=_run, args=(c, results), daemon=True) for c in commands]
    limit = longest_seconds(commands)
    until = time.monotonic() + limit
    for thread in threads:
        thread.start()
    # Even starting a program or reading sysfs can block for ever, so threads are left behind too.
    for thread in threads:
        thread.join(max(until - time.monotonic(), 0))
    stuck = {"ending": "timed_out", "exit_code": None, "seconds": limit}
    return [
        {"name": each["name"], "argv": each["argv"], **results.get(each["name"], stuck)}
        for each in commands
    ]


def write_reply(evidence: list[dict[str, Any]], out: IO[str]) -> None:
    # On a marked line of its own, as login scripts print to the same stream.
    out.write(f"\n{REPLY_MARK}{json.dumps(evidence)}\n")
    out.flush()


def main(request: str) -> None:
    write_reply(run_all(json.loads(request)), sys.stdout)
    os._exit(0)
