"""The demo, and the dashboard on its data."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit.testing.v1 import AppTest

from hostbench_app import dashboard
from hostbench_fleet import demo
from hostbench_fleet.home import Home
from hostbench_fleet.ranking.cost import Job
from hostbench_fleet.ranking.rank import rank
from hostbench_fleet.store import database
from hostbench_fleet.store.rows import Launch
from support import needs
from support.cli import finish

pytestmark = pytest.mark.xdist_group("demo")
SCRIPT = str(Path(dashboard.__file__).with_name("streamlit_app.py"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-m", "hostbench_app", "--home", folder, "demo", "--no-serve"]
    return folder, subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.fixture
def demo_cli(cli, built):
    shutil.copytree(built[0], cli.home.path)
    return cli


def page(home, monkeypatch):
    monkeypatch.setenv("HOSTBENCH_HOME", str(home.path))
    app = AppTest.from_file(SCRIPT, default_timeout=60).run()
    assert not app.exception
    return app


def test_it_shows_progress_and_ranks_a_dozen_types_on_four_clouds(demo_cli, built):
    rows = demo_cli("rank", "--json").json["rows"]
    assert len(rows) == 12 and len({row["provider"] for row in rows}) == 4
    assert all(row["instance_type"] in built[1].stdout and row["gpu_hours"] for row in rows)
    assert rows[-1]["provisional"] and not rows[0]["provisional"]
    assert "100%" in built[1].stderr


def test_its_faults_went_through_the_real_path(demo_cli):
    with database.reading(demo_cli.home) as db:
        launches = db.select(Launch)
    assert {each.outcome for each in launches} >= {"ok", "boot_failed", "stockout"}
    assert all(each.settled_at for each in launches)
    hosts = demo_cli("hosts", "list", "--json").json["hosts"]
    held = next(each["host"] for each in hosts if each["state"] == "quarantined")
    assert "<nvidia_smi_log>" in demo_cli("hosts", "show", held, "--raw").out


@pytest.mark.parametrize(
    "command",
    ["rank", "hosts list", "hosts show sim-node-01", "quarantine list", "quarantine check a"],
)
def test_every_output_says_that_it_is_simulated(demo_cli, command):
    assert demo_cli(*command.split()).out.startswith("SIMULATED")
    assert demo_cli(*command.split(), "--json").json["simulated"] is True


@pytest.mark.parametrize(
    "command",
    [
        "hosts add a --via local",
        "check sim-node-01",
        "launch aws/p5.48xlarge --max-cost 99 --region r --image i --yes",
    ],
)
def test_real_data_is_kept_out(demo_cli, command):
    assert demo_cli(*command.split()).is_refusal(2, "simulated")


def test_it_keeps_out_of_a_real_home(cli):
    cli("hosts", "add", "a", "--via", "local")
    assert cli("demo", "--no-serve").is_refusal(2, "not empty")
    assert len(cli("hosts", "list", "--json").json["hosts"]) == 1


def test_the_seed_decides_everything_and_a_rerun_starts_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "DAYS", 7)
    monkeypatch.setattr(demo, "TYPES", demo.TYPES[::3])

    def figures(seed):
        demo.make_room(home := Home(tmp_path / "demo"))
        demo.build(home, seed, lambda: None)
        rows = rank(home, "reliability", Job()).rows
        return [
            (row.type, row.boot_success, row.obtainability, round(row.gpu_hours)) for row in rows
        ]

    assert figures(5) == figures(5) != figures(6)


def test_the_page_shows_the_same_rankings_as_the_command(demo_cli, monkeypatch):
    app = page(demo_cli.home, monkeypatch)
    assert "SIMULATED" in app.warning[0].value
    app.selectbox[0].set_value(4096).run()
    for table, by in zip(app.dataframe, ("cost", "reliability"), strict=True):
        rows = demo_cli("rank", "--by", by, "--gpus", 4096, "--json").json["rows"]
        shown = [name.rstrip(" *") for name in table.value["Type"]]
        assert shown == [f"{row['provider']}/{row['instance_type']}" for row in rows]


def test_the_page_on_an_empty_home_says_what_to_run(home, monkeypatch):
    app = page(home, monkeypatch)
    assert "hostbench launch" in app.info[0].value
    assert not app.warning and not home.path.exists()


def test_the_page_on_a_damaged_database(home, monkeypatch):
    home.path.mkdir()
    home.database.write_text("not a database" * 999)
    assert "fleet.duckdb" in page(home, monkeypatch).text[0].value


def test_the_dashboard_in_a_browser(demo_cli):
    chromium, port, requested = needs.program("chromium"), needs.free_port(), []
    server = demo_cli.start("dashboard", "--port", port)
    try:
        needs.wait_for(lambda: needs.is_listening(port))
        assert demo_cli("dashboard", "--port", port).is_refusal(2, "in use")
        with sync_playwright() as playwright:
            only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
            tab = browser.new_page()
            tab.on("request", lambda request: requested.append(request.url))
            tab.goto(f"http://127.0.0.1:{port}")
            expect(tab.get_by_text("for a job on 8 GPUs")).to_be_visible(timeout=60_000)
            expect(tab.get_by_text("SIMULATED DATA")).to_be_visible()
            expect(tab.get_by_test_id("stVegaLiteChart")).to_have_count(2, timeout=30_000)
    finally:
        server.terminate()
        ran = finish(server)
    assert all(url.startswith((f"http://127.0.0.1:{port}", "data:", "blob:")) for url in requested)
    assert (ran.status, "Traceback" in ran.err) == (0, False), ran


def test_json_is_one_document(cli, monkeypatch):
    monkeypatch.setattr(demo, "DAYS", 7)
    monkeypatch.setattr(demo, "TYPES", demo.TYPES[:2])
    assert json.loads(cli("demo", "--no-serve", "--json").out)["simulated"] is True
