"""CLI processes that start at once, and what they are doing to a home."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from support import needs
from support.cli import Ran
from support.server import TOKENS, Server

# In a write, `committed` has a log on disk that is not yet checkpointed. With `child`, the
# writer is the process that a busy server stores through.
STAGES = "locked", "writing", "committed", "publishing", "child"
_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
_MOUNT = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"'


class Forks:
    """With `small_disk`, its processes have a tmpfs at `disk`, if this machine allows one."""

    def __init__(self, folder, *, small_disk=False):
        self._folder, self._numbers, self._turn = folder, itertools.count(), threading.Lock()
        command, self.disk = [sys.executable, "-m", "support.crashes.fork_server"], None
        if small_disk and _can_mount(folder):
            (disk := folder / "disk").mkdir()
            command, self.disk = [*_OWN_MOUNTS, _MOUNT, disk, *command], disk
        paths = str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]
        self._server = subprocess.Popen(
            command,
            env={**os.environ, **TOKENS, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.communicate()

    def start(self, home, *arguments, file_limit=None, **environment):
        output = self._folder / f"process-{next(self._numbers)}"
        for suffix in (".out", ".err"):
            output.with_suffix(suffix).touch()
        pid = self.ask(
            arguments=["--home", str(home.path), *map(str, arguments)],
            output=str(output),
            environment=environment,
            file_limit=file_limit,
        )
        return Forked(self, pid, output)

    def seen_from_here(self, path):
        """A path on its small disk."""
        return Path(f"/proc/{self._server.pid}/root{path}")

    def ask(self, **request):
        with self._turn:
            print(json.dumps(request), file=self._server.stdin, flush=True)
            return int(self._server.stdout.readline())


class Forked:
    def __init__(self, forks, pid, output):
        self.pid, self.status = pid, None
        self._forks, self._output, self._turn = forks, output, threading.Lock()

    @property
    def log(self):
        return self._output.with_suffix(".err").read_text()

    def poll(self):
        with self._turn:
            if self.status is None and not needs.is_running(self.pid):
                self.status = self._forks.ask(reap=self.pid)
        return self.status

    def wait(self):
        needs.wait_for(lambda: self.poll() is not None, 180)
        return Ran(self.status, self._output.with_suffix(".out").read_text(), self.log)

    def kill(self):
        self._send(signal.SIGKILL)

    def kill_and_wait(self):
        """False if it had ended by itself."""
        self.kill()
        return self.wait().status == -signal.SIGKILL

    def freeze(self, home):
        """Stops it, and gives the stages that it is at."""
        self._send(signal.SIGSTOP)
        while self.poll() is None and not all(map(_is_stopped, [self.pid, *self._children()])):
            # Again, for a child that was only just starting.
            self._send(signal.SIGSTOP)
            time.sleep(0.001)
        return {stage for stage in STAGES if self.is_at(stage, home)}

    def thaw(self):
        self._send(signal.SIGCONT)

    def is_at(self, stage, home):
        if stage == "committed" and not Path(f"{home.database}.wal").exists():
            return False
        if stage == "publishing" and not any(home.path.glob(f".{home.quarantine_file.name}.*")):
            return False
        holders = self._children() + ([] if stage == "child" else [self.pid])
        mode = _lock_on(home.path / "lock", holders)
        return bool(mode) if stage == "locked" else mode == "WRITE"

    def _children(self):
        found = []
        with contextlib.suppress(OSError):
            for file in Path(f"/proc/{self.pid}/task").glob("*/children"):
                found += map(int, file.read_text().split())
        return found

    def _send(self, number):
        with self._turn:
            if self.status is None:
                for pid in (self.pid, *self._children()):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)


class ForkedServer(Server):
    def __init__(self, forks, home, **options):
        super().__init__(home)
        self._forks, self._options = forks, options

    def start(self):
        self.process = self._forks.start(self.home, "serve", "--port", self.port, **self._options)
        needs.wait_for(self._answers)
        return self

    @property
    def log(self):
        return self.process.log


def _lock_on(path, holders):
    inode = path.stat().st_ino if path.exists() else None
    for line in Path("/proc/locks").read_text().splitlines():
        mode, pid, file, *_ = line.split()[-5:]
        if int(pid) in holders and file.endswith(f":{inode}"):
            return mode
    return None


def _is_stopped(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "TZ"
    return True


def _can_mount(folder):
    with contextlib.suppress(OSError):
        tried = subprocess.run([*_OWN_MOUNTS, _MOUNT, folder, "true"], capture_output=True)
        return tried.returncode == 0
    return False
