"""The temporal engine, when a submitter, a worker or Temporal itself ends at the worst moment."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest
from temporalio.client import Client

from hostbench.policy import Policy
from hostbench.times import rfc3339, utc_now
from hostbench_fleet import ledger
from hostbench_fleet.config import SshConfig
from hostbench_fleet.engines import steps, tending
from hostbench_fleet.engines.connection import Temporal
from hostbench_fleet.engines.jobs import Checked, LoadJob, SweepJob
from hostbench_fleet.engines.workflows import LoadWorkflow
from hostbench_fleet.launching import reaper
from hostbench_fleet.launching.watcher import LAUNCH_TAG
from hostbench_fleet.store.rows import Alert, Event, Fault, Launch, StoredReport
from hostbench_fleet.sweeping.records import Reservation
from hostbench_providers.clouds import ADAPTERS
from support import fleet, needs
from support.cli import Cli, finish
from support.standins import CLEAN_LOG, xid_line
from support.temporal_site import LAUNCH, LEASE, WORDS, beside, running

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("temporal_trouble")]

TIMEOUT = 6


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, cuda_library):
    folder = tmp_path_factory.mktemp("trouble")
    with running(folder, cuda_library, providers=ADAPTERS, timeout=TIMEOUT) as site:
        site.pause_schedule()
        yield site


@pytest.fixture
def site(shared_site):
    """With one worker, and all else as it was."""
    site = shared_site
    for each in (site.temporal, site.server):
        if each.process.poll() is not None:
            each.start()
    needs.wait_for((site.living[0] if site.living else site.add_worker()).is_ready)
    site.configure()
    site.tools.kernel_log(CLEAN_LOG)
    for fake in site.clouds.values():
        fake.calls.clear()
        fake.after = lambda _: None
    return site


@pytest.fixture
def cli(site, capsys):
    return Cli(site.home, capsys)


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def stored(site, launch_id):
    return fleet.rows(site.home, Launch, f"id = '{launch_id}'")[0]


def instances_of(fake, launch_ids):
    made = Counter(each.tags[LAUNCH_TAG] for each in fake.machines.values())
    return [made[each] for each in launch_ids]


def in_place_of_starts(monkeypatch, kind, start):
    """`start` gets a function that sends the request, with a client of its choice."""
    real = Client.start_workflow

    async def replaced(client, *given, **named):
        if not named["id"].startswith(f"hostbench-{kind}-"):
            return await real(client, *given, **named)
        return await start(lambda through=client: real(through, *given, **named))

    monkeypatch.setattr(Client, "start_workflow", replaced)


def lose_temporal_once_started(site, monkeypatch, then):
    """The worker is suspended meanwhile, so that it has not begun the launch."""
    (worker,) = site.living

    async def start(send):
        worker.process.send_signal(signal.SIGSTOP)
        handle = await send()
        site.temporal.stop()
        worker.process.send_signal(signal.SIGCONT)
        then()
        return handle

    in_place_of_starts(monkeypatch, "launch", start)


@pytest.mark.parametrize("serves", [True, False])
def test_a_ctrl_c_that_temporal_missed_launches_nothing_later(cli, site, monkeypatch, serves):
    site.server.kill()
    if serves:
        site.server.start()  # Its reaper, which would pass the cancel on, now rests for a minute.
    lose_temporal_once_started(site, monkeypatch, interrupt)
    ran = cli(*LAUNCH)
    launch = stored(site, ran.json["launches"][0]["id"])
    until = launch.requested_at + timedelta(seconds=4 * TIMEOUT)
    assert (ran.status, launch.outcome) == (3, "cancelled"), ran
    assert f"while it can reach `serve`, nor after {rfc3339(until)}" in " ".join(ran.err.split())
    assert (reaped := reaper.reap(site.home)).unconfirmed == 1 and not reaped.live
    needs.wait_for(lambda: serves or utc_now() > until)
    site.temporal.start()
    site.temporal.wait_until_closed(tending.workflow_id(launch))
    assert "launch" not in site.ec2.calls
    assert f"{launch.id} is not requested" in site.living[0].log
    if not serves:
        site.server.start()
    needs.wait_for(lambda: not site.living[0].waiting)
    launch = stored(site, launch.id)
    assert (launch.outcome, launch.usd) == ("cancelled", 0) and launch.settled_at


def test_a_ctrl_c_that_temporal_missed_deletes_what_exists(cli, site):
    (worker,), gcp = site.living, site.clouds["gcp"]
    before = worker.reached

    def interrupt_unheard():
        needs.wait_for(lambda: worker.reached - before)
        site.temporal.stop()
        interrupt()

    with site.holding_boots():
        ran = beside(interrupt_unheard, lambda: cli("launch", type_on(gcp), *LAUNCH[2:]))
    launch = stored(site, ran.json["launches"][0]["id"])
    assert (ran.status, launch.outcome, gcp.left) == (3, "cancelled", []), ran
    assert launch.settled_at and "MAY STILL" not in ran.err and "stopped answering" in ran.err
    site.temporal.start()
    site.temporal.wait_until_closed(tending.workflow_id(launch))
    assert gcp.calls.count("launch") == 1


def test_a_killed_submitters_launch_is_finished_stored_and_left_alone_by_reap(cli, site):
    (worker,) = site.living
    before = worker.reached
    with site.holding_boots() as let_go:
        submitter = cli.start(*LAUNCH, "--count", 2)
        needs.wait_for(lambda: len(worker.reached - before) == 2)
        submitter.kill()
        finish(submitter)
        reaped = cli("reap", "--json").json
        assert (reaped["live"], reaped["deleted"], len(site.ec2.left)) == (2, [], 2)
        let_go()
        ids = worker.reached - before
        while not all(stored(site, each).settled_at for each in ids):
            assert (reaped := reaper.reap(site.home)).deleted == reaped.problems == []
            time.sleep(0.5)
    launches = [stored(site, each) for each in ids]
    assert all(each.outcome == "ok" and each.boot_seconds and each.usd for each in launches)
    assert ids <= {each.host_id for each in fleet.rows(site.home, StoredReport, "status = 'pass'")}
    assert (instances_of(site.ec2, ids), site.ec2.left) == ([1, 1], [])


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_launches_outlast_an_outage_of_temporal(cli, site, ends_meanwhile):
    (worker,) = site.living
    before = worker.reached

    def outage():
        needs.wait_for(lambda: len(worker.reached - before) == 2)
        site.temporal.stop()
        if ends_meanwhile:
            let_go()
        reaped = reaper.reap(site.home)
        time.sleep(5 * TIMEOUT)  # Longer than a step may wait for a worker.
        site.temporal.start()
        if not ends_meanwhile:
            let_go()
        assert (reaped.live, reaped.deleted) == (2, [])

    with site.holding_boots() as let_go:
        ran = beside(outage, lambda: cli(*LAUNCH, "--count", 2))
    launches = ran.json["launches"]
    assert (ran.status, [each["outcome"] for each in launches]) == (0, ["ok"] * 2), ran
    assert (site.ec2.calls.count("launch"), site.ec2.left) == (2, [])


def test_a_launch_that_an_outage_kept_from_starting_starts_after_it(cli, site, monkeypatch):
    is_down = threading.Event()
    lose_temporal_once_started(site, monkeypatch, is_down.set)

    def outage():
        assert is_down.wait(60)
        time.sleep(5 * TIMEOUT)
        site.temporal.start()

    ran = beside(outage, lambda: cli(*LAUNCH))
    assert (ran.status, site.ec2.calls.count("launch"), site.ec2.left) == (0, 1, []), ran


def test_a_step_that_has_lost_temporal_requests_nothing_until_it_is_back(cli, site, monkeypatch):
    is_down = threading.Event()

    def lose_temporal(_):
        if not is_down.is_set():
            site.temporal.stop()
            is_down.set()

    async def start(send):
        site.ec2.after = lose_temporal  # At the worker's first look-up.
        return await send()

    def outage():
        assert is_down.wait(60)
        time.sleep(2 * TIMEOUT)
        meanwhile = list(site.ec2.calls)
        site.temporal.start()
        assert "launch" not in meanwhile

    in_place_of_starts(monkeypatch, "launch", start)
    ran = beside(outage, lambda: cli(*LAUNCH))
    assert (ran.status, site.ec2.calls.count("launch"), site.ec2.left) == (0, 1, []), ran


def type_on(fake):
    return f"{fake.provider}/{fake.instance_type}"


@pytest.mark.parametrize("provider", ADAPTERS)
def test_a_worker_killed_before_the_clouds_reply_launches_nothing_twice(cli, site, provider):
    """The next one finds one instance in the list, and has to repeat the other's request."""
    (worker,), fake = site.living, site.clouds[provider]

    def withhold_replies(operation):
        if operation == "launch" and worker.process.poll() is None:
            if fake.calls.count("launch") == 2:
                worker.kill()
                [*fake.machines.values()][-1].skips = 10**6
                site.add_worker()
            worker.process.wait(60)
        elif operation == "launch":
            [*fake.machines.values()][-1].skips = 0

    fake.after = withhold_replies
    ran = cli("launch", type_on(fake), "--count", 2, *LAUNCH[2:])
    launches = ran.json["launches"]
    assert (ran.status, [each["outcome"] for each in launches]) == (0, ["ok"] * 2), ran
    assert instances_of(fake, [each["id"] for each in launches]) == [1, 1]
    assert (fake.calls.count("launch"), fake.left) == (3, [])


