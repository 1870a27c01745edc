"""Moves the log into the file, in bounded memory.

Now and then a checkpoint merges a table's small row groups. A full one of evidence is over 1 GB,
and left alone DuckDB keeps every block that it reads and writes on the way.
"""

import re

import duckdb

from hostbench_fleet.store.session import Session

_OUT_OF_MEMORY = re.compile("Out of Memory|(could not|failed to) (allocate|pin)")
# For each thread, about what DuckDB asks for as its least.
_LEAST_BYTES, _BYTES_A_THREAD = 400_000_000, 125_000_000
# On top of what is in use, so that setting it spills nothing.
_LIMITS = """
    SELECT (sum(memory_usage_bytes) + greatest($1, $2 * current_setting('threads')))::BIGINT
            AS enough,
        parse_formatted_bytes(current_setting('memory_limit')) AS allowed
    FROM duckdb_memory()
"""


class NeedsMoreMemory(Exception):
    """As very large evidence does. The log is whole, and the connection is of no more use."""


def checkpoint(db: Session) -> None:
    (limits,) = db.query(_LIMITS, _LEAST_BYTES, _BYTES_A_THREAD)
    if limits["enough"] < limits["allowed"]:
        db.execute("SET memory_limit = ?", f"{limits['enough']}B")
    try:
        db.execute("CHECKPOINT")
    except duckdb.Error as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise NeedsMoreMemory from error
        raise
