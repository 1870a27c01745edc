from dataclasses import replace
from datetime import timedelta

import pytest

from hostbench.times import utc_now
from support import smi
from support.records import P5, START, host, launches, report, store


def states(cli):
    return [(e["host"], e["state"]) for e in cli("hosts", "list", "--all", "--json").json["hosts"]]


def test_a_removed_host_is_not_swept_and_its_name_can_start_a_new_life(cli):
    cli("hosts", "add", "old", "--via", "exec:false")
    assert cli("hosts", "remove", "old", "--json").json["host"] == "old"
    assert cli("check", "old").is_refusal(2, "is gone")
    assert cli("hosts", "remove", "old").is_refusal(2, "gone already")
    assert cli("hosts", "add", "old", "--via", "exec:false", "--json").json["new"]
    assert sorted(states(cli)) == [("old", "gone"), ("old", "unknown")]


def test_a_quarantined_host_needs_force_and_its_gpu_stays_listed(cli):
    broken = smi.report({0: {"remapped_rows/remapped_row_failure": "Yes"}})
    now = (utc_now() - START) / timedelta(hours=1)
    store(cli.home, now, hosts=[host("bad")], reports=[report("bad", now, nvidia_smi=broken)])
    (entry,) = cli("quarantine", "list", "--json").json["entries"]
    assert cli("hosts", "remove", "bad").is_refusal(2, "--force")
    assert cli("hosts", "remove", "bad", "--force").status == 0
    assert [cli("quarantine", "check", each).status for each in ("bad", entry["ids"][-1])] == [0, 1]


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"hosts": [host("a", scheduler="slurm")]}, "hosts sync"),
        ({"hosts": [host("a")], "launches": [replace(launches(P5, pending=1)[0], id="a")]}, "reap"),
    ],
)
def test_a_host_that_something_else_ends_is_refused(cli, stored, words):
    store(cli.home, **stored)
    assert cli("hosts", "remove", "a", "--force").is_refusal(2, words)
    assert states(cli) == [("a", "unknown")]
