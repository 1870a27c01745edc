"""SIGKILLs a sweep, the server, an import and the dashboard while they share a home."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from hostbench_fleet.exporting.views import VIEWS
from hostbench_fleet.store import database
from support import needs, records
from support.crashes import roles

_CONFIG = """
[quarantine]
pool_share = 1
fleet_share = 1
[sweep]
active = false
"""
# What a kill waits for, and the most that it lingers after that, in seconds.
_AIMS = [(None, 0.5), ("writing", 0.05), ("committed", 0.02), ("committed", 0), ("publishing", 0)]
_PATIENCE_SECONDS = {None: 0, "locked": 30, "writing": 30, "committed": 30, "publishing": 10}
_POLL_SECONDS = {"committed": 0.004, "publishing": 0.001}
_LISTED = """
    SELECT DISTINCT h.name FROM quarantines q JOIN hosts h ON h.id = q.host_id
    WHERE q.ended_at IS NULL
"""
_KEYS = {
    "checks": "evidence, check_name",
    "launches": "id",
    "quarantines": "host, kind, hardware_id",
    "measurements": "host, measured_at, check_name, metric, gpu",
    "faults": "host, started_at",
}


@dataclass
class Outcome:
    promises: roles.Promises = field(default_factory=roles.Promises)
    # By role, and by what the process was doing.
    kills: Counter = field(default_factory=Counter)
    landed: Counter = field(default_factory=Counter)
    list_reads: int = 0
    faults: dict = field(
        default_factory=lambda: {
            kind: [] for kind in ("lost", "doubled", "torn", "disagreed", "left over")
        }
    )


def storm(forks, home, kills, seed):
    """The seed sets what each kill aims at, and its delay. The machine sets the rest."""
    outcome = Outcome()
    records.store(home, hosts=[records.host(name) for name in roles.SWEPT])
    home.config_file.write_text(_CONFIG)
    kinds = roles.Sweep, roles.Serve, roles.Import, roles.Dashboard
    cast = [kind(forks, home, outcome.promises) for kind in kinds]
    killer, watcher = _Killer(home, cast, outcome), _Watcher(home, outcome)
    try:
        for each in (watcher, *cast):
            each.start()
        killer.kill_each(kills // len(cast), seed)
    finally:
        _wind_up(cast, watcher)
    _require_no_error(cast)
    assert forks.start(home, "reap").wait().status == 0
    assert killer.compare()
    _audit(home, outcome)
    return outcome


class _Killer:
    def __init__(self, home, cast, outcome):
        self._home, self._cast, self._outcome = home, cast, outcome
        # The list's stamp at each kill in a write. That list may lag, until the next write.
        self._cut_short, self._counting = set(), threading.Lock()

    def kill_each(self, times, seed):
        def pursue(role):
            rng = random.Random(f"{seed} {role.name}")
            for number in range(times):
                # Or a process that is killed again and again might never acknowledge anything.
                self._wait(lambda at_least=1 + number // 4: role.finished >= at_least)
                if "writing" in self._kill(role, *_aim(role, number, rng)):
                    self._wait(lambda: self._stamp() not in self._cut_short and self.compare())
            role.rest_seconds = 2

        with ThreadPoolExecutor(len(self._cast)) as pool:
            list(pool.map(pursue, self._cast))

    def compare(self):
        """The list with the database. False if it is too early to."""
        with database.reading(self._home) as db:
            if self._stamp() in self._cut_short:
                return False
            document = json.loads(self._home.quarantine_file.read_bytes())
            hosts = {row["name"] for row in db.query(_LISTED)}
            stored = hosts, int(db.meta("quarantine_generation"))
        if stored != (published := (_hosts_in(document), document["generation"])):
            self._outcome.faults["disagreed"].append((stored, published))
        return True

    def _kill(self, role, aim, delay):
        until = time.monotonic() + _PATIENCE_SECONDS[aim]
        while True:
            _require_no_error(self._cast)
            while time.monotonic() < until and not role.process.is_at(aim, self._home):
                time.sleep(_POLL_SECONDS.get(aim, 0.02))
            time.sleep(delay)
            doing = (process := role.process).freeze(self._home)
            # The list is written in a few milliseconds, and is mostly done before the signal lands.
            if aim == "publishing" and aim not in doing and time.monotonic() < until:
                process.thaw()
                continue
            if "writing" in doing:
                self._cut_short.add(self._stamp())
            if process.kill_and_wait():
                break
            until = time.monotonic() + _PATIENCE_SECONDS[aim]
        with self._counting:
            self._outcome.kills[role.name] += 1
            self._outcome.landed.update(doing)
        return doing

    def _wait(self, condition):
        needs.wait_for(lambda: _require_no_error(self._cast) or condition(), 180)

    def _stamp(self):
        return self._home.quarantine_file.stat().st_mtime_ns


def _aim(role, number, rng):
    """The first is always at a commit, so that a short run has some."""
    aim, longest = rng.choice(_AIMS) if number else ("committed", 0)
    if aim and isinstance(role, roles.Dashboard):
        return "locked", 0
    return aim, rng.uniform(0, longest)


def _audit(home, outcome):
    faults, promised = outcome.faults, outcome.promises
    with database.reading(home) as db:
        for view, key in _KEYS.items():
            twice = f"SELECT {key} FROM ({VIEWS[view].sql}) GROUP BY ALL HAVING count() > 1"
            faults["doubled"] += db.query(twice)
        for ids, view, key in (
            (promised.reports, "checks", "evidence"),
            # A posted one's id has a word before it.
            (promised.launches, "launches", "split_part(id, ' ', -1)"),
        ):
            stored = db.query(f"SELECT {key} AS found FROM ({VIEWS[view].sql})")
            faults["lost"] += ids - {row["found"] for row in stored}
    listed = _hosts_in(json.loads(home.quarantine_file.read_bytes()))
    faults["lost"] += promised.quarantined - listed
    unfinished = (*home.path.glob(".*"), *home.path.glob(f"{home.database.name}.*"))
    faults["left over"] += [each.name for each in (*unfinished, *home.spool.glob("*"))]


def _wind_up(cast, watcher):
    """Each role first gets its last piece of work acknowledged."""
    for role in cast:
        role.is_wanted = False
    for role in cast:
        role.join(180)
    for role in filter(lambda each: each.process, cast):
        role.process.kill()
        role.process.wait()
    watcher.is_wanted = False
    watcher.join()


def _require_no_error(cast):
    for role in cast:
        if role.error:
            raise role.error


def _hosts_in(document):
    return {each["host"] for each in document["entries"]}


class _Watcher(threading.Thread):
    """Reads the list as an autoscaler would. Nobody is released, so it may only grow."""

    def __init__(self, home, outcome):
        super().__init__(daemon=True)
        self._path, self._outcome, self.is_wanted = home.quarantine_file, outcome, True
        self._hosts, self._generation = set(), 0

    def run(self):
        while self.is_wanted:
            try:
                self._read()
            except (OSError, ValueError, KeyError, AssertionError) as error:
                self._outcome.faults["torn"].append(repr(error))
            self._outcome.list_reads += 1
            time.sleep(0.01)

    def _read(self):
        document = json.loads(self._path.read_bytes())
        hosts, generation = self._hosts, self._generation
        self._hosts, self._generation = _hosts_in(document), document["generation"]
        assert self._hosts >= hosts and self._generation >= generation, "the list went back"
