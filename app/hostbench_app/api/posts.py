"""The routes that take reports and launch events, and the one that hands out the probe."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, HTTPException, Request, Response

from hostbench.errors import CouldNotTell
from hostbench.times import utc_now
from hostbench_app.api import bodies, schemas
from hostbench_app.api.groups import Groups
from hostbench_app.api.lanes import Lane
from hostbench_app.api.reads import callers_fault, json_reply
from hostbench_app.api.side_process import Sealed, SideProcess
from hostbench_fleet.engines import results
from hostbench_fleet.home import Home
from hostbench_fleet.ledger import FULL_BATCH_REPORTS
from hostbench_fleet.report_import import Imported, import_reports
from hostbench_fleet.report_reading import Sent, reports_of
from hostbench_fleet.serving.built_probe import BuiltProbe
from hostbench_fleet.serving.current_list import CurrentList
from hostbench_fleet.store.batch import Batch
from hostbench_fleet.tracking import events
from hostbench_fleet.tracking.rows import LaunchEvent

Item = TypeVar("Item")
T = TypeVar("T")
_BATCHES_A_COMMIT = 20


class Posts:
    def __init__(self, home: Home, listing: CurrentList) -> None:
        self._home, self._listing, self._bodies = home, listing, bodies.Bodies()
        self._parser = Lane("the parser", most=bodies.MAX_POSTS, seconds=20)
        self._parsing, self._storing = SideProcess(), SideProcess()
        self._reports = Groups(self._store_reports, FULL_BATCH_REPORTS)
        self._events = Groups(self._store_events, 4 * events.MAX_EVENTS)
        self._results = Groups(self._store_results, _BATCHES_A_COMMIT)

    def add_reports(self, router: APIRouter) -> None:
        takes = schemas.takes(schemas.PostedReports)

        @router.post("/v1/reports", response_model=schemas.Receipts, openapi_extra=takes)
        async def reports(request: Request) -> Response:
            """Judges each report again, stores it, and says whether its host is now listed."""
            stored = await self._take(request, self._read_reports, self._reports)
            ids = (an_id for each in stored for an_id in each.ids)
            found = self._listing.latest().matches(ids, utc_now())
            receipts = [schemas.Receipt(**vars(each)).model_dump() for each in stored]
            return json_reply(False, quarantined=bool(found), matches=found, reports=receipts)

    def add_launches(self, router: APIRouter) -> None:
        takes = schemas.takes(events.PostedEvents)

        @router.post("/v1/launches", response_model=schemas.Accepted, openapi_extra=takes)
        async def launches(request: Request) -> Response:
            """Takes an autoscaler's launch events: batched, repeated and in any order."""
            stored = await self._take(request, _events_in, self._events)
            return json_reply(False, accepted=len(stored))

    def add_results(self, router: APIRouter) -> None:
        # Its body is a private format, for `hostbench worker` alone.
        @router.post(results.PATH, include_in_schema=False)
        async def of_workers(request: Request) -> Response:
            stored = await self._take(request, _results_in, self._results)
            return json_reply(False, accepted=len(stored))

    async def _take(
        self, request: Request, read: Callable[[bytearray], list[Item]], groups: Groups[Item, T]
    ) -> list[T]:
        if self._is_simulated():
            raise HTTPException(409, "This server holds simulated data, and takes no posts.")
        async with self._bodies.holding(request) as body:
            with callers_fault():
                items = await self._parser.run(partial(read, body))
            return await groups.commit(items)

    def _is_simulated(self) -> bool:
        """With no list to tell by, the post goes on: it writes a new one, or the store refuses."""
        with contextlib.suppress(CouldNotTell):
            return self._listing.latest().simulated
        return False

    def _read_reports(self, body: bytearray) -> list[Sealed[Sent]]:
        return self._parsing.call(partial(_reports_in, body))

    def _store_reports(self, sent: list[Sealed[Sent]]) -> list[Imported]:
        return self._storing.call(partial(_store_now, self._home, sent), len(sent))

    def _store_results(self, batches: list[Batch]) -> Sequence[Batch]:
        results.take_in(self._home, batches, utc_now())
        return batches

    def _store_events(self, told: list[LaunchEvent]) -> Sequence[LaunchEvent]:
        events.record_events(self._home, told, utc_now())
        return told


def add_probe(router: APIRouter, home: Home) -> None:
    lane, built = Lane("the probe", most=bodies.MAX_POSTS, seconds=20), BuiltProbe(home)
    archive = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}

    @router.get("/v1/probe.pyz", response_class=Response, responses={200: archive})
    async def probe() -> Response:
        """What `hostbench probe build` writes, with the config as it is now."""
        return Response(await lane.run(built.current), media_type="application/zip")


def _reports_in(body: bytearray) -> list[Sealed[Sent]]:
    document = bodies.parse_json(body)
    hosts = document.get("hosts") if isinstance(document, dict) else None
    if isinstance(hosts, list) and len(hosts) > schemas.MAX_REPORTS:
        raise HTTPException(413, f"The body is over the limit of {schemas.MAX_REPORTS} reports.")
    sent = reports_of("The body", [document] if isinstance(document, dict) else [], utc_now())
    return list(map(Sealed, sent))


def _results_in(body: bytearray) -> list[Batch]:
    bodies.parse_json(body)  # For its limits.
    return results.read(body, utc_now())


def _store_now(home: Home, sent: list[Sealed[Sent]]) -> list[Imported]:
    return import_reports(home, [each.opened() for each in sent], utc_now(), posted=True)


def _events_in(body: bytearray) -> list[LaunchEvent]:
    return events.read_events(bodies.parse_json(body), utc_now())
