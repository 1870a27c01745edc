"""XML from a host or a stranger, parsed within limits."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree import ElementTree

from hostbench.errors import Unreadable

MAX_CHARS = 16 * 2**20
MAX_DEPTH = 32

# The text of each childless element, by its path, such as `temperature/gpu_temp`.
Leaves = dict[str, str]


@dataclass(frozen=True)
class Child:
    """A child of the root."""

    tag: str
    id: str | None
    text: str
    leaves: Leaves


def cut_out(text: str, root: str, drop: tuple[str, ...] = ()) -> str:
    """The one `root` element in `text`, without the elements named in `drop`.

    Whatever stands before it is ignored: a shell prompt, and any DTD, so no entity can expand.
    """
    if len(text) > MAX_CHARS:
        raise Unreadable(f"The XML is over the limit of {MAX_CHARS // 2**20} MiB.")
    opening, closing = f"<{root}>", f"</{root}>"
    if (count := text.count(opening)) != 1:
        raise Unreadable(f"Expected one {opening} report but found {count}.")
    body, closed, _ = text.partition(opening)[2].partition(closing)
    if not closed:
        raise Unreadable(f"The XML is cut short: it has no {closing}.")
    for tag in drop:
        body = _without(body, tag)
    return opening + body + closing


def children(element: str) -> list[Child]:
    """Of what `cut_out` gave."""
    try:
        root = ElementTree.fromstring(element)
    except (ElementTree.ParseError, UnicodeError) as error:
        raise Unreadable(f"The XML is malformed: {str(error).partition(':')[0]}.") from error
    _refuse_deep(root)
    return [Child(e.tag, e.get("id"), (e.text or "").strip(), _leaves(e)) for e in root]


def _leaves(element: ElementTree.Element) -> Leaves:
    found: Leaves = {}
    _add_leaves(element, "", found)
    return found


def _add_leaves(element: ElementTree.Element, prefix: str, found: Leaves) -> None:
    for child in element:
        if len(child):
            _add_leaves(child, f"{prefix}{child.tag}/", found)
        else:
            found[prefix + child.tag] = (child.text or "").strip()


def _without(text: str, tag: str) -> str:
    first, *rest = text.split(f"<{tag}>")
    parts = [part.partition(f"</{tag}>") for part in rest]
    if not all(closed for _, closed, _ in parts):
        raise Unreadable(f"The XML is malformed: a <{tag}> is not closed.")
    return first + "".join(after for _, _, after in parts)


def _refuse_deep(root: ElementTree.Element) -> None:
    level = [root]
    for _ in range(MAX_DEPTH - 1):
        level = [child for element in level for child in element if len(child)]
    if level:
        raise Unreadable(f"The XML nests deeper than the limit of {MAX_DEPTH} levels.")
