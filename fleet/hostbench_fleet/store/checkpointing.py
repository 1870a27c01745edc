"""Moves the log into the file, in bounded memory.

Now and then a checkpoint merges a table's small row groups. A full one of evidence is over 1 GB,
and left alone DuckDB keeps every block that it reads and writes on the way.
"""

from hostbench_fleet.store.session import Session

# For each thread, about what DuckDB asks for as its least.
_LEAST_BYTES, _BYTES_A_THREAD = 400_000_000, 125_000_000
# On top of what is in use, so that setting it spills nothing.
_LIMITS = """
    SELECT (sum(memory_usage_bytes) + greatest($1, $2 * current_setting('threads')))::BIGINT
            AS enough,
        parse_formatted_bytes(current_setting('memory_limit')) AS allowed
    FROM duckdb_memory()
"""


def checkpoint(db: Session, *, is_retry: bool) -> None:
    """A retry has no limit, in case that is what the last try failed on."""
    (limits,) = db.query(_LIMITS, _LEAST_BYTES, _BYTES_A_THREAD)
    if not is_retry and limits["enough"] < limits["allowed"]:
        db.execute("SET memory_limit = ?", f"{limits['enough']}B")
    db.execute("CHECKPOINT")
