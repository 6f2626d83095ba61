"""The parser, and the types of flags that take several values."""

import argparse
import re
from typing import Any, TypeVar

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Without abbreviations, a later flag can never change what an old command line means.
        super().__init__(allow_abbrev=False, **settings)
        self.register("action", None, _Store)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1,2 is a value.


class Listed(list[T]):
    """What ``listed`` parses."""


class Names(str):
    """The type of a flag whose names stay one text, with commas between them."""


class _Store(argparse.Action):
    """The default action. A repeated flag keeps its last value, but adds to a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        before = getattr(namespace, self.dest, None)
        if isinstance(before, Listed):
            values = Listed(before + values)
        elif before and isinstance(before, Names):
            values = Names(f"{before},{values}")
        setattr(namespace, self.dest, values)
