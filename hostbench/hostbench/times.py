from __future__ import annotations

from datetime import datetime, timezone


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def rfc3339(moment: datetime, *, fraction: bool = False) -> str:
    return moment.astimezone(timezone.utc).strftime(f"%Y-%m-%dT%H:%M:%S{'.%f' * fraction}Z")


def from_rfc3339(text: str) -> datetime:
    """A time without an offset is taken as UTC."""
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
