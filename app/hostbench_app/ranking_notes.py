"""What a reader must know to read a ranking, alike on the command line and the dashboard."""

from collections.abc import Iterable, Iterator

from hostbench_app import figures, reliability_figures
from hostbench_fleet.ranking.explaining import Explanation
from hostbench_fleet.ranking.rank import Ranking
from hostbench_fleet.ranking.rows import MIN_BENCHMARKED_HOSTS, MIN_BOOTS, Row

NO_DATA = (
    "Nothing to rank yet. Run `hostbench launch`, bring your history with `hostbench import`, or "
    "enrol hosts with `hostbench hosts add --type` and check them. `hostbench demo` shows an "
    "example."
)


def heading(ranking: Ranking) -> str:
    if ranking.by == "cost":
        return f"Price/performance for a job on {_count(ranking.job.gpus, 'GPU')}"
    return "Reliability"


def period(ranking: Ranking) -> str:
    window = ranking.window
    return f"{window.since:%Y-%m-%d} to {window.until:%Y-%m-%d}" if window else "no data"


def place(row: Row) -> str:
    return "=" * bool(row.tie) + str(row.rank)


def gpus(row: Row) -> str:
    return f"{row.gpu_count} x {row.gpu or figures.UNKNOWN}" if row.gpu_count else figures.UNKNOWN


def price(row: Row) -> str:
    """Per GPU-hour."""
    return figures.dollars(row.usd_per_gpu_hour) + " contract" * row.on_contract


def speed(row: Row) -> str:
    if not row.dense_tflops:
        return figures.UNKNOWN
    return f"{row.dense_tflops:,.0f}" + " datasheet" * (row.speed_source == "datasheet")


def mtbf(row: Row) -> str:
    """What the cost rests on."""
    if row.mtbf_assumed or row.mtbf_pooled:
        return "assumed" if row.mtbf_assumed else "type's"
    return figures.mtbf(row.mtbf_gpu_hours, interval=False)


def restore(row: Row) -> str:
    """The mean time to restore that the cost rests on."""
    if row.restore_minutes is None:
        return figures.UNKNOWN
    whose = " (the slowest type's)" * row.restore_assumed
    return reliability_figures.hours(row.restore_minutes / 60) + whose


def network(row: Row) -> str | None:
    if not (known := row.network):
        return None
    rate = known.fabric_gbit_s and f"{known.fabric_gbit_s:,.0f} Gb/s"
    fabric = " ".join(each for each in (known.fabric, rate) if each) or "no known fabric"
    if known.all_reduce_gb_s:
        return f"{fabric}; all-reduce {known.all_reduce_gb_s:,.1f} GB/s"
    within = known.in_host_all_reduce_gb_s
    inside = f" (all-reduce inside a host: {within:,.0f} GB/s)" if within else ""
    return f"{fabric}; network not measured{inside}"


def needs(row: Row) -> str:
    """What would settle a provisional row."""
    wanted = {"more boot": row.boots_needed, "more benchmarked host": row.benchmarked_hosts_needed}
    return " and ".join(_count(n, noun) for noun, n in wanted.items() if n)


def step_words(ranking: Ranking, row: Row, explanation: Explanation) -> dict[str, str]:
    job, price, boots = ranking.job, row.price, row.boot_success
    paid = ", ".join(filter(None, (price.market, price.region, price.as_of))) if price else ""
    interval = figures.reading(round(explanation.checkpoint_interval_minutes or 0, 1))
    hours = float(f"{explanation.job_mtbf_hours or 0:.3g}")
    return {
        "list_price": paid if row.usd_per_gpu_hour == row.list_usd_per_gpu_hour else "on-demand",
        "contract": paid,
        "market": paid,
        "boots": f"one in each {job.lease_hours:g} h lease"
        if row.median_boot_seconds
        else "not timed",
        "failed_boots": f"{figures.tally(boots)} boots ok" if boots.n else "no boots on record",
        "checkpoints": f"{job.checkpoint_minutes:g} min after every {interval} min of work",
        "failures": f"{_costed_mtbf(ranking, row)}: the job stops every {figures.reading(hours)} h",
        "restoring": f"a wait of {restore(row)} after each stop",
    }


def _costed_mtbf(ranking: Ranking, row: Row) -> str:
    preempted = ", and preemptions" * bool(row.gpu_hours_per_preemption)
    if row.mtbf_assumed:
        return f"an assumed MTBF of {ranking.assumed_mtbf_gpu_hours:,.0f} GPU-h{preempted}"
    own = f"an MTBF of {figures.mtbf(row.mtbf_gpu_hours)} GPU-h"
    return ("the whole type's MTBF" if row.mtbf_pooled else own) + preempted


