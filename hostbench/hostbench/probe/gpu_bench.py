"""Benchmarks each GPU in turn (`bench`), or loads them all at once (`load`).

The probe runs this in a child process, with the arguments SEED MODE SECONDS. It prints one JSON
object a line, names each GPU before touching it, and prints `end` last.
"""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from hostbench.probe.bench_affinity import cpus_near, running_on
from hostbench.probe.bench_copies import measure_download, measure_memory, measure_upload
from hostbench.probe.bench_cublas import load_cublas
from hostbench.probe.bench_errors import LibraryError, Unavailable, WrongResult, brief
from hostbench.probe.bench_gemm import Backend, Gemm, half_format, measure_gemm
from hostbench.probe.bench_matrices import FP32
from hostbench.probe.bench_torch import load_torch
from hostbench.probe.cuda_driver import CudaError, Driver, count_devices, identify, say
from hostbench.probe.cuda_gpu import Gpu, device_at

# Containers set these to make fp32 something faster.
_TRUE_FP32 = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    "CUBLAS_EMULATE_SINGLE_PRECISION": "0",
}


@dataclass(frozen=True)
class Job:
    cuda: Driver
    backend: Backend
    gpus: int
    seed: int
    seconds: float


def main(arguments: list[str]) -> int:
    try:
        seed, run, seconds = _parse(arguments)
    except (KeyError, ValueError):
        print("usage: SEED bench|load SECONDS", file=sys.stderr)
        return 2
    os.environ.update(_TRUE_FP32)
    with _reporting_errors(None):
        cuda = _load_driver()
        cuda("cuInit", 0)
        gpus = count_devices(cuda)
        backend = _load_backend(cuda, gpus)
        say(event="start", backend=backend.name, gpus=gpus)
        run(Job(cuda, backend, gpus, seed, seconds))
    say(event="end")
    return 0


def bench(job: Job) -> None:
    for ordinal in range(job.gpus):
        with _reporting_errors(ordinal), ExitStack() as cleanup:
            cleanup.enter_context(running_on(cpus_near(_announce(job.cuda, ordinal))))
            gpu = Gpu(job.cuda, ordinal, cleanup)
            for metric, measure in _tests(job, gpu).items():
                with _reporting_wrong(ordinal), gpu.scope():
                    say(event="metric", ordinal=ordinal, metric=metric, value=_short(measure()))


def load(job: Job) -> None:
    """Sets every GPU up before starting any, so that all are loaded over the same seconds."""
    threads = []
    with ExitStack() as cleanup:
        for ordinal in range(job.gpus):
            with _reporting_errors(ordinal):
                _announce(job.cuda, ordinal)
                gpu = Gpu(job.cuda, ordinal, cleanup)
                gemm = Gemm(gpu, job.backend, half_format(gpu), job.seed)
                threads.append(threading.Thread(target=_keep_busy, args=(gemm, job.seconds)))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _keep_busy(gemm: Gemm, seconds: float) -> None:
    ordinal, reports = gemm.gpu.ordinal, max(2, round(seconds))
    with _reporting_errors(ordinal), _reporting_wrong(ordinal):
        gemm.gpu.use_in_this_thread()
        pacer, began = gemm.pacer(), time.monotonic()
        for report in range(1, reports + 1):
            tflops = gemm.tflops(partial(pacer.run_until, began + seconds * report / reports))
            elapsed = round(time.monotonic() - began, 3)
            say(event="rate", ordinal=ordinal, seconds=elapsed, tflops=_short(tflops))


def _tests(job: Job, gpu: Gpu) -> dict[str, Callable[[], float]]:
    half = half_format(gpu)
    gemm = partial(measure_gemm, gpu, job.backend, seed=job.seed, seconds=job.seconds)
    return {
        f"gemm_{half.name}_tflops": partial(gemm, half),
        "gemm_fp32_tflops": partial(gemm, FP32),
        "memory_gb_s": partial(measure_memory, gpu, job.seed),
        "h2d_pinned_gb_s": partial(measure_upload, gpu, job.seed, "pinned"),
        "d2h_pinned_gb_s": partial(measure_download, gpu, job.seed, "pinned"),
        "h2d_pageable_gb_s": partial(measure_upload, gpu, job.seed, "pageable"),
        "d2h_pageable_gb_s": partial(measure_download, gpu, job.seed, "pageable"),
    }


def _parse(arguments: list[str]) -> tuple[int, Callable[[Job], None], float]:
    seed, mode, seconds = arguments
    if not 0 < float(seconds) < math.inf:
        raise ValueError(seconds)
    return int(seed), {"bench": bench, "load": load}[mode], float(seconds)


def _load_driver() -> Driver:
    try:
        return Driver()
    except OSError as error:
        raise Unavailable(f"the CUDA driver library does not load ({brief(error)})") from error


def _load_backend(cuda: Driver, gpus: int) -> Backend:
    try:
        return load_cublas(cuda, gpus)
    except Unavailable as no_cublas:
        try:
            return load_torch()
        except Unavailable as no_torch:
            raise Unavailable(f"{no_cublas}, and {no_torch}") from no_torch


def _announce(cuda: Driver, ordinal: int) -> str | None:
    """Returns its PCI address. Even a GPU that cannot be identified gets its line."""
    identity: dict[str, str | None] = {"uuid": None, "pci_address": None}
    try:
        identity = identify(cuda, device_at(cuda, ordinal))
    finally:
        say(event="gpu", ordinal=ordinal, **identity)
    return identity["pci_address"]


def _short(value: float) -> float:
    return float(f"{value:.5g}")


@contextmanager
def _reporting_wrong(ordinal: int) -> Iterator[None]:
    try:
        yield
    except WrongResult as wrong:
        say(event="wrong", ordinal=ordinal, detail=str(wrong))


@contextmanager
def _reporting_errors(ordinal: int | None) -> Iterator[None]:
    report = partial(say, event="error", ordinal=ordinal)
    try:
        yield
    except Unavailable as reason:
        say(event="unavailable", detail=f"The benchmark cannot run: {reason}.")
    except CudaError as error:
        detail = "{call} returned {code} ({error_name}).".format(**error.args[0])
        report(library="cuda", code=error.args[0]["code"], detail=detail)
    except LibraryError as error:
        report(library=error.library, code=error.code, detail=str(error))
    except (AttributeError, MemoryError) as error:  # A missing function, or the host is full.
        report(library="cuda", code=None, detail=f"The benchmark failed: {brief(error)}.")