def test_a_fault_that_two_workers_find_is_reported_and_counted_once(cli, site):
    (worker,) = site.living
    config = site.home.config_file.read_text()
    cli.configure(config.replace("[clouds.aws]\n", "[clouds.aws]\nreport_faults = true\n"))
    site.tools.kernel_log(xid_line(3, 79, WORDS))

    def kill_once_posted(operation):
        if operation == "report" and worker.process.poll() is None:
            needs.wait_for(lambda: fleet.rows(site.home, Fault))
            worker.kill()
            site.add_worker()

    site.ec2.after = kill_once_posted
    (launch,) = cli(*LAUNCH).json["launches"]
    assert (launch["outcome"], site.ec2.left) == ("boot_failed", [])
    assert site.ec2.calls.count("report") == 1 and "not repeated" in launch["reported"]
    own = f"host_id = '{launch['id']}'"
    counts = [len(fleet.rows(site.home, each, own)) for each in (StoredReport, Fault, Alert)]
    assert counts == [2, 1, 1]
    assert sorted(e.kind for e in fleet.rows(site.home, Event, own)) == ["quarantined", "reported"]
    assert (
        cli("quarantine", "release", launch["instance_id"], "--force", "--reason", "x").status == 0
    )


class Leased:
    """A host of its own, which has been tested before, so that its workflow's id is in use."""

    def __init__(self, cli, site, name):
        self._site, self._name = site, name
        self.sweep = ("sweep", name, "--only", "active", "--yes", "--json")
        site.configure(LEASE)
        (site.tools.folder / "gpu-burn.slow").unlink(missing_ok=True)
        assert cli("hosts", "add", name, "--via", site.sshd.via).status == 0
        assert cli(*self.sweep).status == 0 and self.releases == 1
        assert cli("quarantine", "add", name, "--reason", "To be tested again.").status == 0
        self._before = site.loads

    @property
    def releases(self):
        return (self._site.home.path / "leases").read_text().count(f"release {self._name}\n")

    @property
    def loads(self):
        return self._site.loads - self._before