def why_no_cost(row: Row) -> str:
    if not row.price:
        return "unknown: it has no price. Give it one with `hostbench import prices`."
    if not row.gpu_count:
        return "unknown: none of its hosts has a GPU count."
    if not row.boot_success.value and not row.gpu_hours:
        return "unknown: it was never seen working."
    return "unknown: a job of this size would make no progress."


def notes(ranking: Ranking) -> list[str]:
    lines = list(_on_cost(ranking) if ranking.by == "cost" else _on_reliability())
    if any(row.tie for row in ranking.rows):
        how = "within 2%, or too close to call" if ranking.by == "cost" else "the intervals overlap"
        lines.append(f"= Tied with the nearest unmarked row above: {how}.")
    if any(row.provisional for row in ranking.rows):
        speeds = any(row.benchmarked_hosts_needed for row in ranking.rows)
        hosts = f" or {MIN_BENCHMARKED_HOSTS} benchmarked hosts" * speeds
        lines.append(f"* Provisional: under {MIN_BOOTS} boots{hosts}, so listed below the rest.")
    return lines


def _on_reliability() -> Iterator[str]:
    yield (
        "Sorted by the low end of the 95% interval of boot success. Stock-outs count only "
        "in obtainability, and our own errors nowhere. MTBF is GPU-hours in service per "
        "outage that was not caused by config or an application."
    )


def _on_cost(ranking: Ranking) -> Iterator[str]:
    job, rows = ranking.job, ranking.rows
    yield (
        "Sorted by the high end of the 95% interval of dollars per useful PFLOP-hour: the "
        "price, plus time lost to boots, failures and checkpoints "
        f"({job.checkpoint_minutes:g} min to save, {job.restart_minutes:g} min to restart, "
        f"{job.lease_hours:g} h leases)."
    )
    yield from _on_speed(rows)
    yield from _on_prices(rows)
    yield from _on_restoring(rows)
    if any(row.mtbf_pooled for row in rows):
        yield "Type's: the row's own record is too thin, so it is costed at the whole type's MTBF."
    if any(row.mtbf_assumed for row in rows):
        yield (
            "Assumed: too thin a record for a job of this size. Costed at "
            f"{ranking.assumed_mtbf_gpu_hours:,.0f} GPU-hours between failures. "
            + _on_break_even(ranking)
        )


def _on_speed(rows: list[Row]) -> Iterator[str]:
    measured = any(row.speed_source == "measured" for row in rows)
    if measured:
        yield "Speed is the measured dense matrix rate of each host's slowest GPU."
    if stand_ins := _names(row for row in rows if row.speed_source == "datasheet"):
        which = f" for {stand_ins}" * measured
        yield f"Speed is the datasheet's dense figure{which}, not measured."


def _on_prices(rows: list[Row]) -> Iterator[str]:
    priced = [(row, row.price) for row in rows if row.price and row.usd_per_gpu_hour]
    listed = "list prices of each row's market"
    listed = listed if any(row.market for row in rows) else "on-demand list prices"
    if agreed := _names(row for row, _ in priced if row.on_contract):
        yield f"Prices are your contract's for {agreed}; any others are {listed}."
    else:
        yield f"Prices are {listed}."
    away = (row for row, each in priced if row.region and each.region not in (row.region, None))
    if borrowed := _names(away):
        yield f"Priced at another region's rate, for want of their own: {borrowed}."
    if any(row.market == "spot" and not row.gpu_hours_per_preemption for row in rows):
        yield "A spot row's cost includes preemptions only if your autoscaler has reported some."


def _on_restoring(rows: list[Row]) -> Iterator[str]:
    if any(row.restore_minutes and not row.restore_assumed for row in rows):
        yield "After each failure the job also waits for its type's mean time to restore."
    if unrecorded := [row for row in rows if row.restore_assumed]:
        yield (
            f"No time to restore is recorded for {_names(unrecorded)}, so it is taken as "
            f"{restore(unrecorded[0])}."
        )


def _on_break_even(ranking: Ranking) -> str:
    if not (found := ranking.break_even):
        return "The winner does not hang on that."
    whose = "its MTBF" if found.row == found.winner else f"the MTBF of {found.row}"
    return f"{found.winner} would win if {whose} were {found.when} {found.mtbf_gpu_hours:,.0f}."


def _names(rows: Iterable[Row]) -> str:
    return figures.some(list(dict.fromkeys(row.type for row in rows)))


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
