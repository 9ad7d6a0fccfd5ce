"""Each op in index notation. An op that is not here stays a call, which is as right and no shorter."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ...core.op import Op, Shape, Value
from ...ops import arithmetic, discrete, indexing, linalg, reductions, shapes
from ...ops.activations import sigmoid, softplus
from ...ops.elementary import exp, log, sqrt
from ...ops.products import matmul
from ...ops.selection import absolute, choose
from ...ops.signals import windows
from ...ops.special import density, ndtr
from ..names.arrays import description_of, is_obvious, letters_for
from ..names.name import Name
from .algebra import Algebra
from .bases import ARANGE, Array, Contraction, Whole, all_axes_of, axes_of
from .keys import Keys
from .polynomial import (
    ONE,
    ZERO,
    Entry,
    Factor,
    Index,
    Key,
    Polynomial,
    Position,
    Rational,
    as_product,
    number,
    of_factor,
    product,
)
from .spelling import SPELLINGS, spelled

NUMBER = Op("number", float)  # One that no short fraction equals.
PI = Name("pi", value=np.float64(math.pi), is_constant=True)
_INNER = 50  # The number of the index that a matrix product sums over.
_LINEAR = (shapes.reshaped, reductions.running_sum, windows)
_OPPOSITES = {
    discrete.less: discrete.greater_equal,
    discrete.greater: discrete.less_equal,
    discrete.equal: discrete.not_equal,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class NotEntrywise(Exception):
    """A Jacobian's row index has met an op that mixes entries in a way of its own."""


