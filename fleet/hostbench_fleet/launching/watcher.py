"""One poll of a cloud serves every launch in it."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hostbench_fleet.store.rows import Launch
from hostbench_providers.clouds.base import Cloud, CloudError, Instance

HOME_TAG = "hostbench-home"
LAUNCH_TAG = "hostbench-launch"
EXPIRES_TAG = "hostbench-expires"


def tags_of(launch: Launch, home_id: str) -> dict[str, str]:
    expires = str(math.ceil(launch.expires_at.timestamp()))
    return {HOME_TAG: home_id, LAUNCH_TAG: launch.id, EXPIRES_TAG: expires}


@dataclass(frozen=True)
class Listing:
    """With an error it says nothing: a failed list is not an empty one."""

    asked_at: float
    instances: Sequence[Instance] = ()
    error: CloudError | None = None

    def of(self, launch_id: str) -> list[Instance]:
        return [each for each in self.instances if each.tags.get(LAUNCH_TAG) == launch_id]


class Watcher:
    def __init__(self, cloud: Cloud, home_id: str, poll_seconds: float = 1.0) -> None:
        self.cloud, self.home_id, self.poll_seconds = cloud, home_id, poll_seconds
        self._next: asyncio.Task[Listing] | None = None
        self._last_asked_at = -math.inf

    async def look(self) -> Listing:
        """This home's instances, as listed no earlier than this call."""
        self._next = self._next or asyncio.create_task(self._poll())
        return await asyncio.shield(self._next)

    async def _poll(self) -> Listing:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(max(self._last_asked_at + self.poll_seconds - loop.time(), 0))
        self._next = None
        asked_at = self._last_asked_at = loop.time()
        try:
            listed = await self.cloud.instances(HOME_TAG, self.home_id)
        except CloudError as error:
            return Listing(asked_at, error=error)
        # Whatever is listed here may be deleted, so the cloud's filter is not relied on.
        return Listing(
            asked_at, [each for each in listed if each.tags.get(HOME_TAG) == self.home_id]
        )
