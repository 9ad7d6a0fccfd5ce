"""The words of mathematics as people type it: its tokens, its functions, and letters that stand side by side."""

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ..core.op import Value
from ..eager import functions

_UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt square abs sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh sum mean prod std var median cumsum cumprod sort transpose trace"""
_OWN = "sigmoid log_sigmoid softplus relu softmax log_softmax logsumexp"
_BINARY = "maximum minimum dot matmul power hypot arctan2 logaddexp"
SIGMAS = ("σ", "sigma")  # With no bracket after it, each is a number.
FUNCTIONS: dict[tuple[str, int], Callable[..., Value]] = {
    **{(name, 1): getattr(np, name) for name in _UNARY.split()},
    **{(name, 1): getattr(functions, name) for name in _OWN.split()},
    **{(name, 2): getattr(np, name) for name in _BINARY.split()},
    **{(name, 1): getattr(np.linalg, name) for name in ("norm", "det", "inv")},
    **{("a" + name, 1): getattr(np, "arc" + name) for name in ("sin", "cos", "tan")},
    **{(name, 1): functions.sigmoid for name in SIGMAS},
    ("max", 1): np.max, ("min", 1): np.min, ("max", 2): np.maximum, ("min", 2): np.minimum, ("clip", 3): np.clip,
    ("ln", 1): np.log, ("pow", 2): np.power, ("tr", 1): np.trace,
    ("log_2", 1): np.log2, ("log_10", 1): np.log10, ("Σ", 1): np.sum,
}  # fmt: skip
FUNCTION_NAMES = {name for name, _ in FUNCTIONS}
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
GREEK = "alpha beta gamma delta epsilon eps eta theta kappa lambda mu rho sigma tau phi psi omega".split()

_SYMBOLS = {"−": "-", "–": "-", "—": "-", "×": "*", "⋅": "·", "∗": "*", "÷": "/", "**": "^", "∥": "‖"}
_SYMBOLS |= {"\n": ";", "{": "(", "}": ")"}
_RAISED, _FRACTIONS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "½⅓⅔¼¾"
_NO_LETTERS = f"{_RAISED}{_FRACTIONS}ᵀ"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)|(?P<fraction>[{_FRACTIONS}])"
    rf"|(?P<raised>⁻?[{_RAISED}]+)|(?P<transpose>\.T\b|ᵀ)|(?<=[|‖∥])_?(?P<order>(?<=_)[12F]|[₁₂])"
    rf"|(?:(?:np|mg|math)\.)?(?P<name>[^\W\d{_NO_LETTERS}][^\W{_NO_LETTERS}]*)|(?P<symbol>\*\*|\n|\S)"
)
# What is one symbol on paper: a letter or a Greek letter's name, with its number or its subscript.
_ONE_SYMBOL = re.compile(rf"(?:{'|'.join(GREEK)}|[^\W\d_₀-₉])(?:_[0-9]+|_[^\W_]+|[0-9₀-₉]*)")
_MOST_LETTERS = 3  # In a word that may be a product of symbols that have no values.


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    is_joined: bool = False  # No space stands before it.
    value: Value = None  # For one of the kind "value", which stands for what has been read already.


def tokens_of(text: str) -> list[Token]:
    tokens, end = [], None
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        tokens.append(Token(kind, _SYMBOLS.get(match[kind], match[kind]), match.start(), match.start() == end))
        end = match.end()
    return [*tokens, Token("end", "", len(text))]


def _readings(word: str, names: Collection[str]) -> list[list[str]]:
    """Up to two ways to spell a word as these names side by side."""
    ways: list[list[list[str]]] = [[[]], *([] for _ in word)]
    for end in range(1, len(word) + 1):
        ways[end] = [[*way, n] for n in sorted(names) if word.endswith(n, 0, end) for way in ways[end - len(n)]][:2]
    return ways[-1]


def readings_of(word: str, known: set[str]) -> list[list[str]]:
    """With the names that have values, or else with constants too, or else with functions too."""
    for names in (known, known | {*CONSTANTS}, known | {*CONSTANTS} | FUNCTION_NAMES):
        if found := _readings(word, names):
            return found
    return []


def symbols_in(word: str, known: set[str]) -> list[str]:
    """A word as it reads on paper, where some of it has no value: `wx`, `w0x0`, `xsinx`. Empty for a long name."""
    names = sorted(known | {*CONSTANTS} | FUNCTION_NAMES - {"tr", *SIGMAS}, key=len, reverse=True)
    parts, letters = [], 0
    while word:
        symbol = _ONE_SYMBOL.match(word)
        longest = next((name for name in names if word.startswith(name)), "")
        part = max(longest, symbol[0] if symbol else "", key=len)
        letters += part.isalpha() and len(part) == 1
        if not part or letters > _MOST_LETTERS:
            return []
        parts.append(part)
        word = word[len(part) :]
    return parts
