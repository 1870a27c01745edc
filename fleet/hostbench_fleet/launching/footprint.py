"""This home's tag, and every account it has launched in. Kept outside the database, so that
`reap` can work from the tags when that is held, damaged or lost."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from hostbench.errors import CouldNotTell
from hostbench.files import write_atomically
from hostbench.ids import new_id
from hostbench_fleet.home import Home
from hostbench_providers.clouds.base import CloudSettings


@dataclass(frozen=True)
class Footprint:
    version: Literal[1]
    home_id: str
    accounts: tuple[CloudSettings, ...]


_JSON = TypeAdapter(Footprint)


def read(home: Home) -> Footprint | None:
    try:
        return _JSON.validate_json(home.footprint.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise CouldNotTell(
            f"{home.footprint} is damaged. Restore it: it names this home's instances."
        ) from error


def widen(home: Home, accounts: Iterable[CloudSettings], now: datetime) -> Footprint:
    """Call with the write lock held."""
    old = read(home) or Footprint(1, new_id(now), ())
    new = Footprint(1, old.home_id, tuple(dict.fromkeys([*old.accounts, *accounts])))
    write_atomically(home.footprint, _JSON.dump_json(new))
    return new
