"""Writes random bytes to one idle GPU and reads them back, through the CUDA driver library.

The probe runs this file in a child process, so that a hang or a crash in the driver costs one
check. It prints one JSON object a line, and names the GPU before touching it.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import random
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from hostbench.probe.cuda_driver import CudaError, Driver, count_devices, identify, say

BYTES = 4 * 2**20
# Uncorrectable ECC and uncorrectable NVLink, from cuda.h.
HARDWARE_CODES = (214, 220)
_NVML_INSUFFICIENT_SIZE = 7

# Its ordinal, handle and ids.
Device = tuple[int, c_int, dict[str, Any]]


def in_use(gpu_uuid: str | None) -> bool:
    """A context takes hundreds of megabytes, which could be the last that a job has."""
    handle, count = c_void_p(), c_uint(0)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not gpu_uuid or nvml.nvmlInit_v2():
            return False
        if nvml.nvmlDeviceGetHandleByUUID(gpu_uuid.encode(), byref(handle)):
            return False
        listing = nvml.nvmlDeviceGetComputeRunningProcesses_v2(handle, byref(count), None)
    except (OSError, AttributeError):
        return False
    return bool(listing == _NVML_INSUFFICIENT_SIZE)


def pick(cuda: Driver, seed: int, suspects: list[str]) -> list[Device]:
    """Every suspect that is here, so that no neighbour's pass can clear one. Else one at random."""
    count = count_devices(cuda)
    devices = []
    for ordinal in random.Random(seed).sample(range(count), count):
        device = c_int()
        cuda("cuDeviceGet", byref(device), ordinal)
        devices.append((ordinal, device, identify(cuda, device)))
    if suspected := [each for each in devices if each[2]["uuid"] in suspects]:
        return [] if any(in_use(each[2]["uuid"]) for each in suspected) else suspected
    return list(itertools.islice((each for each in devices if not in_use(each[2]["uuid"])), 1))


def compare(cuda: Driver, devices: list[Device]) -> None:
    wrong_bytes = 0
    for ordinal, device, identity in devices:
        say(ordinal=ordinal, **identity)
        if wrong_bytes := count_wrong_bytes(cuda, device):
            break
    say(result="compared" if devices else "busy", bytes=BYTES, wrong_bytes=wrong_bytes)


def count_wrong_bytes(cuda: Driver, device: c_int) -> int:
    context, memory = c_void_p(), c_uint64()
    written, read = os.urandom(BYTES), ctypes.create_string_buffer(BYTES)
    cuda("cuCtxCreate_v2", byref(context), c_uint(0), device)
    cuda("cuMemAlloc_v2", byref(memory), c_size_t(BYTES))
    cuda("cuMemcpyHtoD_v2", memory, written, c_size_t(BYTES))
    cuda("cuMemcpyDtoH_v2", read, memory, c_size_t(BYTES))
    cuda("cuMemFree_v2", memory)
    cuda("cuCtxDestroy_v2", context)
    return 0 if read.raw == written else sum(a != b for a, b in zip(read.raw, written))


def main(arguments: list[str]) -> int:
    """Non-zero asks the probe for a second try. Bad data never does: once is too often."""
    seed, suspects = int(arguments[0]), arguments[1:]
    say(visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"))
    try:
        cuda = Driver()
        cuda("cuInit", c_uint(0))
        compare(cuda, pick(cuda, seed, suspects))
    except (OSError, AttributeError) as error:
        say(result="no_library", reason=str(error))
    except CudaError as error:
        say(result="cuda_error", **error.args[0])
        return int(error.args[0]["code"] not in HARDWARE_CODES)
    return 0
