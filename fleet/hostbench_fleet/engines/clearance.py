"""What a worker makes sure of before it spends money, or tells a cloud of a fault."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from hostbench.connection import ServerTrouble
from hostbench.times import rfc3339, utc_now
from hostbench_fleet.engines.jobs import LaunchJob, Progress
from hostbench_fleet.engines.outbox import Outbox
from hostbench_fleet.engines.site import POST_SECONDS
from hostbench_fleet.engines.steps import until_heard

_log = logging.getLogger("hostbench")


@dataclass(frozen=True)
class FromHome:
    job: LaunchJob
    outbox: Outbox
    progress: Callable[[], tuple[Progress]]

    async def until_noted(self) -> None:
        await until_heard(self.progress)

    async def objection(self) -> str | None:
        """Without Temporal no step could delete it. And a cancel may have reached only the home."""
        await self.until_noted()
        if objection := await self._of_home():
            _log.warning("Launch %s is not requested. %s", self.job.intent.id, objection)
        return objection

    async def _of_home(self) -> str | None:
        try:
            await self.outbox.ask_to_launch(self.job.intent.id, POST_SECONDS)
        except ServerTrouble as trouble:
            if trouble.blames_content:
                return str(trouble)
            if utc_now() > self.job.unasked_until:
                until = rfc3339(self.job.unasked_until)
                return f"Since {until}, only `serve` can say that it is still wanted. {trouble}"
        return None
