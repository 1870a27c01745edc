from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from hostbench.errors import Unreadable
from hostbench.text import excerpt

Ending = Literal["exited", "missing", "not_started", "timed_out"]


@dataclass(frozen=True)
class Command:
    """One thing for the probe to do: run `argv`, run `script` or read `files`."""

    name: str
    argv: tuple[str, ...] = ()
    # Python source for a child process. Its arguments are one random number, then `argv`.
    script: str | None = None
    # Glob patterns. Each file gives a line: its path, a tab, its content.
    files: tuple[str, ...] = ()
    deadline_seconds: float = 15
    # Run after a first try that hung, exited non-zero or printed something matching `retry_on`.
    second_try: bool = False
    second_argv: tuple[str, ...] = ()
    retry_on: str | None = None
    # Send back only the lines that match, and the last line.
    keep_lines: str | None = None
    max_bytes: int = 8 * 2**20


@dataclass(frozen=True)
class Evidence:
    """What a command's last try printed, and how it ended."""

    name: str
    argv: tuple[str, ...] = ()
    ending: Ending = "exited"
    exit_code: int | None = 0
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    seconds: float = 0.0
    tries: int = 1

    @property
    def succeeded(self) -> bool:
        return self.ending == "exited" and self.exit_code == 0 and not self.truncated

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}"

    def trouble(self) -> str:
        """Why the command gave no usable answer, as a sentence."""
        program = " ".join(self.argv) or self.name
        if self.ending == "missing":
            return f"`{self.argv[0] if self.argv else self.name}` is not installed or not on PATH."
        if self.ending == "timed_out":
            return f"`{program}` hung and was stopped after {self.seconds:.0f} s."
        if self.truncated:
            return f"`{program}` printed more than the probe keeps."
        said = excerpt(self.stderr.strip() or self.stdout).rstrip(".") or "no output"
        if self.ending == "not_started":
            return f"`{program}` could not be started: {said}."
        return f"`{program}` exited with status {self.exit_code}: {said}."

    def whole_stdout(self) -> str:
        if not self.succeeded:
            raise Unreadable(self.trouble())
        return self.stdout
