"""The temporal engine: Temporal's dev server, `serve`, two workers, boto3 and sshd, all real.

The tests share one home and run in order, as each of these is costly to start.
"""

import os
import shlex
import signal
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from hostbench.times import utc_now
from hostbench_fleet import ledger
from hostbench_fleet.config import load_config
from hostbench_fleet.engines import sweeps, tending
from hostbench_fleet.launching import footprint, reaper
from hostbench_fleet.launching.watcher import LAUNCH_TAG, tags_of
from hostbench_fleet.store.rows import Host, HostState, Launch, StoredReport
from hostbench_fleet.sweeping import passive, sweeper
from hostbench_fleet.sweeping.records import Reservation
from support import fleet, needs
from support.cli import Cli
from support.standins import CLEAN_LOG, xid_line
from support.temporal_site import LAUNCH, LEASE, QUEUE, WORDS, beside, running

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("temporal")]


@pytest.fixture(scope="module")
def site(tmp_path_factory, cuda_library):
    with running(tmp_path_factory.mktemp("temporal"), cuda_library, workers=2) as site:
        site.pause_schedule()
        yield site


@pytest.fixture
def cli(site, capsys):
    return Cli(site.home, capsys)


@pytest.fixture
def hold_boots(site):
    with site.holding_boots() as let_go:
        yield let_go


def test_doctor_asks_each_queue_for_a_worker(cli, site):
    lines = [e for e in cli("doctor", "--json").json["checks"] if e["area"] == "temporal"]
    assert [(each["subject"], each["status"]) for each in lines] == [
        ("server", "pass"),
        ("workers", "pass"),
    ]


def test_a_worker_killed_in_mid_launch_costs_no_host_and_leaks_none(cli, site, hold_boots):
    def kill_one():
        try:
            needs.wait_for(lambda: len({each for w in site.workers for each in w.reached}) == 3)
            assert (reaped := reaper.reap(site.home)).live == 3 and not reaped.deleted
            max(site.workers, key=lambda worker: len(worker.reached)).kill()
        finally:
            hold_boots()

    ran = beside(kill_one, lambda: cli(*LAUNCH, "--count", 3))
    launches, ec2 = ran.json["launches"], site.ec2
    assert (ran.status, [each["outcome"] for each in launches]) == (0, ["ok"] * 3), ran
    assert all(each["results"] and each["usd"] > 0 for each in launches)
    needs.wait_for(lambda: not site.living[0].waiting)
    checked = {each.host_id for each in fleet.rows(site.home, StoredReport, "status = 'pass'")}
    assert checked == {each["id"] for each in launches}
    # A boot that nobody watched to its end is not timed.
    assert any(each["boot_seconds"] is None for each in launches)
    made = Counter(each.tags[LAUNCH_TAG] for each in ec2.machines.values())
    assert (made, ec2.left) == ({each["id"]: 1 for each in launches}, [])
    assert all(each.gone_at for each in fleet.rows(site.home, Host))
    assert "Reaped" not in repr(fleet.rows(site.home, Launch))
    assert not any(list(each.folder.glob("fleet.duckdb*")) for each in site.workers)
    assert not site.home.ssh_key.exists()


