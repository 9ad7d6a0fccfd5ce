"""Expressions for people, as steps of the expression graph, and how to write one as text."""

from collections.abc import Callable, Iterator

import numpy as np

from ..core.op import Op, Shape, Value
from ..graph.expression import Step
from ..ops import (
    arithmetic,
    discrete,
    gamma,
    indexing,
    joining,
    linalg,
    matrix_functions,
    products,
    shapes,
    signals,
    special,
)
from ..ops.base import shape_of
from ..ops.indexing import ARRAY, Key
from ..ops.selection import absolute, first_largest
from .names.name import Name

# What only formulas have. Those with a NumPy function are written as calls of it.
SYMBOL = Op("symbol", lambda name: name.value)
LOOP_SUM = Op("loop_sum", sum)  # Of an expression, a counter and its range.
NONZERO = Op("nonzero", lambda mask, axis: np.nonzero(mask)[axis])
OUTER, DIAG, TRACE, EINSUM, PAD = (Op(f.__name__, f) for f in (np.outer, np.diag, np.trace, np.einsum, np.pad))
EYE, ONES, ZEROS, RANGE, LISTED = (Op(f, getattr(np, f)) for f in ("eye", "ones", "zeros", "arange", "array"))

COMPARE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
type Written = tuple[str, int]  # Text, and how tightly it binds.
COMPARISONS = {
    discrete.less: "<",
    discrete.less_equal: "<=",
    discrete.greater: ">",
    discrete.greater_equal: ">=",
    discrete.equal: "==",
    discrete.not_equal: "!=",
}

# The ops that NumPy or SciPy have under another name, or as a part of another function's result.
_CALLS = {
    NONZERO: "nonzero({0})[{1}]",
    linalg.pseudoinverse: "pinv({0})",
    linalg.truncated: "pinv(pinv({0}, {1}))",
    linalg.completion: "null_space({0}.T)",
    linalg.eigensystem.results[0]: "eigvalsh({0})",
    linalg.eigensystem.results[1]: "eigh({0})[1]",
    linalg.upper_eigensystem.results[0]: "eigvalsh({0}.T)",
    linalg.upper_eigensystem.results[1]: "eigh({0}, 'U')[1]",
    linalg.thin_svd.results[0]: "svd({0}).U",
    linalg.thin_svd.results[1]: "svdvals({0})",
    linalg.thin_svd.results[2]: "svd({0}).Vh",
    indexing.writable_diagonal: "diagonal({0})",
    signals.overlap_added: "sum_of_windows({0})",
    gamma.polygamma: "polygamma({1}, {0})",
}
_FUNCTIONS = {absolute: "abs", first_largest: "maximum", special.ndtr: "Φ", special.density: "φ"}
MEANINGS = {
    special.ndtr: "Φ is the standard normal CDF",
    special.density: "φ is the standard normal density",
    matrix_functions.banded_solution: "solve_bands (ab, b, u) is SciPy's solve_banded, with u diagonals above",
    signals.overlap_added: "sum_of_windows adds each window back where sliding_window_view took it",
}


def step(op: Op, *args: Value, shape: Shape | None = None) -> Step:
    """Without a shape, that of its operands when they are broadcast."""
    if shape is None:
        shape = np.broadcast_shapes(*[arg.shape for arg in args if type(arg) is Step])
    return Step(op, args, shape, np.dtype(float))


def symbol(name: Name) -> Step:
    return step(SYMBOL, name, shape=name.shape)


def steps_in(expression: Value) -> Iterator[Step]:
    if type(expression) is Step:
        yield expression
        for operand in expression.operands:
            yield from steps_in(operand)


def names_in(expression: Value) -> list[Name]:
    return [part.args[0] for part in steps_in(expression) if part.op is SYMBOL]


def size(expression: Value) -> int:
    return max(sum(1 for _ in steps_in(expression)), 1)


def ndim_of(expression: Value) -> int:
    return len(shape_of(expression))


def is_a(expression: Value, *ops: Op) -> bool:
    return type(expression) is Step and expression.op in ops


def is_number(x: Value) -> bool:
    return isinstance(x, int | float | np.number) and not isinstance(x, bool)


