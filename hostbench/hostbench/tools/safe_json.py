"""JSON from a host or a stranger, parsed within limits."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from hostbench.errors import Unreadable

MAX_DEPTH = 32
_START = re.compile(r'^[ \t]*(?=\{\s*")', re.MULTILINE)

T = TypeVar("T")


def parse_object(text: str) -> dict[str, Any]:
    """The one object in `text`. Tools print other lines before and after it."""
    start = _START.search(text)
    if not start:
        raise Unreadable("The output holds no JSON.")
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
    except RecursionError as error:
        raise _too_deep() from error
    except ValueError as error:
        raise Unreadable("The JSON is cut short or malformed.") from error
    if _START.search(text[end:]):
        raise Unreadable("The output holds more than one JSON document. Save each on its own.")
    refuse_deep(document)
    return dict(document)


def parse_lines(text: str) -> list[dict[str, Any]]:
    """One object a line. A driver may print lines of its own between them."""
    objects = []
    for line in text.splitlines():
        if line.startswith("{"):
            try:
                objects.append(json.loads(line))
            except (ValueError, RecursionError):
                continue
    return objects


def refuse_deep(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for group in groups for each in group if isinstance(each, (dict, list))]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> Unreadable:
    return Unreadable(f"The JSON nests deeper than the limit of {MAX_DEPTH} levels.")


def number(value: Any) -> float:
    """Raises ValueError for what is no plausible reading, NaN included."""
    result = float(value)
    if not math.isfinite(result) or abs(result) > 1e30:
        raise ValueError(value)
    return result


def laid_out_as(what: str) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """Lets a parser take the layout for granted, by turning any surprise into `Unreadable`."""

    def decorate(parse: Callable[[str], T]) -> Callable[[str], T]:
        @functools.wraps(parse)
        def guarded(text: str) -> T:
            try:
                return parse(text)
            except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
                raise Unreadable(f"The output is not laid out as {what}.") from error

        return guarded

    return decorate
