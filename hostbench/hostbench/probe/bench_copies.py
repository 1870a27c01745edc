"""Verified copies within a GPU, to it and from it, in 10^9 bytes a second."""

from __future__ import annotations

import ctypes
import random

from hostbench.probe.bench_errors import WrongResult
from hostbench.probe.bench_timing import Pacer
from hostbench.probe.cuda_gpu import Gpu

# The largest L2 cache is about an eighth of this.
_DEVICE_BYTES = 2**30
_HOST_BYTES = 2**28
# A prime, so that data landing a power of two from its place does not match.
_PATTERN_BYTES = 1_000_003
_SECONDS = 0.5


def measure_memory(gpu: Gpu, seed: int) -> float:
    size, data = _fit(gpu, _DEVICE_BYTES), _pattern(gpu, seed)
    source, target = gpu.allocate(size), gpu.allocate(size)
    offsets = range(0, size, len(data))
    for offset in offsets:
        gpu.write(source + offset, data)
    gpu.poison(target, size)
    rate = _rate(gpu, "DtoD", target, source, size)
    for offset in offsets:
        _compare(gpu.read(target + offset, len(data)), data, "within the GPU's memory")
    return 2 * rate  # Each byte is read and written.


def measure_upload(gpu: Gpu, seed: int, memory: str) -> float:
    data = _pattern(gpu, seed)
    host, device = _allocate_host(gpu, memory, len(data)), gpu.allocate(len(data))
    ctypes.memmove(host, data, len(data))
    gpu.poison(device, len(data))
    rate = _rate(gpu, "HtoD", device, host, len(data))
    _compare(gpu.read(device, len(data)), data, f"to the GPU from {memory} memory")
    return rate


def measure_download(gpu: Gpu, seed: int, memory: str) -> float:
    data = _pattern(gpu, seed)
    host, device = _allocate_host(gpu, memory, len(data)), gpu.allocate(len(data))
    gpu.write(device, data)
    ctypes.memset(host, 0xFF, len(data))
    rate = _rate(gpu, "DtoH", host, device, len(data))
    _compare(ctypes.string_at(host, len(data)), data, f"from the GPU to {memory} memory")
    return rate


def _allocate_host(gpu: Gpu, memory: str, size: int) -> int:
    return gpu.allocate_pinned(size) if memory == "pinned" else gpu.allocate_pageable(size)


def _fit(gpu: Gpu, size: int) -> int:
    while size > 4096 and size > gpu.free_bytes / 4:
        size //= 2
    return size


def _pattern(gpu: Gpu, seed: int) -> bytes:
    size = _fit(gpu, _HOST_BYTES)
    block = random.Random(seed).randbytes(min(size, _PATTERN_BYTES))
    repeats, rest = divmod(size, len(block))
    return b"".join([block] * repeats + [block[:rest]])


def _rate(gpu: Gpu, direction: str, to: int, source: int, size: int) -> float:
    pacer = Pacer(gpu, lambda: gpu.queue_copy(direction, to, source, size))
    return pacer.sustain(_SECONDS) * size / 1e9


def _compare(found: bytes, written: bytes, route: str) -> None:
    if found != written:
        raise WrongResult(f"Data copied {route} differs from what was written.")
