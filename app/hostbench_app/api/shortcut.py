"""FastAPI takes longer to find a route than a look-up takes to answer."""

from dataclasses import dataclass

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from hostbench_app.api.errors import Route


@dataclass(frozen=True)
class Shortcut:
    """Middleware that answers one GET route, whose function takes only the request."""

    app: ASGIApp
    route: Route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == self.route.path and scope.get("method") == "GET":
            response = await self.route.guarded(self.route.endpoint, Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self.app(scope, receive, send)
