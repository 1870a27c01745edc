"""The config's `[checks]` table. The defaults are `hostbench.policy`'s."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hostbench import suites
from hostbench.checks.custom import READERS
from hostbench.errors import BadInput, did_you_mean
from hostbench.examination import CUDA_PYTHON, request_for
from hostbench.observation import Expected
from hostbench.policy import Policy, policy_from
from hostbench.records import Cause


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


def _has_a_group(pattern: str) -> str:
    if not re.compile(pattern).groups:
        raise ValueError("the pattern needs a group, in brackets, around the number")
    return pattern


Word = Annotated[str, Field(min_length=1, max_length=2048, pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,62}$")]
Code = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,5}$")]
Pattern = Annotated[str, Field(min_length=1, max_length=2048), AfterValidator(_compiles)]
Seconds = Annotated[float, Field(ge=0.1, le=86_400)]
WholeSeconds = Annotated[int, Field(ge=1, le=86_400)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class RuleConfig(Section):
    status: Literal["pass", "warn", "fail"] | None = None
    cause: Cause | None = None


class ToolConfig(Section):
    prefix: list[Word] | None = None
    path: Word | None = None


class CustomConfig(Section):
    command: Annotated[list[Word], Field(min_length=1)]
    suites: Annotated[list[Name], Field(min_length=1)]
    read: str | None = None
    load: bool | None = None
    cause: Cause | None = None
    deadline_seconds: Seconds | None = None
    pass_pattern: Pattern | None = None
    warn_pattern: Pattern | None = None
    fail_pattern: Pattern | None = None
    metrics: dict[Name, Annotated[Pattern, AfterValidator(_has_a_group)]] | None = None

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if self.read not in (None, *READERS):
            raise ValueError(f"read should be one of {', '.join(READERS)}")
        any_pattern = self.pass_pattern or self.warn_pattern or self.fail_pattern
        if (self.read == "patterns" or any_pattern) and not (
            self.read == "patterns" and self.pass_pattern
        ):
            raise ValueError('patterns need both read = "patterns" and a pass_pattern')
        return self


class ChecksConfig(Section):
    deadline_seconds: Seconds | None = None
    grace_seconds: Annotated[float, Field(ge=0, le=86_400)] | None = None
    skip: list[Name] | None = None
    dns_names: Annotated[list[Word], Field(max_length=100)] | None = None
    kernel_modules: list[Word] | None = None
    disks: list[Word] | None = None
    bench_seconds: Seconds | None = None
    burn_seconds: WholeSeconds | None = None
    deep_burn_seconds: WholeSeconds | None = None
    cpu_seconds: Seconds | None = None
    fio_seconds: WholeSeconds | None = None
    fio_size_mib: Annotated[int, Field(ge=1, le=2**20)] | None = None
    scratch_directory: Annotated[str, Field(pattern=r"^/[^\x00:]*$")] | None = None
    xid: dict[Code, RuleConfig] | None = None
    sxid: dict[Code, RuleConfig] | None = None
    tools: dict[Word, ToolConfig] | None = None
    custom: dict[Name, CustomConfig] | None = None
    suites: dict[Name, list[Name]] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    @property
    def policy(self) -> Policy:
        return policy_from(self.settings)


def require_known_names(policy: Policy) -> None:
    """A misspelt name would quietly leave a check, or a tool's prefix, out."""
    built_in = suites.all_checks(Policy())
    for name in policy.custom:
        if name in (*built_in, *suites.BUILT_IN, "connection") or name.endswith(suites.DEEP):
            raise BadInput(f"checks.custom.{name}: that name is taken. Choose another.")
    for name in policy.suites.keys() & suites.BUILT_IN.keys():
        raise BadInput(f"checks.suites.{name}: that suite is built in. Choose another name.")
    for name, each in policy.custom.items():
        for suite in set(each.suites) - {*suites.BUILT_IN, *policy.suites}:
            raise BadInput(
                f"checks.custom.{name}: there is no suite {suite}. Define it under [checks.suites]."
            )
    suites.named(
        [*policy.skip, *(c for each in suites.all_suites(policy).values() for c in each)], policy
    )
    if policy.tools:
        plain = Policy(custom=policy.custom)
        commands = request_for(suites.all_checks(plain).values(), Expected(policy=plain)).commands
        programs = {CUDA_PYTHON, *(each.argv[0] for each in commands if each.argv)}
        for name in policy.tools.keys() - programs:
            raise BadInput(
                f"checks.tools.{name}: no check runs that program.{did_you_mean(name, programs)}"
            )
