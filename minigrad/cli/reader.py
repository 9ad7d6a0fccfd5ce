"""Reads mathematics as people type it. The text is parsed here, and never handed to Python."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from ..core.op import NUMPY, Value
from ..eager import functions
from ..eager.tensor import Tensor, parameter

MAX_LENGTH, MAX_DEPTH, MAX_ENTRIES = 10_000, 60, 1_000_000
_UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt square abs sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh sum mean prod std var median cumsum cumprod sort transpose trace"""
_OWN = "sigmoid log_sigmoid softplus relu softmax log_softmax logsumexp"
_BINARY = "maximum minimum dot matmul power hypot arctan2 logaddexp"
FUNCTIONS: dict[tuple[str, int], Callable[..., Value]] = {
    **{(name, 1): getattr(np, name) for name in _UNARY.split()},
    **{(name, 1): getattr(functions, name) for name in _OWN.split()},
    **{(name, 2): getattr(np, name) for name in _BINARY.split()},
    **{(name, 1): getattr(np.linalg, name) for name in ("norm", "det", "inv")},
    **{("a" + name, 1): getattr(np, "arc" + name) for name in ("sin", "cos", "tan")},
    ("max", 1): np.max, ("min", 1): np.min, ("max", 2): np.maximum, ("min", 2): np.minimum, ("clip", 3): np.clip,
    ("ln", 1): np.log, ("σ", 1): functions.sigmoid, ("pow", 2): np.power,
}  # fmt: skip
_FUNCTION_NAMES = {name for name, _ in FUNCTIONS}
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_SYMBOLS = {
    "−": "-",
    "–": "-",
    "—": "-",
    "×": "*",
    "⋅": "·",
    "∗": "*",
    "÷": "/",
    "**": "^",
    "\n": ";",
    "{": "(",
    "}": ")",
}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)|(?P<raised>⁻?[{_RAISED[:-1]}]+)|(?P<transpose>\.T\b|ᵀ)"
    rf"|(?:(?:np|mg|math)\.)?(?P<name>[^\W\d{_RAISED}ᵀ][^\W{_RAISED}ᵀ]*)|(?P<symbol>\*\*|\n|\S)"
)


class ReadError(ValueError):
    """A mistake in the text, described in one line."""


class Token(NamedTuple):
    kind: str
    text: str
    start: int


def _readings(word: str, names: set[str]) -> list[list[str]]:
    """Up to two ways to spell a word as known names side by side."""
    ways: list[list[list[str]]] = [[[]], *([] for _ in word)]
    for end in range(1, len(word) + 1):
        ways[end] = [[*way, n] for n in sorted(names) if word.endswith(n, 0, end) for way in ways[end - len(n)]][:2]
    return ways[-1]


