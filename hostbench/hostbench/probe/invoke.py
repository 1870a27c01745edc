"""One try at one command, on the host."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import sys
import time
from typing import Any

from hostbench.probe.capture import Capture
from hostbench.probe.process import Fields, execute

# What docker, apptainer and shells exit with when they could not run the program itself.
_WRAPPER_ENDINGS = {125: "not_started", 126: "not_started", 127: "missing", 255: "not_started"}


def invoke(command: Fields, argv: list[str], seed: int, **options: Any) -> Fields:
    started = time.monotonic()
    if command["files"]:
        evidence = _read_files(command["files"])
    else:
        evidence = (
            _program(command, argv, options) if argv else {"ending": "missing", "exit_code": None}
        )
        if command["script"] and evidence["ending"] == "missing":
            evidence = _script(command, seed, options)
    return {**evidence, "seconds": round(time.monotonic() - started, 3)}


def _program(command: Fields, argv: list[str], options: dict[str, Any]) -> Fields:
    prefix = command["prefix"]
    found = (shutil.which(name) for name in (argv[0], *command["other_names"]))
    path = None if prefix else next(filter(None, found), None)
    if path and command["in_own_directory"]:
        path = os.path.abspath(path)  # noqa: PTH100
        options = {**options, "directory": os.path.dirname(os.path.realpath(path))}  # noqa: PTH120
    evidence = _run(command, prefix, [path or argv[0], *argv[1:]], options)
    return {**evidence, "argv": [*prefix, *argv]}


def _script(command: Fields, seed: int, options: dict[str, Any]) -> Fields:
    python, arguments = command["script_python"], command["script_argv"]
    argv = ["-I", "-c", command["script"], str(seed), *arguments]
    evidence = _run(command, python, argv if python else [sys.executable, *argv], options)
    return {**evidence, "argv": [*python, command["name"], *arguments], "from_script": True}


def _run(command: Fields, prefix: list[str], argv: list[str], options: dict[str, Any]) -> Fields:
    stdout = Capture(command["max_bytes"], command["keep_lines"], command["fold_lines"])
    evidence = execute([*prefix, *argv], command["deadline_seconds"], stdout, **options)
    if prefix and evidence["ending"] == "missing":
        return {**evidence, "ending": "not_started"}
    if prefix and evidence["exit_code"] in _WRAPPER_ENDINGS and not evidence["stdout"]:
        return {**evidence, "ending": _WRAPPER_ENDINGS[evidence["exit_code"]]}
    return evidence


def _read_files(patterns: list[str]) -> Fields:
    lines = []
    for path in sorted(path for pattern in patterns for path in glob.glob(pattern)):  # noqa: PTH207
        with contextlib.suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            content = file.read(4096).decode("utf-8", "replace")
            lines.append(f"{path}\t{' '.join(content.split())}\n")
    return {"ending": "exited", "exit_code": 0, "stdout": "".join(lines)}
