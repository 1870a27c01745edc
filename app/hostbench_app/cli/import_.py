import click

from hostbench.times import utc_now
from hostbench_app.cli import screen
from hostbench_app.cli.common import current_home, json_option, opened, print_json
from hostbench_fleet.report_import import import_reports, read_reports


@click.group("import")
def command() -> None:
    """Take in data from elsewhere."""


@command.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@json_option
def reports(files: tuple[str, ...], as_json: bool) -> None:
    """Store what a .pyz printed, judged again under this home's policy. - is standard input.

    A failure quarantines its host. Importing a report twice changes nothing.
    """
    now, sent = utc_now(), []
    for name in files:
        with opened(name) as stream:
            sent += read_reports(name, stream, now)
    imported = import_reports(current_home(), sent, now)
    if as_json:
        print_json(False, reports=imported)
        return
    for each in imported:
        verdict = screen.status(each.status) if each.status else "stored before"
        held = ", quarantined" * (each.status == "fail")
        screen.say(
            screen.text(each.host, "bold"),
            ": ",
            verdict,
            ", older than its latest result" if each.late else held,
        )