class Text:
    """NumPy's notation, without the `np.`."""

    minus, times, at = "-", " * ", " @ "
    comparisons = COMPARISONS
    shows_keepdims = True

    def __init__(self) -> None:
        self._written: dict[Step, Written] = {}
        self._forms: dict[Op, Callable[..., Written | None]] = {
            SYMBOL: self.name,
            LOOP_SUM: self.loop_sum,
            LISTED: self.listed,
            arithmetic.add: self.add,
            arithmetic.subtract: self.subtract,
            arithmetic.negative: self.negative,
            arithmetic.multiply: self.multiply,
            arithmetic.divide: self.divide,
            arithmetic.power: self.power,
            products.matmul: self.matmul,
            shapes.permuted: self.transpose,
            shapes.reshaped: self.reshape,
            indexing.gather: self.index,
            indexing.scatter: self.scatter,
            indexing.overwrite: self.overwrite,
        }

    def __call__(self, expression: Value, binding: int = COMPARE) -> str:
        text, own = self.write(expression)
        return text if own >= binding else self.bracket(text)

    def write(self, x: Value) -> Written:
        if is_number(x):
            return (self.minus + self.number(-x), SIGN) if x < 0 else (self.number(x), ATOM)
        if type(x) is not Step:
            return self.setting(x), ATOM
        if x not in self._written:
            self._written[x] = self.form(x) or self.call(x)
        return self._written[x]

    def form(self, x: Step) -> Written | None:
        if x.op in COMPARISONS:
            return f"{self(x.args[0], SUM)} {self.comparisons[x.op]} {self(x.args[1], SUM)}", COMPARE
        return self._forms[x.op](*x.args) if x.op in self._forms else None

    def bracket(self, text: str) -> str:
        return f"({text})"

    def name(self, name: Name) -> Written:
        return name.text, COMPARE if name.is_compound else ATOM

    def number(self, x: float) -> str:
        return f"{x:.6g}" if abs(x) >= 1e15 or x != x or x % 1 else str(int(x))

    def setting(self, value: Value) -> str:
        return repr(value) if isinstance(value, str) else str(value)

    def words(self, text: str) -> str:
        """Text of ours, such as a keyword."""
        return text

    def function(self, op: Op) -> str:
        return _FUNCTIONS.get(op, op.name)

    def call(self, x: Step) -> Written:
        if x.op in _CALLS:
            return self.template(
                _CALLS[x.op], [self(arg, ATOM if "}." in _CALLS[x.op] else COMPARE) for arg in x.args]
            ), ATOM
        return self.function(x.op) + self.bracket(", ".join(self.arguments(x))), ATOM

    def template(self, pattern: str, args: list[str]) -> str:
        return pattern.format(*args)

    def arguments(self, x: Step) -> list[str]:
        if x.op in (joining.joined, joining.stacked):
            axis, *parts = x.args
            return [f"[{', '.join(map(self, parts))}]", *([self.words(f"axis={axis}")] if axis else [])]
        if x.op.kind not in ("reduction", "along"):
            return [self(arg) for arg in x.args]
        operand, axis, *keepdims = x.args
        is_implied = len(axis) == ndim_of(operand) if keepdims else axis == (ndim_of(operand) - 1,)
        args = [self(operand)]
        if not is_implied:
            args.append(self.words(f"axis={axis[0] if len(axis) == 1 else axis}"))
        if any(keepdims) and self.shows_keepdims:
            args.append(self.words("keepdims=True"))
        return args

    def add(self, x: Value, y: Value) -> Written:
        return f"{self(x, SUM)} + {self(y, SUM)}", SUM

    def subtract(self, x: Value, y: Value) -> Written:
        return f"{self(x, SUM)} {self.minus} {self(y, PRODUCT)}", SUM

    def negative(self, x: Value) -> Written:
        return self.minus + self(x, PRODUCT), PRODUCT

    def multiply(self, x: Value, y: Value) -> Written:
        # A number may go in front of a matrix product without brackets, but an array may not.
        left = self(x, SIGN if has_product(x) and ndim_of(y) else PRODUCT)
        return left + self.times + self(y, PRODUCT if is_a(y, products.matmul) and not ndim_of(x) else SIGN), PRODUCT

    def divide(self, x: Value, y: Value) -> Written:
        return f"{self(x, SIGN if has_product(x) and ndim_of(y) else PRODUCT)} / {self(y, SIGN)}", PRODUCT

    def matmul(self, x: Value, y: Value) -> Written:
        return self(x, PRODUCT if is_a(x, products.matmul) else SIGN) + self.at + self(y, SIGN), PRODUCT

    def power(self, x: Value, y: Value) -> Written:
        return f"{self(x, ATOM)}**{self(y, SIGN)}", POWER

    def transpose(self, x: Value, order: Shape) -> Written | None:
        swaps_last_two = order == (*range(len(order) - 2), len(order) - 1, len(order) - 2)
        return (self(x, ATOM) + self.words(".T" if len(order) == 2 else ".mT"), ATOM) if swaps_last_two else None

    def reshape(self, x: Value, shape: Shape) -> Written | None:
        method = ".item()" if not shape else ".ravel()" if len(shape) == 1 else f".reshape{shape}"
        return (self(x, ATOM) + self.words(method), ATOM) if type(x) is Step else None

    def index(self, x: Value, key: Key, *arrays: Value) -> Written:
        return self(x, ATOM) + self.key(key, arrays), ATOM

    def scatter(self, g: Value, shape: Shape, key: Key, *arrays: Value) -> Written | None:
        return self._at(step(ZEROS, shape, shape=shape), key, arrays, ".add", g)

    def overwrite(self, x: Value, value: Value, key: Key, *arrays: Value) -> Written | None:
        return self._at(x, key, arrays, ".set", value)

    def _at(self, x: Value, key: Key, arrays: tuple[Value, ...], method: str, value: Value) -> Written:
        """As JAX writes a change to some entries."""
        where = self(x, ATOM) + self.words(".at") + self.key(key, arrays)
        return where + self.words(method) + self.bracket(self(value)), ATOM

    def key(self, key: Key, arrays: tuple[Value, ...]) -> str:
        remaining = iter(arrays)

        def written(part: Value) -> str:
            if type(part) is slice:
                ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
                return ":".join(ends).removesuffix(":")
            return self(next(remaining)) if part == ARRAY else self.words("..." if part is ... else str(part))

        return f"[{', '.join(map(written, key)) or '()'}]"

    def listed(self, *entries: Value) -> Written:
        def row(parts: tuple[Value, ...]) -> str:
            return f"[{', '.join(row(x.args) if is_a(x, LISTED) else self(x) for x in parts)}]"

        return self.function(LISTED) + self.bracket(row(entries)), ATOM

    def loop_sum(self, body: Value, counter: Step, rounds: range) -> Written:
        ends = f"{rounds.start}, {rounds.stop}".removeprefix("0, ")
        return f"sum({self(body)} for {self(counter)} in range({ends}))", ATOM


def has_product(x: Value) -> bool:
    """Whether it is a matrix product, perhaps with a number in front."""
    if is_a(x, arithmetic.negative) or is_a(x, arithmetic.multiply) and not ndim_of(x.args[0]):
        return has_product(x.args[-1])
    return is_a(x, products.matmul) and ndim_of(x) > 0
