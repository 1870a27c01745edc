"""One GPU's context, memory and clock. All work goes in order on the default stream."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from hostbench.probe.bench_errors import LibraryError
from hostbench.probe.cuda_driver import Driver

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_EVENT_BLOCKING_SYNC = 1


def device_at(cuda: Driver, ordinal: int) -> c_int:
    device = c_int()
    cuda("cuDeviceGet", byref(device), ordinal)
    return device


def capability_of(cuda: Driver, device: c_int) -> tuple[int, int]:
    major, minor = c_int(), c_int()
    cuda("cuDeviceGetAttribute", byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    cuda("cuDeviceGetAttribute", byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    return major.value, minor.value


class Gpu:
    """Uses the primary context, which is the one that cuBLAS and PyTorch use."""

    def __init__(self, cuda: Driver, ordinal: int, cleanup: ExitStack) -> None:
        self.ordinal, self._cuda, self._cleanup = ordinal, cuda, cleanup
        device = device_at(cuda, ordinal)
        self.capability = capability_of(cuda, device)
        self._context = c_void_p()
        cuda("cuDevicePrimaryCtxRetain", byref(self._context), device)
        self._free_later("cuDevicePrimaryCtxRelease_v2", device)
        self.use_in_this_thread()
        self._start, self._end = self._event(), self._event()
        free, total = c_size_t(), c_size_t()
        cuda("cuMemGetInfo_v2", byref(free), byref(total))
        self.free_bytes = free.value

    def use_in_this_thread(self) -> None:
        self._cuda("cuCtxSetCurrent", self._context)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Frees what was allocated inside it."""
        outer = self._cleanup
        try:
            with ExitStack() as self._cleanup:
                yield
        finally:
            self._cleanup = outer

    def afterwards(self, release: Callable[[], object]) -> None:
        def in_context() -> None:
            self._cuda.has_answer("cuCtxSetCurrent", self._context)
            release()

        self._cleanup.callback(in_context)

    def allocate(self, size: int) -> int:
        memory = c_uint64()
        self._cuda("cuMemAlloc_v2", byref(memory), c_size_t(size))
        self._free_later("cuMemFree_v2", memory)
        return memory.value

    def allocate_pinned(self, size: int) -> int:
        memory = c_void_p()
        self._cuda("cuMemHostAlloc", byref(memory), c_size_t(size), c_uint(0))
        self._free_later("cuMemFreeHost", memory)
        return memory.value or 0

    def allocate_pageable(self, size: int) -> int:
        memory = ctypes.create_string_buffer(size)
        self.afterwards(lambda: memory)  # An address alone would not keep it alive.
        return ctypes.addressof(memory)

    def write(self, address: int, data: bytes) -> None:
        self._cuda("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(len(data)))

    def read(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._cuda("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(size))
        return data.raw

    def poison(self, address: int, size: int) -> None:
        """All ones is NaN in every floating-point format."""
        self._cuda("cuMemsetD8_v2", c_uint64(address), c_ubyte(0xFF), c_size_t(size))

    def queue_copy(self, direction: str, to: int, source: int, size: int) -> None:
        """`direction` is HtoD, DtoH or DtoD."""
        function = f"cuMemcpy{direction}Async_v2"
        self._cuda(function, c_uint64(to), c_uint64(source), c_size_t(size), None)

    def time(self, launch: Callable[[], None], times: int) -> float:
        """Seconds by the GPU's own clock. The host waits only after the last launch."""
        self._cuda("cuEventRecord", self._start, None)
        for _ in range(times):
            launch()
        self._cuda("cuEventRecord", self._end, None)
        self._cuda("cuEventSynchronize", self._end)
        elapsed = c_float()
        self._cuda("cuEventElapsedTime", byref(elapsed), self._start, self._end)
        if not 0 < elapsed.value < math.inf:
            raise LibraryError("cuda", None, f"CUDA timed the work at {elapsed.value} ms.")
        return elapsed.value / 1000

    def _event(self) -> c_void_p:
        event = c_void_p()
        self._cuda("cuEventCreate", byref(event), c_uint(_EVENT_BLOCKING_SYNC))
        self._free_later("cuEventDestroy_v2", event)
        return event

    def _free_later(self, function: str, handle: object) -> None:
        """Ignores failure: after an error every call fails, and the first is the one to report."""
        self.afterwards(lambda: self._cuda.has_answer(function, handle))
