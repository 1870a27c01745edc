"""Lends one DuckDB engine to one file after another. Starting one takes five times as long."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from hostbench_fleet.store.session import SET_UP

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "storage_compatibility_version": "v1.5.0",
}
_ENTER = f"USE fleet; {SET_UP}"
# It fails once the engine has spilled to disk, which ties it to that folder.
_LEAVE = "DETACH fleet; RESET memory_limit; SET temp_directory = ''"


@dataclass
class _Attached:
    engine: duckdb.DuckDBPyConnection
    users: int = 0
    # An error can leave an engine unusable.
    is_sound: bool = True


class _Engines:
    """Readers of a file share an engine: closing a second would drop the first's lock on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attached: dict[Path, _Attached] = {}
        self._idle: duckdb.DuckDBPyConnection | None = None

    @contextlib.contextmanager
    def connection(self, path: Path, *, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        attached = self._join(path := path.absolute(), write)
        try:
            with self._lock:
                connection = attached.engine.cursor()
            with connection:
                connection.execute(_ENTER)
                yield connection
        except BaseException:
            attached.is_sound = False
            raise
        finally:
            self._leave(path)

    def close(self) -> None:
        if engine := self._idle:
            self._idle = None
            engine.close()

    def _join(self, path: Path, write: bool) -> _Attached:
        with self._lock:
            if path not in self._attached:
                engine, self._idle = self._idle or duckdb.connect(config=SETTINGS), None
                self._attached[path] = _Attached(_attach(engine, path, write))
            self._attached[path].users += 1
            return self._attached[path]

    def _leave(self, path: Path) -> None:
        with self._lock:
            attached = self._attached[path]
            attached.users -= 1
            if attached.users:
                return
            del self._attached[path]
            if attached.is_sound and self._idle is None and _detach(attached.engine):
                self._idle = attached.engine
            else:
                attached.engine.close()


def _attach(
    engine: duckdb.DuckDBPyConnection, path: Path, write: bool
) -> duckdb.DuckDBPyConnection:
    # ATTACH takes no parameters. With TYPE, a file of another kind loads no extension.
    quoted, mode = str(path).replace("'", "''"), "READ_WRITE" if write else "READ_ONLY"
    try:
        engine.execute(f"SET temp_directory = '{quoted}.tmp'")
        engine.execute(f"ATTACH '{quoted}' AS fleet (TYPE duckdb, {mode})")
    except BaseException:
        engine.close()
        raise
    return engine


def _detach(engine: duckdb.DuckDBPyConnection) -> bool:
    try:
        engine.execute(_LEAVE)
    except duckdb.Error:
        return False
    return True


# A forked child has none of an engine's threads, and would wait for them if it closed one.
_by_process: dict[int, _Engines] = {}


def connection(
    path: Path, *, write: bool
) -> contextlib.AbstractContextManager[duckdb.DuckDBPyConnection]:
    """Call with the home's lock held. The file is closed when its last user leaves."""
    return _own().connection(path, write=write)


def _own() -> _Engines:
    return _by_process.setdefault(os.getpid(), _Engines())


atexit.register(lambda: _own().close())
