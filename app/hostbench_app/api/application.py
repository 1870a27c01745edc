"""Puts each route behind its token."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from hostbench import __version__
from hostbench.connection import READ_TOKEN, REPORT_TOKEN, WRITE_TOKEN
from hostbench.times import utc_now
from hostbench_app.api import posts, reads, schemas
from hostbench_app.api.access import Access
from hostbench_app.api.errors import Route
from hostbench_app.api.metrics import Metrics
from hostbench_app.api.shortcut import Shortcut
from hostbench_fleet.home import Home
from hostbench_fleet.serving.current_list import CurrentList
from hostbench_fleet.serving.schedules import Schedule

_OUR_TROUBLE = {"model": schemas.Problem, "description": "The server could not tell. Try again."}
_REFUSED = {"model": schemas.Problem, "description": "The token or the request is wrong."}


def build(home: Home, access: Access, schedules: Sequence[Schedule]) -> FastAPI:
    # FastAPI's own pages load their scripts from another site.
    app = FastAPI(title="hostbench", version=__version__, openapi_url=None, redirect_slashes=False)
    listing = CurrentList(home)
    reading = _behind(access.to_read)
    reporting = _behind(access.to_report)
    writing = _behind(access.to_write)
    reads.add_list(reading, listing)
    reads.add_rankings(reading, home)
    reads.add_metrics(reading, Metrics(home, listing, schedules))
    by_token = {READ_TOKEN: reading, REPORT_TOKEN: reporting, WRITE_TOKEN: writing}
    _add_document(reading, cache(partial(_described, app, by_token)))
    taking = posts.Posts(home, listing)
    taking.add_reports(reporting)
    taking.add_launches(writing)
    taking.add_results(writing)
    posts.add_probe(reporting, home)
    for router in (reading, reporting, writing, _open_to_all(listing)):
        app.include_router(router, responses={503: _OUR_TROUBLE})
    (look_up,) = (e for e in reading.routes if isinstance(e, Route) and e.path == reads.LOOK_UP)
    app.add_middleware(Shortcut, route=look_up)
    return app


def _behind(guard: Callable[[Request], Awaitable[None]]) -> APIRouter:
    class Guarded(Route):
        async def guard(self, request: Request) -> None:
            await guard(request)

    return APIRouter(route_class=Guarded, responses={"4XX": _REFUSED})


def _described(app: FastAPI, routers: Mapping[str, APIRouter]) -> dict[str, Any]:
    """With the token that each route needs."""
    document, bearer = schemas.describe(app), {"type": "http", "scheme": "bearer"}
    document["components"]["securitySchemes"] = dict.fromkeys(routers, bearer)
    for variable, router in routers.items():
        for path in (each.path for each in router.routes if isinstance(each, Route)):
            for operation in document["paths"].get(path, {}).values():
                operation["security"] = [{variable: []}]
    return document


def _add_document(router: APIRouter, describe: Callable[[], object]) -> None:
    @router.get("/openapi.json", include_in_schema=False)
    async def document() -> Response:
        return JSONResponse(describe())


def _open_to_all(listing: CurrentList) -> APIRouter:
    router = APIRouter(route_class=Route)

    @router.get("/healthz")
    async def healthz() -> schemas.Health:
        """Whether it has a current list to give."""
        listing.fresh(utc_now())
        return schemas.Health(status="ok")

    return router
