"""`accept` from the command line: on two hosts with stand-in tools, and on the demo's run."""

import functools
import io
import json
import shutil
import signal
import zipfile

import pytest
from playwright.sync_api import sync_playwright

from hostbench_fleet.acceptance import reading
from hostbench_fleet.store import database
from support import multihost, needs, outputs
from support.acceptance import Delivery

on_the_demo = pytest.mark.xdist_group("demo")
MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
TRAINER = """for step in 1 2 3 4 5 6; do for gpu in 0 1 2 3 4 5 6 7; do
echo '{"rank": '$((NODE_RANK * 8 + gpu))', "step": '$step', "step_seconds": 1, \
"compute_seconds": 0.8, "tokens_per_second": 1000}'; done; done"""


@pytest.fixture
def nodes(cli, tmp_path, cuda_library):
    made = [multihost.Node(tmp_path / f"gpu{n}", cuda_library, 5 * n) for n in (1, 2)]
    for node in made:
        cli("hosts", "add", node.folder.name, "--via", node.via, "--type", "aws/p5.48xlarge")
    return made


def answering(monkeypatch, line):
    monkeypatch.setattr("sys.stdin", io.StringIO(line))


@pytest.mark.slow
def test_a_killed_run_resumes_and_writes_its_report(cli, nodes, tmp_path):
    (profile := tmp_path / "ours.toml").write_text(f"""stages = ["network", "storage", "training"]
[network]
pair_tests = ["ib_write_bw"]
collectives = ["all_reduce"]
interface = "lo"
port = {multihost.settings().port}
[storage]
directory = "{tmp_path}"
[training]
command = ["train"]
flops_per_token = 4e11
""")
    table = outputs.nccl(ranks=16, busbw=95).replace(str(2**31), str(2**33))
    for node in nodes:
        node.prints("all_reduce_perf", table)
        node.prints("fio", outputs.fio())
        node.script("train", TRAINER)
    gate = tmp_path / "gate"
    nodes[1].script("fio", f"touch {gate}; while [ -e {gate} ]; do sleep 0.1; done")
    nodes[0].script("fio", 'echo >> "$0.calls"; cat "$0.out"')
    arguments = "accept", "gpu[1-2]", "--profile", profile, "--exclusive", "--yes"

    @functools.cache
    def first_host_is_stored(written_at):
        with database.reading(cli.home) as db:
            return db.query("FROM acceptance_steps WHERE id LIKE '%storage gpu1'")

    with cli.start(*arguments) as process:
        try:
            needs.wait_for(gate.exists)
            needs.wait_for(lambda: first_host_is_stored(cli.home.database.stat().st_mtime_ns))
            assert "Another hostbench is running" in cli(*arguments).err
        finally:
            process.send_signal(signal.SIGKILL)
            gate.unlink(missing_ok=True)
    shown = cli("accept", "--show")
    assert shown.status == 3 and "Unfinished" in shown.out
    needs.wait_for(nodes[1].is_unlocked)
    nodes[1].prints("fio", outputs.fio())
    probes = nodes[0].calls("ib_write_bw")

    ran = cli(*arguments, "--json", "--out", tmp_path / "out")
    assert (ran.status, ran.json["accepted"]) == (0, True), ran.json["not_run"]
    assert "This resumes" in ran.err and "`train` on each host" in ran.err
    assert (nodes[0].calls("ib_write_bw"), len(nodes[0].calls("fio"))) == (probes, 1)
    assert ran.json["training"]["mfu"] == pytest.approx(4e14 / 989e12)
    document, page = sorted((tmp_path / "out").iterdir(), key=lambda each: each.suffix)[::-1]
    assert {**json.loads(document.read_text()), "report": str(page)} == ran.json
    assert "Not tested: software, gpus, nvlink" in page.read_text()


