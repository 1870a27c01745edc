"""The temporal engine's parts that need no Temporal: settings, takeovers and posted results."""

import asyncio
import gzip
import itertools
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import grpc
import pytest
from pydantic import TypeAdapter
from temporalio.api.failure.v1 import Failure
from temporalio.converter import PayloadConverter
from temporalio.testing import ActivityEnvironment

from hostbench.catalogue import find_type
from hostbench.checks.base import finding
from hostbench.connection import WRITE_TOKEN, ServerTrouble
from hostbench.errors import BadInput
from hostbench.observation import Expected
from hostbench.policy import Policy
from hostbench.records import CheckResult
from hostbench.times import utc_now
from hostbench_fleet import intake, ledger
from hostbench_fleet.config import Config, SshConfig, load_config
from hostbench_fleet.engines import connection, jobs, outlines, results
from hostbench_fleet.engines.outbox import Outbox
from hostbench_fleet.engines.queues import queue_of
from hostbench_fleet.engines.settings import API_KEY
from hostbench_fleet.engines.site import SSH_KEY, Site
from hostbench_fleet.engines.sweep_steps import SweepSteps
from hostbench_fleet.store.batch import Batch, Reaping, Report
from hostbench_fleet.store.rows import (
    Alert,
    Event,
    Fault,
    Host,
    HostState,
    Launch,
    Phase,
    Quarantine,
)
from hostbench_providers.clouds.base import CloudSettings
from hostbench_providers.schedulers.base import Node, SchedulerSettings
from support import fleet, records, temporal
from support.certificates import certificate
from support.clouds.bench import Bench
from support.sweeps import TYPE, FolderScheduler

NOW = utc_now()
INTENT = Launch(
    *("a1", "run", "temporal://t:1/default", CloudSettings("aws", "us-east-1"), "settings"),
    *("aws", "p5.48xlarge", "us-east-1", None, None, "on-demand", 50.0),
    *(NOW, NOW + timedelta(minutes=20)),
)


