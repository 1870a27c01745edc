import os
import subprocess
import sys

import pytest

from hostbench_app.cli import rank_options
from support import smi
from support.standins import CLEAN_LOG


@pytest.mark.parametrize(
    "arguments", [["rank"], ["hosts", "list"], ["hosts", "show", "a"], ["quarantine", "list"]]
)
def test_reading_never_makes_a_home(cli, arguments):
    ran = cli(*arguments)
    assert "hostbench " in ran.out + ran.err  # It says what to run.
    assert not cli.home.path.exists()


def test_the_home_comes_from_the_flag_then_the_environment(cli, tmp_path):
    environment = {**os.environ, "HOSTBENCH_HOME": str(tmp_path / "other")}
    command = [sys.executable, "-m", "hostbench_app", "quarantine", "list"]
    assert (
        str(tmp_path / "other")
        in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )
    assert str(cli.home.path) in cli.process("quarantine", "list", env=environment).err


@pytest.mark.parametrize(
    "content", [None, "", "{}", '{"version": 1, "entries": {}}', '{"version": 2}', "[" * 9999]
)
def test_a_list_that_cannot_be_read_is_never_an_empty_one(cli, content):
    if content is not None:
        cli.home.path.mkdir()
        cli.home.quarantine_file.write_text(content)
    assert cli("quarantine", "check", "a").is_refusal(3, "quarantine.json")
    assert cli("quarantine", "list", "--json").is_refusal(3, "quarantine.json")


def test_a_look_up_loads_no_database_or_sdk(cli):
    cli("quarantine", "add", "a", "--reason", "why")
    ran = cli.process(
        "quarantine", "check", "a", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    loaded = {line.split("|")[-1].strip() for line in ran.err.splitlines()}
    assert ran.status == 1 and "click" in loaded
    assert not loaded & {"duckdb", "boto3", "streamlit", "rich", "pydantic", "numpy", "asyncssh"}


@pytest.mark.parametrize(
    ("error", "words"), [(KeyError("bug"), "Internal error"), (KeyboardInterrupt(), "Interrupted")]
)
def test_a_bug_or_an_interrupt_never_exits_1(cli, monkeypatch, error, words):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(rank_options, "rank", fail)
    ran = cli("rank")
    assert (ran.status, words in ran.err, "Traceback" in ran.err) == (3, True, False)


def test_a_closed_pipe_never_exits_1(cli, tmp_path):
    (tmp_path / "log").write_text(CLEAN_LOG)
    reader, writer = os.pipe()
    os.close(reader)
    ran = cli.process("inspect", tmp_path / "log", stdout=writer)
    os.close(writer)
    assert (ran.status, ran.err) == (3, "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rnak"], ["No such command"]),
        (["rank", "--gpus", "0"], ["--gpus"]),
        (["rank", "--since", "3/4/26"], ["--since", "2026-03-01"]),
        (["rank", "--since", "2026-02-01", "--until", "2026-01-01"], ["later than"]),
        (["inspect", "no-such-file"], ["no-such-file", "No such file"]),
        (["inspect", "."], ["directory"]),
    ],
)
def test_bad_usage(cli, arguments, words):
    assert cli(*arguments).is_refusal(2, *words)


def test_inspect(cli, tmp_path):
    files = {
        "good": smi.report(),
        "bad": smi.report({2: smi.REMAP_FAILURE}),
        "cut": smi.report()[:500],
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert [cli("inspect", tmp_path / name).status for name in files] == [0, 1, 3]
    assert cli("inspect", tmp_path / "good", "--type", "aws/p4d.24xlarge").status == 1
    with (tmp_path / "bad").open() as stdin:
        ran = cli.process("inspect", tmp_path / "cut", "-", "--json", stdin=stdin)
    cut, bad = ran.json["results"]
    assert (ran.status, cut["status"], bad["file"], bad["format"]) == (
        1,
        "error",
        "-",
        "nvidia-smi-xml",
    )
    assert bad["facts"]["gpu_count"] == 8
    assert (
        bad["findings"][0].items()
        >= {"gpus": [2], "gpu_uuids": [smi.uuid(2)], "cause": "hardware"}.items()
    )


def test_a_home_after_the_command_is_told_its_place(cli):
    assert cli("quarantine", "list", "--home", "x").is_refusal(2, "before the command")


@pytest.mark.parametrize("group", ["hosts", "import", "export", "quarantine"])
def test_help_gives_whole_summaries(cli, group):
    summaries = cli(group, "--help").out.partition("Commands:")[2]
    assert summaries and "..." not in summaries
