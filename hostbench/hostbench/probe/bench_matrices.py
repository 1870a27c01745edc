"""Random square matrices, and what a sample of their product must be."""

from __future__ import annotations

import math
import operator
import random
import struct
from dataclasses import dataclass
from functools import cache

_POOL = 2**16
_SAMPLED_LINES = 16


@dataclass(frozen=True)
class Format:
    name: str
    width: int
    epsilon: float
    # bf16 has no code in `struct`, but is the upper half of an fp32.
    struct_code: str

    def encode(self, value: float) -> bytes:
        return struct.pack(f"<{self.struct_code}", value)[-self.width :]

    def decode(self, data: bytes, index: int) -> float:
        code = f"<{self.struct_code}"
        item = data[index * self.width : (index + 1) * self.width]
        return float(struct.unpack(code, item.rjust(struct.calcsize(code), b"\0"))[0])


BF16 = Format("bf16", 2, 2**-7, "f")
FP16 = Format("fp16", 2, 2**-10, "e")
FP32 = Format("fp32", 4, 2**-23, "f")


class Matrix:
    """Row-major. Each row is another window on one pool of standard normal numbers.

    Drawing every entry would take Python a minute. Zeros or a short pattern would draw less
    power than real work does, and so flatter the GPU.
    """

    def __init__(self, form: Format, size: int, chance: random.Random) -> None:
        self._size, self._width = size, form.width
        count = min(_POOL, size * size)
        self._pool = b"".join(form.encode(chance.gauss(0, 1)) for _ in range(count + size))
        self._values = [form.decode(self._pool, index) for index in range(count + size)]
        self._starts = chance.sample(range(count), size)

    def __bytes__(self) -> bytes:
        pool, width = memoryview(self._pool), self._width
        return b"".join(pool[at * width : (at + self._size) * width] for at in self._starts)

    def row(self, index: int) -> list[float]:
        return self._values[self._starts[index] : self._starts[index] + self._size]

    def column(self, index: int) -> list[float]:
        return [self._values[start + index] for start in self._starts]


@dataclass(frozen=True)
class Entry:
    column: int
    value: float
    tolerance: float


@dataclass(frozen=True)
class Problem:
    left: Matrix
    right: Matrix
    entries_by_row: dict[int, list[Entry]]


@cache
def problem_of(form: Format, size: int, seed: int) -> Problem:
    chance = random.Random(seed)
    left, right = Matrix(form, size, chance), Matrix(form, size, chance)
    columns = {index: right.column(index) for index in _sample(size, chance)}
    entries = {
        row: [entry_of(form, index, left.row(row), column) for index, column in columns.items()]
        for row in _sample(size, chance)
    }
    return Problem(left, right, entries)


def entry_of(form: Format, index: int, row: list[float], column: list[float]) -> Entry:
    """The tolerance is a worst case, not a likely one: a false alarm quarantines a good GPU.

    Summing n terms in fp32, in any order, and truncating as tensor cores do, loses at most
    n * epsilon * sum(|term|). Rounding the sum to the output's format loses half of that
    format's epsilon. Both are doubled.
    """
    terms = list(map(operator.mul, row, column))
    value = math.fsum(terms)
    summing = 2 * len(terms) * FP32.epsilon * sum(map(abs, terms))
    return Entry(index, value, summing + form.epsilon * (abs(value) + summing))


def _sample(size: int, chance: random.Random) -> list[int]:
    """With both edges, where a product that was cut short shows."""
    return [0, *chance.sample(range(1, size - 1), _SAMPLED_LINES - 2), size - 1]
