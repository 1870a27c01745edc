import click

from hostbench_app.cli import screen
from hostbench_app.cli.common import current_home, exit_status, json_option, print_json
from hostbench_fleet import checking


@click.command("check")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option(
    "--suite",
    default="passive",
    show_default=True,
    help="passive does no GPU work; boot also writes to one idle GPU and reads it back.",
)
@json_option
def command(hosts: tuple[str, ...], suite: str, as_json: bool) -> int:
    """Check enrolled hosts, store the results, and quarantine those that fail.

    With no HOST, check this machine and store nothing.
    """
    home = current_home()
    if hosts:
        checked = checking.check_enrolled(home, hosts, suite)
    else:
        checked = checking.check_this_machine(home, suite)
    reports = checked.reports
    if as_json:
        listed = [{"host": n, "status": r.status, "results": r.results} for n, r in reports.items()]
        print_json(False, hosts=listed)
    else:
        for name, report in reports.items():
            held = hosts and report.status == "fail" and not checked.spooled_because
            screen.say(
                screen.text(name, "bold"),
                ": ",
                screen.status(report.status),
                ", quarantined" if held else "",
            )
            # Among many hosts, only what needs attention.
            screen.results(each for each in report.results if len(reports) == 1 or each.findings)
    screen.warn_if_spooled(checked.spooled_because)
    return exit_status(report.status for report in reports.values())
