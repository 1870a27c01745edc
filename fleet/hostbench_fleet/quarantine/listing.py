"""Writes `quarantine.json`."""

import hashlib
import json
import re
from datetime import datetime
from typing import Any

from hostbench import quarantine_file
from hostbench.files import write_atomically
from hostbench.times import rfc3339
from hostbench_fleet.home import Home
from hostbench_fleet.quarantine import in_force
from hostbench_fleet.store.rows import HeldBack, Host, Silence
from hostbench_fleet.store.session import Session

_GENERATION = re.compile(rb'"generation":\s*(\d{1,18})\b')


def publish(db: Session, home: Home, now: datetime) -> None:
    """Call with the write lock held, so that an older list never replaces a newer one."""
    with db.transaction():
        lists = {
            "entries": in_force.entries(db, now),
            "held_back": _held_back(db),
            "silences": _silences(db, now),
        }
        content = json.dumps(lists).encode()
        head = {
            "version": quarantine_file.VERSION,
            "generation": _generation(db, content, _published_generation(home)),
            "generated_at": rfc3339(now),
            "simulated": db.simulated,
        }
    # The two objects as one, without encoding a long list twice.
    document = b"%b, %b\n" % (json.dumps(head).encode()[:-1], content[1:])
    write_atomically(home.quarantine_file, document)


def _published_generation(home: Home) -> int:
    try:
        found = _GENERATION.search(home.quarantine_file.read_bytes())
    except OSError:
        return 0
    return int(found[1]) if found else 0


def _generation(db: Session, content: bytes, published: int) -> int:
    """Never goes back, even when the database is restored from an older copy."""
    digest = hashlib.sha256(content).hexdigest()
    generation = int(db.meta("quarantine_generation") or 0)
    if digest != db.meta("quarantine_digest") or published > generation:
        generation = max(generation, published) + 1
        db.set_meta(quarantine_generation=str(generation), quarantine_digest=digest)
    return generation


def _held_back(db: Session) -> list[dict[str, Any]]:
    rows = db.select(HeldBack, "true ORDER BY since, id")
    names = {host.id: host.name for host in db.among(Host, "id", [row.id for row in rows])}
    kept = ("held_by", "reason", "severity", "cause", "next_step")
    return [
        {
            "host": names[row.id],
            **{name: getattr(row, name) for name in kept},
            "since": rfc3339(row.since),
            "evidence": row.report_id,
        }
        for row in rows
    ]


def _silences(db: Session, now: datetime) -> list[dict[str, Any]]:
    rows = db.select(Silence, "until > ? ORDER BY since, id", now)
    hosts = db.among(Host, "id", [row.host_id for row in rows if row.host_id])
    names: dict[str | None, str] = {host.id: host.name for host in hosts}
    return [
        {
            "id": row.id,
            "host": names.get(row.host_id),
            "type": row.type,
            "region": row.region,
            "reason": row.reason,
            "until": rfc3339(row.until),
        }
        for row in rows
    ]
