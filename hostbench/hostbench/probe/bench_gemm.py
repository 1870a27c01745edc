"""A verified matrix product on one GPU, whichever library multiplies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from hostbench.probe.bench_errors import WrongResult
from hostbench.probe.bench_matrices import BF16, FP16, FP32, Format, problem_of
from hostbench.probe.bench_timing import Pacer
from hostbench.probe.cuda_gpu import Gpu

_LARGEST, _SMALLEST = 8192, 32


@dataclass(frozen=True)
class Operands:
    """Device addresses of row-major matrices, and a call that queues product = left @ right."""

    left: int
    right: int
    product: int
    multiply: Callable[[], None]


class Backend(Protocol):
    name: str

    def prepare(self, gpu: Gpu, form: Format, size: int) -> Operands: ...


def half_format(gpu: Gpu) -> Format:
    return BF16 if gpu.capability >= (8, 0) else FP16


def matrix_size(free_bytes: int) -> int:
    size = _LARGEST
    while size > _SMALLEST and 3 * size * size * FP32.width > free_bytes / 2:
        size //= 2
    return size


class Gemm:
    def __init__(self, gpu: Gpu, backend: Backend, form: Format, seed: int) -> None:
        self.gpu, self._form, self._size = gpu, form, matrix_size(gpu.free_bytes)
        self._problem = problem_of(form, self._size, seed)
        self._operands = backend.prepare(gpu, form, self._size)
        gpu.write(self._operands.left, bytes(self._problem.left))
        gpu.write(self._operands.right, bytes(self._problem.right))

    def pacer(self) -> Pacer:
        return Pacer(self.gpu, self._operands.multiply)

    def tflops(self, run: Callable[[], float]) -> float:
        """`run` multiplies, and returns how many times a second it did."""
        self.gpu.poison(self._operands.product, self._size**2 * self._form.width)
        products_a_second = run()
        self._verify()
        return products_a_second * 2 * self._size**3 / 1e12

    def _verify(self) -> None:
        row_bytes = self._size * self._form.width
        for row, entries in self._problem.entries_by_row.items():
            data = self.gpu.read(self._operands.product + row * row_bytes, row_bytes)
            for entry in entries:
                found = self._form.decode(data, entry.column)
                # Written with `not`, so that NaN fails.
                if not abs(found - entry.value) <= entry.tolerance:
                    raise WrongResult(
                        f"The {self._form.name} matrix product has {found:.6g} at row {row}, "
                        f"column {entry.column}, where {entry.value:.6g} give or take "
                        f"{entry.tolerance:.2g} is right."
                    )


def measure_gemm(gpu: Gpu, backend: Backend, form: Format, seed: int, seconds: float) -> float:
    gemm = Gemm(gpu, backend, form, seed)
    return gemm.tflops(lambda: gemm.pacer().sustain(seconds))
