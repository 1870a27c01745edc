"""An event loop on which waiting takes no time, so real code runs unchanged through weeks."""

import asyncio
import selectors
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class _SkippingSelector(selectors.SelectSelector):
    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("Every simulated task is waiting, and none for the clock.")
        self.seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, start: datetime) -> None:
        self._start, self._skipper = start, _SkippingSelector()
        super().__init__(self._skipper)
        # A nanosecond, the default, is lost in the rounding of a float that counts weeks.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._skipper.seconds

    def now(self) -> datetime:
        return self._start + timedelta(seconds=self.time())

    def run_in_executor(
        self, executor: Any, func: Callable[[*Arguments], T], *args: *Arguments
    ) -> asyncio.Future[T]:
        """In place: a thread would finish at a virtual time that differs from run to run."""
        future: asyncio.Future[T] = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future
