"""`quarantine.json`: what look-ups read, so that they never wait for the database."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from hostbench.errors import CouldNotTell
from hostbench.times import from_rfc3339

VERSION = 1
_REBUILD = "Any command that writes, such as `hostbench reap`, rebuilds it."

Document = dict[str, Any]


def read(path: Path, now: datetime) -> Document:
    """Raises if it cannot, since an error must never look like an empty list."""
    try:
        document: Document = json.loads(path.read_bytes())
        if document["version"] != VERSION:
            raise CouldNotTell(f"{path} was written by a newer hostbench. Upgrade this one.")
        _validate(document)
        return {**document, "entries": [e for e in document["entries"] if _in_force(e, now)]}
    except FileNotFoundError as error:
        raise CouldNotTell(f"There is no quarantine list at {path}. {_REBUILD}") from error
    except OSError as error:
        raise CouldNotTell(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CouldNotTell(f"{path} is damaged. {_REBUILD}") from error


def matches(document: Document, ids: Iterable[str]) -> list[Document]:
    """Case is ignored: tools differ in how they spell UUIDs and Azure ids."""
    wanted = {each.strip().lower() for each in ids}
    return [e for e in document["entries"] if any(each.lower() in wanted for each in e["ids"])]


def _validate(document: Document) -> None:
    entries = document["entries"]
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise TypeError("not a list of entries")


def _is_entry(entry: Document) -> bool:
    if not isinstance(entry["ids"], list):
        return False
    fields = [entry[key] for key in ("host", "reason", "since", "severity", "cause", "next_step")]
    return all(isinstance(each, str) for each in fields + entry["ids"])


def _in_force(entry: Document, now: datetime) -> bool:
    return not entry.get("expires_at") or from_rfc3339(entry["expires_at"]) > now
