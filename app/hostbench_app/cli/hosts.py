from datetime import datetime

import click

from hostbench.text import printable
from hostbench.times import from_rfc3339, utc_now
from hostbench_app import figures
from hostbench_app.cli import hosts_cloud, screen
from hostbench_app.cli.common import current_home, json_option, print_json
from hostbench_app.documents import launch_document
from hostbench_fleet import host_views, hosts, removing, replacing
from hostbench_fleet.host_views import HostDetail, HostView
from hostbench_fleet.store.rows import Quarantine

_CLOUD_FIELDS = ("provider_id", "physical_host_id", "zone", "image", "topology", "maintenance")
_IN_QUARANTINES = ("quarantined", "released", "undone")
_OUTAGE_FIELDS = ("started_at", "restored_at", "ended_at", "cause", "code")


@click.group("hosts")
def command() -> None:
    """Enrol, list and show hosts."""


command.add_command(hosts_cloud.sync)
command.add_command(hosts_cloud.report)


@command.command()
@click.argument("name")
@click.option(
    "--via",
    required=True,
    metavar="local|ssh://USER@ADDRESS:PORT|'exec:PREFIX'",
    help="How to reach it.",
)
@click.option("--type", "type_text", metavar="PROVIDER/TYPE", help="What it should be.")
@json_option
def add(name: str, via: str, type_text: str | None, as_json: bool) -> None:
    """Enrol a running machine, or change how an enrolled one is reached."""
    host, is_new = hosts.enrol(current_home(), name, via, type_text, utc_now())
    if as_json:
        print_json(False, host=host.name, via=host.via, new=is_new)
    else:
        screen.say(f"{'Enrolled' if is_new else 'Updated'} {host.name}, reached by {host.via}.")


@command.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it is quarantined.")
@json_option
def remove(name: str, force: bool, as_json: bool) -> None:
    """Record that a machine is gone. Its history stays."""
    host = removing.remove(current_home(), name, utc_now(), force=force)
    if as_json:
        print_json(False, host=host.name, gone_at=host.gone_at)
    else:
        screen.say(f"{host.name} is gone, and will not be checked again.")


@command.command()
@click.argument("old")
@click.argument("new")
@click.option("--at", type=from_rfc3339, metavar="TIME", help="When NEW took over. [default: now]")
@json_option
def replace(old: str, new: str, at: datetime | None, as_json: bool) -> None:
    """Record that NEW took the place of OLD, and so the time to restore."""
    swap = replacing.record(current_home(), old, new, at, utc_now())
    if as_json:
        print_json(**vars(swap))
        return
    screen.banner(swap.simulated)
    hours = swap.restore_hours
    after = "which had not failed" if hours is None else f"{hours:.1f} hours after that failed"
    screen.say(f"{swap.new} replaced {swap.old}, {after}.")


@command.command("list")
@click.option("--all", "with_gone", is_flag=True, help="Include hosts that are gone.")
@json_option
def list_(with_gone: bool, as_json: bool) -> None:
    """List hosts, each with its state."""
    found = host_views.inventory(current_home(), utc_now(), with_gone=with_gone)
    if as_json:
        print_json(found.simulated, hosts=[_summary(view) for view in found.hosts])
        return
    screen.banner(found.simulated)
    if not found.hosts:
        screen.say(
            "No hosts. `hostbench hosts add` enrols one; --all includes those that are gone."
        )
        return
    screen.table(
        ["Host", "State", "Type", "Last check"],
        ([v.host.name, screen.status(v.state), v.host.type, _last_check(v)] for v in found.hosts),
    )
    if due := [v.host.name for v in found.hosts if v.host.maintenance and not v.host.gone_at]:
        screen.say(f"The cloud plans maintenance on {figures.some(due)}.", style="yellow")


@command.command()
@click.argument("name")
@click.option("--raw", is_flag=True, help="Add what each tool printed in the latest check.")
@click.option("--suite", help="Show the latest check of this suite.")
@json_option
def show(name: str, suite: str | None, raw: bool, as_json: bool) -> None:
    """Show one host: its GPUs, its launch, its latest check and its quarantines."""
    detail = host_views.detail(current_home(), name, utc_now(), suite)
    if as_json:
        printed = {"evidence": detail.evidence, "console": detail.console} if raw else {}
        print_json(detail.simulated, **_document(detail), **printed)
        return
    screen.banner(detail.simulated)
    _show_identity(detail.view)
    _show_history(detail)
    for each in detail.evidence if raw else ():
        ending = f"exit {each.exit_code}" if each.ending == "exited" else each.ending
        screen.say(f"\n$ {' '.join(each.argv) or each.name}  ({ending})", style="bold")
        print(printable(f"{each.output.strip()}\n{each.samples}").strip())
    if raw and detail.console:
        screen.say("\nSerial console", style="bold")
        print(printable(detail.console.replace("\r", "")).strip())


