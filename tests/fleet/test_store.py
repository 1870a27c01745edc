import fcntl
import json
import subprocess
import sys
import threading

import duckdb
import pytest

from hostbench.errors import BadInput, CouldNotTell
from hostbench_fleet import intake, ledger
from hostbench_fleet.store import database, locks, schema, spool
from hostbench_fleet.store.batch import Batch, unpack_evidence
from hostbench_fleet.store.rows import Host, Launch, StoredEvidence, StoredMeasurement, StoredReport
from support import needs, records, smi
from support.records import at, host, report, store

WRITER = """
import sys
from pathlib import Path
from hostbench.times import utc_now
from hostbench_fleet.home import Home
from hostbench_fleet.quarantine import manual
for n in range(5):
    manual.add(Home(Path(sys.argv[1])), f"{sys.argv[2]}-{n}", "why", utc_now())
"""


def select(home, kind):
    with database.reading(home) as db:
        return db.select(kind)


def published(home):
    return json.loads(home.quarantine_file.read_text())


def test_what_goes_in_comes_out_once(home):
    checked = report("a", 1, nvidia_smi=smi.report({1: smi.REMAP_FAILURE}))
    batch = store(
        home, hosts=[host("a")], reports=[checked], launches=records.launches("aws/x", ok=2)
    )
    with ledger.changing(home, at(2)) as db:
        intake.take_in(db, batch, at(0))
    assert (select(home, Host), select(home, Launch)) == (batch.hosts, batch.launches)
    (stored,), (evidence,) = select(home, StoredReport), select(home, StoredEvidence)
    assert [each.findings for each in stored.results] == [each.findings for each in checked.results]
    assert tuple(unpack_evidence(evidence.zlib_json)) == checked.evidence
    assert len(select(home, StoredMeasurement)) == 17


def test_a_failed_change_leaves_nothing(home):
    with pytest.raises(KeyError), ledger.changing(home, at(0)) as db:
        intake.take_in(db, Batch("b", [host("a")], [report("unknown host", 0)]), at(0))
    assert select(home, Host) == select(home, StoredReport) == []


@pytest.mark.slow
def test_processes_take_turns(home):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, home.path, name]) for name in "abc"]
    while any(writer.poll() is None for writer in writers):
        select(home, Host)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert len(select(home, Host)) == len(published(home)["entries"]) == 15


def test_a_waiting_writer_goes_before_new_readers(tmp_path):
    order = []

    def take(name, write):
        with locks.turn(tmp_path, write=write):
            order.append(name)

    def gate_is_held():
        with (tmp_path / "gate").open() as gate:
            return not locks.try_flock(gate.fileno(), fcntl.LOCK_EX)

    threads = [
        threading.Thread(target=take, args=each) for each in (("writer", True), ("reader", False))
    ]
    with locks.turn(tmp_path, write=False):
        take("reader beside a reader", False)
        threads[0].start()
        needs.wait_for(gate_is_held)
        threads[1].start()
        threads[1].join(0.2)
    for thread in threads:
        thread.join()
    assert order == ["reader beside a reader", "writer", "reader"]


def test_a_lock_that_is_never_freed_is_an_error(home, monkeypatch):
    store(home)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.1)
    with locks.turn(home.path, write=True), pytest.raises(CouldNotTell, match="has held"):
        select(home, Host)


def test_an_older_schema_is_migrated_even_by_a_reader(home, monkeypatch):
    store(home, hosts=[host("a")])
    monkeypatch.setattr(
        schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later AS SELECT name FROM hosts"]
    )
    with database.reading(home) as db:
        assert db.query("SELECT * FROM later") == [{"name": "a"}]
        assert db.meta("schema_version") == str(len(schema.MIGRATIONS))


def test_a_failed_migration_changes_nothing(home, monkeypatch):
    store(home, hosts=[host("a")])
    with monkeypatch.context() as patch, pytest.raises(duckdb.Error):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM hosts; SELECT nope"])
        store(home)
    assert select(home, Host) == [host("a")]


def test_a_newer_schema_is_refused_untouched(home):
    with ledger.changing(home, at(0)) as db:
        db.set_meta(schema_version="999")
    before = home.database.read_bytes()
    for use in (store, lambda home: select(home, Host)):
        with pytest.raises(BadInput, match="newer hostbench"):
            use(home)
    assert home.database.read_bytes() == before


def test_the_storage_version_is_pinned_and_no_extension_is_fetched(home):
    store(home)
    with database.reading(home) as db:
        (tags,) = db.query(
            "SELECT tags['storage_version'] AS v FROM duckdb_databases() WHERE path NOTNULL"
        )
        (setting,) = db.query("SELECT current_setting('autoinstall_known_extensions') AS v")
    assert (tags["v"], setting["v"]) == ("v1.5.0+", False)


def test_a_lost_database_never_empties_the_list_and_an_older_one_never_turns_it_back(home):
    store(home, hosts=[host("a")])
    older = home.database.read_bytes()
    store(home, reports=[report("a", 0, nvidia_smi=smi.report({1: smi.REMAP_FAILURE}))])
    before = published(home)
    home.database.unlink()
    with pytest.raises(CouldNotTell, match="is missing"):
        store(home)
    assert published(home) == before
    home.database.write_bytes(older)
    store(home)
    assert published(home)["generation"] > before["generation"]


def test_results_that_can_go_nowhere_are_reported_and_not_raised(home):
    home.path.mkdir()
    home.database.write_text("damaged" * 999)
    home.spool.write_text("not a folder")
    assert "NOT STORED" in ledger.save(home, Batch("b"), at(0))


def test_the_spool_is_taken_in_once_and_a_damaged_file_set_aside(home):
    batch = Batch("b", [host("a")], [report("a", 0, nvidia_smi=smi.report({1: smi.REMAP_FAILURE}))])
    for _ in range(2):
        spool.put(home, batch)
        (home.spool / "a.v1.json").write_text("{")
        store(home)
    assert len(select(home, StoredReport)) == 1
    assert published(home)["entries"][0]["ids"] == ["a", smi.uuid(1)]
    assert [path.name for path in home.spool.iterdir()] == ["a.v1.damaged"]


def test_a_read_that_goes_on_meanwhile_ends_with_the_one_that_failed(home):
    endless = "SELECT count(*) FROM range(1_000_000_000_000_000) t(n) WHERE hash(n) = 1"
    store(home, hosts=[host("node")])
    with database.reading(home) as db:
        with db.meanwhile(lambda second: second.query("SELECT name FROM hosts")) as names:
            assert names() == [{"name": "node"}]
        with pytest.raises(ZeroDivisionError), db.meanwhile(lambda second: second.query(endless)):
            raise ZeroDivisionError
        with (
            pytest.raises(duckdb.InterruptException),
            db.meanwhile(lambda s: s.query(endless)) as end,
        ):
            threading.Timer(0.5, db.interrupt).start()
            end()
