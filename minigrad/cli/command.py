"""The `minigrad` command."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..eager.interpreter import node_of
from ..eager.non_finite import NonFiniteWarning
from ..explain.formula import derive
from ..explain.names.name import Letters
from ..explain.names.scope import Scope
from ..explain.notation import Text
from ..explain.picture.draw import FORMATS, Drawing
from ..explain.picture.scene import Scene
from ..explain.picture.terms import TooLong
from ..transforms import gradients
from .problem import LENGTH, Problem, problem_of
from .reader import ReadError

_MAX_FORMULAS = 8
_LONGEST_FORMULA = 20  # Lines.
_OTHER_LENGTH = 5
_KINDS = ("a number", "a vector", "a matrix")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "minigrad",
        usage='minigrad "J = 3(a + bc)" a=5 b=3 c=2 [-o J.svg] [--theme light] [--fold | --no-fold]',
        description="Differentiate an expression: print its forward and backward passes and its gradients as formulas. "
        "Join statements with ';'. Give each input a value: a=5, w=[1,2] or X=[[1,2],[3,4]]. "
        "Without values it gives the formulas alone.",
        allow_abbrev=False,
    )
    parser.add_argument("-o", "--output", metavar="FILE", help=f"also draw it, as {', '.join(FORMATS)}")
    parser.add_argument("--theme", choices=("dark", "light"), default="dark")
    parser.add_argument("--direction", choices=("right", "down"), help="by default, whatever fits a slide")
    parser.add_argument(
        "--fold", action=argparse.BooleanOptionalAction, help="a box for named values only, or for each op"
    )
    return parser


def _statements(words: Sequence[str]) -> str:
    """The shell splits `a = 5` and `w=[1, 2]` at their spaces. A new value begins at a name before an =."""
    starts = [
        word[:1].isidentifier() and ("=" in word or after.startswith("="))
        for word, after in zip(words, [*words[1:], ""])
    ]
    return (
        "".join(("; " if start else " ") + word for word, start in zip(words, starts)).replace(",;", ";").lstrip("; ")
    )


def _formulas(problem: Problem) -> Iterator[str]:
    inputs = [x for x in problem.variables.values() if x.is_parameter]
    for x in inputs[:_MAX_FORMULAS]:
        found = str(derive(node_of(problem.result), node_of(x), Scope(dict(problem.variables))))
        if found.count("\n") > _LONGEST_FORMULA and not problem.missing:
            break
        yield found


def _for_any_length(text: str, other: str, symbol: str) -> str:
    """Two derivations, with vectors of `LENGTH` and of `_OTHER_LENGTH`, as one that holds for both."""
    parts, others = re.split(r"([\d.]+)", text), re.split(r"([\d.]+)", other)
    differences = {pair for pair in zip(parts, others) if pair[0] != pair[1]}
    if len(parts) != len(others) or differences - {(str(LENGTH), str(_OTHER_LENGTH))}:
        return f"{text}\n  for vectors of {LENGTH} entries"
    general = "".join(a if a == b else symbol for a, b in zip(parts, others))
    return f"{general}\n  where {symbol} is the length of a vector" if differences else text


def _print_reading(problem: Problem) -> None:
    """With no numbers to go by, the reader must see how the text was understood."""
    scene = Scene({node_of(problem.result): None}, Scope(dict(problem.variables)))
    named = [node for node in scene.outline.ops if node in scene.labels.given]
    for node in named:
        with suppress(TooLong):
            print(f"{scene.labels.of(node).text} = {Text()(scene.terms.of(node, set(scene.outline.ops) - set(named)))}")
    kinds = [f"{name} ({_KINDS[problem.variables[name].ndim]})" for name in problem.missing]
    print(f"No value was given for {', '.join(kinds)}, so here are the formulas alone.", end="\n\n")


def _run(words: list[str], options: argparse.Namespace) -> None:
    if unknown := [word for word in words[1:] if re.match("--?[a-z]{2}|-[a-z]$", word)]:
        raise ReadError(f"there is no option {unknown[0]}; see minigrad --help")
    if len(words) > 1 and re.fullmatch(r"\w+=[-\d.,\[\]]+", words[0]):
        words = [words[-1], *words[:-1]]  # The values came first.
    problem = problem_of(words[0], _statements(words[1:]))
    if problem.missing:
        if options.output:
            raise ReadError(f"a picture needs values: give {' '.join(f'{name}=…' for name in problem.missing)}")
        _print_reading(problem)
        formulas = list(_formulas(problem))
        if any(problem.variables[name].ndim for name in problem.missing):
            others = _formulas(problem_of(words[0], _statements(words[1:]), _OTHER_LENGTH))
            symbol = Letters(problem.variables).fresh("N", "K")
            formulas = [_for_any_length(text, other, symbol) for text, other in zip(formulas, others)]
        return print(*formulas, sep="\n")
    with warnings.catch_warnings(action="error", category=NonFiniteWarning):
        gradients(problem.result, [x for x in problem.variables.values() if x.is_parameter])
    scope = Scope(dict(problem.variables))
    drawing = Drawing({node_of(problem.result): None}, scope, options.fold, options.theme, direction=options.direction)
    print(drawing, end="\n\n")
    for formula in _formulas(problem):
        print(formula)
    if options.output:
        print(f"\nWrote {drawing.save(options.output)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, words = parser.parse_known_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if not words:
        parser.print_help()
        return 2
    try:
        with np.errstate(all="ignore"):
            _run(words, options)
    except (ValueError, RuntimeError, OSError, NonFiniteWarning) as error:
        message = re.sub(r" \([^()]*, line \d+\)", "", str(error))  # No line of Python is the user's here.
        print(f"minigrad: {message}", file=sys.stderr)
        return 1
    return 0
