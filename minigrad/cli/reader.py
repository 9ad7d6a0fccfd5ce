"""Reads mathematics as people type it. The text is parsed here, and never handed to Python."""

import math
import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from ..core.op import NUMPY, Value
from ..eager.tensor import Tensor, parameter
from .words import CONSTANTS, FUNCTION_NAMES, FUNCTIONS, SIGMAS, Token, readings_of, symbols_in, tokens_of

MAX_LENGTH, MAX_DEPTH, MAX_ENTRIES = 10_000, 60, 1_000_000
_MOST_CALLS = 1000  # Of the functions that the text defines.
_LONGEST_PRODUCT = 100  # Characters in a word that is read as factors.
_SIGNATURE = re.compile(r"\w+\s*\(([\w\s,]*)\)\s*=")  # f(x, y) =
_OF_ARRAYS = "sum Σ mean prod std var trace tr det inv norm softmax log_softmax logsumexp dot matmul".split()


class ReadError(ValueError):
    """A mistake in the text, or a question about it, in one line."""


class ShapeError(ReadError):
    """The text might be right with other shapes."""


class Row(NamedTuple):
    """A transposed vector. NumPy has none, but it tells xᵀy from xyᵀ."""

    vector: Value


class Definition(NamedTuple):
    """A function that the text defines, and then calls."""

    arguments: list[str]
    body: list[Token]


def _plain(x: Value) -> Value:
    return x.vector if isinstance(x, Row) else x


def _rank(x: Value) -> int:
    return int(np.ndim(_plain(x)))


