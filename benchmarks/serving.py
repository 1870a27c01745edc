"""How fast does `serve` answer look-ups on 2,500 entries, and take 2,500 reports a minute?

Reports are posted on a clock, one from each host on a connection of its own, whatever the answers.
`wrk` asks by turns for a look-up and for an empty route of a second server on the same stack.

    python benchmarks/serving.py [--minutes 10] [--history HOME]

HOME is from reference_fleet.py. A copy of it is served.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from statistics import median

import harness
from harness import Row
from posted_reports import Reports

from hostbench.times import utc_now
from hostbench_fleet import ledger
from hostbench_fleet.home import Home
from hostbench_fleet.store import database
from hostbench_fleet.store.rows import Host, Quarantine

harness.use_test_support()

from support import needs, server  # noqa: E402

ENTRIES = HOSTS = 2500
LOOK_UP = "/v1/quarantine/check?id=listed-1234&id=i-0123456789abcdef0"
WRK_SECONDS, ROUNDS, BUSY_ROUNDS, SCRAPE_SECONDS = 2, 5, 7, 15
FAILURES = 5
UNTHINNED = timedelta(minutes=55)
# The reference fleet's hosts cannot be reached. With so many listed, the breaker would trip.
_CONFIG = """
[sweep]
passive = false
active = false
[quarantine]
fleet_count = 100000
pool_count = 100000
"""
_EMPTY_SERVER = """
import sys
from fastapi import FastAPI, Response
from hostbench_app.api import listening
app = FastAPI(openapi_url=None)
@app.get("/")
async def empty():
    return Response()
listening.server_of(app, None).run([listening.listen("127.0.0.1", int(sys.argv[1]))])
"""


def gpu_of(name):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, name)}"


def listed_home(folder, history):
    home, now = Home(folder / "home"), utc_now()
    if history:
        shutil.copytree(history, home.path)
    names = [f"listed-{number}" for number in range(ENTRIES)]
    why = ("gpu_memory",), "A row could not be remapped.", "critical", "hardware", "Replace it."
    when = None, now, now, now
    with ledger.changing(home, now) as db:
        db.set_meta(simulated="false")
        home.config_file.write_text(_CONFIG)
        db.insert([Host(each, each, now, instance_id=f"i-{each}") for each in names])
        db.insert([Quarantine(e, e, "host", None, None, *why, *when) for e in names])
        db.insert([Quarantine(gpu_of(e), e, "gpu", gpu_of(e), None, *why, *when) for e in names])
    return home


@contextlib.contextmanager
def empty_server():
    port = needs.free_port()
    with subprocess.Popen([sys.executable, "-c", _EMPTY_SERVER, str(port)]) as process:
        try:
            needs.wait_for(lambda: wrk(f"http://127.0.0.1:{port}/", 1, check=False))
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.terminate()


def wrk(url, seconds=WRK_SECONDS, check=True):
    command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "-H", f"Authorization: Bearer {server.READ}"]
    said = subprocess.run([*command, url], capture_output=True, text=True, check=check).stdout
    assert "Non-2xx" not in said, said
    return sum(map(float, re.findall(r"Requests/sec:\s*(\S+)", said)))


def family(pid):
    children = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(each) for file in children for each in file.read_text().split())]


def megabytes(pid):
    said = "".join(Path(f"/proc/{each}/smaps_rollup").read_text() for each in family(pid))
    return sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", said))) * 1024 / 1e6


def cpu_seconds(pid):
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2] for each in family(pid))
    return sum(int(e) for stat in stats for e in stat.split()[11:13]) / os.sysconf("SC_CLK_TCK")


class Posting(threading.Thread):
    def __init__(self, served, reports, count):
        super().__init__(daemon=True)
        self._served, self._reports, self._count = served, reports, count
        self.answers, self.memory = [], []

    def run(self):
        began = time.monotonic()
        with ThreadPoolExecutor(1000) as hosts:
            for number in range(self._count):
                time.sleep(max(0, (due := began + number * 60 / HOSTS) - time.monotonic()))
                hosts.submit(self._post, number % HOSTS, due)
                if number % (self._count // 50 + 1) == 0:
                    self.memory.append(megabytes(self._served.process.pid))

    def _post(self, host, due):
        reply = self._served.post("/v1/reports", self._reports.body(host, utc_now()), server.REPORT)
        if reply.status == 200 and reply.json["reports"][0]["status"] == "pass":
            self.answers.append((due, time.monotonic()))


def seconds_to_show(served, reports, host):
    """From posting a failure to the first look-up that finds its host."""
    text = reports.text(host, utc_now())
    failed = text.replace("<remapped_row_failure>No", "<remapped_row_failure>Yes", 1)
    assert failed != text
    with ThreadPoolExecutor(1) as thread:
        began, reply = time.monotonic(), thread.submit(served.post, "/v1/reports", failed.encode())
        while not served.get(f"/v1/quarantine/check?id=node{host}").json["quarantined"]:
            assert not reply.done() or reply.result().json["quarantined"], reply.result().body
            time.sleep(0.02)
        return time.monotonic() - began


def idle_look_ups(served):
    with empty_server() as empty:
        ours, bare = zip(
            *((wrk(served.url + LOOK_UP), wrk(empty)) for _ in range(ROUNDS)), strict=True
        )
    work, target = f"look-ups over HTTP, {ENTRIES:,} entries", harness.ratio_at_least(0.6)
    return Row(work, median(ours), "a second", target, median(bare), "an empty route")


def busy_look_ups(served, idle_rate, minutes):
    ours = []
    for _ in range(BUSY_ROUNDS):
        time.sleep(minutes * 45 / BUSY_ROUNDS)
        ours.append(wrk(served.url + LOOK_UP))
    work, target = "look-ups while reports arrive", harness.ratio_at_least(0.5)
    return Row(work, median(ours), "a second", target, idle_rate, "the empty route, idle")


def scrapes(served, posting):
    """As Prometheus asks: the time of each, and whether it had the database's figures."""
    while posting.is_alive():
        began, scraped = time.monotonic(), served.get("/metrics").body
        yield time.monotonic() - began, b"hostbench_database_readable 1" in scraped
        posting.join(SCRAPE_SECONDS)


