import contextlib
import gzip
import json
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hostbench import LaunchReporter, QuarantineClient
from hostbench.connection import READ_TOKEN, REPORT_TOKEN, WRITE_TOKEN
from hostbench.times import rfc3339, utc_now
from hostbench_app.api import schemas
from hostbench_fleet import ledger
from hostbench_fleet.home import Home
from hostbench_fleet.launching import footprint
from hostbench_fleet.launching.watcher import EXPIRES_TAG, HOME_TAG, LAUNCH_TAG
from hostbench_fleet.probe_build import probe_bytes
from hostbench_fleet.store import database, locks
from hostbench_fleet.store.rows import StoredReport
from support import needs, records, smi
from support.certificates import certificate
from support.cli import Cli
from support.server import READ, REPORT, WRITE, Server, event, posted_report

MIB = 2**20
REPORTS, LAUNCHES = "/v1/reports", "/v1/launches"
READS = ["/v1/quarantine", "/v1/quarantine/check?id=a", "/v1/rankings", "/metrics", "/openapi.json"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(Home(tmp_path_factory.mktemp("served") / "home")) as server:
        assert server.get("/v1/quarantine").json["entries"] == []
        yield server
        assert server.stop() == 0
        assert not any(each in server.log for each in (READ, REPORT, WRITE, "Traceback"))


def broken(name, gpu):
    """With a GPU that no other test's host has."""
    return posted_report(name, nvidia_smi=smi.report({gpu: smi.REMAP_FAILURE}, gpus=[gpu]))


def scrape(server):
    families = text_string_to_metric_families(server.get("/metrics").body.decode())
    samples = (each for family in families for each in family.samples)
    return {(s.name.removeprefix("hostbench_"), *s.labels.values()): s.value for s in samples}


@contextlib.contextmanager
def written(path, content):
    path.write_text(content)
    try:
        yield
    finally:
        path.unlink()


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        *(("GET", path, {READ, WRITE}) for path in READS),
        ("GET", "/v1/probe.pyz", {REPORT, WRITE}),
        ("POST", REPORTS, {REPORT, WRITE}),
        ("POST", LAUNCHES, {WRITE}),
    ],
)
def test_each_token_opens_only_its_own_doors(server, method, path, allowed):
    for token in (None, "wrong", "café", WRITE[:-1], READ, REPORT, WRITE):
        reply = server.request(method, path, None, token)
        if token in allowed:
            assert reply.status == (200 if method == "GET" else 400)
        else:
            assert reply.is_refusal(401, "token") and reply.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(("token", "status"), [("wrong", 401), (REPORT, 413)])
def test_a_refusal_does_not_wait_for_the_body(server, token, status):
    assert server.post(REPORTS, None, token, Content_Length=str(33 * MIB)).is_refusal(status)


def test_a_bad_gpu_reaches_the_list_and_a_repeat_is_stored_once(server):
    name, before = 'rack "7" \\ {{ é }}\'; --', server.get("/v1/quarantine")
    assert server.get("/v1/quarantine", If_None_Match=before.headers["ETag"]).status == 304
    document = broken(name, 20)
    packed = gzip.compress(json.dumps(document).encode())
    first = server.post(REPORTS, packed, REPORT, Content_Encoding="gzip").json
    receipt = {"host": name, "id": document["hosts"][0]["id"], "status": "fail", "late": False}
    assert first["quarantined"] and first["reports"] == [receipt] and not first["simulated"]
    again = server.post(REPORTS, document, REPORT).json
    assert again == first
    schemas.Receipts.model_validate(again)
    with database.reading(server.home) as db:
        assert len(db.among(StoredReport, "id", [receipt["id"]])) == 1

    listed = server.get("/v1/quarantine", If_None_Match=before.headers["ETag"])
    assert schemas.QuarantineList(**listed.json).generation > before.json["generation"]
    found = server.get(f"/v1/quarantine/check?id=other&id={smi.uuid(20).upper()}").json
    assert found["quarantined"] and found["matches"] == first["matches"]
    assert not server.get("/v1/quarantine/check?id=other").json["quarantined"]
    assert QuarantineClient(server.url, token=READ).is_quarantined(name)
    assert scrape(server)["host_quarantined", name] == 1
    check = [needs.program("promtool"), "check", "metrics"]
    subprocess.run(check, input=server.get("/metrics").body, check=True)


def test_the_reply_names_listed_hardware_under_a_new_host(server):
    server.post(REPORTS, broken("first-life", 21))
    reply = server.post(REPORTS, posted_report("second-life", nvidia_smi=smi.report(gpus=[21])))
    assert reply.json["quarantined"] and smi.uuid(21) in reply.json["matches"][0]["ids"]