@pytest.fixture
def down():
    """An address of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('engine = "temporal"', "needs address"),
        ('[ssh]\nengine = "temporal"', "top of the file"),
        ('[temporal]\naddress = "grpc://me:hunter2@t:1"', "HOST:PORT"),
        ('[temporal]\naddress = "t:1"\napi_key = "hunter2"', "unknown key temporal.api_key"),
        ('[temporal]\naddress = "t:1"\ncert_file = "a"', "both cert_file and key_file"),
        ('[clouds.aws]\nqueue = "a b"', "clouds.aws.queue"),
    ],
)
def test_bad_settings_are_named_and_not_quoted(cli, text, words):
    cli.configure(text)
    with pytest.raises(BadInput, match=words) as refusal:
        load_config(cli.home)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_server_token_key_or_extra_is_named(cli, down, monkeypatch):
    cli.configure(temporal.toml(down))
    worker = ("worker", "--queue", "q", "--server", f"http://{down}")
    monkeypatch.setattr("hostbench_app.cli.worker.log_to_stderr", lambda: None)
    assert cli(*worker).is_refusal(2, WRITE_TOKEN)
    monkeypatch.setenv(WRITE_TOKEN, "token")
    monkeypatch.setenv(SSH_KEY, "-----BEGIN hunter2")
    assert (ran := cli(*worker)).is_refusal(2, SSH_KEY) and "hunter2" not in ran.err
    monkeypatch.delenv(SSH_KEY)
    assert cli(*worker).is_refusal(3, f"Temporal at {down}", "refused")
    assert not cli.home.database.exists()
    assert f"Temporal at {down}" in str(cli("doctor", "--json").json)
    monkeypatch.setitem(sys.modules, "temporalio.client", None)
    for command in (worker, ["sweep"]):
        assert cli(*command).is_refusal(2, "pip install '.[temporal]'")


def test_the_api_key_and_certificate_go_over_tls(cli, tmp_path, monkeypatch):
    ours, theirs = certificate(tmp_path, "client"), certificate(tmp_path, "server")
    heard = []

    class Refusing(grpc.GenericRpcHandler):
        def service(self, call):
            return grpc.unary_unary_rpc_method_handler(self.refuse)

        def refuse(self, request, context):
            heard.append((dict(context.invocation_metadata()), context.auth_context()))
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "hunter2 has expired")

    pair = [(theirs[1].read_bytes(), theirs[0].read_bytes())]
    server = grpc.server(ThreadPoolExecutor(1), [Refusing()])
    tls = grpc.ssl_server_credentials(pair, ours[0].read_bytes(), require_client_auth=True)
    port = server.add_secure_port("127.0.0.1:0", tls)
    server.start()
    files = f'ca_file = "{theirs[0]}"\ncert_file = "{ours[0]}"\nkey_file = "{ours[1]}"\n'
    cli.configure(temporal.toml(f"127.0.0.1:{port}", files))
    monkeypatch.setenv(API_KEY, "hunter2")
    try:
        (line,) = (e for e in cli("doctor", "--json").json["checks"] if e["area"] == "temporal")
    finally:
        server.stop(0)
    assert API_KEY in line["message"] and "hunter2" not in line["message"]
    headers, peer = heard[-1]
    assert (headers["authorization"], peer["x509_common_name"]) == ("Bearer hunter2", [b"client"])


def test_a_failure_tells_temporal_only_its_kind():
    error, failure = OSError("hunter2"), Failure()
    error.__cause__ = KeyError("hunter2")
    connection._Wordless().to_failure(error, PayloadConverter.default, failure)
    assert "KeyError" in str(failure) and "hunter2" not in str(failure)


def test_a_host_goes_to_its_schedulers_queue_or_its_clouds():
    east, west = ({"provider": "aws", "region": each, "queue": each} for each in ("east", "west"))
    tables = {"clouds": {"a": east, "b": west}, "schedulers": {"slurm": {"queue": "login"}}}
    config, host = Config.model_validate(tables), Host("h", "h", NOW, provider="aws", region="west")
    hosts = (host, replace(host, scheduler="slurm"), replace(host, provider="gcp"))
    assert [queue_of(each, config) for each in hosts] == ["west", "login", None]


def test_a_worker_can_prepare_what_its_submitter_has_prepared(fake):
    bench = Bench(fake)
    prepared = bench.prepare(fake.request(image=None, reservation=fake.reservation))
    bench.reconnect()
    assert bench.prepare(prepared) == prepared


def test_a_worker_loads_a_schedulers_node_only_in_a_job_and_in_time(home, tmp_path, monkeypatch):
    cluster = FolderScheduler(tmp_path / "cluster").install(monkeypatch.setattr)
    cluster.set("waits", pending=True)
    posted = []
    server = SimpleNamespace(post=lambda path, body, *_, **__: posted.append(gzip.decompress(body)))
    steps = SweepSteps(Site(home, Config(), Outbox(home, server), None, home.ssh_key, ""))
    wire = TypeAdapter(jobs.LoadJob)

    def statuses_of(name, start_by=None):
        host = Host(name, name, NOW, via="exec:false", scheduler="slurm", node=name)
        subjects = [jobs.Subject(host, Expected(find_type(TYPE)))]
        sweep = jobs.SweepJob(None, "bench", subjects, Policy(), frozenset(), SshConfig(), 30, 600)
        job = jobs.LoadJob(
            sweep, jobs.Allocation(SchedulerSettings("slurm"), Node(name), 60), start_by
        )
        sent = wire.validate_json(wire.dump_json(job))
        return [e.status for e in asyncio.run(ActivityEnvironment().run(steps.load, sent)).reports]

    assert [*statuses_of("idle"), *statuses_of("waits")] == ["pass", "deferred"]
    assert statuses_of("late", start_by=NOW) == []
    assert (
        cluster.logged("test") == ["idle"]
        and results.read(posted[0], utc_now())[0].reports[0].evidence
    )


@pytest.mark.slow
def test_a_launchs_results_give_one_record_in_any_order(home):
    host = Host("", "i-1", NOW, instance_id="i-1")
    accepted = replace(INTENT, instance_id="i-1")
    failed = replace(accepted, outcome="boot_failed", detail="GPU 3 fell off.", boot_seconds=60.0)
    deleted = replace(outlines.of_launch(failed), settled_at=NOW, billed_seconds=90.0)
    orders = list(itertools.permutations([accepted, failed, deleted]))
    with ledger.changing(home, NOW) as db:
        db.insert([replace(INTENT, id=str(number)) for number in range(len(orders))])
    # The reaper may have closed one before any of them came.
    ledger.save(home, Batch("reaped", reapings=[Reaping("0", NOW, was_running=False)]), NOW)
    batches = [
        Batch(
            f"{key}-{turn}",
            launches=[replace(told, id=key)],
            hosts=[] if told is deleted else [replace(host, id=key)],
            phases=[Phase(key, "accepted", 0, 1)],
        )
        for key, order in zip("012345", orders, strict=True)
        for turn, told in enumerate(order)
    ]
    results.take_in(home, [*batches, batches[0]], NOW)
    whole = replace(deleted, detail=failed.detail)
    assert {replace(each, id=INTENT.id) for each in fleet.rows(home, Launch)} == {whole}
    assert [each.gone_at for each in fleet.rows(home, Host)] == [NOW] * 6
    assert len(fleet.rows(home, Phase)) == 6


def test_an_overtaken_failure_quarantines_unless_its_check_has_run_since(home):
    since = {"a": ("xid", "pass"), "b": ("burn", "deferred"), "c": ("burn_deep", "pass")}
    with ledger.changing(home, NOW) as db:
        db.insert([Host(name, name, NOW) for name in since])
    wrong = CheckResult("burn", "fail", (finding("wrong", "fail", "hardware", "Bad.", "retry"),))
    newer = [Report(f"{h}2", h, "any", NOW, (CheckResult(*said),)) for h, said in since.items()]
    older = [Report(f"{h}1", h, "burn", NOW - timedelta(minutes=5), (wrong,)) for h in since]
    results.take_in(home, [Batch("2", reports=newer), Batch("1", reports=older)], NOW)
    assert {each.host_id for each in fleet.rows(home, Quarantine)} == {"a", "b"}
    assert {each.report_id for each in fleet.rows(home, HostState)} == {"a2", "b2", "c2"}


@pytest.mark.parametrize("also", [(), ("slow",)], ids=["the same", "one more"])
def test_failures_that_two_workers_post_around_the_deletion_are_one_outage(home, also):
    def batch(key, minutes, *codes):
        found = tuple(finding(each, "fail", "hardware", "Bad.", "retry") for each in codes)
        at, checks = NOW + timedelta(minutes=minutes), (CheckResult("burn", "fail", found),)
        return Batch(
            key,
            hosts=[Host(INTENT.id, "i-1", NOW, instance_id="i-1")],
            reports=[Report(key, INTENT.id, "boot", at, checks)],
            events=[Event(key, at, "reported", "launch", "Reported.", INTENT.id)],
        )

    with ledger.changing(home, NOW) as db:
        db.insert([INTENT])
    end = NOW + timedelta(minutes=3)
    deleted = Batch("deleted", launches=[replace(INTENT, outcome="boot_failed", settled_at=end)])
    for each in (batch("first", 1, "wrong"), deleted, batch("second", 2, "wrong", *also)):
        results.take_in(home, [each], end)
    assert [(each.id, each.ended_at) for each in fleet.rows(home, Fault)] == [("first", end)]
    assert sorted(each.kind for each in fleet.rows(home, Event)) == ["quarantined", "reported"]
    assert len(fleet.rows(home, Alert)) == 1
    assert [each.report_id for each in fleet.rows(home, HostState)] == [
        "second" if also else "first"
    ]


def test_reap_all_calls_a_launch_off_while_temporal_is_down(cli, down):
    cli.configure(temporal.toml(down))
    with ledger.changing(cli.home, NOW) as db:
        db.insert([replace(INTENT, machine=load_config(cli.home).temporal.url)])
    question = results.read(results.POST.dump_json(results.Post("q", to_launch=INTENT.id)), NOW)
    results.take_in(cli.home, question, NOW)
    assert cli("reap", "--all").status == 0
    with pytest.raises(BadInput, match="cancelled"):
        results.take_in(cli.home, question, NOW)


def test_a_good_boot_whose_later_suites_were_lost_is_no_pass():
    lost = replace(INTENT, outcome="our_error", detail="Its workers were lost.")
    merged = results.merged(replace(INTENT, outcome="ok"), lost)
    assert (merged.outcome, merged.detail) == ("ok", "After the boot: Its workers were lost.")


def test_a_worker_can_add_only_to_a_launch_that_was_given_to_workers(home):
    with ledger.changing(home, NOW) as db:
        db.insert([replace(INTENT, machine="this one")])
    for told in (INTENT, replace(INTENT, id="unknown")):
        with pytest.raises(BadInput, match="another home"):
            results.take_in(home, [Batch("b", launches=[replace(told, settled_at=NOW)])], NOW)
    with pytest.raises(BadInput, match="not a worker's results"):
        results.read(b'{"id": "b", "launches": [1]}', NOW)


def test_the_outbox_outlives_its_worker_and_no_bad_result_blocks_it(home):
    class Answers:
        url, statuses = "the server", iter([None, None, 422, 422, 500, 200])

        def post(self, *request, gzipped):
            if (status := next(self.statuses)) != 200:
                raise ServerTrouble("No.", status)

    first = Outbox(home, Answers())
    for name in "abc":
        first.put(Batch(name))
    asyncio.run(first.flush(60))
    assert len(first.waiting) == 3
    asyncio.run(Outbox(home, Answers()).flush(60))
    left = sorted(each.name.partition("-")[2] for each in home.path.glob("outbox/*"))
    assert left == ["a.v1.json.gz.refused", "b.v1.json.gz"]


def test_a_cancel_stands_against_a_worker_that_was_refused_its_launch():
    (intent,) = records.launches(records.P5, pending=1)
    called_off = replace(intent, outcome="cancelled", detail=intake.REAPED)
    assert results.merged(called_off, replace(intent, outcome="our_error")).outcome == "cancelled"
    assert results.merged(called_off, replace(intent, outcome="ok")).outcome == "ok"
    over_quota = replace(intent, outcome="our_error", error="quota", detail="No vCPUs are left.")
    assert results.merged(called_off, over_quota) == over_quota
