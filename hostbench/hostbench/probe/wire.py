"""What travels to a host's `python3` and back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any, get_args

from hostbench.errors import Unreadable
from hostbench.probe import runner
from hostbench.probe.command import Command, Ending, Evidence

# Isolated, so that no file in the login folder can pose as a standard module.
PYTHON_ARGUMENTS = ("-I", "-")
MAX_REPLY_BYTES = 128 * 2**20
_CALL = "\nmain(bytes.fromhex('{}').decode())\n"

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
}


@cache
def source_of(module: str) -> str:
    return resources.files("hostbench.probe").joinpath(f"{module}.py").read_text(encoding="utf-8")


def encode_request(commands: Sequence[Command]) -> bytes:
    """A whole Python program: the runner, and a call to it."""
    request = json.dumps([vars(command) for command in commands])
    return (source_of("runner") + _CALL.format(request.encode().hex())).encode()


def requested_commands(program: bytes) -> list[dict[str, Any]]:
    """The inverse of `encode_request`, for a simulated host."""
    commands: list[dict[str, Any]] = json.loads(bytes.fromhex(program.rsplit(b"'", 2)[1].decode()))
    return commands


def longest_seconds(commands: Sequence[Command]) -> float:
    return runner.longest_seconds([vars(command) for command in commands])


def decode_reply(stdout: bytes) -> dict[str, Evidence]:
    _, mark, reply = stdout.rpartition(b"\n" + runner.REPLY_MARK.encode())
    if not mark:
        raise Unreadable("The probe gave no reply.")
    try:
        evidence = [_evidence(fields) for fields in json.loads(reply.partition(b"\n")[0])]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Unreadable("The probe's reply is cut short or malformed.") from error
    return {each.name: each for each in evidence}


def _evidence(fields: dict[str, Any]) -> Evidence:
    well_typed = all(isinstance(value, _FIELD_TYPES[key]) for key, value in fields.items())
    if not well_typed or fields["ending"] not in get_args(Ending):
        raise TypeError("not evidence")
    return Evidence(**{**fields, "argv": tuple(map(str, fields["argv"]))})
