"""Has every core hash the same data at once, and prints each one's speed and wrong answers."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import threading
import time
from collections import Counter

# hashlib lets go of the GIL for this long, so that hundreds of threads seldom meet at it.
_BYTES = 32 * 2**20


def _work(
    core: int, data: bytes, seconds: float, done: dict[int, tuple[Counter[str], float]]
) -> None:
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, {core})
    digests: Counter[str] = Counter()
    started = time.monotonic()
    while not digests or time.monotonic() - started < seconds:
        digests[hashlib.sha256(data).hexdigest()] += 1
    done[core] = digests, time.monotonic() - started


def main(arguments: list[str]) -> int:
    data, seconds = os.urandom(_BYTES), float(arguments[1])
    done: dict[int, tuple[Counter[str], float]] = {}
    cores = sorted(os.sched_getaffinity(0))
    threads = [threading.Thread(target=_work, args=(core, data, seconds, done)) for core in cores]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    # A faulty core could get a reference wrong too, so the commonest answer is taken as right.
    right = sum((digests for digests, _ in done.values()), Counter[str]()).most_common(1)[0][0]
    results = [
        {
            "core": core,
            "gb_s": sum(done[core][0].values()) * _BYTES / done[core][1] / 1e9,
            "wrong": sum(done[core][0].values()) - done[core][0][right],
        }
        for core in cores
    ]
    print(json.dumps({"cores": results}))
    return 0
