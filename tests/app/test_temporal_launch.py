"""The one test on Temporal's dev server that is quick enough for every change."""

from support.cli import Cli
from support.standins import xid_line
from support.temporal_site import LAUNCH, WORDS, running


def test_a_worker_launches_checks_posts_and_deletes(tmp_path, cuda_library, capsys):
    with running(tmp_path, cuda_library) as site:
        cli = Cli(site.home, capsys)
        site.tools.kernel_log(xid_line(3, 79, WORDS))
        ran = cli(*LAUNCH)
        (launch,) = ran.json["launches"]
        assert (ran.status, launch["outcome"], site.ec2.left) == (1, "boot_failed", []), ran
        assert WORDS in launch["detail"] and launch["boot_seconds"]
        assert launch["instance_id"] in cli.quarantined_ids()
        assert not list(site.workers[0].folder.glob("fleet.duckdb*"))
        history = "".join(site.temporal.histories().values())
        assert "xid_79" in history and site.given_away(history) == []
