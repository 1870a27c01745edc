"""NVLinks, against what the model and the type should have. Unbridged cards rightly have none."""

from __future__ import annotations

from hostbench.catalogue import identify_gpu
from hostbench.checks import peers
from hostbench.checks.base import Check, DoesNotApply, Judgement, Transient, counted, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.records import Measurement
from hostbench.tools import host_facts, nvidia_smi, nvlink
from hostbench.tools.nvlink import Links

_BOARD, _SWITCHED_LINKS = 8, 12
_MAY_BE_NORMAL = "Normal for an unbridged card or part of a host. If it is neither, reboot."
_NEXT_STEP = "Reboot the host; replace it if the links stay down."


def judge(seen: Observation) -> Judgement:
    listed, evidence = seen.gpus(), seen.of(nvlink.COMMAND)
    should_link = len(listed) > 1 and any(gpu.model and gpu.model.nvlinks for gpu in listed)
    if not should_link and not nvlink.looks_like(evidence.stdout):
        raise DoesNotApply("These GPUs have no NVLink in use.")
    gpus = nvlink.parse(evidence.whole_stdout())
    if len(listed) == 1:
        raise DoesNotApply("A lone GPU has nothing to link to.")
    if len(gpus) < len(listed):
        message = f"`nvidia-smi nvlink -s` lists {len(gpus)} of {len(listed)} GPUs."
        yield finding("unreadable", "error", "unknown", message, "retry")
    yield from judge_links(seen, gpus)


def judge_links(seen: Observation, listed: list[Links]) -> Judgement:
    gpus = [each for each in listed if not each.unsupported]
    # Text with no end marker can only be seen to be cut in its last GPU.
    cut = bool(gpus) and gpus[-1] is listed[-1] and _is_cut(gpus[-1], gpus) and not seen.live
    gpus = gpus[:-1] if cut else gpus
    short = [each for each in gpus if len(each.speeds_gb_s) < _wanted(each, gpus)]
    for each in gpus:
        yield Measurement("nvlinks_active", len(each.speeds_gb_s), each.gpu.index)
    for each in short:
        yield from _judge_short(seen, each, gpus, host_wide=len(short) > len(gpus) / 2)
    linked = [each for each in gpus if each.speeds_gb_s]
    yield from _judge_speeds(linked)
    if cut:
        raise Unreadable("The NVLink list is cut short.")
    if not linked:
        yield from _judge_unlinked(gpus)
        raise DoesNotApply("No NVLink is in use: there is none, no bridge, or MIG is on.")
    links = sum(len(each.speeds_gb_s) for each in linked)
    yield f"{counted(links, 'link')} up on {counted(len(linked), 'GPU')}."


def _judge_speeds(linked: list[Links]) -> Judgement:
    fastest = max((max(each.speeds_gb_s) for each in linked), default=0)
    for each in linked:
        if (speed := min(each.speeds_gb_s)) < fastest * (1 - peers.COMPUTE_TOLERANCE):
            message = f"an NVLink runs at {speed:g} GB/s, and others at {fastest:g}."
            yield finding("nvlink_slow", "warn", "hardware", message, "watch", each.gpu)


def _judge_unlinked(gpus: list[Links]) -> Judgement:
    if len(gpus) >= _BOARD and not any(identify_gpu(None, each.name) for each in gpus):
        message = f"No NVLink is up on {len(gpus)} GPUs of a model that the catalogue lacks."
        yield finding("nvlink_down", "warn", "unknown", message, _MAY_BE_NORMAL)


def _built_in(links: Links) -> int:
    model = identify_gpu(None, links.name)
    return model.nvlinks if model else 0


def _wanted(links: Links, gpus: list[Links]) -> int:
    siblings = (len(each.speeds_gb_s) for each in gpus if each.name == links.name)
    return _built_in(links) or max(siblings)


def _is_cut(last: Links, gpus: list[Links]) -> bool:
    printed = len(last.speeds_gb_s) + len(last.inactive)
    return not last.all_inactive and printed < max(_wanted(last, gpus), 1)


def _judge_short(seen: Observation, links: Links, gpus: list[Links], host_wide: bool) -> Judgement:
    down = f" (inactive: {', '.join(map(str, links.inactive[:18]))})" * bool(links.inactive)
    message = f"{len(links.speeds_gb_s)} of its {_wanted(links, gpus)} NVLinks are up{down}."
    if _cannot_be_by_design(seen, links, gpus):
        found = finding(
            "nvlink_down", "fail", "hardware", message, _NEXT_STEP, links.gpu, host_wide=host_wide
        )
        yield Transient(found, settles=True)
    else:
        yield finding("nvlink_down", "warn", "unknown", message, _MAY_BE_NORMAL, links.gpu)


def _cannot_be_by_design(seen: Observation, links: Links, gpus: list[Links]) -> bool:
    """A VM with part of a board may see no link, and part of a V100's mesh is uneven."""
    uneven = len({len(each.speeds_gb_s) for each in gpus}) > 1
    superchips = any(gpu.model and gpu.model.form == "superchip" for gpu in seen.listed_gpus)
    whole_board = seen.has_nvswitch or len(gpus) >= _BOARD or superchips
    switched = _wanted(links, gpus) >= _SWITCHED_LINKS
    if _built_in(links):
        return whole_board or (uneven and switched)
    is_card = "PCIe" in links.name or "NVL" in links.name
    return whole_board and uneven and switched and not is_card


CHECK = Check("nvlink", (nvlink.COMMAND, nvidia_smi.COMMAND, host_facts.COMMAND), judge)
