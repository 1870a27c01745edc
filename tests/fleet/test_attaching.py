import subprocess
import sys

import duckdb
import pytest

from hostbench.errors import BadInput
from hostbench_fleet.home import Home
from hostbench_fleet.ranking import memory
from hostbench_fleet.store import database
from hostbench_fleet.store.rows import Host
from support.records import host, store

SETTINGS = "SELECT current_setting('memory_limit'), current_setting('temp_directory')"


def names(home):
    with database.reading(home) as db:
        return [each.name for each in db.select(Host)]


def outsider_can_write(home):
    program = "import duckdb, sys; duckdb.connect(sys.argv[1])"
    ran = subprocess.run([sys.executable, "-c", program, home.database], capture_output=True)
    return ran.returncode == 0


def test_homes_with_odd_names_stay_apart(tmp_path):
    homes = {name: Home(tmp_path / name) for name in ("it's", "a=b#c", "a b;--")}
    for number, home in enumerate(homes.values()):
        store(home, hosts=[host(f"node{number}")])
    assert [names(home) for home in homes.values()] == [["node0"], ["node1"], ["node2"]]


def test_a_path_that_duckdb_would_misread_is_refused(tmp_path):
    with pytest.raises(BadInput, match="Move the home"):
        store(Home(tmp_path / "a?b"), hosts=[host("node")])
    assert list(tmp_path.glob("a*")) == []


def test_the_file_is_locked_until_its_last_reader_leaves(home):
    store(home, hosts=[host("node")])
    with database.reading(home):
        assert names(home) == ["node"]
        assert not outsider_can_write(home)
    assert outsider_can_write(home)


def test_nothing_of_one_use_reaches_the_next(home):
    store(home, hosts=[host("node")])
    with database.reading(home) as db:
        before = db.query(SETTINGS)
        memory.bound(db)
        db.execute("CREATE TEMP TABLE left_behind AS SELECT 1")
        assert db.query(SETTINGS) != before
    with database.reading(home) as db:
        assert db.query(SETTINGS) == before
        with pytest.raises(duckdb.CatalogException):
            db.query("FROM left_behind")


def test_a_use_that_failed_leaves_the_file_free_and_unchanged(home):
    store(home, hosts=[host("node")])
    with pytest.raises(ZeroDivisionError), database.writing(home) as db:
        db.execute("BEGIN; DELETE FROM hosts")
        raise ZeroDivisionError
    assert outsider_can_write(home) and names(home) == ["node"]
