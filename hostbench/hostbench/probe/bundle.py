"""Packs modules of this package into one program, for a host that has none of them.

A packed module may import a sibling only as `from hostbench.probe.NAME import ...`.
"""

from __future__ import annotations

import re
from functools import cache
from importlib import resources

_SIBLING = re.compile(r"^from hostbench\.probe\.(\w+) import", re.MULTILINE)
_LOADER = """import sys, types
for name, source in {!r}:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
"""


@cache
def program_of(module: str) -> str:
    """Source that leaves the loaded module in the variable `module`."""
    needed = dict.fromkeys(_with_siblings(module))
    return _LOADER.format([(f"hostbench.probe.{name}", _source(name)) for name in needed])


def script_of(module: str) -> str:
    """Source that exits with what the module's `main` returns for the command line's arguments."""
    return program_of(module) + "sys.exit(module.main(sys.argv[1:]))\n"


def _with_siblings(module: str) -> list[str]:
    siblings = _SIBLING.findall(_source(module))
    return [*(each for sibling in siblings for each in _with_siblings(sibling)), module]


@cache
def _source(module: str) -> str:
    return resources.files("hostbench").joinpath(f"probe/{module}.py").read_text("utf-8")
