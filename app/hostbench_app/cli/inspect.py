import sys
from pathlib import Path

import click

from hostbench.catalogue import find_type
from hostbench.checks.base import Expected
from hostbench.errors import BadInput
from hostbench.inspection import Inspection, inspect
from hostbench_app.cli import screen
from hostbench_app.cli.common import exit_status, json_option, print_json


@click.command("inspect")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--type", "type_text", metavar="PROVIDER/TYPE", help="Also check GPU model and count."
)
@json_option
def command(files: tuple[str, ...], type_text: str | None, as_json: bool) -> int:
    """Judge saved `nvidia-smi -q -x` output and kernel logs. - is standard input."""
    expected = Expected(find_type(type_text) if type_text else None)
    results = [(name, _inspect(name, expected)) for name in files]
    if as_json:
        print_json(False, results=[{"file": name, **vars(result)} for name, result in results])
    else:
        for name, result in results:
            _show(name, result)
    return exit_status(result.status for _, result in results)


def _inspect(name: str, expected: Expected) -> Inspection:
    if name == "-":
        return inspect(sys.stdin.buffer, expected)
    try:
        with Path(name).open("rb") as file:
            return inspect(file, expected)
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from error


def _show(name: str, result: Inspection) -> None:
    kind = f" ({result.format})" if result.format else ""
    screen.say(screen.text(name, "bold"), kind, ": ", screen.status(result.status))
    screen.grid(
        (screen.text(fact, "dim"), _in_words(value)) for fact, value in result.facts.items()
    )
    screen.grid((screen.status(each.status), screen.explained(each)) for each in result.findings)


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "unknown" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