def with_fields(**fields):
    document = posted_report("odd")
    document["hosts"][0].update(fields)
    return document


BAD_BODIES = {
    "empty": (lambda: b"", 400, "not one JSON document"),
    "cut short": (lambda: json.dumps(posted_report("a")).encode()[:900], 400, "not one JSON"),
    "binary": (lambda: bytes(range(128, 256)), 400, "not one JSON"),
    "deep": (lambda: b"[" * 40 + b"]" * 40, 400, "32 levels"),
    "very deep": (lambda: b"[" * 100_000, 400, "32 levels"),
    "cut gzip": (lambda: gzip.compress(b"{}" * 99)[:-4], 400, "gzip"),
    "gzip twice": (lambda: gzip.compress(gzip.compress(b"{}")), 400, "not one JSON"),
    "large unpacked": (lambda: gzip.compress(b" " * 33 * MIB, 1), 413, "32 MiB"),
    "large in chunks": (lambda: iter([b" " * MIB] * 33), 413, "32 MiB"),
    "many values": (lambda: b"[" + b"[]," * 600_000 + b"1]", 413, "1,000,000"),
    "many reports": (lambda: {"hosts": [{}] * 101}, 413, "100 reports"),
    "a number": (lambda: b"7", 422, "no report"),
    "another document": (lambda: {"events": []}, 422, "version"),
    "simulated": (lambda: posted_report("a") | {"simulated": True}, 422, "simulated"),
    "bad evidence": (lambda: with_fields(evidence=[7]), 422, "evidence"),
    "bad name": (lambda: with_fields(host="a\nb\ud800"), 422, "cannot name a host"),
    "future": (lambda: with_fields(checked_at="2999-01-01T00:00:00Z"), 422, "future"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_report_is_refused_with_its_cause(server, case):
    body, status, words = BAD_BODIES[case]
    assert server.post(REPORTS, body()).is_refusal(status, words)


def test_a_report_is_taken_as_people_post_it(server):
    text = json.dumps(posted_report("saved"), indent=2).replace("\n", "\r\n")
    packed = gzip.compress(text.encode())
    for body in (text.encode("utf-8-sig"), text.encode("utf-16"), iter([packed[:1], packed[1:]])):
        assert server.post(REPORTS, body).json["reports"][0]["host"] == "saved"


def test_other_bad_requests(server):
    assert server.post(REPORTS, b"{}", Content_Encoding="br").is_refusal(415, "gzip")
    assert server.post(LAUNCHES, b"[]").is_refusal(422, '{"events"')
    assert server.post(LAUNCHES, {"events": [event("a", "ready")] * 5001}).is_refusal(422, "5000")
    assert server.get("/v1/quarantine/check").is_refusal(422, "id")
    assert server.get("/v1/quarantine/check?id=").is_refusal(422, "id is empty")
    assert server.get("/v1/rankings?by=luck").is_refusal(422, "by", "reliability")
    assert server.get("/v1/rankings?since=soon").is_refusal(422, "read since 'soon'")
    assert server.get(REPORTS).is_refusal(405) and server.post(READS[1], b"{}").is_refusal(405)
    assert server.get("/docs").is_refusal(404) and server.get("/redoc").is_refusal(404)


@pytest.fixture
def own_server(home):
    with Server(home) as server:
        yield server


@pytest.mark.slow
def test_5000_launches_of_an_autoscaler_end_up_in_rank(own_server, capsys):
    # A fleet this large has its metrics kept for a minute, which the other tests would then see.
    server = own_server
    kind = {"provider": "gcp", "instance_type": "a3-highgpu-8g"}
    since = utc_now().replace(microsecond=0) - timedelta(days=1)
    endings = ["stockout"] * 10 + ["boot_failed"] * 2 + ["ready"] * 88
    with LaunchReporter(server.url, token=WRITE) as launches:
        for n, ending in enumerate(endings * 50):
            instance_id = None if ending == "stockout" else 10**12 + n
            launches.report(n, ending, at=since + timedelta(seconds=150), instance_id=instance_id)
        for n in range(5000):
            launches.report(n, "requested", at=since, **kind)
        assert launches.flush(120) and not launches.dropped
    again = [event(n, "requested", since=since, **kind) for n in range(5000)]
    assert server.post(LAUNCHES, {"events": again}).json["accepted"] == 5000

    ranked = Cli(server.home, capsys)("rank", "--json", "--by", "reliability", "--gpus", 64).json
    assert server.get("/v1/rankings?by=reliability&gpus=64").json == ranked
    (row,) = schemas.Rankings(**ranked).rows
    assert (row.boot_success.n, row.boot_success.value) == (4500, pytest.approx(88 / 90))
    assert (row.obtainability.n, row.median_boot_seconds) == (5000, 150)
    figures, labels = scrape(server), ("a3-highgpu-8g", "gcp")
    assert figures["launches_total", labels[0], "stockout", labels[1]] == 500
    assert figures["launches_total", labels[0], "preempted", labels[1]] == 0
    assert figures["boot_duration_seconds_bucket", labels[0], "120.0", labels[1]] == 0
    assert figures["boot_duration_seconds_bucket", labels[0], "180.0", labels[1]] == 4400
    assert figures["boot_duration_seconds_sum", *labels] == 4400 * 150


def test_made_up_types_add_no_series_and_no_counter_falls(server):
    kinds = [{"provider": "lab", "instance_type": f"type-{n}"} for n in range(3)]
    series = scrape(server).keys()
    ends = [event(f"lab-{n}", "terminated", 99, **kind) for n, kind in enumerate(kinds)]
    server.post(LAUNCHES, {"events": ends})
    assert scrape(server)["launches_total", "other", "cancelled", "other"] == 3
    server.post(LAUNCHES, {"events": [event("lab-0", "ready", 50)]})
    figures = scrape(server)
    assert figures["launches_total", "other", "cancelled", "other"] == 3
    assert figures["launches_total", "other", "ok", "other"] == 1
    assert figures.keys() == series


@pytest.mark.slow
def test_reads_go_on_while_many_posts_wait_for_the_database(server):
    healthy = {"nvidia_smi": smi.report(gpus=[30])}
    documents = [posted_report(f"crowd-{n}", **healthy) for n in range(40)]
    documents[17] = with_fields(evidence=[7])
    with ThreadPoolExecutor(40) as pool:
        with locks.turn(server.home.path, write=True):
            posts = [pool.submit(server.post, REPORTS, each, REPORT) for each in documents]
            assert posts.pop(17).result().status == 422
            assert [server.get(path).status for path in (*READS[:2], "/healthz")] == [200] * 3
            assert not any(each.done() for each in posts)
        replies = [each.result().json for each in posts]
    assert [each["detail"] for each in replies if "detail" in each] == []
    answered = [each["reports"][0]["host"] for each in replies]
    assert answered == [f"crowd-{n}" for n in range(40) if n != 17]


def test_the_probe_follows_the_config_and_a_broken_config_is_our_trouble(server):
    usual = server.get("/v1/probe.pyz", REPORT).body
    with written(server.home.config_file, "[checks]\ngrace_seconds = 7"):
        assert usual != server.get("/v1/probe.pyz", REPORT).body == probe_bytes(server.home)
    with written(server.home.config_file, "[checks"):
        assert server.post(REPORTS, posted_report("a")).is_refusal(503, "not valid TOML")
        assert server.get("/v1/probe.pyz", REPORT).is_refusal(503, "not valid TOML")
        assert server.get("/v1/quarantine").status == 200


@pytest.mark.slow
def test_a_lost_database_or_a_stale_list_is_never_an_empty_answer(server):
    home, aside = server.home, server.home.path / "aside"
    with locks.turn(home.path, write=True):
        home.database.rename(aside)
    try:
        assert server.get("/v1/rankings").is_refusal(503, "missing")
        assert server.post(LAUNCHES, {"events": []}).is_refusal(503, "missing")
        figures = scrape(server)
        assert figures["database_readable",] == 0 and ("hosts", "healthy") not in figures
        listed = server.get("/v1/quarantine").json
        old = listed | {"generated_at": rfc3339(utc_now() - timedelta(minutes=6))}
        home.quarantine_file.write_text(json.dumps(old))
        assert server.get("/healthz").is_refusal(503, "last written")
        assert int(server.get("/v1/quarantine").headers["Age"]) >= 360
        home.quarantine_file.write_text("{")
        assert all(server.get(path).is_refusal(503, "damaged") for path in (*READS[:2], "/healthz"))
    finally:
        aside.rename(home.database)
    assert server.post(LAUNCHES, {"events": []}).status == 200
    assert server.get("/v1/quarantine").json["entries"] == listed["entries"]


def test_the_openapi_document_has_every_route_and_schema(server):
    reply = server.get("/openapi.json")
    paths, known = reply.json["paths"], reply.json["components"]["schemas"]
    assert len(paths) == 8
    named = {each.split('"')[0] for each in reply.body.decode().split("#/components/schemas/")[1:]}
    assert {"PostedEvent", "Sent", "Entry", "Estimate", "Receipt"} <= named <= known.keys()
    assert paths[REPORTS]["post"]["security"] == [{REPORT_TOKEN: []}]


@pytest.mark.slow
def test_over_tls_and_with_no_tokens_it_only_reads_and_only_by_a_loopback_name(home, tmp_path):
    crt, key = certificate(tmp_path, "server")
    with Server(home, "--tls-cert", crt, "--tls-key", key, environment={}, ca_file=crt) as server:
        assert QuarantineClient(server.url, ca_file=crt).entries() == []
        for host in ("localhost", "LOCALHOST:80", "[::1]:8080"):
            assert server.get("/v1/quarantine", None, Host=host).status == 200
        for host in ("pages.example", "localhost.example:80", "127.0.0.1.example", ""):
            assert server.get("/v1/quarantine", None, Host=host).is_refusal(401, READ_TOKEN)
        assert server.get("/healthz", None, Host="balancer.example").json == {"status": "ok"}
        for token in (None, " ", "guess"):
            assert server.post(REPORTS, b"{}", token).is_refusal(401, f"{REPORT_TOKEN} set")
        assert server.post(LAUNCHES, b"{}").is_refusal(401, f"{WRITE_TOKEN} set")


@pytest.mark.slow
def test_a_simulated_home_says_so_and_takes_no_posts(home):
    records.store(home, launches=records.launches(records.P5, ok=3))
    with ledger.changing(home, utc_now()) as db:
        db.set_meta(simulated="true")
    with Server(home) as server:
        assert all(server.get(path).json["simulated"] for path in READS[:3])
        assert scrape(server)["simulated",] == 1
        assert server.post(REPORTS, posted_report("a")).is_refusal(409, "simulated")
        assert server.post(LAUNCHES, {"events": []}).is_refusal(409, "simulated")


def test_what_keeps_it_from_starting_is_one_line(cli, tmp_path, monkeypatch):
    def serve(*arguments):
        return cli("serve", "--port", needs.free_port(), *arguments)

    crt, _ = certificate(tmp_path, "one")
    _, other_key = certificate(tmp_path, "other")
    locked = certificate(tmp_path, "locked", b"passphrase")
    assert serve("--host", "0.0.0.0").is_refusal(2, READ_TOKEN)
    assert serve("--tls-cert", crt).is_refusal(2, "--tls-key")
    assert serve("--tls-cert", crt, "--tls-key", other_key).is_refusal(2, "and its key")
    assert serve("--tls-cert", crt, "--tls-key", tmp_path / "no").is_refusal(2, "No such file")
    assert serve("--tls-cert", locked[0], "--tls-key", locked[1]).is_refusal(2, "passphrase")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("serve", "--port", taken.getsockname()[1]).is_refusal(2, "in use")
    assert not cli.home.path.exists()
    cli.configure("[quarantine]\npool_share = 7")
    assert serve().is_refusal(2, "pool_share")
    monkeypatch.setenv(WRITE_TOKEN, "two secret words")
    assert (ran := serve()).is_refusal(2, WRITE_TOKEN) and "secret" not in ran.err


@pytest.mark.slow
def test_it_reaps_an_expired_instance_and_a_slow_cloud_holds_nothing_up(home, ec2):
    (launch,) = records.launches(records.P5, pending=1)
    with ledger.changing(home, utc_now()):
        home_id = footprint.widen(home, [ec2.settings], utc_now()).home_id
    expired = ec2.add({HOME_TAG: home_id, LAUNCH_TAG: launch.id, EXPIRES_TAG: "1"})
    stranger, answering = ec2.add({}), threading.Event()
    launch = replace(launch, account=ec2.settings, instance_id=expired.id, settled_at=None)
    records.store(home, launches=[launch])
    ec2.before, ec2.delete_seconds = lambda call: answering.wait(60), 0
    with Server(home) as server:
        running = event("theirs", "running", instance_id=stranger.id, instance_type="p5.48xlarge")
        assert server.post(LAUNCHES, {"events": [running]}).status == 200
        needs.wait_for(lambda: scrape(server)["schedule_last_success_timestamp_seconds", "list"])
        assert scrape(server)["launches_overdue",] == 1
        answering.set()
        needs.wait_for(lambda: f"Deleted {expired.id}" in server.log)
        assert ec2.left == [stranger.id] and scrape(server)["launches_overdue",] == 0
        assert server.restart().get("/v1/rankings?since=all").json["rows"]
