"""The `.pyz`: checks the host that it runs on, with no store and nothing installed."""

from __future__ import annotations

import argparse
import importlib
import json
import pkgutil
import sys

from hostbench import __version__
from hostbench.arguments import Parser
from hostbench.errors import BadInput, HostbenchError
from hostbench.policy import Policy, policy_from
from hostbench.text import excerpt

_BAD_INPUT, _COULD_NOT_TELL = 2, 3
_COMMANDS = ("admit", "watch")


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        description="Check this host's GPUs.",
        epilog="To report to a server, see `admit --help` and `watch --help`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("command", nargs="?", choices=["check"], help="the default")
    add("--suite", default="passive", help="one or more, with commas between (default: passive)")
    add("--type", metavar="PROVIDER/TYPE", help="what this host should be")
    add("--host", metavar="NAME", help="its name in the report (default: its host name)")
    add("--exclusive", action="store_true", help="nobody else is using it, so load may run")
    add("--state", metavar="FILE", help="remember counters and the log cursor here")
    add("--deadline-seconds", type=float, metavar="S", help="for each command that is not a load")
    add("--exit-codes", choices=["npd", "nagios", "prolog"], help="and print one short line")
    add("--format", choices=["json", "text", "influx"], help="default: json")
    add("--json", dest="format", action="store_const", const="json", help="--format json")
    add("--version", action="version", version=f"hostbench {__version__}")
    return parser


def main(arguments: list[str], on_trouble: int | None) -> int:
    """`on_trouble` is the exit status that the caller's monitor reads as "could not tell"."""
    try:
        if arguments and arguments[0] in _COMMANDS:
            return _report(arguments[0], arguments[1:])
        return _check(_parser().parse_args(arguments))
    except HostbenchError as error:
        print(f"hostbench: {excerpt(str(error), 1000)}", file=sys.stderr)
        own = _BAD_INPUT if isinstance(error, BadInput) else _COULD_NOT_TELL
        return own if on_trouble is None else on_trouble


def _report(name: str, arguments: list[str]) -> int:
    command = importlib.import_module(f"hostbench.reporting.{name}")
    return int(command.main(arguments, _policy()))


def _check(options: argparse.Namespace) -> int:
    from hostbench import own_check

    return own_check.run(options, _policy())


def _policy() -> Policy:
    return policy_from(json.loads(pkgutil.get_data("hostbench", "policy.json") or b""))
