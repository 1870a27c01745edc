"""Every core computes the same hash at once: they must agree, and be about as fast."""

from __future__ import annotations

from dataclasses import replace

from hostbench.checks import peers
from hostbench.checks.base import Check, Judgement, counted, finding
from hostbench.observation import Expected, Observation
from hostbench.probe.bundle import script_of
from hostbench.probe.command import Command
from hostbench.records import Measurement
from hostbench.tools.safe_json import laid_out_as, number, parse_object

COMMAND = Command("cpu", script=script_of("cpu_probe"), load=True)

# Wide, as cores are shared with the system and with their hyper-threads.
CORE_TOLERANCE = 0.5


@laid_out_as("the CPU probe prints it")
def parse(text: str) -> dict[int, tuple[float, int]]:
    """Each core's GB/s and wrong answers."""
    first, *rest = parse_object(text)["cores"]
    return {
        int(each["core"]): (number(each["gb_s"]), int(each["wrong"])) for each in (first, *rest)
    }


def judge(seen: Observation) -> Judgement:
    cores = parse(seen.of(COMMAND).whole_stdout())
    speeds = {core: speed for core, (speed, _) in cores.items()}
    yield Measurement("cpu_sha256_gb_s", sum(speeds.values()))
    yield Measurement("cpu_slowest_core_sha256_gb_s", min(speeds.values()))
    if wrong := [str(core) for core, (_, count) in cores.items() if count]:
        message = f"Core {', '.join(wrong[:8])} got a hash wrong that the others agree on."
        yield finding("cpu_wrong", "fail", "hardware", message, "replace", host_wide=True)
    if slow := sorted(peers.stragglers(speeds, CORE_TOLERANCE), key=lambda each: each[1]):
        core, speed, median = slow[0]
        message = (
            f"{counted(len(slow), 'core')} ran at under half the others' speed: "
            f"core {core} at {speed:.2f} GB/s, against {median:.2f}."
        )
        yield finding("cpu_slow", "warn", "unknown", message, "Look for other work on those cores.")
    yield f"{counted(len(cores), 'core')} agree, at {sum(speeds.values()):.1f} GB/s of SHA-256."


def _aim(command: Command, expected: Expected) -> Command:
    seconds = expected.policy.cpu_seconds
    return replace(command, script_argv=(str(seconds),), deadline_seconds=seconds + 120)


CHECK = Check("cpu", (COMMAND,), judge, _aim)
