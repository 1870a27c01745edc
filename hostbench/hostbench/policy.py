"""How hosts are checked and judged: the config's `[checks]` table, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hostbench.records import Cause


@dataclass(frozen=True)
class Tool:
    prefix: tuple[str, ...] = ()
    path: str | None = None


@dataclass(frozen=True)
class CustomCheck:
    command: tuple[str, ...]
    suites: tuple[str, ...]
    read: str = "exit-status"
    load: bool = True
    cause: Cause = "unknown"
    deadline_seconds: float = 60
    pass_pattern: str | None = None
    warn_pattern: str | None = None
    fail_pattern: str | None = None
    metrics: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Policy:
    # In place of each light command's own.
    deadline_seconds: float | None = None
    grace_seconds: float = 300
    skip: tuple[str, ...] = ()
    dns_names: tuple[str, ...] = ()
    kernel_modules: tuple[str, ...] = ()
    disks: tuple[str, ...] = ("/",)
    bench_seconds: float = 3
    burn_seconds: int = 300
    deep_burn_seconds: int = 1800
    cpu_seconds: float = 5
    fio_seconds: int = 10
    fio_size_mib: int = 1024
    scratch_directory: str = "/var/tmp"
    # By code, the fields of its rule that differ from the shipped one.
    xid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    sxid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    tools: Mapping[str, Tool] = field(default_factory=dict)
    custom: Mapping[str, CustomCheck] = field(default_factory=dict)
    suites: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def command_of(self, program: str) -> tuple[str, ...]:
        tool = self.tools.get(program, Tool())
        return (*tool.prefix, tool.path or program)


def policy_from(settings: Mapping[str, Any]) -> Policy:
    """From settings that have been validated. What they leave out keeps its default."""
    fields = _frozen(settings)
    for key, kind in (("tools", Tool), ("custom", CustomCheck)):
        fields[key] = {name: kind(**each) for name, each in fields.get(key, {}).items()}
    return Policy(**fields)


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _frozen(each) for key, each in value.items()}
    return tuple(value) if isinstance(value, list) else value
