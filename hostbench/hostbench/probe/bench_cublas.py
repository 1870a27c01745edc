"""Finds cuBLAS, and multiplies with it."""

from __future__ import annotations

import ctypes
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_float, c_int, c_void_p
from pathlib import Path

from hostbench.probe.bench_errors import LibraryError, Unavailable
from hostbench.probe.bench_gemm import Operands
from hostbench.probe.bench_matrices import Format
from hostbench.probe.cuda_driver import CudaError, Driver
from hostbench.probe.cuda_gpu import Gpu, capability_of, device_at

_DATA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_OP_N = 0
_COMPUTE_32F = 68
_GEMM_DEFAULT = -1
# The default math mode, which has no TF32, with partial sums kept in fp32.
_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_STATUSES = {
    1: "NOT_INITIALIZED",
    3: "ALLOC_FAILED",
    7: "INVALID_VALUE",
    8: "ARCH_MISMATCH",
    11: "MAPPING_ERROR",
    13: "EXECUTION_FAILED",
    14: "INTERNAL_ERROR",
    15: "NOT_SUPPORTED",
    16: "LICENSE_ERROR",
}


class Cublas:
    name = "cublas"

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def prepare(self, gpu: Gpu, form: Format, size: int) -> Operands:
        handle = c_void_p()
        self._call("cublasCreate_v2", byref(handle))
        gpu.afterwards(lambda: self._library.cublasDestroy_v2(handle))
        self._call("cublasSetMathMode", handle, _MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        left, right, product = (gpu.allocate(size * size * form.width) for _ in range(3))
        kind = _DATA_TYPES[form.name]
        # cuBLAS is column-major, so the operands swap places, as they do in PyTorch's matmul.
        arguments = (
            *(handle, _OP_N, _OP_N, size, size, size),
            *(byref(c_float(1)), c_void_p(right), kind, size, c_void_p(left), kind, size),
            *(byref(c_float(0)), c_void_p(product), kind, size),
            *(_COMPUTE_32F, _GEMM_DEFAULT),
        )
        return Operands(left, right, product, lambda: self._call("cublasGemmEx", *arguments))

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            label = f"CUBLAS_STATUS_{_STATUSES.get(code, 'UNKNOWN')}"
            raise LibraryError("cublas", code, f"{function} returned {code} ({label}).")


def load_cublas(cuda: Driver, gpus: int) -> Cublas:
    newest = _newest_usable(cuda, gpus)
    for major in (major for major in (13, 12, 11) if major <= newest):
        name = f"libcublas.so.{major}"
        with suppress(OSError):
            return Cublas(ctypes.CDLL(name))
        for path in _installed_copies(name):
            # Off the loader's path, cuBLAS may not find its other half by itself.
            with suppress(OSError):
                ctypes.CDLL(str(path.with_name(f"libcublasLt.so.{major}")))
            with suppress(OSError):
                return Cublas(ctypes.CDLL(str(path)))
    raise Unavailable("no cuBLAS that suits this driver and these GPUs was found")


def _newest_usable(cuda: Driver, gpus: int) -> int:
    """A cuBLAS newer than the driver loads, then fails on healthy GPUs. So does 13 on Volta."""
    version = c_int()
    cuda("cuDriverGetVersion", byref(version))
    newest = version.value // 1000
    for ordinal in range(gpus):
        with suppress(CudaError):  # It is reported when that GPU's turn comes.
            if capability_of(cuda, device_at(cuda, ordinal)) < (7, 5):
                return min(newest, 12)
    return newest


def _installed_copies(name: str) -> Iterator[Path]:
    # `python3 -I` leaves `pip install --user` off sys.path.
    packages = [*sys.path, site.getusersitepackages()]
    places = [("/usr/local", "cuda*/lib64"), *((folder, "nvidia/*/lib") for folder in packages)]
    for root, pattern in places:
        with suppress(OSError):
            yield from sorted(Path(root).glob(f"{pattern}/{name}"), reverse=True)
