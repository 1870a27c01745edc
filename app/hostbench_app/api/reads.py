"""The routes that read."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import fields
from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from hostbench.errors import BadInput
from hostbench.times import rfc3339, utc_now
from hostbench_app.api import schemas
from hostbench_app.api.lanes import Lane
from hostbench_app.api.metrics import MEDIA_TYPE, Metrics
from hostbench_fleet.home import Home
from hostbench_fleet.ranking.cost import MAX_GPUS, MINUTES, Job
from hostbench_fleet.ranking.costing import ASSUMED_MTBF_GPU_HOURS, MTBF_GPU_HOURS
from hostbench_fleet.ranking.history import read_bounds
from hostbench_fleet.ranking.rank import By, Ranking, rank
from hostbench_fleet.ranking.selection import Filters, Market, read_groups
from hostbench_fleet.serving.current_list import CurrentList
from hostbench_fleet.serving.readings import require_database

LOOK_UP = "/v1/quarantine/check"
MAX_IDS = 1000
_JSON = "application/json"
_IDS = {"type": "array", "items": {"type": "string"}, "maxItems": MAX_IDS}
_TAKES_IDS = {"parameters": [{"name": "id", "in": "query", "required": True, "schema": _IDS}]}


def add_list(router: APIRouter, listing: CurrentList) -> None:
    unchanged = {"description": "If-None-Match holds the list's ETag."}

    @router.get("/v1/quarantine", response_model=schemas.QuarantineList, responses={304: unchanged})
    async def quarantine(request: Request) -> Response:
        """The whole list, as `quarantine.json` holds it."""
        listed, now = listing.latest(), utc_now()
        headers = {"ETag": listed.etag, "Cache-Control": "no-cache"}
        if listed.is_stale(now):
            headers["Age"] = str(int((now - listed.generated_at).total_seconds()))
        held = {each.strip() for each in request.headers.get("if-none-match", "").split(",")}
        if held & {listed.etag, listed.etag.removeprefix("W/"), "*"}:
            return Response(status_code=304, headers=headers)
        return Response(listed.body, media_type=_JSON, headers=headers)

    @router.get(LOOK_UP, response_model=schemas.LookUp, openapi_extra=_TAKES_IDS)
    async def check(request: Request) -> Response:
        """Whether any of the ids is listed."""
        ids, now = _ids_in(request), utc_now()
        listed = listing.latest()
        found, stale = listed.matches(ids, now), listed.is_stale(now)
        return json_reply(listed.simulated, quarantined=bool(found), matches=found, stale=stale)


def _ids_in(request: Request) -> list[str]:
    """By hand, as FastAPI's validation costs more than the look-up."""
    ids = request.query_params.getlist("id")
    if not 0 < len(ids) <= MAX_IDS:
        raise HTTPException(422, f"id: Give at least 1 and at most {MAX_IDS} items.")
    # Most likely a variable that was not set, which must not read as a healthy host.
    if not any(map(str.strip, ids)):
        raise HTTPException(422, "id is empty.")
    return ids


class _Asked(BaseModel):
    """The options of `hostbench rank`."""

    model_config = ConfigDict(allow_inf_nan=False)

    by: By = "cost"
    gpus: int = Field(Job.gpus, ge=1, le=MAX_GPUS)
    checkpoint_minutes: float = Field(Job.checkpoint_minutes, ge=MINUTES[0], le=MINUTES[1])
    restart_minutes: float = Field(Job.restart_minutes, ge=0, le=MINUTES[1])
    assume_mtbf_gpu_hours: float = Field(
        ASSUMED_MTBF_GPU_HOURS, ge=MTBF_GPU_HOURS[0], le=MTBF_GPU_HOURS[1]
    )
    since: str | None = None
    until: str | None = None
    group_by: list[str] = []
    gpu_model: str | None = None
    min_gpu_memory_gb: float | None = Field(None, ge=0)
    gpu_count: int | None = Field(None, ge=1)
    provider: str | None = None
    region: str | None = None
    market: Market | None = None


def add_rankings(router: APIRouter, home: Home) -> None:
    lane = Lane("a ranking", most=16, seconds=60)

    @router.get("/v1/rankings", response_model=schemas.Rankings)
    async def rankings(asked: Annotated[_Asked, Query()]) -> Response:
        """What `hostbench rank --json` prints."""
        with callers_fault():
            ranked = _ranker(home, asked)
        require_database(home)
        found = await lane.run(ranked)
        return json_reply(found.simulated, **found.fields())


def _ranker(home: Home, asked: _Asked) -> Callable[[], Ranking]:
    read_bounds(asked.since, asked.until, prefix="")
    job = Job(asked.gpus, asked.checkpoint_minutes, asked.restart_minutes)
    return partial(
        partial(rank, home, asked.by, job, asked.since, asked.until),
        group_by=read_groups(asked.group_by),
        filters=Filters(**asked.model_dump(include={each.name for each in fields(Filters)})),
        assume_mtbf_gpu_hours=asked.assume_mtbf_gpu_hours,
    )


def add_metrics(router: APIRouter, source: Metrics) -> None:
    text = {"content": {"text/plain": {"schema": {"type": "string"}}}}

    @router.get("/metrics", response_class=Response, responses={200: text})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(await source.scrape(), media_type=MEDIA_TYPE)


def json_reply(simulated: bool, **fields: object) -> Response:
    document = {**fields, "simulated": simulated}
    return Response(_ENCODER.encode(document), media_type=_JSON)


def _plain(value: object) -> object:
    return rfc3339(value) if isinstance(value, datetime) else vars(value)


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False)


@contextlib.contextmanager
def callers_fault() -> Iterator[None]:
    """Elsewhere, BadInput is about the server's own config or home."""
    try:
        yield
    except BadInput as error:
        raise HTTPException(422, str(error)) from error
