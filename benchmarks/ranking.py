"""How long do `rank` and `reliability` take over all history, beside one bare GROUP BY?

The aim is 3 times the baseline plus a second. Each run is a new process, timed after Python's
imports, and the median is shown. On a busy machine, go by the CPU seconds.

    python benchmarks/ranking.py [--home HOME | --no-tenfold] [--imported] [--only TASK...]
"""

import argparse
import gc
import multiprocessing
import resource
import time
from pathlib import Path
from statistics import median

import duckdb
import harness
import reference_fleet
from harness import Row

from hostbench.times import utc_now
from hostbench_fleet.home import Home
from hostbench_fleet.outliers.survey import survey
from hostbench_fleet.ranking.cost import Job
from hostbench_fleet.ranking.rank import rank
from hostbench_fleet.reliability.report import report

TARGETED = ("rank", "reliability")
WITHIN_BASELINE = harness.Target("at most 3x + 1 s", lambda row: row.figure <= 3 * row.baseline + 1)
BASELINE = """
    SELECT provider, instance_type, region, epoch_us(requested_at) // 604800000000 AS week,
        count(*), quantile_cont(boot_seconds, [0.5, 0.95])
    FROM (
        SELECT provider, instance_type, region, requested_at, boot_seconds FROM tracked_launches
        UNION ALL
        SELECT provider, instance_type, region, requested_at, boot_seconds FROM imported_launches
    ) GROUP BY ALL
"""


def baseline(home):
    config = {"autoinstall_known_extensions": False}
    with duckdb.connect(home.database, read_only=True, config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.sql(BASELINE).to_arrow_table()


TASKS = {
    "baseline": baseline,
    "rank": lambda home: rank(home, "cost", Job(1024), "all").rows,
    "reliability": lambda home: report(home, "all").rows,
    "rank-90-days": lambda home: rank(home, "cost", Job(1024)).rows,
    "rank-90-days-by-zone": lambda home: rank(home, "cost", Job(1024), group_by=["zone"]).rows,
    "outliers-90-days": lambda home: survey(home, None, None).cohorts,
}


def once(name, home):
    """Seconds, CPU seconds and peak gigabytes."""
    # As the command line does.
    gc.set_threshold(50_000)
    # The libraries put off some imports until their first query.
    duckdb.sql("SELECT ?", params=[utc_now()]).to_arrow_table().to_pylist()
    wall, cpu = time.monotonic(), time.process_time()
    assert len(TASKS[name](home)), f"{name} found nothing"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return time.monotonic() - wall, time.process_time() - cpu, peak


def measure(names, home, repeats):
    """By name, the median of each figure. They take turns, so that all meet the same machine."""
    rounds = [{name: apart(once, name, home) for name in names} for _ in range(repeats)]
    return {n: list(map(median, zip(*(each[n] for each in rounds), strict=True))) for n in names}


def apart(function, *arguments, **options):
    """In a process of its own, so that each peak of memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments, options)


def built(path, scale, given):
    lean = set(given.only) <= set(TARGETED)
    apart(reference_fleet.build, home := Home(path), scale, imported=given.imported, lean=lean)
    return home


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--home", type=Path, help="one that reference_fleet.py made")
    source.add_argument("--no-tenfold", action="store_true", help="not at ten times the data")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--imported", action="store_true", help="launches come from a file")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=TARGETED)
    return parser.parse_args()


def rows(folder):
    given = arguments()
    home = Home(given.home) if given.home else built(folder / "home", given.scale, given)
    found = measure(["baseline", *given.only], home, given.repeats)
    bare, bare_cpu, _ = found.pop("baseline")
    for name, (seconds, cpu, peak) in found.items():
        target = WITHIN_BASELINE if name in TARGETED else None
        yield Row(f"`{name}`", seconds, "s", target, bare, "a bare GROUP BY")
        yield Row("its CPU", cpu, "s", None, bare_cpu, "the same")
        yield Row("its memory", peak, "GB")
    if not (given.home or given.no_tenfold):
        home = built(folder / "tenfold", 10 * given.scale, given)
        for name, (seconds, _, peak) in measure(given.only, home, min(given.repeats, 3)).items():
            work, target = f"`{name}` at ten times the data", harness.ratio_at_most(12)
            yield Row(work, seconds, "s", target, found[name][0], "a tenth of it")
            yield Row("its memory", peak, "GB", harness.at_most(4, "GB"))


if __name__ == "__main__":
    harness.main(rows)
