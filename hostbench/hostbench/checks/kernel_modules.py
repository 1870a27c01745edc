"""Kernel modules that must, or must not, be loaded."""

from __future__ import annotations

from hostbench.checks.base import Check, DoesNotApply, Judgement, Transient, finding
from hostbench.errors import Unreadable
from hostbench.observation import Observation
from hostbench.tools import host_facts


def judge(seen: Observation) -> Judgement:
    loaded = host_facts.parse(seen.of(host_facts.COMMAND).whole_stdout()).modules
    wanted = [name.replace("-", "_") for name in seen.policy.kernel_modules]
    if wanted and not loaded:
        raise Unreadable(
            "/proc/modules lists nothing here, so the required modules cannot be seen."
        )
    if missing := [name for name in wanted if name not in loaded]:
        message = f"Required, and not loaded: {', '.join(missing)}."
        yield Transient(
            finding("module_missing", "fail", "config", message, "Load them with modprobe."),
            settles=True,
        )
    if "nouveau" in loaded:
        message = "nouveau is loaded, and keeps NVIDIA's driver from any GPU that it holds."
        yield finding("nouveau_loaded", "warn", "config", message, "Blacklist it and reboot.")
    if "nvidia" in loaded and "nvidia_uvm" not in loaded and "nvidia_uvm" not in wanted:
        message = "nvidia_uvm is not loaded. CUDA needs it, and cannot load it from a container."
        yield finding("uvm_not_loaded", "warn", "config", message, "Run `modprobe nvidia_uvm`.")
    shown = sorted({*wanted, *(name for name in loaded if name.startswith("nvidia"))})
    if not shown:
        raise DoesNotApply("No NVIDIA module shows here, and the config requires none.")
    yield f"Loaded: {', '.join(shown)}."


CHECK = Check("kernel_modules", (host_facts.COMMAND,), judge)
