"""Reads and validates what a `.pyz` printed."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import IO, Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from hostbench.catalogue import find_type
from hostbench.errors import BadInput, HostbenchError
from hostbench.observation import Expected, Observation
from hostbench.probe.wire import evidence_from
from hostbench.text import read_chunks
from hostbench_fleet import hosts
from hostbench_fleet.store.batch import pack_evidence

MAX_CHARS = 256 * 2**20
MAX_CLOCK_LEAD = timedelta(minutes=10)
_EPOCH = datetime.fromtimestamp(0, UTC)
_DOCUMENT = re.compile(r"^[ \t]*(?=\{)", re.MULTILINE)

Name = Annotated[str, Field(pattern=r"^[-\w, ]{1,200}$")]


class _Result(BaseModel):
    check: Name


class Sent(BaseModel):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
    host: str
    checked_at: AwareDatetime
    suite: Name
    type: str | None = None
    # Only for which checks were run. Their verdicts are not read.
    results: Annotated[list[_Result], Field(min_length=1, max_length=1000)]
    evidence: list[Any]

    @cached_property
    def seen(self) -> Observation:
        """Read with no expectations, to learn whose report it is."""
        return Observation(evidence_from(self.evidence), Expected())

    @cached_property
    def gpu_uuids(self) -> list[str]:
        return [gpu.id.uuid for gpu in self.seen.listed_gpus if gpu.id.uuid]

    @cached_property
    def packed(self) -> bytes:
        return pack_evidence(self.seen.evidence.values())


class _Document(BaseModel):
    version: Literal[1]
    simulated: Literal[False]
    hosts: list[Sent]


def read_reports(name: str, stream: IO[bytes], now: datetime) -> list[Sent]:
    """A file may hold several documents, one after another."""
    return reports_of(name, _documents(stream), now)


def reports_of(name: str, documents: Iterable[Any], now: datetime) -> list[Sent]:
    try:
        sent = [each for document in documents for each in _Document.model_validate(document).hosts]
        for each in sent:
            _validate(each, now)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadInput(
            f"{name} is not a report from this release's .pyz: {where}: {problem['msg']}."
        ) from error
    except HostbenchError as error:
        raise BadInput(f"{name}: {error}") from error
    if not sent:
        raise BadInput(f"{name} holds no report. Save what `python3 probe.pyz --json` prints.")
    return sent


def _text(stream: IO[bytes]) -> str:
    parts, size = [], 0
    for chunk in read_chunks(stream, max_line_chars=MAX_CHARS):
        parts.append(chunk)
        if (size := size + len(chunk)) > MAX_CHARS:
            raise BadInput(f"It is over the limit of {MAX_CHARS // 2**20} MiB.")
    return "".join(parts)


def _documents(stream: IO[bytes]) -> Iterator[Any]:
    text, position = _text(stream), 0
    while start := _DOCUMENT.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start.end()) + 1
            raise BadInput(f"The JSON from line {line} is cut short or malformed.") from error
        yield document


def _validate(sent: Sent, now: datetime) -> None:
    hosts.require_valid_name(sent.host)
    # These take longest, and are best done before the database is held.
    _ = sent.gpu_uuids, sent.seen.identity, sent.packed
    if sent.type:
        find_type(sent.type)
    # It would make every honest report until then count as late.
    if sent.checked_at > now + MAX_CLOCK_LEAD:
        raise BadInput(
            f"The report of {sent.host} is dated in the future. Correct that host's clock."
        )
    if sent.checked_at < _EPOCH:
        raise BadInput(
            f"The report of {sent.host} is dated before 1970. Correct that host's clock."
        )
