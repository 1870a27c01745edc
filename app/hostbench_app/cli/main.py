"""The entry point. Whatever goes wrong in here, it never exits 1, which means a bad host."""

import contextlib
import gc
import importlib
import keyword
import os
import sys
from typing import NoReturn

import click

from hostbench import __version__
from hostbench.errors import BadInput, HostbenchError
from hostbench_app import without_pandas
from hostbench_app.cli.common import BAD_INPUT, COULD_NOT_TELL, FINE

# Each is imported only when run, so that a look-up loads no database, SDK or dashboard.
COMMANDS = {
    "demo": "Run the whole job on simulated clouds, then open the dashboard.",
    "init": "Write a commented config.",
    "doctor": "Test credentials, quota, SSH and tools, without spending.",
    "launch": "Launch instances, time their boot, check them and delete them.",
    "reap": "Delete launched instances that nobody is looking after.",
    "check": "Check enrolled hosts, or this machine.",
    "sweep": "Run the checks that are due, and test every GPU weekly.",
    "inspect": "Judge saved tool output.",
    "probe": "Build a checker that runs on a bare host.",
    "import": "Take in that checker's reports, a history, prices or topology.",
    "export": "Write tables, the ranking and setup files for other programs.",
    "sql": "Run a read-only query on the history.",
    "backup": "Write the home to one file.",
    "hosts": "Enrol, list and show hosts.",
    "quarantine": "Read and change the list of bad hosts and GPUs.",
    "alerts": "List recent alerts, or send a test.",
    "replay": "Judge stored evidence again under another policy.",
    "evidence": "Write a pack of evidence and unusable hours for a provider.",
    "prices": "List, refresh and end prices.",
    "rank": "Rank instance types by price/performance or reliability.",
    "outliers": "List slow GPUs, and hosts that keep failing.",
    "reliability": "Show how often each type boots, fails and is repaired.",
    "goodput": "Work out a job's useful time, checkpoint interval and spares.",
    "images": "Gate a new image against the old one; list the fleet's versions.",
    "accept": "Test a delivered cluster in stages; find the bad node, link or switch.",
    "blocks": "Count the usable segments of NVL72 racks; simulate job packing.",
    "fabric": "Probe the network between hosts, as far as a guest can see it.",
    "serve": "Serve the list, rankings and metrics; take reports and launch events.",
    "worker": "Run launches and sweeps from inside a private network, on Temporal.",
    "dashboard": "Browse the rankings.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = cmd_name + "_" * keyword.iskeyword(cmd_name)
        command: click.Command = importlib.import_module(f"hostbench_app.cli.{module}").command
        for each in command.commands.values() if isinstance(command, click.Group) else ():
            # Click would cut the summary at the end of the line.
            each.short_help = each.short_help or _first_sentence(each.help or "")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


def _first_sentence(text: str) -> str:
    return " ".join(text.partition("\n\n")[0].split()).partition(". ")[0].rstrip(".") + "."


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--home", metavar="DIR", help="The folder for all state. [default: $HOSTBENCH_HOME]")
@click.version_option(__version__, prog_name="hostbench")
@click.pass_context
def cli(context: click.Context, home: str | None) -> None:
    """Find out which GPU instance type to rent, and which machines to avoid.

    Exit status: 0 fine, 1 a failure was found, 2 bad usage or input, 3 could not tell.
    """
    context.obj = home


def run(arguments: list[str]) -> int:
    """Does what `cli.main` would, which exits 1 on Ctrl-C and on a closed pipe."""
    try:
        if not all(map(_is_text, arguments)):
            raise BadInput("An argument is not valid UTF-8.")
        with cli.make_context("hostbench", arguments) as context:
            status = cli.invoke(context)
        sys.stdout.flush()
        return int(status or FINE)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except click.ClickException as error:
        return _complain(_bad_usage(error), BAD_INPUT)
    except HostbenchError as error:
        return _complain(str(error), BAD_INPUT if isinstance(error, BadInput) else COULD_NOT_TELL)
    except (KeyboardInterrupt, click.Abort):
        return _complain("Interrupted.", COULD_NOT_TELL)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return COULD_NOT_TELL
    except Exception as error:
        return _crashed(error)


def _bad_usage(error: click.ClickException) -> str:
    if isinstance(error, click.NoSuchOption) and error.option_name == "--home":
        return "--home goes before the command: `hostbench --home DIR COMMAND`."
    context = error.ctx if isinstance(error, click.UsageError) else None
    path = context.command_path if context else "hostbench"
    return f"{error.format_message()} See `{path} --help`."


def _is_text(argument: str) -> bool:
    """A file's name may be any bytes. Nothing else that is stored or sent may."""
    return not any("\udc80" <= each <= "\udcff" for each in argument) or os.path.lexists(argument)


def _crashed(error: Exception) -> int:
    if os.environ.get("HOSTBENCH_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return _complain(f"{error.strerror}{where}.", COULD_NOT_TELL)
    return _complain(f"Internal error: {error!r}. HOSTBENCH_DEBUG=1 shows where.", COULD_NOT_TELL)


def _complain(message: str, status: int) -> int:
    from hostbench.text import excerpt

    with contextlib.suppress(OSError):
        print(f"hostbench: {excerpt(message, 1000)}", file=sys.stderr)
    return status


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        # A host's words may not fit the terminal's encoding.
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    # At the usual 700, Python searches all that is imported for cycles again and again.
    gc.set_threshold(50_000)
    without_pandas.unless_needed(sys.argv[1:])
    sys.exit(run(sys.argv[1:]))
