from pathlib import Path

import click

from hostbench_app.cli import screen
from hostbench_app.cli.common import current_home, json_option, print_json
from hostbench_fleet.probe_build import build_probe


@click.group("probe")
def command() -> None:
    """Make a checker that runs on a bare host."""


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def build(file: Path, as_json: bool) -> None:
    """Write one .pyz, with this home's policy inside, that checks the host it runs on.

    It needs only Python 3.9 there. `hostbench import reports` takes in what it prints.
    """
    build_probe(current_home(), file)
    if as_json:
        print_json(False, file=str(file))
    else:
        screen.say(f"Wrote {file}. Copy it to a host, and run `python3 {file.name} --help` there.")
