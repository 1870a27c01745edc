import os

import pyarrow as pa

from hostbench_fleet.store import checkpointing, database

MB = 10**6


def add_evidence(db, rows=500):
    packed = [os.urandom(12_000) for _ in range(rows)]
    with db.holding(pa.table({"id": ["r"] * rows, "packed": packed})):
        db.execute("INSERT INTO evidence FROM incoming")


def allow(monkeypatch, size):
    monkeypatch.setattr(checkpointing, "_LEAST_BYTES", size)
    monkeypatch.setattr(checkpointing, "_BYTES_A_THREAD", size // 4)


def stored(home):
    with database.reading(home) as db:
        return db.query("SELECT count(*) AS n FROM evidence")[0]["n"]


def test_merging_old_evidence_does_not_hold_it_all_in_memory(home, monkeypatch):
    allow(monkeypatch, 30 * MB)
    held, checkpoint = [], checkpointing.checkpoint

    def watched(db):
        db.execute("SET threads = 1")
        checkpoint(db)
        held.extend(db.query("SELECT sum(memory_usage_bytes) AS n FROM duckdb_memory()"))
        db.execute("RESET threads")

    monkeypatch.setattr(checkpointing, "checkpoint", watched)
    for _ in range(16):
        with database.writing(home) as db:
            add_evidence(db)
    assert stored(home) == 8000
    assert len(held) == 16 and max(each["n"] for each in held) < 60 * MB


def test_a_write_whose_checkpoint_needs_more_memory_still_reaches_the_file(home, monkeypatch):
    allow(monkeypatch, 1)
    for _ in range(3):
        with database.writing(home) as db:
            add_evidence(db)
        assert not any(each.stat().st_size for each in home.path.glob("*.wal"))
    assert stored(home) == 1500
