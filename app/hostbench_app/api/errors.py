"""Every refusal is `{"detail": text}`."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from hostbench.text import excerpt
from hostbench_fleet.serving.schedules import cause_of

# For each status, in a minute.
MAX_LINES = 30
_log = logging.getLogger("hostbench")
Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class _Refusals:
    """In an overload or an outage every host is refused, and would each add a line."""

    def __init__(self) -> None:
        self._since, self._counts = time.monotonic(), Counter[int]()

    def log(self, status: int, sender: str, detail: str) -> None:
        if time.monotonic() - self._since > 60:
            self._start_a_minute()
        self._counts[status] += 1
        if self._counts[status] <= MAX_LINES:
            _log.warning("Answered %d to a post from %s. %s", status, sender, detail)

    def _start_a_minute(self) -> None:
        for status, count in self._counts.items():
            if count > MAX_LINES:
                _log.warning("%d more posts were answered %d.", count - MAX_LINES, status)
        self._since, self._counts = time.monotonic(), Counter()


_refusals = _Refusals()


class Route(APIRoute):
    """A route raises HTTPException for the caller's mistakes. All else is our trouble."""

    async def guard(self, request: Request) -> None:
        """Runs first. As one of FastAPI's dependencies it would cost more than a look-up does."""

    async def guarded(self, handle: Handler, request: Request) -> Response:
        try:
            await self.guard(request)
            return await handle(request)
        except Exception as error:
            return _answer(request, _as_refusal(error))

    def get_route_handler(self) -> Handler:
        return partial(self.guarded, super().get_route_handler())


def _as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return HTTPException(422, f"{problem['loc'][1]}: {problem['msg']}.")
    return HTTPException(503, cause_of(error), {"Retry-After": "5"})


def _answer(request: Request, refusal: HTTPException) -> Response:
    status, detail = refusal.status_code, excerpt(refusal.detail, 1000)
    # Not a 401: anyone at all could fill the log with those.
    if request.method == "POST" and status != 401:
        sender = request.client.host if request.client else "nowhere"
        _refusals.log(status, sender, detail)
    return JSONResponse({"detail": detail}, status, refusal.headers)
