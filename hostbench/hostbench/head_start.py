"""Starts the `.pyz`'s probe before the checks are loaded, so that the tools run meanwhile.

Python compiles every module of a zip on every run, which takes longer than all the judging. So
the archive holds the probe's program for the usual suites, and this module imports little.
"""

from __future__ import annotations

import contextlib
import pkgutil
import subprocess
import sys
from collections.abc import Iterator

# Isolated, so that no file in the login folder can pose as a standard module.
PYTHON_ARGUMENTS = ("-I", "-")
SUITES = ("boot", "passive")
# With these the probe runs another program than the one that was packed, or none.
_UNUSUAL = frozenset(
    ("admit", "watch", "--exclusive", "--state", "--deadline-seconds", "-h", "--help", "--version")
)

# By program.
_started: dict[bytes, subprocess.Popen[bytes]] = {}


def file_of(suite: str) -> str:
    return f"programs/{suite}"


def start_python() -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    # The probe needs no site-packages. The scripts that it starts still have them.
    return subprocess.Popen([sys.executable, "-S", *PYTHON_ARGUMENTS], stdin=pipe, stdout=pipe)


@contextlib.contextmanager
def probing(words: list[str]) -> Iterator[None]:
    """Whatever goes wrong here is met again, and reported, when the probe starts as usual.

    `words` are the command line's, which is not yet parsed.
    """
    suite = dict(zip(words, words[1:])).get("--suite", "passive")
    with contextlib.suppress(OSError):
        if suite in SUITES and _UNUSUAL.isdisjoint(words):
            _start(pkgutil.get_data("hostbench", file_of(suite)) or b"")
    try:
        yield
    finally:
        while _started:
            _started.popitem()[1].terminate()


def take(program: bytes) -> subprocess.Popen[bytes] | None:
    """The child that is already running just this program, if any."""
    return _started.pop(program, None)


def _start(program: bytes) -> None:
    child = start_python()
    stdin, child.stdin = child.stdin, None
    assert stdin
    with stdin:
        stdin.write(program)
    _started[program] = child
