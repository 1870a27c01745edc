"""What travels to a host's `python3` and back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args

from hostbench import head_start
from hostbench.errors import Unreadable
from hostbench.probe import runner
from hostbench.probe.bundle import program_of
from hostbench.probe.command import Command, Ending, Evidence

PYTHON_ARGUMENTS = head_start.PYTHON_ARGUMENTS
MAX_REPLY_BYTES = 128 * 2**20
_CALL = "\nmodule.main(bytes.fromhex('{}').decode())\n"

_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
    "name": str,
    "argv": list,
    "ending": str,
    "exit_code": (int, type(None)),
    "stdout": str,
    "stderr": str,
    "truncated": bool,
    "seconds": (int, float),
    "tries": int,
    "first_stdout": str,
    "from_script": bool,
    "samples": str,
    "left_running": str,
}


@dataclass(frozen=True)
class Request:
    commands: Sequence[Command] = ()
    # The grant without which the probe runs no load.
    exclusive: bool = False
    # How the probe runs nvidia-smi for its own needs.
    nvidia_smi: tuple[str, ...] = ("nvidia-smi",)
    # Light commands that have not ended by then count as hung once, whatever their own deadlines.
    within_seconds: float | None = None

    @property
    def longest_seconds(self) -> float:
        return runner.longest_seconds([vars(command) for command in self.commands])

    def program(self) -> bytes:
        """A whole Python program: the runner, and a call to it."""
        return _program(tuple(self.commands), self.exclusive, self.nvidia_smi, self.within_seconds)


@lru_cache(maxsize=32)
def _program(
    commands: tuple[Command, ...],
    exclusive: bool,
    nvidia_smi: tuple[str, ...],
    within_seconds: float | None,
) -> bytes:
    """Cached, as most hosts of a fleet get the same one."""
    request = {
        "commands": list(map(vars, commands)),
        "exclusive": exclusive,
        "nvidia_smi": nvidia_smi,
        "within_seconds": within_seconds,
    }
    return (program_of("runner") + _CALL.format(json.dumps(request).encode().hex())).encode()


@lru_cache(maxsize=32)
def request_in(program: bytes) -> dict[str, Any]:
    """The inverse of `Request.program`, for a simulated host."""
    request: dict[str, Any] = json.loads(bytes.fromhex(program.rsplit(b"'", 2)[1].decode()))
    return request


def decode_reply(stdout: bytes) -> dict[str, Evidence]:
    _, mark, reply = stdout.rpartition(b"\n" + runner.REPLY_MARK.encode())
    if not mark:
        raise Unreadable("The probe gave no reply.")
    try:
        return evidence_from(json.loads(reply.partition(b"\n")[0]))
    except (ValueError, RecursionError) as error:
        raise Unreadable("The probe's reply is cut short or malformed.") from error


def evidence_from(listed: Any) -> dict[str, Evidence]:
    try:
        return {each.name: each for each in map(_evidence, listed)}
    except (TypeError, KeyError, AttributeError) as error:
        raise Unreadable("The probe's evidence is malformed.") from error


def _evidence(fields: dict[str, Any]) -> Evidence:
    """Fields of a later release are passed over."""
    known = {key: value for key, value in fields.items() if key in _FIELD_TYPES}
    well_typed = all(isinstance(value, _FIELD_TYPES[key]) for key, value in known.items())
    if not well_typed or known["ending"] not in get_args(Ending):
        raise TypeError("not evidence")
    texts = {key: _storable(value) for key, value in known.items() if isinstance(value, str)}
    argv = tuple(_storable(str(each)) for each in known["argv"])
    return Evidence(**{**known, **texts, "argv": argv})


def _storable(text: str) -> str:
    """JSON can spell half a surrogate pair, which nothing downstream could store."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
