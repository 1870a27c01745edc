"""Hosts, the real server and an autoscaler, together."""

import json
import re
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostbench import CouldNotTell, LaunchReporter, QuarantineClient
from hostbench.probe.command import Evidence
from hostbench.times import utc_now
from support import fleet, host_files, manual, needs, reporting, smi
from support.cli import finish
from support.server import READ, REPORT, TOKENS, WRITE, Server
from support.standins import xid_line
from support.webhook import Webhook

EXAMPLE = Path(__file__).parents[2] / "examples/autoscaler.py"


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    return reporting.built(tmp_path_factory.mktemp("pyz"))


@pytest.fixture
def webhook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def server(cli, webhook, monkeypatch, request):
    gather = getattr(request, "param", 0)
    cli.configure(f"[checks]\ngrace_seconds = 0\n[alerts]\ngather_seconds = {gather}\n")
    for name, token in TOKENS.items():
        monkeypatch.setenv(name, token)
    with Server(cli.home, environment={"HOSTBENCH_WEBHOOK_URL": webhook.url}) as running:
        yield running


def post(server, *reports):
    reply = server.post("/v1/reports", fleet.document(*reports), REPORT)
    assert reply.status == 200, reply.body
    return reply.json


@pytest.mark.slow
def test_admit_refuses_a_returning_gpu_and_not_the_heir_of_a_name(pyz, server, machine):
    def admit(number, gpus):
        host_files.aws(machine.root, fleet.instance(number))
        machine.gpus(gpus)
        return finish(reporting.start(pyz, "admit", "--server", server.url, "--host", "node"))

    assert admit(1, smi.report({4: smi.REMAP_FAILURE})).status == 1
    returning = admit(2, smi.report())
    assert returning.status == 1 and smi.uuid(4) in returning.out
    assert admit(3, smi.report({4: {"uuid": smi.uuid(44)}})).status == 0
    listed = QuarantineClient(server.url)
    assert [listed.is_quarantined(fleet.instance(n)) for n in (1, 2, 3)] == [True, True, False]
    assert not listed.is_quarantined("node")


@pytest.mark.slow
def test_watch_brings_an_xid_79_to_the_list_and_the_webhook(
    pyz, server, machine, webhook, tmp_path
):
    host_files.aws(machine.root)
    host_files.slurm_job(machine.root, 10, 4711)
    log, said, name = tmp_path / "kern.log", tmp_path / "said", "<!channel> $(id) '; --"
    log.touch()
    watch = ("watch", "--server", server.url, "--kernel-log", log, "--host", name)
    with said.open("w") as stderr:
        process = reporting.start(pyz, *watch, stderr=stderr)
    try:
        needs.wait_for(lambda: "Following" in said.read_text())
        log.write_text(xid_line(3, 79, "GPU has fallen off the bus."))
        needs.wait_for(lambda: webhook.messages)
    finally:
        process.terminate()
        finish(process)
    (entry,) = server.get("/v1/quarantine").json["entries"]
    assert {name, host_files.AWS_ID, smi.uuid(3)} <= set(entry["ids"])
    assert (entry["severity"], entry["workloads"]) == ("critical", ["slurm job 4711"])
    (message,) = webhook.messages
    assert "Xid 79" in message["text"] and "<!channel>" not in message["text"]


@pytest.mark.slow
@pytest.mark.parametrize("server", [5], indirect=True)
def test_200_of_400_failing_on_a_new_driver_give_one_alert_under_the_cap(cli, server, webhook):
    names, earlier = [f"n{number:03}" for number in range(400)], utc_now() - timedelta(hours=1)
    for start in range(0, 400, 100):
        post(server, *(fleet.sent(name, earlier) for name in names[start : start + 100]))
    failing = [fleet.sent(name, driver=fleet.NEW_DRIVER, xid=119) for name in names[:200]]
    for reports in (failing[:1], failing[1:3], failing[3:100]):
        post(server, *reports)
    needs.wait_for(lambda: webhook.messages)
    post(server, *failing[100:])
    listing = server.get("/v1/quarantine").json
    assert (len(listing["entries"]), len(listing["held_back"])) == (40, 160)
    (alert,) = cli("alerts", "--json").json["alerts"]
    assert alert["sent_at"] and f"driver {fleet.NEW_DRIVER}" in webhook.messages[0]["text"]
    assert len(cli("quarantine", "undo", "--yes", "--json").json["released"]) == 40
    assert server.get("/v1/quarantine").json["entries"] == []


