"""Reads the shipped tables, from a folder or a zip alike."""

from __future__ import annotations

import csv
from importlib import resources


def read_table(name: str) -> list[dict[str, str]]:
    text = resources.files("hostbench_data").joinpath(f"{name}.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def number(cell: str) -> float | None:
    return float(cell) if cell else None