class Reader:
    def __init__(self, text: str, variables: dict[str, Tensor]) -> None:
        self.text, self.variables, self.depth = unicodedata.normalize("NFC", text), variables, 0
        if len(text) > MAX_LENGTH:
            raise ReadError(f"the text has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        found = [(m.lastgroup or "", m[m.lastgroup or 0], m.start()) for m in _TOKEN.finditer(self.text)]
        self.tokens = [Token("end", "", len(self.text))]  # The next token is the last.
        self.tokens += [Token(kind, _SYMBOLS.get(word, word), start) for kind, word, start in reversed(found)]

    def fail(self, problem: str, token: Token | None = None) -> NoReturn:
        start = (token or self.tokens[-1]).start
        before, after = self.text[max(start - 25, 0) : start], self.text[start : start + 25]
        raise ReadError(
            f"{problem}, at column {start + 1}: " + "".join(c if c.isprintable() else " " for c in f"{before}▶{after}")
        )

    def take(self, *symbols: str) -> Token | None:
        return self.tokens.pop() if self.tokens[-1].kind == "symbol" and self.tokens[-1].text in symbols else None

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            self.fail(f"expected '{symbol}'")

    def run(self, token: Token, function: Callable[..., Value], *args: Value) -> Value:
        shapes = [np.shape(arg) for arg in args]
        if (
            math.prod(max(sizes) for sizes in zip(*[(1,) * (8 - len(s)) + s for s in shapes])) > MAX_ENTRIES
            or max(map(len, shapes)) > 6
        ):
            self.fail(f"an array may have at most {MAX_ENTRIES:,} entries and 6 axes", token)
        try:
            return function(
                *(args if any(isinstance(arg, Tensor) for arg in args) else [np.asarray(x, float)[()] for x in args])
            )
        except (ValueError, TypeError, IndexError) as error:
            self.fail(" ".join(str(error).split()), token)

    def program(self) -> tuple[str, Value]:
        """Run the statements, and return the name and value of the last."""
        last = None
        while self.tokens[-1].kind != "end":
            if not self.take(";"):
                last = self.statement()
                if self.tokens[-1].kind != "end" and not self.take(";", ","):
                    self.fail(f"unexpected {self.tokens[-1].text!r}")
        return last or self.fail("there is no expression")

    def statement(self) -> tuple[str, Value]:
        head = self.tokens[-1]
        signature = re.compile(r"\w+\s*\([\w\s,]*\)\s*=").match(self.text, head.start)  # f(x, y) = ...
        if head.kind != "name" or not (signature or self.tokens[-2].text == "="):
            value = self.sum()
            return next(
                name for name in ("J", "L", "f", "result") if name not in self.variables or name == "result"
            ), value
        while self.tokens.pop().text != "=":
            pass
        if head.text in self.variables:
            self.fail(f"{head.text} already has a value", head)
        value = self.sum()
        is_new = isinstance(value, Tensor) and value.name is None
        self.variables[head.text] = (
            value if is_new else +value if isinstance(value, Tensor) else parameter(value)
        ).named(head.text)
        return head.text, self.variables[head.text]

    def sum(self) -> Value:
        value = self.product()
        while token := self.take("+", "-"):
            value = self.run(token, np.add if token.text == "+" else np.subtract, value, self.product())
        return value

    def product(self) -> Value:
        value, after_division = self.signed(), False
        while True:
            token = self.tokens[-1]
            if self.take("·"):
                value, after_division = self.side_by_side(token, value, self.signed()), False
            elif self.take("*", "/", "@"):
                operation = {"*": np.multiply, "/": np.divide, "@": np.matmul}[token.text]
                value, after_division = self.run(token, operation, value, self.signed()), token.text == "/"
            elif token.kind == "name" or token.text in ("(", "√"):
                if after_division:
                    self.fail("a/bc could mean a/(bc) or (a/b)c: add brackets or a *")
                value = self.side_by_side(token, value, self.signed())
            elif token.kind == "number":
                self.fail("put an operator before this number")
            else:
                return value

    def side_by_side(self, token: Token, left: Value, right: Value) -> Value:
        ranks = sorted((np.ndim(left), np.ndim(right)))
        if ranks[0] and (ranks[1] > 1 or token.text == "·"):
            self.fail("for two arrays, write @ for a matrix or dot product, or * to multiply entry by entry", token)
        return self.run(token, np.multiply, left, right)

    def signed(self) -> Value:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"this is nested more than {MAX_DEPTH} deep")
        if token := self.take("-", "+", "√"):
            value = self.signed()
            value = (
                value if token.text == "+" else self.run(token, np.negative if token.text == "-" else np.sqrt, value)
            )
        else:
            value = self.raised(self.primary())
        self.depth -= 1
        return value

    def raised(self, value: Value) -> Value:
        while True:
            token = self.tokens[-1]
            if token.kind == "raised":
                exponent = float(unicodedata.normalize("NFKC", self.tokens.pop().text).replace("−", "-"))
                value = self.run(token, np.power, value, exponent)
            elif token.kind == "transpose":
                value = self.run(self.tokens.pop(), np.transpose, value)
            elif self.take("["):
                key = self.items("]")
                if any(isinstance(i, Tensor) or np.ndim(i) or not abs(i) < 1e9 or i % 1 for i in key):
                    self.fail("an index must be a whole number", token)
                value = self.run(token, lambda x, key=key: x[tuple(map(int, key))], value)
            elif self.take("^"):
                exponent = self.signed()
                is_e = isinstance(value, float) and value == math.e
                return self.run(token, np.exp, exponent) if is_e else self.run(token, np.power, value, exponent)
            else:
                return value

    def items(self, closer: str) -> list[Value]:
        items = [self.sum()]
        while self.take(",") and self.tokens[-1].text != closer:
            items.append(self.sum())
        self.expect(closer)
        return items

    def primary(self) -> Value:
        token = self.tokens[-1]
        if token.kind == "number":
            return float(self.tokens.pop().text.replace("−", "-"))
        if token.kind == "name":
            return self.name(self.tokens.pop())
        if self.take("(", "|"):
            value = self.sum()
            self.expect(")" if token.text == "(" else "|")
            return value if token.text == "(" else self.run(token, np.abs, value)
        if self.take("["):
            rows = self.items("]")
            return self.run(token, lambda *rows: NUMPY[np.stack](rows), *rows)
        self.fail(
            f"expected a number, a name or '(', not {token.text!r}" if token.text else "the expression ends too early"
        )

    def name(self, token: Token) -> Value:
        word = token.text
        if word in _FUNCTION_NAMES and word not in self.variables and self.take("("):
            args = self.items(")")
            if (word, len(args)) not in FUNCTIONS:
                self.fail(f"{word} does not take {len(args)} arguments", token)
            return self.run(token, FUNCTIONS[word, len(args)], *args)
        if word in self.variables or word in CONSTANTS:
            return self.variables.get(word, CONSTANTS.get(word))
        if word in _FUNCTION_NAMES and not _readings(word, set(self.variables)):
            self.fail(f"{word} needs brackets: {word}(...)", token)
        known, readings = {*self.variables}, []
        if len(word) <= 100:
            readings = _readings(word, known) or _readings(word, known | {*CONSTANTS})
            if not readings and self.tokens[-1].text == "(":
                endings = [name for name in sorted(_FUNCTION_NAMES) if word.endswith(name)]
                readings = [[*way, name] for name in endings for way in _readings(word.removesuffix(name), known)]
        if len(readings) > 1:
            self.fail(
                f"{word} could be {'*'.join(readings[0])} or {'*'.join(readings[1])}: write the * that you mean", token
            )
        if not readings:
            is_call = self.tokens[-1].text == "(" and len(word) > 1
            self.fail(
                f"there is no function {word[:30]}"
                if is_call
                else f"{word[:30]} has no value: give it one, as in {word[:30]}=1",
                token,
            )
        self.tokens += [Token("name", part, token.start) for part in reversed(readings[0][1:])]
        return self.name(Token("name", readings[0][0], token.start))
