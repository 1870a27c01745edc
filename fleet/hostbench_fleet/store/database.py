"""Opens the file for a moment. Never hold it across a network call."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb

from hostbench.errors import BadInput, CouldNotTell
from hostbench_fleet.home import Home
from hostbench_fleet.store import (
    attaching,
    checkpointing,
    giving_way,
    leftovers,
    locks,
    schema,
    trouble,
)
from hostbench_fleet.store.session import Session

_OUTSIDER_WAIT_SECONDS = 2.0
# DuckDB begins a file with three headers, of a page each.
_UNFINISHED_SIZES = 0, 4096, 8192


class HeldByOutsider(CouldNotTell):
    """A program that does not take our locks has the file open."""


@contextlib.contextmanager
def reading(home: Home) -> Iterator[Session]:
    """A home with no database reads as an empty one, and is not created."""
    version = 0
    if home.database.exists() and not _was_never_finished(home):
        with _open(home, write=False) as db:
            version = _version(home, db)
            if version == len(schema.MIGRATIONS):
                yield db
                return
    if version:
        with writing(home) as db:
            yield db
        return
    with duckdb.connect(config=attaching.SETTINGS) as connection:
        _migrate(db := Session(connection), 0)
        yield db


@contextlib.contextmanager
def reading_even_if_held(home: Home) -> Iterator[Session]:
    """From a copy if need be, so that someone's forgotten DuckDB shell cannot stop the checks."""
    with contextlib.ExitStack() as stack:
        try:
            db = stack.enter_context(reading(home))
        except HeldByOutsider:
            copy = Home(stack.enter_context(leftovers.scratch_folder()))
            with locks.turn(home.path, write=False):
                for path in filter(Path.exists, _files(home)):
                    shutil.copy(path, copy.path)
            stack.enter_context(trouble.in_a_copy_of(home))
            db = stack.enter_context(reading(copy))
        yield db


@contextlib.contextmanager
def writing(home: Home) -> Iterator[Session]:
    """For `ledger`, which also keeps `quarantine.json` in step. Others write through that."""
    if "?" in str(home.path.absolute()):
        raise BadInput(f"DuckDB cannot write under a path with a ?. Move the home {home.path}.")
    try:
        home.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot make the home {home.path}: {error.strerror}.") from error
    _require_not_lost(home)
    try:
        with _open(home, write=True) as db:
            _migrate(db, _version(home, db))
            leftovers.tidy(home)
            yield db
            # Closing would do it too, but in silence. DuckDB drops a log that it cannot read, so
            # nothing may be acknowledged while it is only there.
            if _has_log(home):
                checkpointing.checkpoint(db)
    except checkpointing.NeedsMoreMemory:
        with _open(home, write=True) as db:
            db.execute("CHECKPOINT")


@contextlib.contextmanager
def at_rest(home: Home) -> Iterator[list[Path]]:
    """The database's files, which nobody writes meanwhile. An old one is not migrated."""
    _require_not_lost(home)
    if not home.database.exists():
        yield []
        return
    with _open(home, write=False) as db:
        _version(home, db)
        yield list(filter(Path.exists, _files(home)))


def refuse_newer(home: Home) -> None:
    """For what writes in the home, but not in the database, and needs none that works."""
    with contextlib.suppress(CouldNotTell), at_rest(home):
        pass


def read_every_block(db: Session) -> None:
    """DuckDB finds damage only where it reads."""
    for row in db.query("SELECT table_name FROM duckdb_tables()"):
        name = row["table_name"].replace('"', '""')
        db.query(f'SELECT max(hash(COLUMNS(*))) FROM "{name}"')


def erase(home: Home) -> None:
    with locks.turn(home.path, write=True):
        for path in (home.quarantine_file, *_files(home)):
            path.unlink(missing_ok=True)


def _files(home: Home) -> tuple[Path, Path]:
    return home.database.with_suffix(".duckdb.wal"), home.database


def _has_log(home: Home) -> bool:
    log, _ = _files(home)
    return log.exists() and log.stat().st_size > 0


def _require_not_lost(home: Home) -> None:
    if home.quarantine_file.exists() and not home.database.exists():
        raise CouldNotTell(
            f"{home.database} is missing, and a new one would empty the quarantine list. "
            f"Restore it, or delete {home.quarantine_file.name} to start afresh."
        )


def _was_never_finished(home: Home) -> bool:
    """A kill or a full disk cut a home's first write short. Any whole one leaves a list."""
    with contextlib.suppress(FileNotFoundError):
        size = home.database.stat().st_size
        return size in _UNFINISHED_SIZES and not home.quarantine_file.exists()
    return False


@contextlib.contextmanager
def _open(home: Home, *, write: bool) -> Iterator[Session]:
    with trouble.explained(home), locks.turn(home.path, write=write):
        if write:
            _prepare_to_write(home)
        with _connect(home, write) as connection:
            db = Session(connection)
            with giving_way.watched(home.path, None if write else db.interrupt):
                yield db


def _prepare_to_write(home: Home) -> None:
    if _was_never_finished(home):
        home.database.unlink()
    elif _has_log(home) and home.database.exists():
        # Opening to write folds the log into the file, which a newer home must be spared.
        with _connect(home, write=False) as connection:
            _version(home, Session(connection))


@contextlib.contextmanager
def _connect(home: Home, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    with contextlib.ExitStack() as stack:
        yield _once_free(home, write, stack)


def _once_free(home: Home, write: bool, stack: contextlib.ExitStack) -> duckdb.DuckDBPyConnection:
    until = time.monotonic() + _OUTSIDER_WAIT_SECONDS
    while True:
        try:
            return stack.enter_context(attaching.connection(home.database, write=write))
        except duckdb.IOException as error:
            if "Could not set lock" not in str(error):
                raise
            if time.monotonic() > until:
                raise HeldByOutsider(
                    f"Another program, perhaps a DuckDB shell, holds {home.database}. Close it."
                ) from error
            time.sleep(0.1)


def _version(home: Home, db: Session) -> int:
    tables = {row["table_name"] for row in db.query("SELECT table_name FROM duckdb_tables()")}
    if tables and "meta" not in tables:
        raise BadInput(f"{home.database} is not a hostbench database. Use another --home.")
    version = int(db.meta("schema_version") or 0) if tables else 0
    if version > len(schema.MIGRATIONS):
        raise BadInput(
            f"{home.database} has schema {version}, from a newer hostbench; this one knows "
            f"{len(schema.MIGRATIONS)}. Upgrade hostbench."
        )
    return version


def _migrate(db: Session, version: int) -> None:
    for number, migration in enumerate(schema.MIGRATIONS[version:], version + 1):
        with db.transaction():
            db.execute(migration)
            db.set_meta(schema_version=str(number))
