"""Generated Python: lines of code, and the objects that they name.

Of the user's text, only attribute names that are plain identifiers are ever part of it.
"""

from typing import Any

import numpy as np


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


class Source:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"np": np}
        self._names: dict[int, str] = {}

    def name(self, thing: Any, prefix: str = "k") -> str:
        """An expression for an object."""
        if thing is None or type(thing) in (bool, int) or type(thing) is float and np.isfinite(thing):
            return repr(thing)
        if type(thing) is tuple and all(type(item) is int for item in thing):
            return repr(thing)
        return self.variable(thing, prefix)

    def variable(self, thing: Any, prefix: str = "k") -> str:
        """A name for this very object."""
        if id(thing) not in self._names:
            self._names[id(thing)] = f"{prefix}{len(self.namespace)}"
            self.namespace[self._names[id(thing)]] = thing
        return self._names[id(thing)]

    def define(self, name: str, parameters: str, lines: list[str]) -> tuple[Any, str]:
        """A function, and its text."""
        text = "\n    ".join([f"def {name}({parameters}):", *lines]) + "\n"
        exec(compile(text, f"<minigrad {name}>", "exec"), self.namespace)
        return self.namespace[name], text
