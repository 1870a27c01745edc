"""What every host-side CUDA script needs: the driver library, and a way to report."""

from __future__ import annotations

import ctypes
import json
import threading
import uuid
from ctypes import byref, c_char_p, c_int
from typing import Any

_PRINTING = threading.Lock()


class CudaError(Exception):
    pass


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def __call__(self, function: str, *arguments: Any) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self.has_answer("cuGetErrorName", code, byref(name))
            label = (name.value or b"").decode("ascii", "replace")
            raise CudaError({"call": function, "code": code, "error_name": label})

    def has_answer(self, function: str, *arguments: Any) -> bool:
        """For calls that only label the result, and that old drivers lack."""
        return hasattr(self._library, function) and not getattr(self._library, function)(*arguments)


def say(**fields: Any) -> None:
    with _PRINTING:
        print(json.dumps(fields, allow_nan=False), flush=True)


def identify(cuda: Driver, device: c_int) -> dict[str, str | None]:
    raw, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
    has_uuid = cuda.has_answer("cuDeviceGetUuid", raw, device)
    has_address = cuda.has_answer("cuDeviceGetPCIBusId", address, len(address), device)
    return {
        "uuid": f"GPU-{uuid.UUID(bytes=raw.raw)}" if has_uuid else None,
        "pci_address": address.value.decode("ascii", "replace") if has_address else None,
    }


def count_devices(cuda: Driver) -> int:
    count = c_int()
    cuda("cuDeviceGetCount", byref(count))
    if count.value < 1:
        raise CudaError({"call": "cuDeviceGetCount", "code": 100, "error_name": "no device"})
    return count.value
