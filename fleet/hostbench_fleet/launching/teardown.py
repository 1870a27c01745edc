"""Deletes what a launch made, and confirms it by reading."""

import asyncio
import math

from hostbench.errors import CouldNotTell
from hostbench_fleet.launching.watcher import Watcher
from hostbench_providers.clouds.base import CloudError, State

GIVE_UP_SECONDS = 120.0
# A large host takes many minutes to go, unbilled and beyond recall, so that is not waited out.
DELETING_IS_ENOUGH_SECONDS = 20.0
_ASK_AGAIN_SECONDS = 5.0


class NotDeleted(CouldNotTell):
    """Something may still exist. The launch stays open, and `reap` tries again."""


async def delete(watcher: Watcher, launch_id: str, instance_id: str | None) -> None:
    """Deletes the known instance, and any other that carries the launch's tag."""
    await _Deletion(watcher, launch_id, instance_id).run()


class _Deletion:
    def __init__(self, watcher: Watcher, launch_id: str, instance_id: str | None) -> None:
        self._watcher, self._launch_id = watcher, launch_id
        self._time = asyncio.get_running_loop().time
        self._started = self._time()
        # Each instance's state in the latest list, or None if that left it out.
        self._states: dict[str, State | None] = {instance_id: None} if instance_id else {}
        # Those that the cloud has said are on their way out.
        self._doomed: set[str] = set()
        self._asked_at: dict[str, float] = {}
        self._trouble: CloudError | None = None

    async def run(self) -> None:
        while self._time() - self._started < GIVE_UP_SECONDS:
            for instance_id, state in self._states.items():
                if state not in ("deleting", "gone"):
                    await self._terminate(instance_id)
            if await self._read() and self._states and all(map(self._is_gone, self._states)):
                return
        raise NotDeleted(str(self._trouble or "The cloud did not confirm its deletion in time."))

    async def _terminate(self, instance_id: str) -> None:
        if self._time() - self._asked_at.get(instance_id, -math.inf) < _ASK_AGAIN_SECONDS:
            return
        self._asked_at[instance_id] = self._time()
        try:
            if await self._watcher.cloud.terminate(instance_id):
                self._doomed.add(instance_id)
        except CloudError as error:
            self._trouble = error

    async def _read(self) -> bool:
        listing = await self._watcher.look()
        self._trouble = listing.error or self._trouble
        listed = {each.id: each.state for each in listing.of(self._launch_id)}
        self._states = {**dict.fromkeys(self._states), **listed}
        self._doomed |= {key for key, state in listed.items() if state in ("deleting", "gone")}
        return listing.error is None

    def _is_gone(self, instance_id: str) -> bool:
        """Lists lag and skip, so absence counts only once the cloud has taken the order."""
        state = self._states[instance_id]
        if state == "deleting":
            return self._time() - self._started >= DELETING_IS_ENOUGH_SECONDS
        return state == "gone" or (state is None and instance_id in self._doomed)
