"""Reads many documents that differ only in their values, as a fleet's reports do.

The tags around the values are a form. It is parsed once, and each document then fills it in.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from hostbench.tools import safe_xml
from hostbench.tools.safe_xml import Child

# Printable ASCII without & < and >, which is well-formed wherever text may stand.
_VALUE = re.compile(r">([ -%'-;=?-~]*)</")
# Entities, comments and the like need one of these.
_NOT_PLAIN = "&!?"
_BLANK = "\ue000"
_MAX_CHARS, _FORMS_KEPT = 2**19, 32


def children(element: str) -> list[Child]:
    """What `safe_xml.children` gives."""
    is_plain = element.isascii() and not any(sign in element for sign in _NOT_PLAIN)
    if len(element) > _MAX_CHARS or not is_plain:
        return safe_xml.children(element)
    pieces = _VALUE.split(element)
    if (form := _form(tuple(pieces[::2]))) is None:
        return safe_xml.children(element)
    values = dict(zip(_blanks(len(pieces) // 2), map(str.strip, pieces[1::2])))
    return [_filled(each, values) for each in form]


@lru_cache(maxsize=_FORMS_KEPT)
def _blanks(count: int) -> Sequence[str]:
    return [f"{_BLANK}{number}" for number in range(count)]


@lru_cache(maxsize=_FORMS_KEPT)
def _form(around: tuple[str, ...]) -> Sequence[Child] | None:
    """None if it is too large to keep, or a blank is only part of a value, as in `a > b`."""
    blanks = zip(around, _blanks(len(around) - 1))
    form = safe_xml.children("".join(f"{tags}>{blank}</" for tags, blank in blanks) + around[-1])
    if sum(len(path) for each in form for path in each.leaves) > _MAX_CHARS:
        return None
    texts = (text for each in form for text in (each.text, *each.leaves.values()))
    return None if any(_BLANK in text[1:] for text in texts) else form


def _filled(child: Child, values: dict[str, str]) -> Child:
    texts = child.leaves.values()
    leaves = dict(zip(child.leaves, map(values.get, texts, texts)))
    return replace(child, text=values.get(child.text, child.text), leaves=leaves)
