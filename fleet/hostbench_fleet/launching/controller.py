"""Tells a launch whose process has died from one that is still being looked after."""

import contextlib
import fcntl
import socket
from collections.abc import Iterator
from pathlib import Path

from hostbench_fleet.home import Home
from hostbench_fleet.store.locks import try_flock
from hostbench_fleet.store.rows import Launch


def this_machine() -> str:
    """A lock says nothing about a process on another machine, even one that shares the home."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {Path('/etc/machine-id').read_text().strip()}"
    return socket.gethostname()


@contextlib.contextmanager
def alive(home: Home, controller: str) -> Iterator[None]:
    """The kernel frees the lock when the process ends, however it ends."""
    home.controllers.mkdir(parents=True, exist_ok=True)
    path = home.controllers / controller
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def is_dead(home: Home, launch: Launch) -> bool:
    if launch.machine != this_machine():
        return False
    try:
        with (home.controllers / launch.controller).open() as file:
            return try_flock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return True
