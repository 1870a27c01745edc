"""100 SIGKILLs among a sweep, the server, an import and the dashboard, all on one home.

`crashes.py KILLS SEED` runs another number. tests/app/test_recovery.py runs a few.
"""

import sys

import harness
from harness import Row

_FAULTS = {
    "lost": "acknowledged reports, launches and quarantines that were lost",
    "doubled": "rows stored twice",
    "torn": "reads of `quarantine.json` that were not whole, or went back",
    "disagreed": "recoveries after which the list and the database disagreed",
    "left over": "temporary files left in the home",
}
_LANDED = {
    "locked": "holding the database's lock",
    "writing": "in a write",
    "committed": "between a commit and its checkpoint",
    "publishing": "writing `quarantine.json`",
    "child": "in a write by the server's child",
}


def rows(folder):
    harness.use_test_support()
    from hostbench_fleet.home import Home
    from support.crashes.processes import Forks
    from support.crashes.storm import storm

    kills, seed = map(int, sys.argv[1:] or (100, 1))
    with Forks(folder) as forks:
        outcome = storm(forks, Home(folder / "home"), kills, seed)
    kills = outcome.kills.total()
    for doing, words in _LANDED.items():
        target = harness.ratio_at_least(0.5) if doing == "locked" else None
        yield Row(f"crashes: killed {words}", outcome.landed[doing], "kills", target, kills, "all")
    promised = sum(map(len, vars(outcome.promises).values()))
    among = {"lost": (promised, "acknowledged"), "torn": (outcome.list_reads, "read")}
    for kind, words in _FAULTS.items():
        found = outcome.faults[kind]
        none = harness.Target("none", lambda row: not row.figure)
        yield Row(f"crashes: {words}", len(found), "items", none, *among.get(kind, ()))
        if found:
            print(found[:5], file=sys.stderr)


if __name__ == "__main__":
    harness.main(rows)
