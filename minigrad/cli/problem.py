"""A text with its values. A name that has none gets a stand-in, from which formulas can be derived."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..core.op import Value
from ..eager.tensor import Tensor
from .reader import Reader, ReadError, ShapeError
from .words import GREEK

LENGTH = 3  # Of a stand-in that is a vector.
_MOST_TRIES = 500
_RANGES = ((0.1, 0.9), (1.1, 2.9), (-2.9, -0.1), (11, 29))  # Tried in turn, until the result is a number.


class Problem(NamedTuple):
    result: Tensor
    variables: dict[str, Tensor]
    missing: list[str]


class _Attempt:
    """Names that are not among the `arrays` are numbers. Of those that are, capitals are matrices."""

    def __init__(
        self, text: str, given: dict[str, Tensor], arrays: set[str], bounds: tuple[float, float], length: int = LENGTH
    ) -> None:
        self.arrays, self.bounds, self.rng = arrays, bounds, np.random.default_rng(0)
        self.length = next((len(x) for x in given.values() if x.ndim), length)
        self.reader = Reader(text, dict(given), self._stand_in)

    def _stand_in(self, name: str) -> Value:
        shape = () if name not in self.arrays else (self.length,) * (2 if name[0].isupper() else 1)
        return self.rng.uniform(*self.bounds, shape)

    def problem(self) -> Problem:
        name, result = self.reader.program()
        if not isinstance(result, Tensor) or not result.requires_grad:
            raise ReadError("the expression has no variables, so there is nothing to differentiate")
        if result.size != 1:
            raise ShapeError(
                f"{name} has shape {result.shape}, but a gradient needs one number: wrap it in sum(...) or mean(...)"
            )
        if result.name != name:
            result = (+result if result.name else result).named(name)
        return Problem(result, self.reader.variables, self.reader.missing)


def _is_usually_a_number(name: str) -> bool:
    stem = re.split(r"[\d_]", name)[0]
    return stem not in ("theta", "beta", "mu", "θ", "β", "μ") and (stem in GREEK or stem in "mn" or not stem.isascii())


def _choices_of_arrays(names: list[str]) -> Iterator[set[str]]:
    """Those with the most arrays come first, and among them those with the later letters, as x is to a."""
    likely = sorted(names, key=lambda name: (not name[0].isupper(), -ord(name[0])))
    likely = [name for name in likely if not _is_usually_a_number(name)]
    for count in range(len(likely), 0, -1):
        yield from map(set, combinations(likely, count))


def _shapes_for(text: str, given: dict[str, Tensor]) -> set[str]:
    """The names that must be arrays. There are none, unless the text cannot be read with numbers."""
    names: list[str] = []  # Those that have been met. An attempt stops at the first shapes that do not fit.
    choices: Iterator[set[str]] = iter([set()])
    for _ in range(_MOST_TRIES):
        if (arrays := next(choices, None)) is None:
            break
        attempt = _Attempt(text, given, arrays, _RANGES[0])
        try:
            attempt.problem()
            if set(attempt.reader.missing) <= set(names) or not arrays:
                return arrays
        except ShapeError:
            if not attempt.reader.missing:
                raise
        if fresh := [name for name in attempt.reader.missing if name not in names]:
            names += fresh
            choices = _choices_of_arrays(names)
    raise ReadError(f"no shapes were found that fit {', '.join(names)}: give them values, as in {names[0]}=[1,2]")


def problem_of(text: str, values: str, length: int = LENGTH) -> Problem:
    given: dict[str, Tensor] = {}
    if values and Reader(values, given).program()[0] not in given:
        raise ReadError("give each value as name=value, and quote the expression")
    arrays = _shapes_for(text, given)
    for bounds in _RANGES:
        problem = _Attempt(text, given, arrays, bounds, length).problem()
        if not problem.missing or np.isfinite(problem.result.item()):
            break
    return problem
