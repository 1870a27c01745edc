"""Takes heavy work out of the server's process, where it would keep the GIL from look-ups.

A quiet server never starts one. It ends when its pipe closes, so it never outlives the server.
"""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, cast

from hostbench.errors import CouldNotTell
from hostbench_app import without_pandas

# The process starts once so many items come within so many seconds.
BUSY_ITEMS, BUSY_SECONDS = 40, 10
_NICENESS = 5

T = TypeVar("T")


class Sealed(Generic[T]):
    """A value on its way from one such process to another, which the server need not unpack."""

    def __init__(self, value: T) -> None:
        self._pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def opened(self) -> T:
        return cast(T, pickle.loads(self._pickled))


class SideProcess:
    """For use by one thread."""

    def __init__(self) -> None:
        self._recent = deque[float](maxlen=BUSY_ITEMS)
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, work: Callable[[], T], items: int = 1) -> T:
        """`work`, and what it returns or raises, must pickle."""
        self._recent.extend([now := time.monotonic()] * items)
        is_busy = len(self._recent) == BUSY_ITEMS and now - self._recent[0] < BUSY_SECONDS
        if self._process is None and is_busy:
            self._process = _start()
        return cast(T, self._ask(self._process, work)) if self._process else work()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _ask(self, process: subprocess.Popen[bytes], work: Callable[[], object]) -> Any:
        try:
            _send(work, cast(IO[bytes], process.stdin))
            result, error = pickle.load(cast(IO[bytes], process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError) as lost:
            self.close()
            raise CouldNotTell("A child process of the server ended. Try again.") from lost
        if error:
            raise error
        return result


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _outcome(work: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error


def _lower_priority() -> None:
    """On Linux each thread has its own, and DuckDB's have started by now."""
    wanted = os.nice(_NICENESS)
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), wanted)


def serve() -> None:
    without_pandas.unless_needed(())
    # Parsing makes many objects and no cycles, and the default would look for some all the time.
    gc.set_threshold(50_000)
    # These reach the whole process group, and the server still has requests to finish.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        _send(_outcome(pickle.load(sys.stdin.buffer)), answers)
        # Where processors are short, look-ups come first. But posts wait for the first answer,
        # which has seconds of importing to do.
        _lower_priority()
        while True:
            _send(_outcome(pickle.load(sys.stdin.buffer)), answers)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)