class Reader:
    """`stand_in` gives a value to a name that has none. Shapes must then fit as on paper, with no broadcasting."""

    def __init__(self, text: str, variables: dict[str, Tensor], stand_in: Callable[[str], Value] | None = None) -> None:
        self.text, self.variables, self.stand_in = unicodedata.normalize("NFC", text), variables, stand_in
        if len(text) > MAX_LENGTH:
            raise ReadError(f"the text has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        self.tokens = tokens_of(self.text)[::-1]  # The next token is the last.
        self.missing: list[str] = []
        self.rows: set[str] = set()  # The variables that hold one.
        self.definitions: dict[str, Definition] = {}
        self.arguments: dict[str, Value] = {}  # Of the definition that is being called.
        self.depth = self.calls = 0
        self.closer = ""  # Of the innermost bracket.

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def fail(self, problem: str, token: Token | None = None, error: type[ReadError] = ReadError) -> NoReturn:
        start = (token or self.next).start
        before, after = self.text[max(start - 25, 0) : start], self.text[start : start + 25]
        raise error(
            f"{problem}, at column {start + 1}: " + "".join(c if c.isprintable() else " " for c in f"{before}▶{after}")
        )

    def take(self, *symbols: str) -> Token | None:
        return self.tokens.pop() if self.next.kind == "symbol" and self.next.text in symbols else None

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            self.fail(f"expected '{symbol}'")

    def require_on_paper(self, holds: bool, token: Token) -> None:
        if self.missing and not holds:
            self.fail("these shapes do not fit", token, ShapeError)

    def run(self, token: Token, function: Callable[..., Value], *operands: Value) -> Value:
        args = [_plain(x) for x in operands]
        shapes = [np.shape(arg) for arg in args]
        entries = math.prod(max(sizes) for sizes in zip(*[(1,) * (8 - len(s)) + s for s in shapes]))
        if function is np.outer:
            entries = math.prod(map(math.prod, shapes))
        if entries > MAX_ENTRIES or max(map(len, shapes)) > 6:
            self.fail(f"an array may have at most {MAX_ENTRIES:,} entries and 6 axes", token)
        if not any(isinstance(arg, Tensor) for arg in args):
            args = [np.asarray(x, float)[()] for x in args]
        try:
            value = function(*args)
        except (ValueError, TypeError, IndexError) as error:
            self.fail(" ".join(str(error).split()), token, ShapeError)
        arrays = [x for x in operands if _rank(x)]
        is_row = np.ndim(value) == 1 and bool(arrays) and isinstance(arrays[0], Row)
        return Row(value) if is_row else value

    # Statements

    def program(self) -> tuple[str, Value]:
        """Run the statements, and return the name and value of the last."""
        last = None
        while self.next.kind != "end":
            if not self.take(";") and not self.definition():
                last = self.statement()
                if typed := re.match(r"\d,\d+\b(?![.\w]|\s*=)", self.text[self.next.start - 1 :]):
                    whole = re.split(r"\D", self.text[: self.next.start])[-1] + typed[0][1:]
                    self.fail(f"is {whole} the number {whole.replace(',', '.')} or the list [{whole}]? Type that one")
                if self.next.kind != "end" and not self.take(";", ","):
                    self.fail(f"unexpected {self.next.text!r}")
        return last or self.fail("there is no expression")

    def definition(self) -> bool:
        """Read `f(x, y) = ...`, if f is called later. Otherwise that is a statement about x and y themselves."""
        head = self.next
        signature = _SIGNATURE.match(self.text, head.start)
        later = reversed(self.tokens[:-1])
        if not signature or not any(a.text.endswith(head.text) and b.text == "(" for a, b in pairwise(later)):
            return False
        if head.text in self.variables or head.text in self.definitions:
            self.fail(f"{head.text} already has a meaning", head)
        while self.tokens.pop().text != "=":
            pass
        body, depth = [], 0
        while self.next.kind != "end" and not (depth == 0 and self.take(";", ",")):
            body.append(token := self.tokens.pop())
            depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        self.definitions[head.text] = Definition(re.findall(r"\w+", signature[1]), body)
        return True

    def call_of_a_definition(self, token: Token) -> Value:
        names, body = self.definitions[token.text]
        self.expect("(")
        args = self.items(")")
        self.calls += 1
        if len(args) != len(names) or self.calls > _MOST_CALLS:
            many = f"the limit is {_MOST_CALLS:,} calls"
            self.fail(f"{token.text} does not take {len(args)} arguments" if len(args) != len(names) else many, token)
        outer, self.arguments = self.arguments, dict(zip(names, args))
        self.tokens += [Token("symbol", ")", token.start), *reversed(body)]
        value = self.within(")")
        self.expect(")")
        self.arguments = outer
        return value

    def statement(self) -> tuple[str, Value]:
        head = self.next
        signature = _SIGNATURE.match(self.text, head.start)
        if head.kind != "name" or not (signature or self.tokens[-2].text == "="):
            value = _plain(self.sum())
            return next((name for name in "JLf" if name not in self.variables), "result"), value
        while self.tokens.pop().text != "=":
            pass
        value = self.sum()
        if head.text in self.variables:
            self.fail(
                f"{head.text} {'is used before it has' if head.text in self.missing else 'already has'} a value", head
            )
        if isinstance(value, Row):
            self.rows.add(head.text)
            value = value.vector
        if not isinstance(value, Tensor):
            value = parameter(value)
        self.variables[head.text] = (value if value.name is None else +value).named(head.text)
        return head.text, self.variables[head.text]

    # Operators

    def sum(self) -> Value:
        value = self.product()
        while token := self.take("+", "-"):
            other = self.product()
            has_a_number = not all(isinstance(_plain(x), Tensor) for x in (value, other))
            self.require_on_paper(_rank(value) == _rank(other) or has_a_number, token)
            value = self.run(token, np.add if token.text == "+" else np.subtract, value, other)
        return value

    def starts_a_factor(self) -> bool:
        token = self.next
        opens_bars = token.text in ("|", "‖") and token.text != self.closer
        return token.kind == "name" or token.text in ("(", "√") or opens_bars

    def product(self) -> Value:
        value, is_divided, is_coefficient = self.signed(), False, False
        while True:
            token = self.next
            if self.take("·"):
                value, is_divided = self.side_by_side(token, value, self.signed()), False
            elif self.take("*", "/", "@"):
                operation = {"*": np.multiply, "/": np.divide, "@": np.matmul}[token.text]
                is_divided, is_coefficient = token.text == "/", isinstance(value, float)
                other = self.signed()
                self.require_on_paper(not is_divided or not _rank(other) or is_coefficient, token)
                value = self.run(token, operation, value, other)
            elif self.starts_a_factor():
                # A fraction such as 1/2 or 1/m that stands apart is a factor.
                if is_divided and (token.is_joined or not is_coefficient):
                    self.fail("is a/bc a/(bc) or (a/b)c? To say which, add brackets or a *")
                is_a_weight = self.is_at_a_function()
                value, is_divided = self.side_by_side(token, value, self.signed(), is_a_weight), False
            elif token.kind in ("number", "fraction"):
                self.fail("put an operator before this number")
            else:
                return value

    def side_by_side(self, token: Token, left: Value, right: Value, is_a_weight: bool = False) -> Value:
        """As on paper: a matrix product, but for two vectors with no ᵀ and no dot between them, as in `y log p`."""
        if not _rank(left) or not _rank(right):
            return self.run(token, np.multiply, left, right)
        if isinstance(right, Row):
            if isinstance(left, Row) or _rank(left) != 1:
                self.fail("only a column can stand before a row", token, ShapeError)
            return self.run(token, np.outer, left, right)
        are_columns = _rank(left) == _rank(right) == 1 and not isinstance(left, Row) and token.text != "·"
        self.require_on_paper(
            is_a_weight if are_columns else isinstance(left, Row) or _rank(left) >= _rank(right), token
        )
        return self.run(token, np.multiply if are_columns else np.matmul, left, right)

    def signed(self) -> Value:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"this is nested more than {MAX_DEPTH} deep")
        if token := self.take("-", "+", "√"):
            is_bare = self.next.text not in ("(", "|", "‖")
            value = self.signed()
            if token.text == "√" and is_bare and self.next.kind == "name" and self.next.is_joined:
                self.fail("is this under the root, or after it? Put the root's argument in brackets")
            if token.text != "+":
                value = self.run(token, np.negative if token.text == "-" else np.sqrt, value)
        else:
            value = self.raised(self.primary())
        self.depth -= 1
        return value

    def raised(self, value: Value) -> Value:
        while True:
            token = self.next
            if token.kind == "transpose" or (_rank(value) or self.missing) and self.is_at_a_transpose():
                self.tokens.pop()
                self.require_on_paper(_rank(value) > 0, token)
                value = self.transposed(token, value)
            elif self.take("["):
                key = self.items("]")
                if any(isinstance(i, Tensor | Row) or np.ndim(i) or not abs(i) < 1e9 or i % 1 for i in key):
                    self.fail("an index must be a whole number", token)
                value = self.run(token, lambda x, key=key: x[tuple(map(int, key))], value)
            elif token.kind == "raised" or token.text == "^":
                value = self.power(token, value, self.exponent(is_of_a_number=isinstance(value, float)))
            else:
                return value

    def is_at_a_transpose(self) -> bool:
        """At `^T`, it leaves the T as the next token, and what is joined to that, as in `x^TAx`, after it."""
        if self.next.text != "^" or self.tokens[-2].kind != "name" or not self.tokens[-2].text.startswith("T"):
            return False
        word = self.tokens[-2]
        if any(name.startswith("T") and word.text.startswith(name) for name in self.variables):
            return False
        rest = [word._replace(text=word.text[1:], start=word.start + 1)] if word.text != "T" else []
        self.tokens[-2:] = [*rest, word]
        return True

    def transposed(self, token: Token, value: Value) -> Value:
        if _rank(value) == 1:
            return value.vector if isinstance(value, Row) else Row(value)
        return self.run(token, np.transpose, value)

    def exponent(self, is_of_a_number: bool = False) -> Value:
        token = self.tokens.pop()
        if token.kind == "raised":
            return float(unicodedata.normalize("NFKC", token.text).replace("−", "-"))
        value = self.signed()
        typed, after = self.text[token.start + 1 : self.next.start], self.next
        if after.is_joined and not typed.endswith((")", "}")):
            # In 3x^2y the exponent ends at the 2, as in any polynomial.
            if after.kind == "name" and (is_of_a_number or isinstance(value, Tensor)):
                self.fail(f"is {after.text} in the exponent, or a factor? Bracket the exponent, or add a *")
            if after.text == "/" and self.tokens[-2].kind == "number" and (is_of_a_number or typed.lstrip("-") == "1"):
                self.fail("is this division in the exponent, or after it? Bracket the exponent")
        return value

    def power(self, token: Token, base: Value, exponent: Value) -> Value:
        if isinstance(base, float) and base == math.e:
            return self.run(token, np.exp, exponent)
        if _rank(base) == 2 and not _rank(exponent) and not isinstance(exponent, Tensor) and exponent == -1:
            self.fail("is this the inverse, or 1 over each entry? Write inv(A) or 1/A", token)
        return self.run(token, np.power, base, exponent)

    # Operands

    def within(self, closer: str) -> Value:
        outer, self.closer = self.closer, closer
        value = self.sum()
        self.closer = outer
        return value

    def items(self, closer: str) -> list[Value]:
        items = [self.within(closer)]
        while self.take(",") and self.next.text != closer:
            items.append(self.within(closer))
        self.expect(closer)
        return items

    def primary(self) -> Value:
        token = self.next
        if token.kind == "number":
            return float(self.tokens.pop().text.replace("−", "-"))
        if token.kind == "fraction":
            return unicodedata.numeric(self.tokens.pop().text)
        if token.kind == "value":
            return self.tokens.pop().value
        if token.kind == "name":
            return self.name(self.tokens.pop())
        if self.take("("):
            value = self.within(")")
            self.expect(")")
            return value
        if self.take("|", "‖"):
            return self.between_bars(token)
        if self.take("["):
            return _plain(self.run(token, lambda *rows: NUMPY[np.stack](rows), *self.items("]")))
        self.fail(
            f"expected a number, a name or '(', not {token.text!r}" if token.text else "the expression ends too early"
        )

    def between_bars(self, token: Token) -> Value:
        """|x| is the size of each entry. ‖x‖ and ||x|| are the norm."""
        is_double = token.text == "|" and self.next.is_joined and self.take("|")
        value = self.within(token.text)
        self.expect(token.text)
        if token.text == "‖" or is_double and self.next.is_joined and self.take("|"):
            self.require_on_paper(_rank(value) > 0, token)
            order = unicodedata.normalize("NFKC", self.tokens.pop().text) if self.next.kind == "order" else ""
            if order in ("1", "2") and _rank(value) > 1:
                self.fail("of a matrix's norms there is only that of its entries: write ||A|| or ||A||_F", token)
            if order == "1":
                return self.run(token, lambda x: np.sum(np.abs(x)), value)
            return self.run(token, np.linalg.norm, value)
        value = self.run(token, np.abs, value)
        if is_double:  # It was the inner one of two, as in ||x| - 1|.
            self.tokens.append(Token("value", "", token.start, value=value))
            return self.between_bars(token)
        return value

    def call(self, token: Token) -> Value:
        """sin(x), sin x, sin 2x or sin^2 x."""
        word, exponent = token.text, None
        if self.next.kind == "raised" or self.next.text == "^":
            is_plain = self.next.text == "^" and self.tokens[-2].kind == "number"
            exponent = float(self.tokens[-2].text.replace("−", "-")) if is_plain else self.exponent()
            if is_plain:
                del self.tokens[-2:]
            if not isinstance(exponent, float) or exponent < 0:
                self.fail(
                    f"is this the inverse of {word}, or a power of it? Name the inverse, or write {word}(x)^n", token
                )
        args = self.items(")") if self.take("(") else [self.bare_argument(token)]
        if (word, len(args)) not in FUNCTIONS:
            self.fail(f"{word} does not take {len(args)} arguments", token)
        self.require_on_paper(word not in _OF_ARRAYS or all(map(_rank, args)), token)
        value = self.run(token, FUNCTIONS[word, len(args)], *args)
        return value if exponent is None else self.run(token, np.power, value, exponent)

    def bare_argument(self, function: Token) -> Value:
        """With no brackets it is one run of factors with no space in it."""
        value = self.signed()
        while self.next.kind == "name" and self.next.is_joined and not self.is_at_a_function():
            value = self.side_by_side(self.next, value, self.signed())
        is_divided = self.next.text == "/" and self.next.is_joined and not self.is_at_a_function(after=1)
        if is_divided or self.starts_a_factor() and not self.is_at_a_function():
            self.fail(f"where does the argument of {function.text} end? Put it in brackets")
        return value

    def is_at_a_function(self, after: int = 0) -> bool:
        token = self.tokens[-1 - after]
        first = self.factors_of(token)[0] if token.kind == "name" else ""
        return first in self.definitions or first in FUNCTION_NAMES and first not in self.variables

    def factors_of(self, token: Token) -> list[str]:
        """The names that a word is made of."""
        word, known = token.text, {*self.variables, *self.arguments, *self.definitions}
        if word not in known and len(word) > 2 and word.lower() in FUNCTION_NAMES and self.next.text == "(":
            return [word.lower()]
        if word in known or word in CONSTANTS or word in FUNCTION_NAMES and self.next.text == "(":
            return [word]
        readings = readings_of(word, known) if len(word) <= _LONGEST_PRODUCT else []
        if len(readings) > 1:
            first, second = ("*".join(reading) for reading in readings)
            self.fail(f"{word} could be {first} or {second}: which do you mean? Write its *", token)
        if word in FUNCTION_NAMES or readings:
            return readings[0] if readings else [word]
        factors = symbols_in(word, known) if self.stand_in else []
        is_call = self.next.text == "(" and self.next.is_joined and len(word) > 2
        if is_call and not (factors and (factors[-1] in FUNCTION_NAMES or len(factors[-1]) > 1)):
            self.fail(f"there is no function {word[:30]}", token)
        return factors or self.fail(f"{word[:30]} has no value: give it one, as in {word[:30]}=1", token)

    def name(self, token: Token) -> Value:
        word, *others = self.factors_of(token)
        self.tokens += [Token("name", part, token.start, is_joined=True) for part in reversed(others)]
        if word in self.arguments:
            return self.arguments[word]
        if word in self.definitions:
            return self.call_of_a_definition(token._replace(text=word))
        if word in self.variables:
            return Row(self.variables[word]) if word in self.rows else self.variables[word]
        if word in CONSTANTS:
            return CONSTANTS[word]
        if word in FUNCTION_NAMES and (word not in SIGMAS or self.next.text == "("):
            return self.call(token._replace(text=word))
        if self.stand_in is None:
            self.fail(f"{word} has no value: give it one, as in {word}=1", token)
        self.missing.append(word)
        self.variables[word] = parameter(self.stand_in(word), name=word)
        return self.variables[word]
