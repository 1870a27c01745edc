"""What each instance type holds, by the catalogue, and how fast its hosts were measured to be."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from statistics import median

from hostbench.catalogue import instance_types
from hostbench.tables import number, read_table
from hostbench_fleet.store.session import Session

# In order of preference. The second is what GPUs before Ampere are measured in.
_SPEEDS = ("gemm_bf16_tflops", "gemm_fp16_tflops")
_WITHIN_HOST = "nccl_all_reduce_busbw_gb_s"
_ACROSS_HOSTS = "nccl_multi_host_all_reduce_busbw_gb_s"

# A synchronous job runs at the pace of each host's slowest GPU. The metrics are asked for as
# ranges, which DuckDB tests once for each name, where it tests a list once for each row.
_SLOWEST_OF_EACH_HOST = """
    SELECT host_id, metric, min(value) AS value FROM (
        SELECT first(host_id) AS host_id, first(metric) AS metric,
            median(CASE WHEN value > 0 AND isfinite(value) THEN value END) AS value
        FROM measurements WHERE (metric BETWEEN $3 AND $4 OR metric BETWEEN $5 AND $6)
            AND measured_at BETWEEN
            coalesce($1::TIMESTAMPTZ, '-infinity') AND coalesce($2::TIMESTAMPTZ, 'infinity')
        GROUP BY hash(host_id, metric, gpu)
    ) WHERE value IS NOT NULL GROUP BY ALL ORDER BY value
"""
_TYPES = """
    SELECT id, provider || '/' || instance_type AS type FROM hosts
    WHERE id BETWEEN $2 AND $3 AND id IN (SELECT unnest($1::VARCHAR[])) AND type IS NOT NULL
"""
_COUNTS_BY_RISING_USE = """
    SELECT provider || '/' || instance_type AS type, gpus FROM (
        SELECT provider, instance_type, gpu_count AS gpus FROM hosts
        UNION ALL SELECT provider, instance_type, s.gpu_count
        FROM hosts h JOIN (SELECT DISTINCT host_id, gpu_count FROM spans) s ON host_id = id
        WHERE h.gpu_count IS NULL
    ) WHERE type IS NOT NULL AND gpus > 0 GROUP BY ALL ORDER BY count(*), gpus
"""


@dataclass(frozen=True)
class Network:
    """Field names are the JSON output's."""

    fabric: str | None = None
    fabric_gbit_s: float | None = None
    # Bus bandwidth, as the median over hosts.
    all_reduce_gb_s: float | None = None
    in_host_all_reduce_gb_s: float | None = None


@dataclass(frozen=True)
class Hardware:
    gpu: str | None = None
    gpu_count: int | None = None
    gpu_memory_gb: float | None = None
    datasheet_tflops: float | None = None
    # One value for each host that was benchmarked.
    host_tflops: tuple[float, ...] = ()
    network: Network = field(default_factory=Network)


@cache
def catalogued() -> dict[str, Hardware]:
    """By `PROVIDER/TYPE`."""
    memory = {row["gpu"]: number(row["memory_gb"]) for row in read_table("gpus")}
    networks = {
        f"{row['provider']}/{row['instance_type']}": Network(
            row["fabric"] or None, number(row["fabric_gbit_s"])
        )
        for row in read_table("instance_types")
    }
    return {
        name: Hardware(
            each.gpu.name,
            each.gpu_count,
            memory[each.gpu.name],
            each.gpu.dense_tflops,
            network=networks[name],
        )
        for name, each in instance_types().items()
    }


def read_hardware(
    db: Session, types: Collection[str], since: datetime | None, until: datetime | None
) -> dict[str, Hardware]:
    """A type outside the catalogue has the GPU count of most of its hosts."""
    counts = db.query(_COUNTS_BY_RISING_USE) if types - catalogued().keys() else []
    known = {row["type"]: Hardware(gpu_count=row["gpus"]) for row in counts} | catalogued()
    return known | {
        name: _measured(known.get(name, Hardware()), each)
        for name, each in _read_values(db, since, until).items()
    }


def _read_values(
    db: Session, since: datetime | None, until: datetime | None
) -> dict[str, dict[str, list[float]]]:
    """By type and metric, one for each host."""
    ranges = *sorted(_SPEEDS), *sorted((_WITHIN_HOST, _ACROSS_HOSTS))
    rows = db.query(_SLOWEST_OF_EACH_HOST, since, until, *ranges)
    ids = sorted({row["host_id"] for row in rows})
    types = {e["id"]: e["type"] for e in db.query(_TYPES, ids, ids[0], ids[-1])} if ids else {}
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if name := types.get(row["host_id"]):
            values[name][row["metric"]].append(row["value"])
    return values


def _measured(hardware: Hardware, values: dict[str, list[float]]) -> Hardware:
    across, within = (
        median(values[name]) if name in values else None for name in (_ACROSS_HOSTS, _WITHIN_HOST)
    )
    return replace(
        hardware,
        host_tflops=next((tuple(values[name]) for name in _SPEEDS if name in values), ()),
        network=replace(hardware.network, all_reduce_gb_s=across, in_host_all_reduce_gb_s=within),
    )
