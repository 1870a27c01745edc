import sys
from typing import Any

import click

from hostbench.errors import BadInput
from hostbench_app import figures
from hostbench_app.cli import reap, screen
from hostbench_app.cli.common import FiniteRange, current_home, exit_status, json_option, print_json
from hostbench_app.documents import launch_document
from hostbench_fleet.launching.attempt import Result
from hostbench_fleet.launching.launcher import Launcher
from hostbench_fleet.launching.plan import Plan, Wish
from hostbench_fleet.launching.run import Run
from hostbench_fleet.store.rows import Launch

_EVENTS = {
    "ssh": "SSH answers",
    "cloud_init": "cloud-init is done",
    "gpu_ready": "GPUs are ready",
    "not_deleted": "NOT DELETED",
}


@click.command("launch")
@click.argument("types", nargs=-1, required=True, metavar="PROVIDER/TYPE...")
@click.option(
    "--max-cost",
    type=FiniteRange(min=0),
    required=True,
    metavar="USD",
    help="Refuse if the worst case is more.",
)
@click.option(
    "--max-minutes",
    type=FiniteRange(0, 24 * 60, min_open=True),
    default=20,
    show_default=True,
    metavar="M",
    help="Delete each instance after this long, whatever its state.",
)
@click.option("--count", type=click.IntRange(min=1), default=1, metavar="N", help="Of each type.")
@click.option(
    "--suite",
    default="boot",
    show_default=True,
    help="boot always runs; bench, active and others run after it.",
)
@click.option("--cloud", metavar="NAME", help="Which [clouds.NAME] of the config to use.")
@click.option("--region", help="In place of the config's.")
@click.option("--zone", help="[default: the cloud's choice]")
@click.option("--image", help="In place of the config's.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@json_option
def command(yes: bool, as_json: bool, **wish: Any) -> int:
    """Launch instances, time their boot, check them, store the results and delete them."""
    launcher = Launcher(current_home(), Wish(**wish))
    _show_plan(launcher.plan)
    if not yes:
        _ask()
    run = launcher.run(_progress, lambda reaped: reap.tell(reaped, screen.note))
    if as_json:
        launches = [_document(result) for result in run.results]
        print_json(
            False, launches=launches, usd=run.usd, worst_case_usd=launcher.plan.worst_case_usd
        )
    else:
        _show_run(run)
    screen.warn(run.store_trouble)
    for result in run.results:
        if result.not_deleted:
            name = result.launch.instance_id or f"An instance of launch {result.launch.id}"
            screen.note(
                f"{name} MAY STILL BE RUNNING. {result.not_deleted} Run `hostbench reap`.",
                "bold red",
            )
    return exit_status([run.status])


def _show_plan(plan: Plan) -> None:
    for order in plan.orders:
        price = order.price
        elsewhere = f" (the price in {price.region}; yours may be higher)" * order.priced_elsewhere
        screen.note(
            f"{order.count} x {order.instance_type} in {order.zone or order.account.region}, "
            f"from {order.image}, at {figures.dollars(price.usd_per_hour)} an hour{elsewhere}"
        )
    worst_case = figures.dollars(plan.worst_case_usd)
    screen.note(f"Worst case: {worst_case}, if each runs its {plan.max_minutes:g} minutes.", "bold")


def _ask() -> None:
    print("Launch? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer or not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise BadInput("Nothing was launched. Answer y, or give --yes.")


def _progress(launch: Launch, event: str) -> None:
    name = launch.instance_id or launch.instance_type
    screen.note(f"{name}: {_EVENTS.get(event, event)}", "dim")


def _document(result: Result) -> dict[str, object]:
    versions = result.reports[-1].versions if result.reports else {}
    return {
        **launch_document(result.launch, result.phases),
        "versions": versions,
        "results": result.checks,
    }


def _show_run(run: Run) -> None:
    for result in run.results:
        launch = result.launch
        name = " ".join(
            filter(None, [f"{launch.provider}/{launch.instance_type}", launch.instance_id])
        )
        booted = (
            f", ready in {launch.boot_seconds:.0f} s" if launch.boot_seconds is not None else ""
        )
        screen.say(screen.text(name, "bold"), ": ", screen.status(launch.outcome), booted)
        screen.results(each for each in result.checks if each.findings)
        if launch.detail and launch.detail not in (
            f.message for each in result.checks for f in each.findings
        ):
            screen.grid([[launch.detail]])
        for report in result.reports[1:]:
            screen.measurements(report.results)
    left = sum(bool(result.not_deleted) for result in run.results)
    end = f"{left} not confirmed deleted." if left else "Nothing is left running."
    screen.say(f"Spent about {figures.dollars(run.usd)}. {end}")
