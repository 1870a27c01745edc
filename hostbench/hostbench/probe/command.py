from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from hostbench.errors import Unreadable
from hostbench.text import excerpt

Ending = Literal["exited", "missing", "not_started", "timed_out", "deferred"]


@dataclass(frozen=True)
class Command:
    """One thing for the probe to do: read `files`, or run `argv`, or failing that `script`."""

    name: str
    argv: tuple[str, ...] = ()
    # Such as `apptainer exec --nv tools.sif`.
    prefix: tuple[str, ...] = ()
    # What the program may also be called.
    other_names: tuple[str, ...] = ()
    in_own_directory: bool = False
    # Python source for a child process. Its arguments are one random number, then `script_argv`.
    script: str | None = None
    script_argv: tuple[str, ...] = ()
    # The interpreter's command, if not the probe's own.
    script_python: tuple[str, ...] = ()
    # Glob patterns. Each file gives a line: its path, a tab, its content.
    files: tuple[str, ...] = ()
    deadline_seconds: float = 15
    # Run after a first try that hung, exited non-zero or printed something matching `retry_on`.
    second_try: bool = False
    second_argv: tuple[str, ...] = ()
    retry_on: str | None = None
    # See `Capture`.
    keep_lines: str | None = None
    fold_lines: str | None = None
    max_bytes: int = 8 * 2**20
    # A load needs the grant, the host's lock and idle GPUs. In its `argv`, {gpus} is their number
    # and {scratch} a new folder in `scratch_parent`, which is removed afterwards.
    load: bool = False
    min_gpus: int = 0
    scratch_parent: str | None = None
    # Read the GPUs each second while it runs.
    sample: bool = False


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
    # What the first of two tries printed.
    first_stdout: str = ""
    from_script: bool = False
    samples: str = ""
    # What still used the GPUs after a load was stopped.
    left_running: str = ""

    @property
    def is_whole(self) -> bool:
        """It ran to its own end, and all that it printed is here."""
        return self.ending == "exited" and (self.exit_code or 0) >= 0 and not self.truncated

    @property
    def succeeded(self) -> bool:
        return self.is_whole and self.exit_code == 0

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}"

    def trouble(self) -> str:
        """Why the command gave no usable answer, as a sentence."""
        program = excerpt(" ".join(self.argv), 80) or self.name
        if self.ending == "missing":
            return f"`{program}` could not be run: it is not installed or not on PATH."
        if self.ending == "timed_out":
            survivor = f" It MAY STILL RUN: {excerpt(self.left_running)}" * bool(self.left_running)
            return f"`{program}` hung and was stopped after {self.seconds:.0f} s.{survivor}"
        if self.truncated:
            return f"`{program}` printed more than the probe keeps."
        said = excerpt(self.stderr.strip() or self.stdout).rstrip(".") or "no output"
        if self.ending != "exited":
            return f"`{program}` could not be started: {said}."
        return f"`{program}` exited with status {self.exit_code}: {said}."

    def whole_stdout(self) -> str:
        if not self.succeeded:
            raise Unreadable(self.trouble())
        return self.stdout
