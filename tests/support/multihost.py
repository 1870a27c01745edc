"""Hosts of a test's own for tests across hosts: stand-in RDMA and MPI tools, all on loopback."""

import atexit
import contextlib
import fcntl
import itertools
import json
import socket
import sys

from hostbench_fleet.multihost.settings import Settings
from support import host_files, outputs
from support.standins import StandIns

# As perftest does, the two ends meet over TCP, and a server takes one client.
_PERFTEST = """#!{python} -IS
import os, socket, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
address = ("127.0.0.1", int(sys.argv[sys.argv.index("-p") + 1]))
if sys.argv[-1] == address[0]:
    socket.create_connection(address)
else:
    socket.create_server(address).accept()
print(open(sys.argv[0] + ".out").read())
"""
_LATENCY = "#iterations t_min[usec] t_typical[usec]\n 2 1000 1.70 {}\n" + outputs.RULE
# Starts one rank, in a session of its own as a remote one is.
_MPIRUN = """echo "$@" > "$0.calls"
while [ "$1" != timeout ]; do shift; done
setsid "$@" & wait $!"""
# Below the ports that the kernel hands out, so that no other test's client can hold one.
_BLOCKS = itertools.cycle(range(20_000, 32_000, 20))


def _is_ours(block):
    """Its last port stays bound, which keeps other processes' tests off the block.

    Nothing is dialled: a server of theirs would take that for its one client.
    """
    with contextlib.suppress(OSError), contextlib.ExitStack() as bound:
        for port in range(block, block + 20):
            bound.enter_context(last := socket.socket()).bind(("127.0.0.1", port))
        atexit.register(last.dup().close)
        return True
    return False


def settings(**more):
    port = next(filter(_is_ours, _BLOCKS))
    return Settings(**{"interface": "lo", "port": port, "seconds": 1, **more})


class Node(StandIns):
    """8 x H100, with two InfiniBand rails."""

    def __init__(self, folder, library, lid=5):
        super().__init__(folder, library)
        for index in range(2):
            self.port(f"mlx5_{index}", lid=hex(lid + index))
        self.bandwidth(390)
        self.perftest("ib_write_lat", " #bytes " + _LATENCY.format(1.9))
        self.perftest("ib_read_lat", "#, usec\n1, 171.5\n2, 1.2e+03\n3, 172\n")
        pings = "--- b (Lid 5) ibping statistics ---\n3 packets transmitted, 3 received, 0% loss"
        self.script(
            "ibping", f'echo "$@" >> "$0.calls"; [ "$5" = -S ] && exec sleep 60\necho "{pings}"'
        )
        self.script("mpirun", _MPIRUN)
        self.prints("all_reduce_perf", outputs.nccl(ranks=16, busbw=95))

    def port(self, device, **files):
        usual = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
        for name, text in {**usual, **files}.items():
            host_files.write(self.root, f"sys/class/infiniband/{device}/ports/1/{name}", text)

    def perftest(self, name, text):
        (self.folder / f"{name}.out").write_text(text)
        (self.folder / name).write_text(_PERFTEST.format(python=sys.executable))
        (self.folder / name).chmod(0o755)

    def bandwidth(self, gbit_s):
        table = outputs.perftest("BW peak[Gb/sec] BW average[Gb/sec]", f"0.00 {gbit_s}")
        for name in ("ib_write_bw", "ib_read_bw"):
            self.perftest(name, table)

    def calls(self, name):
        file = self.folder / f"{name}.calls"
        return file.read_text().splitlines() if file.exists() else []

    def hangs(self, name, first=""):
        """With a child that has left its process group. Gives a function for that one's pid."""
        file = self.folder / f"{name}.pid"
        self.script(
            name, f"{first}\nsetsid sleep 600 & echo $! > {file}.new; mv {file}.new {file}; wait"
        )
        return lambda: int(file.read_text()) if file.exists() else None

    def is_unlocked(self):
        """The load of a run that was killed holds the lock until it has ended."""
        with (self.folder / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    @property
    def via(self):
        """For tests that need no sshd."""
        variables = " ".join(json.dumps(f"{k}={v}") for k, v in self.environment.items())
        return f"exec:env {variables}"
