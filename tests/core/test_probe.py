import ast
import asyncio
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import hostbench
from hostbench.errors import Unreadable
from hostbench.probe import runner, wire
from hostbench.probe.command import Command
from hostbench.tools import kernel_log
from hostbench_providers.transports.base import probe
from hostbench_providers.transports.local import LocalTransport
from support import needs
from support.standins import xid_line


def shell(script, name="it", **options):
    return Command(name, ("sh", "-c", script), **options)


def run(*commands):
    return asyncio.run(probe(LocalTransport(), wire.Request(commands)))


def test_it_returns_output_and_exit_status():
    evidence = run(shell(r"printf 'caf\303\251 \377'; echo oops >&2; exit 4"))["it"]
    assert (evidence.stdout, evidence.stderr, evidence.exit_code) == ("café \ufffd", "oops\n", 4)


def test_arguments_stay_text():
    words = "$(echo no); `echo no` '\"\\ \n*"
    assert run(Command("it", ("printf", "%s", words)))["it"].stdout == words


def test_commands_run_at_the_same_time(tmp_path):
    meet = "touch {0}/{1}; until [ -f {0}/{2} ]; do sleep 0.05; done"
    both = run(
        shell(meet.format(tmp_path, "a", "b"), "a"), shell(meet.format(tmp_path, "b", "a"), "b")
    )
    assert both["a"].succeeded and both["b"].succeeded


def test_a_missing_program_is_not_an_empty_success(tmp_path):
    found = run(Command("a", ("no-such-program",)), Command("b", (str(tmp_path),)))
    assert (found["a"].ending, found["b"].ending) == ("missing", "not_started")


def test_a_deadline_kills_the_whole_group_and_keeps_what_was_printed():
    found = run(
        shell("trap '' TERM; sleep 600 & echo $!; wait", deadline_seconds=0.5), shell("true", "b")
    )
    assert (found["it"].ending, found["b"].succeeded) == ("timed_out", True)
    needs.wait_for(lambda: not needs.is_running(int(found["it"].stdout)))


def test_it_returns_when_a_child_cannot_be_killed():
    # Signals do nothing here, as they do nothing to a process stuck in the driver.
    program = wire.Request([shell("echo $$; exec sleep 600", deadline_seconds=0.5)]).program()
    deaf = b"import os; os.killpg = lambda *_: None\n" + program
    completed = asyncio.run(asyncio.wait_for(LocalTransport().run_python(deaf), 60))
    evidence = wire.decode_reply(completed.stdout)["it"]
    survived = needs.is_running(int(evidence.stdout))
    os.kill(int(evidence.stdout), signal.SIGKILL)
    assert (evidence.ending, survived) == ("timed_out", True)


def test_it_returns_when_reading_a_file_blocks(tmp_path):
    os.mkfifo(tmp_path / "stuck")
    assert (
        run(Command("it", files=(f"{tmp_path}/stuck",), deadline_seconds=0.1))["it"].ending
        == "timed_out"
    )


def test_a_daemon_that_holds_the_pipes_is_not_a_hang():
    evidence = run(shell("sleep 600 & echo $!"))["it"]
    os.kill(int(evidence.stdout), signal.SIGKILL)
    assert evidence.succeeded


def test_output_over_the_limit_is_marked():
    evidence = run(shell("yes | head -c 100000", max_bytes=1000))["it"]
    assert (len(evidence.stdout), evidence.truncated, evidence.succeeded) == (1000, True, False)


def test_a_filter_keeps_matches_and_the_last_line():
    evidence = run(shell("seq 100000", keep_lines="^7777$|^12$"))["it"]
    assert evidence.stdout == "12\n7777\n100000\n"


def test_a_storm_is_folded_and_hides_nothing_after_it():
    storm = "yes '[1.000000] NVRM: Xid (PCI:0000:1a:00): 13, x' | head -n 200000"
    command = replace(
        kernel_log.RING_BUFFER,
        argv=("sh", "-c", f"{storm}; echo '{xid_line(1, 79)}'"),
        max_bytes=9000,
    )
    evidence = run(command)[command.name]
    events = kernel_log.parse([evidence.whole_stdout()]).events
    assert [(each.code, each.count) for each in events] == [(13, 200_000), (79, 1)]


def test_a_prefix_wraps_a_tool_and_its_failure_is_not_the_tools():
    found = run(
        Command("wrapped", ("printenv", "WRAPPED"), prefix=("env", "WRAPPED=yes")),
        Command("absent", ("no-such-program",), prefix=("env",)),
        Command("no_wrapper", ("true",), prefix=("no-such-wrapper",)),
    )
    assert found["wrapped"].stdout == "yes\n"
    assert (found["absent"].ending, found["no_wrapper"].ending) == ("missing", "not_started")


def test_second_tries(tmp_path):
    flaky = f"[ -f {tmp_path}/tried ] || {{ touch {tmp_path}/tried; exit 1; }}"
    found = run(
        shell(flaky, "flaky", second_try=True),
        shell("echo fine", "fine", second_try=True, retry_on="odd"),
        shell("echo odd", "odd", second_try=True, retry_on="odd"),
        shell("exit 1", "other", second_try=True, second_argv=("echo", "other")),
        shell("exit 7", "no_other", second_try=True, second_argv=("no-such-program",)),
    )
    assert {name: (each.tries, each.exit_code) for name, each in found.items()} == {
        "flaky": (2, 0),
        "fine": (1, 0),
        "odd": (2, 0),
        "other": (2, 0),
        "no_other": (1, 7),
    }


@pytest.mark.parametrize(
    "reply",
    [
        '[{"name": "a", "argv": [], "ending": "exi',
        '[{"name": "a", "argv": [], "ending": "exited", "stdout": 5}]',
        '[{"name": "a", "argv": [], "ending": "other"}]',
        '{"name": 1}',
        "[" * 100_000,
    ],
    ids=range(5),
)
def test_a_bad_reply_is_refused(reply):
    with pytest.raises(Unreadable):
        wire.decode_reply(f"Welcome!\n{runner.REPLY_MARK}{reply}\n".encode())


def test_the_core_is_standard_library_only_and_parses_as_python_3_9():
    for path in Path(hostbench.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
        names = [each.module for each in nodes if isinstance(each, ast.ImportFrom)]
        names += [
            alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names
        ]
        assert {name.split(".")[0] for name in names} <= {"hostbench", *sys.stdlib_module_names}, (
            path
        )