@pytest.fixture
def leased(cli, site):
    yield Leased(cli, site, f"h{len(fleet.rows(site.home, Reservation))}")
    with ledger.changing(site.home, utc_now()) as db:
        db.execute("UPDATE reservations SET ended_at = since, ending = 'done'")
        db.execute("UPDATE hosts SET gone_at = added_at WHERE via IS NOT NULL")


def test_a_sweep_stopped_as_a_load_starts_ends_it_before_the_lease(cli, site, leased, monkeypatch):
    handles = []

    async def start(send):
        interrupt()
        await asyncio.sleep(1)
        handles.append(await send())
        return handles[0]

    (site.tools.folder / "gpu-burn.slow").touch()
    in_place_of_starts(monkeypatch, "load", start)
    found = cli(*leased.sweep).json
    described = site.temporal.ask(lambda c: c.get_workflow_handle(handles[0].id).describe())
    assert described.run_id == handles[0].result_run_id and described.close_time
    assert (found["reserved"], leased.releases) == ([], 2)


@pytest.mark.parametrize("in_time", [True, False])
def test_a_start_that_lands_after_the_stop_meets_the_lease(cli, site, leased, monkeypatch, in_time):
    on_its_way = []

    async def start(send):
        on_its_way.append((send, time.monotonic()))
        interrupt()
        await asyncio.Event().wait()

    async def land(client):
        await (await send(client)).result()

    in_place_of_starts(monkeypatch, "load", start)
    found = cli(*leased.sweep).json
    ((send, sent_at),) = on_its_way
    assert len(found["reserved"]) == leased.releases == 1
    needs.wait_for(lambda: in_time or time.monotonic() > sent_at + 2 * TIMEOUT)
    site.temporal.ask(land)
    assert (leased.loads, leased.releases) == (in_time, 1)


def test_the_lease_of_a_killed_sweeps_load_is_kept(cli, site, leased):
    (site.tools.folder / "gpu-burn.slow").touch()
    sweep = cli.start(*leased.sweep)
    needs.wait_for(lambda: leased.loads)
    sweep.kill()
    finish(sweep)
    for command in (leased.sweep, ("sweep", "--lift", "--yes", "--json")):
        assert len(cli(*command).json["reserved"]) == leased.releases == leased.loads == 1


def test_a_load_that_no_worker_was_given_is_known_not_to_run(site):
    """So its host goes back at once. This queue's worker runs the workflow, but takes no step."""
    sweep = SweepJob(None, "loaded", [], Policy(), frozenset(), SshConfig(), TIMEOUT, 600)

    async def ask(client):
        async def start(name, seconds):
            job = LoadJob(sweep, start_by=utc_now() + timedelta(seconds=seconds))
            return await client.start_workflow(LoadWorkflow.run, job, id=name, task_queue="idle")

        await (unseen := await start("unseen", 600)).cancel()
        async with steps.worker_of(Temporal(client, None), "idle", [LoadWorkflow], []):
            waiting, late = await start("waiting", 600), await start("late", 3)
            await late.result()
            assert (await waiting.describe()).raw_description.pending_activities
            await waiting.cancel()
            return [await each.result() for each in (unseen, waiting, late)]

    assert site.temporal.ask(ask) == [Checked()] * 3


def test_no_secret_and_no_evidence_is_in_any_history(site):
    assert site.given_away("".join(site.temporal.histories().values())) == []
