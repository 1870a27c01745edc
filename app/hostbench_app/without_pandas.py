"""PyArrow imports pandas on its first use, if it can. That takes longer than most commands."""

import sys
from collections.abc import Collection

# Their pages need it.
_COMMANDS_THAT_DRAW = {"dashboard", "demo"}


class _Refusal:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command runs without pandas.", name=name)


def unless_needed(arguments: Collection[str]) -> None:
    if _COMMANDS_THAT_DRAW.isdisjoint(arguments):
        sys.meta_path.insert(0, _Refusal)