@pytest.mark.slow
def test_an_application_xid_and_a_dcgm_outage_quarantine_nothing(cli, server):
    said = "Error: unable to establish a connection to the specified host: localhost\n"
    down = Evidence("dcgm_health", ("dcgmi",), exit_code=255, stdout=said)
    for _ in range(3):
        outage = {**fleet.sent("b", dcgm_health=down), "results": [{"check": "dcgm_health"}]}
        reply = post(server, fleet.sent("a", xid=31), outage)
        assert not reply["quarantined"] and reply["reports"][1]["status"] == "error"
    listing = server.get("/v1/quarantine").json
    assert (
        listing["entries"] == listing["held_back"] == cli("alerts", "--json").json["alerts"] == []
    )


@pytest.mark.slow
def test_the_clients_ride_out_a_restart(cli, server):
    post(server, fleet.sent("bad", xid=79))
    listed = QuarantineClient(server.url, token=READ, refresh_seconds=0)
    assert listed.is_quarantined("bad")
    server.kill()
    assert listed.is_quarantined("bad") and listed.last_error
    with pytest.raises(CouldNotTell):
        QuarantineClient(server.url).is_quarantined("bad")
    with LaunchReporter(server.url, token=WRITE) as launches:
        launches.report("l1", "stockout", provider="gcp", instance_type="a3-highgpu-8g")
        cli("quarantine", "release", "bad", "--force", "--reason", "Reseated.")
        server.start()
        assert launches.flush(60)
    assert not listed.is_quarantined("bad") and listed.last_error is None
    assert "a3-highgpu-8g" in json.dumps(server.get("/v1/rankings").json["rows"])


@pytest.mark.slow
def test_the_example_replaces_a_host_that_fails(server):
    run = [sys.executable, EXAMPLE, server.url, "--size", "2", "--pause-seconds", "0.05"]
    # A job in the background inherits an ignored SIGINT.
    heeds = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(run, stdout=subprocess.PIPE, text=True, preexec_fn=heeds) as example:
        try:
            bad = [example.stdout.readline().split()[1] for _ in range(2)][1]
            post(server, fleet.sent("node", xid=79, identity=fleet.identity(bad)))
            assert example.stdout.readline().startswith(f"terminated {bad}: GPU 1")
            assert example.stdout.readline().startswith("launched")
        finally:
            example.send_signal(signal.SIGINT)
        example.communicate()
    (row,) = server.get("/v1/rankings").json["rows"]
    assert row["boot_success"]["n"] == 3
    (entry,) = server.get("/v1/quarantine").json["entries"]
    assert "node" not in entry["ids"] and bad in entry["ids"]


def as_the_manual_says(page, start, server):
    """Runs the page's command that starts so, on this host and for this server."""
    text = "".join(manual.blocks(manual.ROOT / "docs" / page, "sh")).replace("\\\n", "")
    (line,) = (each for each in text.splitlines() if each.startswith(start))
    line = re.sub(r"\bURL\b|https://hostbench\.internal:8443", server.url, line)
    line = line.replace("python3", sys.executable)
    return subprocess.run(["sh", "-c", line], capture_output=True, text=True, timeout=120)


def test_the_manuals_examples_for_a_host_and_an_autoscaler(
    pyz, server, machine, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(pyz, "probe.pyz")
    host_files.aws(machine.root, fleet.instance(1))
    assert as_the_manual_says("autoscaler.md", "python3 probe.pyz admit", server).returncode == 0
    machine.gpus(smi.report({4: smi.REMAP_FAILURE}))
    assert as_the_manual_says("pyz.md", "python3 probe.pyz", server).returncode == 1
    assert json.loads(as_the_manual_says("pyz.md", "curl", server).stdout)["quarantined"]
    assert json.loads(as_the_manual_says("serve.md", "curl", server).stdout)["matches"] == []
    node, replaced = SimpleNamespace(name=fleet.instance(1), provider_id="unknown"), []
    (example,) = manual.blocks(manual.ROOT / "docs/autoscaler.md", "python")
    exec(example, {"url": server.url, "node": node, "replace": replaced.append})
    assert replaced == [node]
    assert b"hostbench_launches_pending 1" in server.get("/metrics").body
