"""Builds and steers the stand-in cuBLAS, and the part of the stand-in driver that is timed.

`folder` is `StandIns.folder`. `gpu` is nvidia-smi's index, which the stand-in's CUDA ordinals run
against. A round is one verified stretch of work: one `rate` line in `load`, one GEMM in `bench`.
"""

import shutil
import subprocess
from pathlib import Path

from support import needs

ALL = -1
# What a GPU measures until it is told otherwise.
RATES = {
    "gemm_bf16_tflops": 700,
    "gemm_fp32_tflops": 50,
    "memory_gb_s": 2800,
    "h2d_pinned_gb_s": 55,
    "d2h_pinned_gb_s": 54,
    "h2d_pageable_gb_s": 12,
    "d2h_pageable_gb_s": 15,
}
FP16_TFLOPS = 90
_HEADERS = Path("/usr/local/cuda/include")


def build_cublas(folder):
    library = folder / "libcublas.so"
    real = ["-DWITH_CUBLAS_H", f"-I{_HEADERS}"] if (_HEADERS / "cublas_v2.h").exists() else []
    source = Path(__file__).with_name("libcublas.c")
    compiler = [needs.program("cc"), "-shared", "-fPIC", "-O2", "-Werror", *real]
    subprocess.run([*compiler, "-o", library, source, "-ldl", "-lm"], check=True)
    return library


def install_cublas(standins_folder, library, majors=(13, 12)):
    for major in majors:
        shutil.copy(library, standins_folder / f"libcublas.so.{major}")


def remove_cublas(folder):
    for library in folder.glob("libcublas.so.*"):
        library.unlink()


def set_rates(folder, gpu=ALL, **rates):
    """By metric name."""
    assert set(rates) <= {*RATES, "gemm_fp16_tflops"}
    _set(folder, gpu, **rates)


def slow_down(folder, gpu, to):
    """Every rate, to this fraction."""
    _set(folder, gpu, speed=to)


def sag(folder, gpu, each_round):
    """The matrix rate loses this fraction in each round after the first."""
    _set(folder, gpu, sag=each_round)


def wrong_gemm(folder, gpu, after_rounds=0):
    _set(folder, gpu, wrong_gemm=after_rounds)


def idle_gemm(folder, gpu, after_rounds=0):
    """It takes its time, reports success and writes nothing."""
    _set(folder, gpu, idle_gemm=after_rounds)


def wrong_copy(folder, gpu, metric):
    _set(folder, gpu, **{f"wrong_{metric}": 1})


def cuda_error(folder, gpu, code):
    """From waiting for the GPU's work."""
    _set(folder, gpu, cuda_error=code)


def context_error(folder, gpu, code):
    _set(folder, gpu, context_error=code)


def cublas_error(folder, gpu, code):
    _set(folder, gpu, cublas_error=code)


def set_capability(folder, major, minor=0, gpu=ALL):
    _set(folder, gpu, capability=10 * major + minor)


def set_driver_cuda(folder, major):
    _set(folder, ALL, driver_version=1000 * major)


def set_free_bytes(folder, size, gpu=ALL):
    _set(folder, gpu, free_bytes=size)


def _set(folder, gpu, **settings):
    with (folder / "cuda_settings").open("a") as file:
        file.writelines(f"{name} {gpu} {value}\n" for name, value in settings.items())
