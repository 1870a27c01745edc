"""Keeps what a child prints, within a limit."""

from __future__ import annotations

import re

FOLD_AFTER_LINES = 50
FOLD_MARK = " [and {} like it before]"
_MAX_FOLDS = 10_000


class Capture:
    """With `keep_lines`, keeps only the lines that match, and the last line.

    Lines for which `fold_lines` gives the same groups are alike. Of a storm of them it keeps the
    first few and the last, which says how many were left out.
    """

    def __init__(
        self, max_bytes: int, keep_lines: str | None = None, fold_lines: str | None = None
    ) -> None:
        self.truncated = False
        self._kept = bytearray()
        self._max_bytes = max_bytes
        self._wanted = re.compile(keep_lines.encode()) if keep_lines else None
        self._alike = re.compile(fold_lines.encode()) if fold_lines else None
        self._storms: dict[tuple[bytes, ...], tuple[int, bytes]] = {}
        self._unfinished = self._last_dropped = b""

    def add(self, data: bytes) -> None:
        if self._wanted is None:
            self._keep(data)
            return
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[: self._max_bytes]
        for line in filter(bytes.strip, lines):
            self._last_dropped = b"" if self._wanted.search(line) else line + b"\n"
            if not self._last_dropped and not self._folds(line):
                self._keep(line + b"\n")

    def text(self) -> str:
        last_of_storms = b"".join(
            line + FOLD_MARK.format(count - FOLD_AFTER_LINES - 1).encode() + b"\n"
            for count, line in self._storms.values()
            if count > FOLD_AFTER_LINES
        )
        tail = b"" if self.truncated else last_of_storms + self._last_dropped + self._unfinished
        return (self._kept + tail).decode("utf-8", "replace")

    def _folds(self, line: bytes) -> bool:
        match = self._alike.search(line) if self._alike else None
        if not match or len(self._storms) > _MAX_FOLDS:
            return False
        count = self._storms.get(match.groups(), (0, b""))[0] + 1
        self._storms[match.groups()] = count, line[:1000]
        return count > FOLD_AFTER_LINES

    def _keep(self, data: bytes) -> None:
        room = self._max_bytes - len(self._kept)
        self._kept += data[:room]
        self.truncated |= len(data) > room
