"""Typed reads and batched writes on an open connection."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar, cast

import duckdb
import pyarrow as pa
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from hostbench_fleet.store.rows import Meta, Row

R = TypeVar("R", bound=Row)
T = TypeVar("T")

# In some processes DuckDB would draw a bar on stdout, amid our JSON.
SET_UP = "SET TimeZone = 'UTC'; SET enable_progress_bar = false"
_POLL_SECONDS = 0.05


class Session:
    """SQL text is always the project's own. Anything from outside goes in as a parameter."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._others: list[duckdb.DuckDBPyConnection] = []

    def interrupt(self) -> None:
        """From any thread. It stops what runs `meanwhile` too."""
        for each in (self._connection, *self._others):
            with contextlib.suppress(duckdb.Error):
                each.interrupt()

    def execute(self, sql: str, *parameters: object) -> None:
        self._connection.execute(sql, parameters or None)

    def query(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.table(sql, *parameters).to_pylist()
        return rows

    def table(self, sql: str, *parameters: object) -> pa.Table:
        return self._connection.sql(sql, params=list(parameters) or None).to_arrow_table()

    def relation(self, sql: str) -> duckdb.DuckDBPyRelation:
        """For more rows than fit in memory."""
        return self._connection.sql(sql)

    def select(self, kind: type[R], where: str = "true", *parameters: object) -> list[R]:
        rows = self.query(f"SELECT * FROM {kind.TABLE} WHERE {where}", *parameters)
        for row in rows:
            row.update({name: from_json(row[name]) for name in kind.JSON_FIELDS})
        typed: list[R] = _adapter(cast(type, kind)).validate_python(rows)
        return typed

    def among(
        self, kind: type[R], column: str, values: Sequence[str], also: str = "true"
    ) -> list[R]:
        if not values:
            return []
        where = f"{column} IN (SELECT unnest(?::VARCHAR[])) AND {also}"
        return self.select(kind, where, list(values))

    def insert(self, rows: Sequence[Row]) -> None:
        if rows:
            with self._incoming(rows):
                self.execute(f"INSERT INTO {rows[0].TABLE} BY NAME SELECT * FROM incoming")

    def replace(self, rows: Sequence[Row]) -> None:
        """Insert, in place of any row with the same id. Of two in `rows`, the later wins."""
        if latest := list({vars(row)["id"]: row for row in rows}.values()):
            table = latest[0].TABLE
            with self._incoming(latest):
                self.execute(f"DELETE FROM {table} WHERE id IN (SELECT id FROM incoming)")
                self.execute(f"INSERT INTO {table} BY NAME SELECT * FROM incoming")

    def delete(self, kind: type[Row], ids: Sequence[str]) -> None:
        if ids:
            where = "id IN (SELECT unnest(?::VARCHAR[]))"
            self.execute(f"DELETE FROM {kind.TABLE} WHERE {where}", list(ids))

    def meta(self, key: str) -> str | None:
        return next((row.value for row in self.select(Meta, "id = ?", key)), None)

    def set_meta(self, **values: str) -> None:
        self.replace([Meta(key, value) for key, value in values.items()])

    @property
    def simulated(self) -> bool:
        return self.meta("simulated") == "true"

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
        except BaseException:
            with contextlib.suppress(duckdb.Error):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    @contextlib.contextmanager
    def meanwhile(self, read: Callable[["Session"], T]) -> Iterator[Callable[[], T]]:
        """Gives a way to wait for `read`, which sees only what is committed, and no temp table.

        Parts of any query run on one processor, and so does the Python between queries.
        """
        (place,) = self.query("SELECT current_database() AS name")
        with self._connection.cursor() as second, ThreadPoolExecutor(1) as thread:
            second.execute(f'USE "{place["name"]}"; {SET_UP}')
            self._others.append(second)
            reading = thread.submit(read, Session(second))
            try:
                yield reading.result
            finally:
                # DuckDB forgets an interrupt that comes between two queries.
                while wait([reading], _POLL_SECONDS).not_done:
                    second.interrupt()
                self._others.remove(second)

    @contextlib.contextmanager
    def _incoming(self, rows: Sequence[Row]) -> Iterator[None]:
        columns = {name: [getattr(row, name) for row in rows] for name in vars(rows[0])}
        for name in rows[0].JSON_FIELDS:
            columns[name] = [to_json(value).decode() for value in columns[name]]
        with self.holding(pa.table(columns)):
            yield

    @contextlib.contextmanager
    def holding(self, rows: pa.Table) -> Iterator[None]:
        """SQL can read them as `incoming`."""
        self._connection.register("incoming", rows)
        yield
        self._connection.unregister("incoming")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind])  # type: ignore[valid-type]
