"""The `minigrad` command."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence

import numpy as np

from ..eager.interpreter import node_of
from ..eager.non_finite import NonFiniteWarning
from ..eager.tensor import Tensor
from ..explain.formula import derive
from ..explain.names.scope import Scope
from ..explain.picture.describing import describe
from ..explain.picture.draw import FORMATS, Drawing
from ..transforms import gradients
from .reader import Reader, ReadError

_MAX_FORMULAS = 8


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "minigrad",
        usage='minigrad "J = 3(a + bc)" a=5 b=3 c=2 [-o J.svg] [--theme light]',
        description="Differentiate an expression: print its forward and backward passes and its gradients as formulas. "
        "Join statements with ';'. Give each input a value: a=5, w=[1,2] or X=[[1,2],[3,4]].",
        allow_abbrev=False,
    )
    parser.add_argument("-o", "--output", metavar="FILE", help=f"also draw it, as {', '.join(FORMATS)}")
    parser.add_argument("--theme", choices=("dark", "light"), default="dark")
    return parser


def _evaluate(text: str, values: str) -> tuple[Tensor, dict[str, Tensor]]:
    variables: dict[str, Tensor] = {}
    if values and Reader(values, variables).program()[0] not in variables:
        raise ReadError("give each value as name=value, with a point for decimals: a=1.5; and quote the expression")
    name, result = Reader(text, variables).program()
    if not isinstance(result, Tensor) or not result.requires_grad:
        raise ReadError("the expression has no variables, so there is nothing to differentiate")
    if result.size != 1:
        raise ReadError(
            f"{name} has shape {result.shape}, but a gradient needs one number: wrap it in sum(...) or mean(...)"
        )
    return (result if result.name == name else (+result if result.name else result).named(name)), variables


def _statements(words: Sequence[str]) -> str:
    """The shell splits `a = 5` and `w=[1, 2]` at their spaces. A new value begins at a name before an =."""
    starts = [
        word[:1].isidentifier() and ("=" in word or after.startswith("="))
        for word, after in zip(words, [*words[1:], ""])
    ]
    return (
        "".join(("; " if start else " ") + word for word, start in zip(words, starts)).replace(",;", ";").lstrip("; ")
    )


def _run(words: list[str], output: str | None, theme: str) -> None:
    if unknown := [word for word in words[1:] if re.match("--?[a-z]{2}|-[a-z]$", word)]:
        raise ReadError(f"there is no option {unknown[0]}; see minigrad --help")
    if len(words) > 1 and re.fullmatch(r"\w+=[-\d.,\[\]]+", words[0]):
        words = [words[-1], *words[:-1]]  # The values came first.
    result, variables = _evaluate(words[0], _statements(words[1:]))
    inputs = [x for x in variables.values() if x.is_parameter]
    with warnings.catch_warnings(action="error", category=NonFiniteWarning):
        gradients(result, inputs)
    drawing = Drawing(describe(node_of(result), Scope(dict(variables)), None), theme)
    print(drawing, end="\n\n")
    for x in inputs[:_MAX_FORMULAS]:
        found = derive(node_of(result), node_of(x), Scope(dict(variables)))
        if str(found).count("\n") > 20:
            break
        print(found)
    if output:
        print(f"\nWrote {drawing.save(output)}")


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
            _run(words, options.output, options.theme)
    except (ValueError, RuntimeError, OSError, NonFiniteWarning) as error:
        print(f"minigrad: {error}", file=sys.stderr)
        return 1
    return 0