class Lowering:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.keys = algebra, Keys(algebra)
        self.divisors: set[int] = set()  # The whole numbers that were divided by, which so stay below the line.
        self.typed = algebra.typed
        self._constants: list[Name] = []

    # Operands

    def array(self, x: Value) -> Array:
        if isinstance(x, Array):
            return x
        x = np.asarray(x)
        if not x.size or np.all(x == x.flat[0]) or not x.ndim:
            return Array(self.number(x.item(0)) if x.size else ZERO, x.shape)
        axes = axes_of(x.shape)
        if is_obvious(x):
            return Array(self.algebra.delta(*axes) if len(axes) == 2 else self.algebra.entry(ARANGE, axes), x.shape)
        name = next((name for name in self._constants if np.array_equal(name.value, x)), None)
        if name is None:
            name = self.algebra.letters.invent(letters_for(x), x.shape, x)
            name.note, name.is_constant = description_of(x), True
            self._constants.append(name)
        return Array(self.algebra.named(name), x.shape)

    def number(self, x: float) -> Polynomial:
        if (exact := _fraction(x)) is not None:
            return number(exact)
        pi = self.algebra.named(PI)
        known = [(math.pi**power, pi ** Fraction(power)) for power in (1, -1, 0.5, -0.5)]
        known += [(math.log(base), self.algebra.call(log, number(base))) for base in (2, 10)]
        known += [(math.sqrt(n), symbol ** Fraction(1, 2)) for n, symbol in self.algebra.counts.items()]
        for value, symbol in known:
            if (exact := _fraction(x / value, 200)) is not None:
                return symbol.scaled(exact)
        return -self.number(-x) if x < 0 else self.algebra.call(NUMBER, x)

    def count(self, n: int) -> Polynomial:
        """The symbol for the number of entries in a mean."""
        if n > 1 and n not in self.algebra.counts:
            name = Name(self.algebra.letters.fresh("m", "n"), (), n, f"{n}, the count in the mean", is_constant=True)
            self.algebra.counts[n] = self.algebra.named(name)
        return self.algebra.count(n)

    # Ops

    def apply(self, op: Op, args: Sequence[Value], shape: Shape) -> Array:
        """`op(*args)`, whose result has this shape."""
        if op in SPELLINGS:
            return Array(self.array(spelled(op, args, self.apply)).entry, shape)
        if op.kind == "elementwise":
            return Array(self._entrywise(op, [x if x is None else self.array(x).entry for x in args]), shape)
        is_operand = [rule is not None for rule in op.rules] + [False] * len(args)
        args = [
            self.array(x) if is_array and x is not None or type(x) is np.ndarray else x
            for x, is_array in zip(args, is_operand)
        ]
        found = _LOWERINGS[op](self, *args, shape) if op in _LOWERINGS else None
        return Array(self._whole(op, args, shape) if found is None else found, shape)

    def _entrywise(self, op: Op, args: list[Value]) -> Polynomial:
        found = _ENTRYWISE[op](self, *args) if op in _ENTRYWISE else None
        return self.algebra.call(op, *args) if found is None else found

    def _whole(self, op: Op, args: Sequence[Value], shape: Shape) -> Polynomial:
        scale = ONE
        if op in _LINEAR:
            coefficient, factors = as_product(args[0].entry)
            is_scalar = {f: all(index.number > 0 for index in f.indexes) for f in factors}
            scale = product([(f, e) for f, e in factors.items() if is_scalar[f]], coefficient)
            args = [Array(product((f, e) for f, e in factors.items() if not is_scalar[f]), args[0].shape), *args[1:]]
        if any(index.number > 0 for arg in args if isinstance(arg, Array) for index in arg.entry.indexes):
            raise NotEntrywise
        return scale * self.algebra.whole(op, args, shape)

    def moved(self, x: Array, new: Sequence[Position | None]) -> Polynomial:
        """The entry of `x` with these positions along its axes."""
        old = all_axes_of(x.shape)
        return self.algebra.substituted(x.entry, {a: b for a, b in zip(old, new) if a.length != 1 and b is not None})

    def _multiply(self, x: Polynomial, y: Polynomial) -> Polynomial:
        """Beside a power of abs(u), sign(u) is u / abs(u)."""
        result = x * y
        factors = dict(result.terms[0][0]) if len(result.terms) == 1 else {}
        for factor, exponent in factors.items():
            if exponent == 1 and (args := self.algebra.made_by(of_factor(factor), discrete.sign)):
                size = self.algebra.call(absolute, args[0])
                if size.entry in factors:
                    ratio: Polynomial = args[0] / size if factors[size.entry] > 0 else size / args[0]
                    return result / of_factor(factor) * ratio
        return result

    def _divide(self, x: Polynomial, y: Polynomial) -> Polynomial | None:
        if y:
            self.divisors.add(abs(Fraction(as_product(y)[0]).numerator))
        return x / y if y else None

    def _power(self, x: Polynomial, y: Polynomial) -> Polynomial | None:
        exponent = y.number
        if exponent is None or not x or not -24 <= exponent <= 24 or Fraction(exponent).denominator > 4:
            return None
        return x**exponent

    def _exp(self, x: Polynomial) -> Polynomial:
        """It undoes the logarithms among its terms."""
        entry = x.entry or (-x).entry
        meaning = entry and self.algebra.meaning_of(entry)
        for whole in [x, *([meaning if x.entry else -meaning] if meaning else [])]:
            for monomial, coefficient in whole.terms:
                term = Polynomial([(monomial, 1)])
                if coefficient in (1, -1) and (inner := self._exp_of(term, coefficient)) is not None:
                    return inner * self._exp(whole - term.scaled(coefficient))
        return self.algebra.call(exp, x) if x else ONE

    def _exp_of(self, term: Polynomial, sign: Value) -> Polynomial | None:
        if args := self.algebra.made_by(term, log):
            power: Polynomial = args[0] ** sign
            return power
        args = self.algebra.made_by(term, softplus) if sign < 0 else None
        return ONE - self._symmetric(sigmoid, args[0]) if args else None

    def _symmetric(self, op: Op, x: Polynomial) -> Polynomial:
        """σ(-x) is 1 - σ(x), and so for Φ. Of x and -x, the one that is typed first is kept."""
        is_negative = (op, -x) in self.typed or (op, x) not in self.typed and all(c < 0 for _, c in x.terms)
        kept = -x if is_negative else x
        self.typed.add((op, kept))
        return ONE - self.algebra.call(op, kept) if is_negative else self.algebra.call(op, kept)

    def _density(self, x: Polynomial) -> Polynomial:
        return self.algebra.call(density, -x if (ndtr, -x) in self.typed else x)

    def _not(self, x: Polynomial) -> Polynomial:
        for op, opposite in _OPPOSITES.items():
            if args := self.algebra.made_by(x, op):
                return self.algebra.call(opposite, *args)
        return ONE - x

    def _where(self, condition: Polynomial, x: Polynomial, y: Polynomial) -> Polynomial | None:
        return y if condition == ZERO else x if condition == ONE else None

    def _transpose(self, x: Array, order: Shape, shape: Shape) -> Polynomial:
        return self.moved(x, [Index(order.index(axis) - len(order), n) for axis, n in enumerate(x.shape)])

    def _reshape(self, x: Array, _: Shape, shape: Shape) -> Polynomial | None:
        old, new = axes_of(x.shape), axes_of(shape)
        if [index.length for index in old] == [index.length for index in new] or x.entry.indexes.isdisjoint(old):
            return self.algebra.substituted(x.entry, dict(zip(old, new)))
        coefficient, factors = as_product(x.entry)
        inner = product((f, e) for f, e in factors.items() if f.indexes).entry
        if inner and isinstance(inner.base, Whole) and inner.base.op is shapes.reshaped and inner.positions == old:
            scale = product([(f, e) for f, e in factors.items() if not f.indexes], coefficient)
            return scale * self.apply(shapes.reshaped, (inner.base.args[0], shape), shape).entry
        return None

    def _sum(self, x: Array, axis: Shape, keepdims: bool, shape: Shape) -> Polynomial:
        summed = [index for index in axes_of(x.shape) if index.number + len(x.shape) in axis]
        kept = [index for index in axes_of(x.shape) if index not in summed]
        return self.algebra.substituted(self.algebra.contract(x.entry, summed), dict(zip(kept, axes_of(shape))))

    def _mean(self, x: Array, axis: Shape, keepdims: bool, shape: Shape) -> Polynomial | None:
        count = self.count(reductions.count(x.shape, axis))
        return self._sum(x, axis, keepdims, shape) / count if count else None

    def _matmul(self, x: Array, y: Array, shape: Shape) -> Polynomial:
        inner = Index(_INNER, x.shape[-1])
        out = all_axes_of(shape)
        column = [out.pop()] if len(y.shape) > 1 else []
        row = [out.pop()] if len(x.shape) > 1 else []
        self.typed |= {"vector on the left"} if column and not row else set()
        left = self.moved(x, [*out, *row, inner][-len(x.shape) :])
        right = self.moved(y, [*out, inner, *column][-len(y.shape) :])
        return self.algebra.contract(left * right, [inner] if inner.length != 1 else [])

    def _upright(self, a: Array) -> tuple[Array, Array]:
        """A matrix and its transpose, always in the same order."""
        *batch, rows, columns = range(len(a.shape))
        turned = Array(self._transpose(a, (*batch, columns, rows), a.shape), a.shape)

        def turns(matrix: Array) -> tuple[int, Key]:
            orders = [list(entry.positions) for entry in matrix.entry.entries()]
            return sum(order != sorted(order, key=repr, reverse=True) for order in orders), matrix.entry.key

        return (a, turned) if turns(a) <= turns(turned) else (turned, a)

    def _inv(self, a: Array, shape: Shape) -> Polynomial:
        if shape[-1] == 1:
            return ONE / a.entry
        upright, turned = self._upright(a)
        if any(index.number > 0 for index in a.entry.indexes):
            raise NotEntrywise
        inverse = Array(self.algebra.whole(linalg.inv, [upright], shape, is_symmetric=upright == turned), shape)
        *batch, rows, columns = range(len(shape))
        return inverse.entry if upright == a else self._transpose(inverse, (*batch, columns, rows), shape)

    def inverted_one_by_one(self, factor: Factor, exponent: Rational) -> Polynomial | None:
        """`inv(A @ B)` as `inv(B) @ inv(A)`, if they are square."""
        base = getattr(factor, "base", None)
        if (
            not isinstance(factor, Entry)
            or not isinstance(base, Whole)
            or base.op is not linalg.inv
            or len(base.shape) != 2
        ):
            return None
        chain = self.algebra.filled(base, factor.positions, base.args[0]).entry.entry
        if chain is None or not isinstance(chain.base, Contraction):
            return None
        body, summed = self.algebra.opened(chain, factor.indexes)
        coefficient, remaining = as_product(body)
        first, last = axes_of(base.shape)
        inverses, at = [], first
        while len(links := [f for f in remaining if at in f.indexes]) == 1 and len(links[0].indexes) == 2:
            (following,) = links[0].indexes - {at}
            if following.length != at.length:
                return None
            matrix = self.algebra.substituted(
                of_factor(links[0], remaining.pop(links[0])), {at: first, following: last}
            )
            inverses.append(
                self.algebra.substituted(self._inv(Array(matrix, base.shape), base.shape), {first: following, last: at})
            )
            at = following
        if remaining or at != last:
            return None
        inverse = self.algebra.contract(product([(part, 1) for part in inverses], 1 / Fraction(coefficient)), summed)
        return self.algebra.substituted(inverse, dict(zip((last, first), factor.positions[-2:]))) ** exponent

    def _det(self, a: Array, shape: Shape) -> Polynomial:
        return self._whole(linalg.det, [self._upright(a)[0]], shape)

    def _solve(self, a: Array, b: Array, shape: Shape) -> Polynomial:
        self.typed.add(linalg.solved)
        return self._matmul(Array(self._inv(a, a.shape), a.shape), b, shape)

    def _diagonal(self, x: Array, *rest: Value) -> Polynomial | None:
        *offset, shape = rest
        if any(offset) or x.shape[-1] != x.shape[-2]:
            return None
        out = all_axes_of(shape)
        return self.moved(x, [*out, out[-1]])


