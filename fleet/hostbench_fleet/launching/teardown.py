"""Deletes what a launch made, and confirms it by reading."""

import asyncio
from collections.abc import Iterable

from hostbench.errors import CouldNotTell
from hostbench_fleet.launching.watcher import Watcher
from hostbench_providers.clouds.base import CloudError

GIVE_UP_SECONDS = 120.0
# A large host takes many minutes to go, unbilled and beyond recall, so that is not waited out.
DELETING_IS_ENOUGH_SECONDS = 20.0
_ASK_AGAIN_SECONDS = 5.0


class NotDeleted(CouldNotTell):
    """Something may still exist. The launch stays open, and `reap` tries again."""


async def delete(watcher: Watcher, launch_id: str, instance_id: str | None, *, seen: bool) -> None:
    """Deletes the known instance, and any other that carries the launch's tag.

    A new instance can be missing from lists, so absence proves deletion only once it was `seen`.
    """
    loop = asyncio.get_running_loop()
    started, asked = loop.time(), dict[str, float]()
    alive, trouble = {instance_id} if instance_id else set(), None
    while loop.time() - started < GIVE_UP_SECONDS:
        trouble = await _terminate(watcher, alive, asked) or trouble
        listing = await watcher.look()
        if listing.error:
            trouble = listing.error
            continue
        ours = listing.of(launch_id)
        seen = seen or bool(ours)
        patient = loop.time() - started < DELETING_IS_ENOUGH_SECONDS
        if seen and all(i.state == "gone" or (i.state == "deleting" and not patient) for i in ours):
            return
        if ours:
            alive = {each.id for each in ours if each.state not in ("deleting", "gone")}
    raise NotDeleted(str(trouble or "The cloud did not confirm its deletion in time."))


async def _terminate(
    watcher: Watcher, ids: Iterable[str], asked: dict[str, float]
) -> CloudError | None:
    now, trouble = asyncio.get_running_loop().time(), None
    for instance_id in ids:
        if instance_id not in asked or now - asked[instance_id] >= _ASK_AGAIN_SECONDS:
            asked[instance_id] = now
            try:
                await watcher.cloud.terminate(instance_id)
            except CloudError as error:
                trouble = error
    return trouble