def test_nothing_is_loaded_without_a_grant_and_a_yes(cli, nodes, monkeypatch):
    answering(monkeypatch, "n\n")
    assert cli("accept", "--yes").is_refusal(2, "--exclusive")
    ran = cli("accept", "--exclusive")
    assert ran.status == 2 and "2 hosts: gpu[1-2]" in ran.err and "Nothing was tested" in ran.err
    for arguments, words in {
        "gpu[1-3]": "No host is called 'gpu3'",
        "gpu[1": "is not one name",
        "--only training": "needs a command",
        "--resume gpu1": "--resume takes no HOST",
        "--profile absent.toml": "Cannot read",
        "--show": "no acceptance run",
    }.items():
        assert cli("accept", *arguments.split()).is_refusal(2, words)
    cli("hosts", "add", "other", "--via", "local")
    assert cli("accept", "--exclusive").is_refusal(2, "Name those of one cluster")
    assert not reading.latest_runs(cli.home)


def test_the_profile_prints_without_a_home(cli):
    assert "all_reduce_share = 0.92" in cli("accept", "--print-profile").out
    assert not cli.home.path.exists()


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_a_hosts_words_as_text(cli, tmp_path):
    delivery = Delivery(cli.home, hosts_a_leaf=3)
    delivery.cluster.hosts[delivery.names[0]].driver = MARKUP.replace("<", "&lt;")
    delivery.accept(f'[network.environment]\nA = "{MARKUP}"', ["software", "network"])
    ran = cli("accept", "--show", "--out", tmp_path / "out")
    assert ran.status == 1 and MARKUP in ran.out
    (file,) = (tmp_path / "out").glob("*.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"))
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(file.as_uri())
        text = page.inner_text("body")
        assert not page.locator("img, script").count() and fetched == [file.as_uri()]
    assert f"Its driver is {MARKUP}" in text and "Only software and network ran" in text
    assert "All of: GPUs, NVLink, Storage" in text and "SIMULATED" not in text


@pytest.fixture
def demo_cli(cli, demo_home):
    shutil.copytree(demo_home.path, cli.home.path)
    return cli


@on_the_demo
def test_the_demo_finds_its_planted_faults(demo_cli, tmp_path):
    run = demo_cli("accept", "--show", "--json", "--out", tmp_path / "out").json
    assert run["simulated"] and [each["kind"] for each in run["faults"]] == ["node", "uplink"]
    assert [each["hosts"].get("fail", 0) for each in run["stages"]] == [1, 1, 0, 5, 0, 0]
    assert len(run["training"]["stragglers"]) == 1
    (page,) = (tmp_path / "out").glob("*.html")
    assert "SIMULATED DATA" in page.read_text()
    assert demo_cli("accept", "--show").out.startswith("SIMULATED")
    assert demo_cli("accept", "--exclusive", "--yes").is_refusal(2, "simulated")
    demo_cli("evidence", run["faults"][0]["name"], "--out", pack := tmp_path / "pack.zip")
    assert any("ib_write_bw" in name for name in zipfile.ZipFile(pack).namelist())


@pytest.mark.slow
@on_the_demo
def test_a_switch_is_quarantined_only_on_a_typed_yes(demo_cli, monkeypatch):
    _, uplink = reading.read_run(demo_cli.home).faults
    flag, before = ("accept", "--quarantine-switch"), demo_cli.quarantined_ids()
    assert before.isdisjoint(uplink.hosts)
    assert demo_cli(*flag, uplink.name, "--yes").is_refusal(2, "takes no --yes")
    assert demo_cli(*flag, "sim-pod/leaf").is_refusal(2, f"Did you mean {uplink.name}")
    answering(monkeypatch, "")
    assert demo_cli(*flag, uplink.name).status == 2 and demo_cli.quarantined_ids() == before
    answering(monkeypatch, "y\n")
    assert demo_cli(*flag, uplink.name, "--json").json["quarantined"] == list(uplink.hosts)
    assert demo_cli.quarantined_ids() - before == set(uplink.hosts)
    assert demo_cli("quarantine", "release", uplink.hosts[0]).is_refusal(2, "fresh pass")
