"""The ways a benchmark can end without a number."""

from __future__ import annotations


class Unavailable(Exception):
    """Software is missing. It says nothing about the GPUs."""


class WrongResult(Exception):
    """Every call succeeded, and the data is wrong."""


class LibraryError(Exception):
    def __init__(self, library: str, code: int | None, detail: str) -> None:
        super().__init__(detail)
        self.library, self.code = library, code


def brief(error: BaseException) -> str:
    """PyTorch's messages run to many lines."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line[:300].rstrip(".") or type(error).__name__
