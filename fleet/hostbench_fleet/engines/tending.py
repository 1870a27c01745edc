"""Tells `reap` which launches no workflow is looking after."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import compress

from temporalio.service import RPCError, RPCStatusCode

from hostbench_fleet.engines import following
from hostbench_fleet.engines.connection import CALL, Temporal, connect
from hostbench_fleet.engines.settings import TemporalConfig
from hostbench_fleet.home import Home
from hostbench_fleet.store.rows import Launch

# An intent is stored first. By then, its submitter has started the workflow or given it up.
SURELY_STARTED_AFTER = timedelta(minutes=2)


def workflow_id(launch: Launch) -> str:
    return f"hostbench-launch-{launch.id}"


async def untended(
    home: Home, settings: TemporalConfig, launches: Sequence[Launch], now: datetime
) -> list[Launch]:
    temporal = await connect(home, settings)
    found = await asyncio.gather(*(_is_untended(temporal, each, now) for each in launches))
    return list(compress(launches, found))


async def call_off(home: Home, settings: TemporalConfig, launches: Sequence[Launch]) -> None:
    client = (await connect(home, settings)).client
    handles = (client.get_workflow_handle(workflow_id(each)) for each in launches)
    await asyncio.gather(*map(following.cancel, handles))


async def _is_untended(temporal: Temporal, launch: Launch, now: datetime) -> bool:
    handle = temporal.client.get_workflow_handle(workflow_id(launch))
    try:
        described = await handle.describe(rpc_timeout=CALL)
    except RPCError as error:
        is_unknown = error.status == RPCStatusCode.NOT_FOUND
        return is_unknown and now - launch.requested_at > SURELY_STARTED_AFTER
    if not following.is_running(described):
        return True
    if following.is_stalled(described, temporal.settings.stall_seconds):
        await following.terminate(handle)
        return True
    if launch.outcome == "cancelled":  # Perhaps while Temporal was down.
        await following.cancel(handle)
    return False
