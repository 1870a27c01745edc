import json
import subprocess
import sys

from hostbench_app import without_pandas
from support.records import host, report, store

_COMMAND_THEN_MODULES = """
import atexit, sys
from hostbench_app.cli.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def test_a_command_reads_times_and_arrays_without_pandas(home):
    store(home, hosts=[host("a")], reports=[report("a", 0), report("a", 1)])
    command = [sys.executable, "-c", _COMMAND_THEN_MODULES, "--home", home.path]
    done = subprocess.run([*command, "reliability", "--json"], capture_output=True, text=True)
    assert [row["hosts"] for row in json.loads(done.stdout)["rows"]] == [1]
    assert {"pyarrow", "pandas"}.intersection(done.stderr.split()) == {"pyarrow"}


def test_the_dashboard_keeps_pandas(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(before := sys.meta_path))
    without_pandas.unless_needed(["--home", "x", "dashboard"])
    assert sys.meta_path == before
