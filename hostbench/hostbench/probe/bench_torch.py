"""Multiplies with PyTorch. Timing and copies still go through the driver, in the same context."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hostbench.probe.bench_errors import LibraryError, Unavailable, brief
from hostbench.probe.bench_gemm import Operands
from hostbench.probe.bench_matrices import Format
from hostbench.probe.cuda_gpu import Gpu

_DATA_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_SHORTCUTS = (
    "allow_tf32",
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
)


class Torch:
    name = "torch"

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        for shortcut in _SHORTCUTS:
            with suppress(AttributeError, AssertionError):  # Old releases lack some.
                setattr(torch.backends.cuda.matmul, shortcut, False)

    def prepare(self, gpu: Gpu, form: Format, size: int) -> Operands:
        kind, device = getattr(self._torch, _DATA_TYPES[form.name]), f"cuda:{gpu.ordinal}"
        with _as_library_error():
            tensors = [self._torch.empty((size, size), dtype=kind, device=device) for _ in range(3)]
        gpu.afterwards(lambda: self._release(tensors))

        def multiply() -> None:
            with _as_library_error():
                self._torch.matmul(tensors[0], tensors[1], out=tensors[2])

        left, right, product = (tensor.data_ptr() for tensor in tensors)
        return Operands(left, right, product, multiply)

    def _release(self, tensors: list[Any]) -> None:
        tensors.clear()
        with suppress(RuntimeError):
            self._torch.cuda.empty_cache()


def load_torch() -> Torch:
    try:
        torch = importlib.import_module("torch")
        sees_cuda = torch.cuda.is_available()
    except Exception as error:  # A broken install can raise anything.
        raise Unavailable(f"PyTorch does not import ({brief(error)})") from error
    if not sees_cuda:
        raise Unavailable("PyTorch does not see CUDA")
    return Torch(torch)


@contextmanager
def _as_library_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise LibraryError("torch", None, f"PyTorch failed: {brief(error)}.") from error
