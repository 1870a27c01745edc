import click

from hostbench_app.cli import screen
from hostbench_app.cli.common import current_home
from hostbench_app.dashboard import server
from hostbench_fleet.home import Home

port_option = click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help=f"[default: {server.FIRST_PORT}, or the next free one]",
)


@click.command("dashboard")
@port_option
def command(port: int | None) -> None:
    """Serve the read-only dashboard on this machine's loopback address."""
    serve(current_home(), port)


def serve(home: Home, port: int | None) -> None:
    port = server.choose_port(port)
    screen.note(f"The dashboard is at {server.url(port)}. Ctrl-C stops it.", "bold")
    server.serve(home, port)
