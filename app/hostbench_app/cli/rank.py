from collections import defaultdict
from collections.abc import Callable, Iterable

import click

from hostbench_app import figures, ranking_notes
from hostbench_app.cli import rank_explanation, screen
from hostbench_app.cli.common import json_option, print_json
from hostbench_app.cli.rank_options import ranking_options
from hostbench_fleet.ranking.explaining import explain
from hostbench_fleet.ranking.history import DEFAULT_WINDOW
from hostbench_fleet.ranking.rank import Ranking, Row
from hostbench_fleet.ranking.selection import Filters

_GPUS, _PER_GPU, _PRICE = "GPUs", "$ per useful\nGPU-hour", "Price\n/GPU-h"
_SPEED, _BOOTS, _MTBF = "Speed\nTFLOP/s", "Boots\nok", "MTBF\nGPU-h"
_BOOT_TIME, _OUTAGES, _RECENT = "Median\nboot", "Outages", "Obtained\nlast 24 h"
# A narrow terminal loses these columns, in this order.
_OPTIONAL = (_GPUS, _BOOT_TIME, _OUTAGES, _PRICE, _PER_GPU, _SPEED, _BOOTS, _MTBF, "Obtained")
_COLUMN_GAP = 2

Cells = dict[str, object]


@click.command("rank")
@ranking_options
@click.option(
    "--explain", "explained", metavar="TYPE", help="Itemise the way from list to effective price."
)
@json_option
def command(ranked: Callable[[], Ranking], explained: str | None, as_json: bool) -> None:
    """Rank instance types by price/performance or by reliability, best first."""
    ranking = ranked()
    explanations = [] if explained is None else explain(ranking, explained)
    if as_json:
        more = {"explanations": explanations} if explanations else {}
        print_json(ranking.simulated, **ranking.fields(), **more)
        return
    screen.banner(ranking.simulated)
    if not explanations:
        show(ranking)
        if _older_data_may_help(ranking):
            screen.say(f"\nOnly {DEFAULT_WINDOW.days} days count. --since all takes in older data.")
        return
    _heading(ranking)
    for each in explanations:
        rank_explanation.show(ranking, each)


def show(ranking: Ranking) -> None:
    if not ranking.rows:
        screen.say(_why_empty(ranking))
        return
    _heading(ranking)
    cells = _fitted([_cells(ranking, row) for row in ranking.rows])
    screen.table(list(cells[0]), (list(each.values()) for each in cells), right=[0])
    screen.grid(([screen.text(line, "dim")] for line in ranking_notes.notes(ranking)), indent=0)
    _by_words("To settle them", ((ranking_notes.needs(row), row) for row in ranking.rows))
    if ranking.by == "cost":
        _by_words("Without a cost", ((_why_no_cost(row), row) for row in ranking.rows))
        networks = ((ranking_notes.network(row), row) for row in ranking.rows)
        _by_words("The job spans hosts, and no cost allows for the network", networks)


def _older_data_may_help(ranking: Ranking) -> bool:
    """The default window is at its full length only if the history was cut to fit it."""
    window = ranking.window
    is_cut = window is not None and window.until - window.since == DEFAULT_WINDOW
    return is_cut and any(row.provisional for row in ranking.rows)


def _why_no_cost(row: Row) -> str | None:
    is_known = row.usd_per_useful_gpu_hour.value is not None
    return None if is_known else ranking_notes.why_no_cost(row).removeprefix("unknown: ")


def _heading(ranking: Ranking) -> None:
    screen.say(f"{ranking_notes.heading(ranking)}, {ranking_notes.period(ranking)}", style="bold")


def _why_empty(ranking: Ranking) -> str:
    if not ranking.window:
        return ranking_notes.NO_DATA
    matching = " passes the filters" * (ranking.filters != Filters())
    return f"No data from {ranking_notes.period(ranking)}{matching}. Try --since all."


def _by_words(title: str, said: Iterable[tuple[str | None, Row]]) -> None:
    places: dict[str, list[str]] = defaultdict(list)
    for words, row in said:
        if words:
            places[words].append(str(row.rank))
    if places:
        screen.say(f"\n{title}:")
        screen.grid([f"#{figures.some(ranks)}: {words}"] for words, ranks in places.items())


def _fitted(cells: list[Cells]) -> list[Cells]:
    widths = {
        name: max(map(len, (*name.split("\n"), *(str(each[name]) for each in cells))))
        for name in cells[0]
    }
    for name in _OPTIONAL:
        if sum(widths.values()) + _COLUMN_GAP * (len(widths) - 1) > screen.console().width:
            widths.pop(name, None)
    return [{name: each[name] for name in widths} for each in cells]


def _cells(ranking: Ranking, row: Row) -> Cells:
    # A zone's name tells its region.
    groups = [name for name in ranking.group_by if name != "region" or not row.zone]
    where = " ".join(getattr(row, name) or "-" for name in groups if name != "zone" or row.zone)
    cells: Cells = {"#": ranking_notes.place(row), "Type": row.type + "*" * row.provisional}
    cells |= {"Where": where} if groups else {}
    cells |= _by_cost(row) if ranking.by == "cost" else _by_reliability(row)
    if groups:
        cells[_RECENT] = figures.tally(row.recent_obtainability)
        cells["Price\ntimes"] = row.price_multiplier and f"{row.price_multiplier:.2f}"
    return cells


def _by_cost(row: Row) -> Cells:
    return {
        _GPUS: ranking_notes.gpus(row),
        "$ per useful\nPFLOP-hour": figures.cost(row.usd_per_useful_pflop_hour),
        _PER_GPU: figures.dollars(row.usd_per_useful_gpu_hour.value),
        _PRICE: ranking_notes.price(row),
        _SPEED: ranking_notes.speed(row),
        _BOOTS: figures.tally(row.boot_success),
        _MTBF: ranking_notes.mtbf(row),
    }


def _by_reliability(row: Row) -> Cells:
    seconds, wide = row.median_boot_seconds, screen.console().width >= 118
    return {
        "Boots ok": figures.share(row.boot_success),
        "Obtained": (figures.share if wide else figures.tally)(row.obtainability),
        _BOOT_TIME: figures.UNKNOWN if seconds is None else f"{seconds:.0f} s",
        _MTBF: figures.mtbf(row.mtbf_gpu_hours, interval=wide),
        _OUTAGES: row.mtbf_gpu_hours.n,
    }
