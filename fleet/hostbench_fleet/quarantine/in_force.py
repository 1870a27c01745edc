"""The open quarantines as the list's entries, one a host. In SQL, since every write asks."""

from datetime import datetime, timedelta
from typing import Any

from hostbench.ids import real_id
from hostbench_fleet.store.batch import CAUSES_BY_GRAVITY
from hostbench_fleet.store.session import Session

HARDWARE_KEPT = timedelta(days=90)
GONE_INSTANCE_KEPT = timedelta(hours=24)

# Nothing expires on a host that lives and is held back. Millions of hosts may be gone, so they
# are searched only for the rest, whose ids lie closer together.
_OPEN = """
    CREATE OR REPLACE TEMP TABLE open_rows AS
    WITH listed AS MATERIALIZED (
        SELECT id, host_id, kind, hardware_id, reason, severity, cause, next_step, report_id,
            since, last_seen_at, workloads
        FROM quarantines WHERE ended_at IS NULL
    ), living AS MATERIALIZED (
        SELECT id AS host_id, name, provider_id, address, instance_id, gone_at
        FROM hosts WHERE gone_at IS NULL
    ), gone AS (
        SELECT id, name, NULL, NULL, instance_id, gone_at FROM hosts
        WHERE id IN (SELECT host_id FROM listed ANTI JOIN living USING (host_id))
    )
    SELECT *, CASE
        WHEN gone_at IS NULL AND host_id IN (SELECT host_id FROM listed WHERE kind = 'host')
            THEN NULL
        WHEN kind = 'host' THEN greatest(gone_at, since) + $1
        ELSE last_seen_at + $2
    END AS expires_at, row_number() OVER (ORDER BY since, id) AS place
    FROM listed JOIN (FROM living UNION ALL FROM gone) USING (host_id)
"""
_EXPIRE = """
    UPDATE quarantines q SET ended_at = expires_at, end_reason = 'expired'
    FROM open_rows o WHERE o.id = q.id AND expires_at <= ?
"""
_TIME = "strftime({}::TIMESTAMP, '%Y-%m-%dT%H:%M:%SZ')"
# Behind one address, such as a NAT's, failing one host must not blame the others.
# Names, addresses and provider ids get reused, so they match only while the host lives.
# A host that was released after its GPU was swapped is no longer named.
_ENTRIES = f"""
    WITH shared AS (
        SELECT address FROM hosts WHERE gone_at IS NULL AND address IS NOT NULL
        GROUP BY address HAVING count(*) > 1
    ), by_host AS (
        SELECT name, provider_id, instance_id, gone_at,
            if(address IN (FROM shared), NULL, address) AS own_address,
            gone_at IS NOT NULL OR bool_or(kind = 'host') AS holds_host,
            list((place, hardware_id)) FILTER (hardware_id != '') AS parts,
            list((place, workloads::VARCHAR[])) FILTER (workloads != '[]') AS jobs,
            arg_min(
                struct_pack(reason, cause, next_step, report_id),
                (list_position($2, cause), severity != 'critical', kind != 'host', place)
            ) AS lead,
            bool_or(severity = 'critical') AS is_critical, min(since) AS since,
            max(expires_at) AS expires_at, min(place) AS place
        FROM open_rows WHERE expires_at IS NULL OR expires_at > $1
        GROUP BY host_id, name, provider_id, instance_id, gone_at, own_address
    )
    SELECT if(holds_host, name, NULL) AS host,
        CASE WHEN gone_at IS NOT NULL THEN [instance_id]
            WHEN holds_host THEN [name, provider_id, own_address, instance_id] END AS ids,
        [part[2] FOR part IN list_sort(parts)] AS hardware_ids,
        lead.reason, {_TIME.format("since")} AS since,
        if(is_critical, 'critical', 'degraded') AS severity, lead.cause, lead.next_step,
        lead.report_id AS evidence, flatten([job[2] FOR job IN list_sort(jobs)]) AS workloads,
        {_TIME.format("expires_at")} AS expires_at
    FROM by_host ORDER BY place
"""


def entries(db: Session, now: datetime) -> list[dict[str, Any]]:
    """Also ends the quarantines that have expired."""
    if not db.query("SELECT 1 FROM quarantines WHERE ended_at IS NULL LIMIT 1"):
        return []
    db.execute(_OPEN, GONE_INSTANCE_KEPT, HARDWARE_KEPT)
    db.execute(_EXPIRE, now)
    return [_entry(row) for row in db.query(_ENTRIES, now, list(CAUSES_BY_GRAVITY))]


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    own = filter(None, map(real_id, filter(None, row["ids"] or ())))
    ids = list(dict.fromkeys([*own, *(row.pop("hardware_ids") or ())]))
    workloads = list(dict.fromkeys(row["workloads"] or ()))
    return row | {"host": row["host"] or ids[0], "ids": ids, "workloads": workloads}