def _last_check(view: HostView) -> str:
    return (
        f"{view.latest.status}, {figures.minute(view.latest.checked_at)}"
        if view.latest
        else "never"
    )


def _summary(view: HostView) -> dict[str, object]:
    host, latest = view.host, view.latest
    return {
        "host": host.name,
        "state": view.state,
        "provider": host.provider,
        "instance_type": host.instance_type,
        "region": host.region,
        "instance_id": host.instance_id,
        **{name: getattr(host, name) for name in _CLOUD_FIELDS},
        "via": host.via,
        "checked_at": latest.checked_at if latest else None,
        "status": latest.status if latest else None,
    }


def _document(detail: HostDetail) -> dict[str, object]:
    gpus = detail.view.latest.gpus if detail.view.latest else ()
    kept = (
        "kind",
        "hardware_id",
        "reason",
        "cause",
        "since",
        "added_by",
        "ended_at",
        "released_by",
    )
    return {
        **_summary(detail.view),
        "gpus": [{**vars(gpu.id), "name": gpu.name, "serial": gpu.serial} for gpu in gpus],
        "launch": detail.launch and launch_document(detail.launch, detail.phases),
        "versions": detail.report.versions if detail.report else {},
        "results": detail.report.results if detail.report else [],
        "events": detail.events,
        "outages": [{key: getattr(row, key) for key in _OUTAGE_FIELDS} for row in detail.faults],
        "quarantines": [
            {key: getattr(row, key) for key in (*kept, "end_reason")} for row in detail.quarantines
        ],
    }


def _show_identity(view: HostView) -> None:
    host = view.host
    screen.say(screen.text(host.name, "bold"), ": ", screen.status(view.state))
    facts = {
        "Type": host.type,
        "Region": host.region,
        "Zone": host.zone,
        "Instance": host.instance_id if host.instance_id != host.name else None,
        "Image": host.image,
        "Physical host": host.physical_host_id,
        "Network": " > ".join(host.topology or ()),
        "Maintenance": "; ".join(
            f"{each.kind}, from {figures.minute(each.not_before) or 'an unknown time'}"
            for each in host.maintenance or ()
        ),
        "Reached by": host.via,
        "Added": figures.minute(host.added_at),
        "Gone": figures.minute(host.gone_at),
    }
    screen.grid((label, value) for label, value in facts.items() if value)
    if view.latest and view.latest.gpus:
        screen.say("\nGPUs, from the last inventory that passed", style="bold")
        screen.grid(
            (gpu.id.index, gpu.name, gpu.id.pci_address, gpu.id.uuid) for gpu in view.latest.gpus
        )


def _show_history(detail: HostDetail) -> None:
    if launch := detail.launch:
        screen.say(
            screen.text("\nLaunch: ", "bold"),
            screen.status(launch.outcome),
            f" {launch.detail or ''}",
        )
        screen.grid(
            (each.phase, f"between {each.last_miss_seconds:.1f} and {each.first_hit_seconds:.1f} s")
            for each in detail.phases
        )
    if report := detail.report:
        title = f"\nLatest check ({report.suite}, {figures.minute(report.checked_at)}): "
        screen.say(screen.text(title, "bold"), screen.status(report.status))
        screen.results(report.results)
        screen.measurements(report.results)
        if known := [f"{name} {version}" for name, version in report.versions.items() if version]:
            screen.say(screen.text("Versions: ", "bold"), ", ".join(known))
    if detail.quarantines:
        screen.say("\nQuarantines", style="bold")
        screen.grid((figures.minute(row.since), _story(row)) for row in detail.quarantines)
    if others := [each for each in detail.events if each.kind not in _IN_QUARANTINES]:
        screen.say("\nOther events", style="bold")
        screen.grid((figures.minute(e.at), e.kind, f"{e.reason} ({e.actor})") for e in others)


def _story(row: Quarantine) -> str:
    added = f" (added by {row.added_by})" if row.added_by else ""
    by = f" by {row.released_by}" if row.released_by else ""
    end = (
        f"Ended {figures.minute(row.ended_at)}{by}: {row.end_reason}"
        if row.ended_at
        else "In force"
    )
    return f"{row.hardware_id or 'The host'}: {row.reason}{added}\n{end}."
