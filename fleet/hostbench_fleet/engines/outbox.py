"""A worker's results. Each is on its disk before it is posted, and stays until `serve` has it."""

import asyncio
import contextlib
import gzip
import logging
import time
import zlib
from pathlib import Path

from hostbench.connection import Server, ServerTrouble
from hostbench.errors import CouldNotTell
from hostbench.files import write_atomically
from hostbench.ids import new_id
from hostbench.times import utc_now
from hostbench_fleet import ledger
from hostbench_fleet.engines import results
from hostbench_fleet.home import Home
from hostbench_fleet.quarantine.rules import Rules, Sweep
from hostbench_fleet.store.batch import Batch

# Beyond it, no passive check is taken on. What is kept is never dropped.
MAX_BYTES = 2**30
RETRY_SECONDS = 2.0
_POST_SECONDS = 30
# Each post costs the server a commit.
_FILES_A_POST = 20
_SUFFIX = ".v1.json.gz"
_HIT_A_BUG = 500
_log = logging.getLogger("hostbench")


class Outbox:
    """Workers may share a folder, as a repeated post changes nothing."""

    def __init__(self, home: Home, server: Server) -> None:
        self.home, self._folder, self._server = home, home.path / "outbox", server
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._posting = asyncio.Lock()
        self._said: str | None = None

    def put(self, batch: Batch) -> None:
        body = gzip.compress(results.BATCH.dump_json(batch), compresslevel=3)
        try:
            write_atomically(self._folder / f"{time.time_ns()}-{batch.id}{_SUFFIX}", body, 0o600)
        except OSError as error:
            _log.error("Cannot keep results in %s: %s.", self._folder, error.strerror)
            self._post_or_lose(body)

    @property
    def waiting(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._folder.glob(f"*{_SUFFIX}"))

    def is_full(self) -> bool:
        size = 0
        for path in self.waiting:
            with contextlib.suppress(FileNotFoundError):
                size += path.stat().st_size
        return size > MAX_BYTES

    async def flush(self, seconds: float) -> None:
        """What is not posted by then goes later."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._posting:
                waiting = self.waiting
                for at in range(0, len(waiting), _FILES_A_POST):
                    if not await asyncio.to_thread(self._send_all, waiting[at:][:_FILES_A_POST]):
                        break

    async def keep_flushing(self) -> None:
        while True:
            await self.flush(10 * _POST_SECONDS)
            await asyncio.sleep(RETRY_SECONDS)

    async def can_post(self, seconds: float) -> bool:
        nothing = results.BATCH.dump_json(Batch(new_id(utc_now())))
        try:
            await asyncio.to_thread(self._server.post, results.PATH, nothing, seconds)
        except ServerTrouble as trouble:
            self._say(str(trouble))
            return False
        return True

    async def ask_to_launch(self, launch_id: str, seconds: float) -> None:
        """Raises unless `serve` says that it is still wanted."""
        question = results.POST.dump_json(results.Post(new_id(utc_now()), to_launch=launch_id))
        await asyncio.to_thread(self._server.post, results.PATH, question, seconds)

    def _send_all(self, paths: list[Path]) -> bool:
        """In one post or, whatever goes wrong with that, one by one."""
        if paths[1:]:
            with contextlib.suppress(ServerTrouble, OSError, EOFError, zlib.error):
                batches = b",".join(gzip.decompress(each.read_bytes()) for each in paths)
                self._post(gzip.compress(b"[%b]" % batches, compresslevel=1))
                for path in paths:
                    path.unlink(missing_ok=True)
                self._say(None)
                return True
        return all(map(self._send, paths))

    def _send(self, path: Path) -> bool:
        """Whether the next one is worth trying."""
        try:
            self._post(path.read_bytes())
            path.unlink()
            self._say(None)
        except FileNotFoundError:
            pass
        except ServerTrouble as trouble:
            if trouble.blames_content:
                self._set_aside(path, trouble)
                return True
            self._say(f"{trouble} Results wait in {self._folder}.")
            return trouble.status == _HIT_A_BUG
        except OSError as error:
            self._say(f"Cannot use {path}: {error.strerror}.")
        return True

    def _set_aside(self, path: Path, trouble: ServerTrouble) -> None:
        with contextlib.suppress(OSError):
            _log.error("%s Set aside as %s.", trouble, path.rename(f"{path}.refused"))

    def _post(self, body: bytes) -> None:
        self._server.post(results.PATH, body, _POST_SECONDS, gzipped=True)

    def _post_or_lose(self, body: bytes) -> None:
        try:
            self._post(body)
        except CouldNotTell as error:
            _log.error("%s These results are LOST.", error)

    def _say(self, trouble: str | None) -> None:
        if trouble != self._said:
            _log.warning("%s", trouble or f"{self._server.url} takes results again.")
        self._said = trouble


class Sender(ledger.Recorder):
    """A recorder that never opens a store."""

    def __init__(self, outbox: Outbox, sweep_id: str | None, linger_seconds: float = 0) -> None:
        super().__init__(outbox.home, utc_now, Rules(), linger_seconds)
        self._outbox, self.sweep = outbox, Sweep(sweep_id)

    def _save(self, batch: Batch) -> None:
        try:
            self._outbox.put(batch)
        except Exception as error:
            _log.error("Internal error: %r. These results are LOST.", error)