def _fraction(x: float, denominator: int = 10_000) -> Fraction | None:
    """The decimal of a few digits that `x` is, or else the small fraction."""
    if not math.isfinite(x) or x and not 1e-18 < abs(x) < 1e15:
        return None
    short = Fraction(f"{x:.6g}") if x % 1 else Fraction(int(x))
    for candidate in (short, Fraction(x).limit_denominator(denominator)):
        if abs(candidate - Fraction(x)) <= 4e-16 * abs(x):
            return candidate
    return None


_ENTRYWISE: dict[Op, Callable[..., Polynomial | None]] = {
    arithmetic.add: lambda lowering, x, y: x + y,
    arithmetic.subtract: lambda lowering, x, y: x - y,
    arithmetic.multiply: Lowering._multiply,
    arithmetic.negative: lambda lowering, x: -x,
    arithmetic.divide: Lowering._divide,
    arithmetic.power: Lowering._power,
    sqrt: lambda lowering, x: x ** Fraction(1, 2),
    exp: Lowering._exp,
    sigmoid: lambda lowering, x: lowering._symmetric(sigmoid, x),
    ndtr: lambda lowering, x: lowering._symmetric(ndtr, x),
    density: Lowering._density,
    choose: Lowering._where,
    **dict.fromkeys((discrete.logical_not, discrete.invert), Lowering._not),
    **dict.fromkeys((discrete.logical_and, discrete.bitwise_and), lambda lowering, x, y: x * y),
    **dict.fromkeys((discrete.logical_or, discrete.bitwise_or), lambda lowering, x, y: x + y - x * y),
}
_LOWERINGS: dict[Op, Callable[..., Polynomial | None]] = {
    shapes.permuted: Lowering._transpose,
    shapes.reshaped: Lowering._reshape,
    shapes.broadcast: lambda lowering, x, *shapes: x.entry,
    reductions.summed: Lowering._sum,
    reductions.averaged: Lowering._mean,
    matmul: Lowering._matmul,
    linalg.inv: Lowering._inv,
    linalg.det: Lowering._det,
    linalg.solved: Lowering._solve,
    indexing.diagonal_of: Lowering._diagonal,
    indexing.writable_diagonal: Lowering._diagonal,
    indexing.gather: lambda lowering, x, key, *rest: lowering.keys.gather(x, key, rest[:-1], rest[-1]),
    indexing.scatter: lambda lowering, g, shape, key, *rest: lowering.keys.scatter(g, shape, key, rest[:-1]),
    indexing.overwrite: lambda lowering, x, value, key, *rest: lowering.keys.overwrite(x, value, key, rest[:-1]),
}
