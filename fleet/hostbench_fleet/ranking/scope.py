"""Which launches and hosts count, and how they are grouped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from hostbench.errors import BadInput
from hostbench.records import OWN_CAUSES
from hostbench_fleet.store.session import Session

FIELDS = ("provider", "instance_type", "region", "zone", "market", "image", "driver")
# A group's value for each of FIELDS, empty where it has none.
Key = tuple[str, ...]
# For any of FIELDS, the value or values to keep. None, or an empty list, keeps all.
Where = Mapping[str, str | Sequence[str] | None]

_DRIVER_CHANGES = """
    CREATE OR REPLACE TEMP TABLE driver_changes AS
    SELECT host_id, driver, former, CASE WHEN former IS NOT NULL THEN checked_at END AS since,
        lead(checked_at) OVER (PARTITION BY host_id ORDER BY checked_at) AS until
    FROM (
        SELECT *, lag(driver) OVER (PARTITION BY host_id ORDER BY checked_at) AS former
        FROM (SELECT host_id, checked_at, versions ->> 'driver' AS driver FROM reports)
        WHERE driver IS NOT NULL
    ) WHERE driver IS DISTINCT FROM former
"""
_WITH_DRIVERS = """
    booted AS (
        SELECT host_id, lower(instance_id) AS instance, driver
        FROM driver_changes JOIN hosts ON id = host_id WHERE former IS NULL
    ), every_launch AS NOT MATERIALIZED (
        SELECT l.*, coalesce(own.driver, other.driver) AS driver FROM all_launches l
        LEFT JOIN booted own ON own.host_id = l.id
        LEFT JOIN (SELECT instance, min(driver) AS driver FROM booted GROUP BY ALL) other
            ON other.instance = lower(l.instance_id)
    ), every_host AS NOT MATERIALIZED (
        SELECT h.*, driver, since, until FROM hosts h LEFT JOIN driver_changes ON host_id = id
    )
"""
_WITHOUT_DRIVERS = """
    every_launch AS NOT MATERIALIZED (FROM all_launches), every_host AS NOT MATERIALIZED (
        SELECT *, NULL::TIMESTAMPTZ AS since, NULL::TIMESTAMPTZ AS until FROM hosts
    )
"""
# What a query may select from. Each has a column for every name in FIELDS.
_TABLES = """
    , tried AS NOT MATERIALIZED (
        SELECT id, tracked, requested_at, outcome, boot_seconds, billed_seconds, {fields},
            instance_type AS own_type, region AS own_region, zone AS own_zone, market AS own_market
        FROM every_launch l WHERE requested_at BETWEEN $1 AND $2 AND {chosen}
    ), every_stint AS NOT MATERIALIZED (
        -- A host, for as long as it kept one driver, if drivers matter.
        SELECT hash(id) AS host, added_at, gone_at, instance_id, {fields},
            region AS own_region, market AS own_market, coalesce(since, '-infinity') AS since,
            coalesce(until, 'infinity') AS until
        FROM every_host l WHERE l.provider IS NOT NULL AND l.instance_type IS NOT NULL AND {chosen}
    ), counted AS (
        FROM stopped WHERE in_service AND NOT list_contains($3, cause)
            AND started_at BETWEEN $1 AND $2 AND started_at >= since AND started_at < until
    )
"""
# An autoscaler leaves millions of hosts that were never checked, so they are sifted only once.
# From here on a host is the hash of its id, which is several times quicker to join and group by.
# A `member` is a host within one group.
_STINTS = """
    SELECT * EXCLUDE (added_at, instance_id, own_market), hash(host, {group}) AS member
    FROM every_stint SEMI JOIN (
        SELECT hash(host_id) AS host FROM spans WHERE ended_at >= $1 AND started_at <= $2
        UNION ALL SELECT hash(host_id) FROM faults
        UNION ALL SELECT hash(id) FROM host_states WHERE checked_at >= $1
    ) USING (host)
"""
_STOPPED = """
    CREATE OR REPLACE TEMP TABLE stopped AS
    SELECT *, s.rowid AS stint FROM outages JOIN stints s ON host = hash(host_id)
"""


@dataclass(frozen=True)
class Window:
    since: datetime
    until: datetime


@dataclass(frozen=True)
class Scope:
    """Types stay apart unless `group_by` names the provider and not the type."""

    window: Window
    group_by: Sequence[str] = ()
    where: Where = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := sorted({*self.group_by, *self.where}.difference(FIELDS)):
            raise BadInput(f"Cannot group or filter by {unknown[0]!r}. Use {', '.join(FIELDS)}.")

    def gather_hosts(self, db: Session) -> None:
        """Fills `stints` and `stopped`, which queries of hosts need, and any by driver."""
        if self.by_driver:
            db.execute(_DRIVER_CHANGES)
        text, parameters = self._statement(_STINTS)
        db.execute(f"CREATE OR REPLACE TEMP TABLE stints AS {text}", *parameters)
        db.execute(_STOPPED)

    def query(self, db: Session, sql: str) -> list[dict[str, Any]]:
        """`sql` has `{key}` for the columns of FIELDS. A list of numbers comes back as an array.

        `{first_key}` selects them in a query that groups by `hash({group})`, and compares no text.
        """
        text, parameters = self._statement(sql)
        table = db.table(text, *parameters)
        columns = [_values(table[name]) for name in table.column_names]
        return [
            dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)
        ]

    def _statement(self, sql: str) -> tuple[str, list[object]]:
        wanted = {n: [v] if isinstance(v, str) else list(v) for n, v in self.where.items() if v}
        tests = (f"list_contains(${at}, l.{name})" for at, name in enumerate(wanted, 4))
        sources = _WITH_DRIVERS if self.by_driver else _WITHOUT_DRIVERS
        text = f"WITH {sources}{_TABLES}{sql}".format(
            key=", ".join(FIELDS),
            group=", ".join(sorted(self._apart)),
            first_key=", ".join(
                f"first({n}) AS {n}" if n in self._apart else f"NULL AS {n}" for n in FIELDS
            ),
            fields=", ".join(n if n in self._apart else f"NULL::VARCHAR AS {n}" for n in FIELDS),
            chosen=" AND ".join(["true", *tests]),
            by_driver=self.by_driver,
        )
        return text, [self.window.since, self.window.until, list(OWN_CAUSES), *wanted.values()]

    @property
    def by_driver(self) -> bool:
        return "driver" in self.group_by or bool(self.where.get("driver"))

    @property
    def _apart(self) -> set[str]:
        implied = () if "provider" in self.group_by else ("provider", "instance_type")
        return {*self.group_by, *implied}


def key_of(row: Mapping[str, Any]) -> Key:
    return tuple(row[name] or "" for name in FIELDS)


def _values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_list(column.type):
        return [np.asarray(each.values) for each in column]
    if pa.types.is_timestamp(column.type):
        # Arrow looks the time zone up anew for each value.
        times = column.cast(pa.timestamp("us")).to_pylist()
        return [each and each.replace(tzinfo=UTC) for each in times]
    return list(column.to_pylist())