def test_ctrl_c_cancels_the_workflow_which_deletes(cli, site, hold_boots):
    (worker,) = site.living
    before = worker.reached

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` ignores it.

    def interrupt():
        needs.wait_for(lambda: worker.reached - before)
        os.kill(os.getpid(), signal.SIGINT)

    ran = beside(interrupt, lambda: cli(*LAUNCH))
    (launch,) = ran.json["launches"]
    assert (ran.status, launch["outcome"], site.ec2.left) == (3, "cancelled", []), ran
    assert f"{launch['instance_id']}: deleted" in worker.log


def test_a_launch_that_runs_out_of_time_is_deleted(cli, site, hold_boots):
    (launch,) = cli(*LAUNCH, "--max-minutes", 0.1).json["launches"]
    assert launch["outcome"] in ("boot_failed", "our_error") and site.ec2.left == []
    assert launch["instance_id"] and " after " in launch["detail"]


def test_reap_takes_only_the_launches_that_no_workflow_looks_after(site, monkeypatch):
    model, home_id = fleet.rows(site.home, Launch)[0], footprint.read(site.home).home_id
    now, machines = utc_now(), {}
    blank = dict.fromkeys(("instance_id", "settled_at", "billed_seconds", "detail"))
    model = replace(model, outcome="pending", expires_at=now + timedelta(hours=1), **blank)
    old = replace(model, requested_at=now - tending.SURELY_STARTED_AFTER)
    launches = [
        replace(old, id="running"),
        replace(old, id="ended"),
        replace(old, id="unknown"),
        replace(model, id="young", requested_at=now + timedelta(minutes=5)),
        replace(old, id="foreign", machine=f"{old.machine}-other"),
    ]

    async def start(client):
        for each in launches[:2]:
            handle = await client.start_workflow(
                "hostbench.launch", id=tending.workflow_id(each), task_queue="nobody"
            )
        await handle.terminate()

    def standing(**options):
        assert reaper.reap(site.home, **options).problems == []
        return {name for name, each in machines.items() if each.deleted_at is None}

    site.server.kill()  # Or it would reap them first.
    site.temporal.ask(start)
    machines = {each.id: site.ec2.add(tags_of(each, home_id)) for each in launches}
    with ledger.changing(site.home, now) as db:
        db.insert(launches)
    site.home.config_file.write_text(site.config.replace("seconds = 8", "seconds = 600"))
    assert standing() == {"running", "young", "foreign"}
    monkeypatch.setattr(
        "hostbench_fleet.engines.following.utc_now", lambda: now + timedelta(days=1)
    )
    assert standing() == {"young", "foreign"}
    assert standing(everything=True) == set()
    site.configure()


def test_results_wait_on_the_worker_while_the_server_is_down(cli, site):
    (worker,) = site.living
    site.server.kill()
    site.tools.kernel_log(xid_line(3, 79, WORDS))
    ran = cli(*LAUNCH)
    (launch,) = ran.json["launches"]
    assert (ran.status, launch["outcome"], site.ec2.left) == (1, "boot_failed", []), ran
    assert "The worker keeps them" in ran.err and worker.waiting
    assert launch["instance_id"] not in cli.quarantined_ids()

    cli("hosts", "add", "one", "--via", site.sshd.via)
    ran = cli("sweep", "--only", "active", "--exclusive", "--yes")
    assert (ran.status, site.loads) == (3, 0) and "cannot post" in ran.err

    site.server.start()
    needs.wait_for(lambda: not worker.waiting)
    assert launch["instance_id"] in cli.quarantined_ids()
    (stored,) = fleet.rows(site.home, Launch, f"id = '{launch['id']}'")
    assert WORDS in stored.detail and stored.settled_at and stored.boot_seconds


def test_a_passive_sweep_goes_in_batches_and_remembers(cli, site, monkeypatch):
    monkeypatch.setattr(sweeps, "WORKFLOW_HOSTS", 2)
    for name in ("two", "three"):
        cli("hosts", "add", name, "--via", f"exec:env NAME={name} false")
    # Only this process has passive checks on, so that the server does not race it.
    (own := site.folder / "sweeping.toml").write_text(site.config)
    monkeypatch.setattr(sweeper, "load_config", lambda home: load_config(home, own))
    monkeypatch.setattr(passive, "_EARLY", timedelta(hours=1))
    found = cli("sweep", "--only", "passive", "--json").json
    results = {each["host"]: each for each in found["results"]}
    assert (results["one"]["status"], len(results), found["problems"]) == ("fail", 3, [])
    cli("sweep", "one", "--only", "passive")
    *_, latest = fleet.rows(site.home, StoredReport, "status = 'fail' ORDER BY checked_at")
    (again,) = (f for r in latest.results for f in r.findings if f.code == "xid_79")
    assert WORDS in again.message and "earlier in this boot" in again.message
    assert WORDS in repr(fleet.rows(site.home, HostState, f"report_id = '{latest.id}'"))
    assert "one" in cli.quarantined_ids()


def test_the_schedule_tests_under_a_lease_one_host_at_a_time(cli, site):
    for name in ("two", "three"):
        assert cli("quarantine", "add", name, "--reason", "no way in").status == 0
    site.tools.kernel_log(CLEAN_LOG)
    host = shlex.join(f"{key}={value}" for key, value in site.tools.environment.items())
    for name in ("four", "five"):
        assert cli("hosts", "add", name, "--via", f"exec:env NAME={name} {host}").status == 0
    site.configure(LEASE)

    async def trigger(client):
        described = await site.schedule(client).describe()
        assert described.schedule.state.paused
        await site.schedule(client).trigger()

    (leases := site.home.path / "leases").touch()
    site.temporal.ask(trigger)
    needs.wait_for(lambda: leases.read_text().count("release") == 2)
    assert leases.read_text().split()[::2] == ["acquire", "release"] * 2 and site.loads == 2
    assert len(fleet.rows(site.home, StoredReport, "suite = 'loaded' AND status = 'pass'")) == 2


def test_a_load_whose_worker_dies_is_not_repeated_and_keeps_its_lease(cli, site):
    (worker,) = site.living
    cli("hosts", "add", "six", "--via", site.sshd.via)
    (site.tools.folder / "gpu-burn.slow").touch()
    before = site.loads

    def kill():
        needs.wait_for(lambda: site.loads > before)
        worker.kill()

    found = beside(kill, lambda: cli("sweep", "six", "--only", "active", "--yes", "--json")).json
    assert (found["reserved"], site.loads) == (["six"], before + 1)
    (held,) = fleet.rows(site.home, Reservation, "ended_at IS NULL")
    assert held.loaded_until and "six" not in cli.quarantined_ids()


def test_with_no_worker_nothing_is_stored_or_launched(cli, site):
    site.server.kill()
    cli.configure(site.config.replace("seconds = 8", "seconds = 2"))
    before = len(fleet.rows(site.home, Launch)), len(site.ec2.machines)
    ran = cli(*LAUNCH)
    assert ran.status == 3 and f"hostbench worker --queue {QUEUE}" in ran.err
    assert (len(fleet.rows(site.home, Launch)), len(site.ec2.machines)) == before


def test_no_secret_and_no_evidence_is_in_any_history(site):
    histories = site.temporal.histories()
    kinds = {name.split("-")[1] for name in histories}
    assert kinds == {"hello", "launch", "passive", "load", "weekly"}
    text = "".join(histories.values())
    assert "xid_79" in text and "in an earlier report" in text
    assert site.given_away(text) == []