def require_stored(home, began, answers):
    """Of a long run only the end, since retention thins what is an hour old."""
    since, first_due = utc_now() - UNTHINNED, time.monotonic() - UNTHINNED.total_seconds()
    passes = "SELECT count(*) AS n FROM reports WHERE status = 'pass' AND checked_at > ?"
    with database.reading(home) as db:
        (stored,) = db.query(passes, max(began, since))
    assert stored["n"] >= sum(due > first_due for due, _ in answers)


def intake(served, reports, idle_rate, minutes):
    for host in range(HOSTS):
        reports.prepare(host)
    posting, began = Posting(served, reports, count := round(minutes * HOSTS)), utc_now()
    posting.start()
    scraping = ThreadPoolExecutor(1).submit(list, scrapes(served, posting))
    yield busy_look_ups(served, idle_rate, minutes)
    shown = max(seconds_to_show(served, reports, 2 * HOSTS + n) for n in range(FAILURES))
    yield Row("from a failure to its entry meanwhile, the slowest", shown, "s")
    posting.join()
    seconds, are_whole = zip(*scraping.result(), strict=True)
    whole = harness.Target("every figure, each time", lambda _: all(are_whole))
    yield Row("the slowest `/metrics` meanwhile", max(seconds), "s", whole)
    require_stored(served.home, began, posting.answers)
    waits = [answered - due for due, answered in sorted(posting.answers)]
    taken, target = len(waits) / minutes, harness.at_least(HOSTS, "a minute")
    yield Row(f"reports judged and stored, for {minutes:g} min", taken, "a minute", target)
    late = median(waits[-count // 10 :])
    yield Row("wait for an answer, in the last tenth", late, "s", harness.at_most(5, "s"))
    used = sum(map(cpu_seconds, family(served.process.pid)[1:]))
    yield Row("processor time of a report, HTTP apart", used * 1000 / count, "ms")
    # In the first third it starts its children.
    third, bounded = len(posting.memory) // 3, harness.ratio_at_most(1.25)
    middle, last = max(posting.memory[third:-third]), max(posting.memory[-third:])
    yield Row("peak memory in the last third", last, "MB", bounded, middle, "the middle third")


def rows(folder):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--history", type=Path, metavar="HOME")
    given, reports = parser.parse_args(), Reports(folder)
    with server.Server(listed_home(folder, given.history)) as served:
        yield (idle := idle_look_ups(served))
        served.post("/v1/reports", reports.body(HOSTS, utc_now()))
        shown = max(seconds_to_show(served, reports, HOSTS + n) for n in range(FAILURES))
        work = f"from posting a failure to finding its entry, the slowest of {FAILURES}"
        yield Row(work, shown, "s", harness.at_most(1, "s"))
        yield from intake(served, reports, idle.baseline, given.minutes)


if __name__ == "__main__":
    harness.main(rows)
