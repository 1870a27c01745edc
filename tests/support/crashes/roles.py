"""Keeps each kind of process at work, starts it again when it dies, and notes what it promised."""

import contextlib
import http.client
import itertools
import re
import signal
import threading
import time
from dataclasses import dataclass, field

from websockets.exceptions import WebSocketException

from hostbench.times import rfc3339
from hostbench_app.api.side_process import BUSY_ITEMS
from support import needs, records, smi
from support.crashes.visitor import visit
from support.server import Server, event, posted_report

SWEPT = [f"swept-{n}" for n in range(8)]
ROWS_A_FILE, EVENTS_A_POST = 200, 5


class _Busy(Exception):
    """On a crowded machine a post may wait too long for its turn, and is told to come again."""


_CUT_OFF = _Busy, OSError, http.client.HTTPException, WebSocketException


@dataclass
class Promises:
    """What a 200, or a command that ended by itself, has acknowledged."""

    reports: set = field(default_factory=set)
    launches: set = field(default_factory=set)
    quarantined: set = field(default_factory=set)


class Role(threading.Thread):
    """What was not acknowledged is sent again. What was is never, so a loss stays a loss."""

    def __init__(self, forks, home, promises):
        super().__init__(name=type(self).__name__.lower(), daemon=True)
        self.forks, self.home, self.promises = forks, home, promises
        self.process, self.error, self.finished = None, None, 0
        self.is_wanted, self.rest_seconds = True, 0.1

    def run(self):
        try:
            for number in itertools.takewhile(lambda _: self.is_wanted, itertools.count()):
                while not self.attempt(number):
                    time.sleep(0.05)
                self.finished += 1
                time.sleep(self.rest_seconds)
        except BaseException as error:
            self.error = error

    def attempt(self, number):
        """Whether that piece of work was acknowledged."""
        raise NotImplementedError

    def run_command(self, *arguments, **environment):
        """None if it was killed."""
        self.process = self.forks.start(self.home, *arguments, **environment)
        ran = self.process.wait()
        return None if ran.status == -signal.SIGKILL else ran

    def keep_running(self, *arguments):
        if not self.process or self.process.poll() is not None:
            assert not self.process or self.process.status == -signal.SIGKILL, self.process.log
            self.process = self.forks.start(self.home, *arguments)


class Sweep(Role):
    def attempt(self, number):
        broken = " ".join(SWEPT[: 1 + self.finished // 4])
        ran = self.run_command("sweep", "--only", "passive", "--json", BROKEN=broken)
        if not ran:
            return False
        assert not ran.json["problems"], ran
        results = ran.json["results"]
        self.promises.reports.update(each["report"] for each in results)
        self.promises.quarantined.update(e["host"] for e in results if e["status"] == "fail")
        return bool(results)


class Import(Role):
    def attempt(self, number):
        ids, at = [f"file-{number}-{n}" for n in range(ROWS_A_FILE)], rfc3339(records.START)
        rows = (f"{each},aws,p5.48xlarge,{at},ok" for each in ids)
        path = self.home.path.with_name("launches.csv")
        path.write_text("\n".join(["id,provider,instance_type,requested_at,outcome", *rows]))
        if ran := self.run_command("import", "launches", path, "--json"):
            assert ran.status == 0, ran
            assert ran.json["added"] in (0, ROWS_A_FILE), f"a file was half stored: {ran}"
            self.promises.launches.update(ids)
        return bool(ran)


class Serve(Role):
    """Takes in turn the report of a broken host, launch events, and that of a healthy one."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._client, self._reports = Server(self.home), {}

    def attempt(self, number):
        self.keep_running("serve", "--port", self._client.port)
        with contextlib.suppress(*_CUT_OFF):
            (self._post_events if number % 3 == 1 else self._post_report)(number)
            return True
        return False

    def _post_report(self, number):
        name, is_broken = f"posted-{number}", number % 3 == 0
        if number not in self._reports:
            # With GPUs of its own, or it would be taken for another host's hardware.
            xml = smi.report({1: smi.REMAP_FAILURE} if is_broken else {})
            self._reports = {number: posted_report(name, nvidia_smi=_own_gpus(xml, number))}
        # So many make the server store through a child, for the rest of its life.
        copies = BUSY_ITEMS if number % 6 == 5 else 1
        sent = self._reports[number]
        reply = self._post("/v1/reports", sent | {"hosts": sent["hosts"] * copies})
        assert reply.json["quarantined"] == is_broken, reply
        self.promises.reports.add(reply.json["reports"][0]["id"])
        self.promises.quarantined.update([name] * is_broken)

    def _post_events(self, number):
        ids = [f"posted-{number}-{n}" for n in range(EVENTS_A_POST)]
        kind = {"provider": "aws", "instance_type": "p5.48xlarge"}
        events = [event(each, name, **kind) for each in ids for name in ("requested", "stockout")]
        self._post("/v1/launches", {"events": events})
        self.promises.launches.update(ids)

    def _post(self, path, body):
        reply = self._client.post(path, body)
        if reply.status == 503 and re.search("was busy|child process", reply.json["detail"]):
            raise _Busy
        assert reply.status == 200, reply
        return reply


class Dashboard(Role):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._port = needs.free_port()

    def attempt(self, number):
        self.keep_running("dashboard", "--port", self._port)
        with contextlib.suppress(*_CUT_OFF):
            page = visit(self._port)
            assert "cannot be shown" not in page and "exception {" not in page, page
            time.sleep(0.4)
            return True
        return False


def _own_gpus(xml, number):
    return xml.replace("GPU-5eed", f"GPU-{number:04x}")
