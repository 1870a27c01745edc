import click

from hostbench.times import utc_now
from hostbench_app.cli import alerting, screen
from hostbench_app.cli.common import current_home, json_option, opened, print_json
from hostbench_app.figures import FATES
from hostbench_fleet.pricing import contracts
from hostbench_fleet.report_import import import_reports
from hostbench_fleet.report_reading import read_reports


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
    alerting.send_and_tidy()
    if as_json:
        print_json(False, reports=imported)
        return
    for each in imported:
        verdict = screen.status(each.status) if each.status else "stored before"
        held = f", {FATES[each.fate]}" if each.fate else ""
        screen.say(
            screen.text(each.host, "bold"),
            ": ",
            verdict,
            ", older than its latest result" if each.late else held,
        )


@command.command()
@click.argument("file")
@json_option
def prices(file: str, as_json: bool) -> None:
    """Store contract prices from CSV, JSON Lines, Parquet or .xlsx. - is standard input.

    Columns: provider, instance_type and usd_per_hour (for the whole instance); optionally region,
    market and as_of. One bad row stores nothing. Importing a file twice changes nothing.
    """
    # Only here, so that importing reports does not wait for the spreadsheet reader to load.
    from hostbench_fleet.importing.prices import read_price_file

    now = utc_now()
    with opened(file) as stream:
        read = read_price_file(file, stream, now)
    stored = contracts.store(current_home(), read.prices, now)
    for warning in read.warnings():
        screen.warn(warning)
    if as_json:
        unread = {"unknown_types": read.unknown_types, "ignored_columns": read.ignored_columns}
        print_json(False, **vars(stored), **unread)
        return
    screen.say(
        f"Contract prices: {stored.added:,} added, {stored.changed:,} changed, "
        f"{stored.unchanged:,} stored before. `hostbench prices` shows what applies."
    )
    if stored.not_in_force:
        screen.say(f"Not in force, as newer ones exist or not yet due: {stored.not_in_force:,}.")


@command.command()
@click.argument("file")
@click.option("--replace", is_flag=True, help="Forget all that earlier topology files said.")
@json_option
def topology(file: str, replace: bool, as_json: bool) -> None:
    """Store each host's leaf switch, pod and NVLink domain. Hosts need not be enrolled yet.

    FILE is CSV, JSON Lines, Parquet or .xlsx. - is standard input. Columns: host, which may be a
    range such as gpu[001-018], and any of leaf, pod and block. One bad row stores nothing.
    """
    from hostbench_fleet.importing import notes
    from hostbench_fleet.importing.topology import take_in

    with opened(file) as stream:
        taken = take_in(current_home(), file, stream, utc_now(), replacing=replace)
    for warning in notes.of_columns(taken.ignored_columns):
        screen.warn(warning)
    if as_json:
        print_json(False, **vars(taken))
        return
    removed = f", {taken.removed:,} removed" if replace else ""
    screen.say(
        f"Hosts: {taken.added:,} added, {taken.changed:,} changed, {taken.unchanged:,} stored "
        f"before{removed}. Leaves: {taken.leaves:,}. Pods: {taken.pods:,}. "
        f"Blocks: {taken.blocks:,}."
    )
    if taken.not_enrolled:
        screen.say(f"Not enrolled: {taken.not_enrolled:,}. Each takes its place when it is.")


def _add_history(kind: str, about: str, needed: str, optional: str) -> None:
    @command.command(
        kind,
        help=f"""Store {about}.

        FILE is CSV, JSON Lines, Parquet or .xlsx. - is standard input. Columns: {needed};
        optionally {optional}. One bad row stores nothing. Importing a file twice changes nothing.
        """,
    )
    @click.argument("file")
    @json_option
    def history(file: str, as_json: bool) -> None:
        from hostbench_fleet.importing.history import take_in

        with opened(file) as stream:
            taken = take_in(current_home(), kind, file, stream, utc_now())
        for warning in taken.warnings():
            screen.warn(warning)
        if as_json:
            print_json(False, **vars(taken))
            return
        screen.say(
            f"{kind.capitalize()}: {taken.added:,} added, {taken.changed:,} changed, "
            f"{taken.unchanged:,} stored before."
        )


_add_history(
    "hosts",
    "which machines you had, and when",
    "host, provider, instance_type and started_at",
    "ended_at, gpu_count, region and image",
)
_add_history(
    "launches",
    "past launches and how each went",
    "provider, instance_type, requested_at and outcome",
    "region, zone, image, market, boot_seconds, id and instance_id",
)
_add_history(
    "faults",
    "past faults, which quarantine nothing",
    "host and started_at",
    "detected_at, restored_at, ended_at, cause, component and description",
)
_add_history(
    "measurements",
    "past benchmark results. `rank` takes its speed from gemm_bf16_tflops or gemm_fp16_tflops",
    "host, metric, value and measured_at",
    "gpu",
)
