"""From index notation back to NumPy's: the shortest way to write a polynomial as an array with given axes.

A *layout* has the index of each axis, or None for an axis of length 1. So (i,), (i, None) and (None, i) are a vector,
a column and a row.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import islice, permutations
from itertools import product as choices

from ...core.op import Value
from ...graph.expression import Step
from ...ops.arithmetic import add, divide, multiply, negative, power, subtract
from ...ops.elementary import sqrt
from ...ops.indexing import gather
from ...ops.products import matmul
from ...ops.reductions import averaged, count, summed
from ...ops.shapes import permuted, reshaped
from ..notation import (
    DIAG,
    LISTED,
    OUTER,
    ZEROS,
    Text,
    is_a,
    is_number,
    names_in,
    ndim_of,
    step,
    steps_in,
)
from ..notation import ONES as ONES_OP
from .axes import Layout, converted, matrix_product, shape_for
from .bases import DELTA, ONES, Call, Contraction, table_of
from .contractions import Contractions
from .entries import Entries
from .lowering import Lowering
from .polynomial import Entry, Factor, Pick, Polynomial, Rational, of_factor, outline, product
from .simplify import Simplifier

_MOST_LISTED = 36  # Entries up to which an array may be written out.
Piece = tuple[Value, Rational]  # One factor as it is written, and its exponent.


class Arranger:
    """Each way to write something costs its length in characters, and more if a lecturer would not write it so."""

    def __init__(self, lowering: Lowering, simplifier: Simplifier) -> None:
        self.lowering, self.algebra, self.simplifier = lowering, lowering.algebra, simplifier
        self.entries, self.contractions = Entries(self), Contractions(self)
        self._text = Text()
        self._penalties: dict[Step, float] = {}
        self._totals: dict[Step, float] = {}
        self._written: dict[tuple[Factor, int, Layout], Value] = {}

    def penalised(self, expression: Value, by: float) -> Value:
        if type(expression) is Step and by:
            by += self._penalties.get(expression, 0)
            expression = step(expression.op, *expression.args, shape=expression.shape)
            self._penalties[expression] = by
        return expression

    def _penalty(self, x: Value) -> float:
        if type(x) is Step and x not in self._totals:
            self._totals[x] = self._penalties.get(x, 0) + _awkwardness(x) + sum(map(self._penalty, x.operands))
        return self._totals[x] if type(x) is Step else 0

    def cost(self, expression: Value) -> float:
        text = self._text(expression)
        return len(text) + self._penalty(expression) + (2 if text.startswith("-") else 0)

    def cheapest(self, expressions: Iterable[Value]) -> Value:
        return min((x for x in expressions if x is not None), key=self.cost, default=None)

    # Whole arrays

    def full(self, p: Polynomial, layout: Layout) -> Value:
        """`p` with exactly these axes, even those that it does not depend on."""
        if not p and any(layout):
            shape = shape_for(layout)
            return step(ZEROS, shape if len(shape) > 1 else shape[0], shape=shape)
        ones = [(Entry(ONES, (index,)), 1) for index in layout if index and index not in p.indexes]
        return self.cheapest([self.exact(product([(p, 1), *ones]), layout), self._listed(p, layout)])

    def exact(self, x: Factor, layout: Layout, sign: int = 1) -> Value:
        """`sign * x` with these axes. None if `x` is an entry that has no place to take up a minus sign."""
        if isinstance(x, Polynomial) and x.entry is not None and sign > 0:
            x = x.entry
        if (x, sign, layout) not in self._written:
            self.algebra.check_time()
            found = []
            is_derived = not isinstance(x, Entry) or isinstance(x.base, Call | Contraction)
            for own in dict.fromkeys([layout, *(_natural_layouts(layout) if is_derived else ())]):
                written = self._direct(x, own, sign)
                if written is not None:
                    # A lecturer does not transpose the parts only to transpose the whole again.
                    turns = sum(is_a(part, permuted) for part in steps_in(written)) if own != layout else 0
                    is_turned = len(own) == len(layout) > 1 or len(x.indexes) > 1
                    turned = converted(written, own[len(own) - ndim_of(written) :], layout)
                    found.append(self.penalised(turned, 12 * turns if is_turned else 0))
            self._written[x, sign, layout] = self.cheapest(found)
        return self._written[x, sign, layout]

    def loose(self, x: Factor, layout: Layout, sign: int = 1, least: int = 0) -> Value:
        """`sign * x` in any shape that broadcasts to these axes, of which it has at `least` so many."""
        own = tuple(index if index in x.indexes else None for index in layout)
        unused = next((axis for axis, index in enumerate(own) if index), len(own))
        starts = range(min(unused, len(own) - least), -1, -1)
        return self.cheapest(self.exact(x, own[start:], sign) for start in starts)

    def _direct(self, x: Factor, layout: Layout, sign: int) -> Value:
        if isinstance(x, Polynomial):
            p = x.scaled(sign)
            return self._sum(p, layout) if len(p.terms) > 1 else self._product(p, layout)
        if isinstance(x.base, Contraction):
            return self.contractions.write(x, layout, sign)
        return self.entries.write(x, layout) if sign > 0 else None

    def _listed(self, p: Polynomial, layout: Layout) -> Value:
        """A small array entry by entry, if those have formulas of their own."""
        picked = [e for e in p.entries() if e.base is DELTA and isinstance(table_of(e.positions[1]), int)]
        if (
            len(picked) < 2
            or not layout
            or not all(layout)
            or count(shape_for(layout), tuple(range(len(layout)))) > _MOST_LISTED
        ):
            return None

        def rows(p: Polynomial, layout: Layout) -> Value:
            if not layout or layout[0] is None:
                return self.exact(self.simplifier.shortest(p), ())
            parts = [self.algebra.substituted(p, {layout[0]: Pick(k)}) for k in range(layout[0].length)]
            return step(LISTED, *[rows(part, layout[1:]) for part in parts], shape=shape_for(layout))

        return rows(p, layout)

    # Sums

    def _sum(self, p: Polynomial, layout: Layout) -> Value:
        """The terms that are added come first, the longest in front. Those that are taken away get longer."""
        plus, minus = [], []
        for term in p.summands():
            added, taken = self.loose(term, layout), self.loose(-term, layout)
            if self.cost(taken) < self.cost(added) if _has_brackets(term) else term.terms[0][1] < 0:
                minus.append((self.simplifier.cost(term), self.cost(taken), taken))
            else:
                plus.append((-self.simplifier.cost(term), self.cost(added), added))
        ordered = [[written for *_, written in sorted(terms, key=lambda t: t[:2])] for terms in (plus, minus)]
        is_all_negative = not ordered[0]
        first = ordered[0].pop(0) if ordered[0] else _negated(ordered[1].pop(0))
        written = reduce(
            lambda x, y: step(subtract, x, y), ordered[1], reduce(lambda x, y: step(add, x, y), ordered[0], first)
        )
        typed = self.lowering.typed
        is_turned = outline(p) not in typed and (outline(-p) in typed or not p.terms[0][0] and p.terms[0][1] < 0)
        written = self.penalised(written, 6 if is_all_negative else (0.5 if p.terms[0][0] else 3) if is_turned else 0)
        return self.cheapest([written, self._with_content_out(p, layout)])

    def _with_content_out(self, p: Polynomial, layout: Layout) -> Value:
        """`2 * (x - y)`, and not `2 * x - 2 * y`."""
        content = abs(Fraction(p.content()))
        if content == 1 or any(abs(coefficient) != content for _, coefficient in p.terms):
            return None
        return self.penalised(self._joined(content, [(self.loose(p.scaled(1 / Fraction(content)), layout), 1)]), -3)

    # Products

    def _product(self, p: Polynomial, layout: Layout) -> Value:
        if not p:
            return 0
        monomial, coefficient = p.terms[0]
        factors = sorted(monomial, key=lambda pair: self._rank(pair[0]))
        scalars = [pair for pair in factors if not pair[0].indexes]
        arrays = [pair for pair in factors if pair[0].indexes]
        found = []
        for sign, pieces in self._signed(factors, layout):
            is_spread = len(arrays) > 1 and all(factor.indexes != p.indexes for factor, _ in arrays)
            found.append(self.penalised(self._joined(sign * coefficient, pieces), 6 if is_spread else 0))
        for sign in (1, -1):
            for written in self._as_matrix(arrays, layout, sign):
                for other_sign, pieces in self._signed(scalars, layout):
                    found.append(self._joined(sign * other_sign * coefficient, [*pieces, (written, 1)]))
        return self.cheapest(found)

    def _signed(self, factors: list[tuple[Factor, Rational]], layout: Layout) -> Iterator[tuple[int, list[Piece]]]:
        """The factors, with each choice of which brackets to turn round, and the sign that this costs."""
        options = []
        for factor, exponent in factors:
            forms = [(1, self.loose(factor, layout))]
            if isinstance(exponent, int) and _has_brackets(factor):
                turned = self.loose(factor, layout, -1)
                forms += [] if turned is None else [((-1) ** abs(exponent), turned)]
            options.append([(sign, (written, exponent)) for sign, written in forms])
        for choice in islice(choices(*options), 16):
            yield reduce(int.__mul__, [sign for sign, _ in choice], 1), [piece for _, piece in choice]

    def _as_matrix(self, arrays: list[tuple[Factor, Rational]], layout: Layout, sign: int) -> Iterator[Step]:
        """A product of arrays as `ones`, `diag(u)`, `outer(u, v)` or `diag(u) @ M`."""
        shape = shape_for(layout)
        if sign > 0 and len(arrays) > 1 and all(isinstance(f, Entry) and f.base is ONES for f, _ in arrays):
            yield step(ONES_OP, shape, shape=shape)
        if len(layout) != 2 or layout[0] is None or layout[1] is None or len(arrays) < 2:
            return
        row, column = layout[0], layout[1]
        rows, columns = (product(pair for pair in arrays if pair[0].indexes == {index}) for index in layout)
        rest = product(pair for pair in arrays if len(pair[0].indexes) == 2)
        if sign < 0 and not _has_brackets(rows * columns):
            return
        if rest == self.algebra.delta(row, column):
            vector = rows * self.algebra.substituted(columns, {column: row})
            yield step(DIAG, self.exact(vector, (row,), sign), shape=shape)
        elif rest.number is not None:
            for first, second in [(1, 1), (-1, -1)] if sign > 0 else [(-1, 1), (1, -1)]:
                u, v = self.exact(rows, (row,), first), self.exact(columns, (column,), second)
                yield step(OUTER, u, v, shape=shape)
                yield matrix_product(self.exact(rows, (row, None), first), self.exact(columns, (None, column), second))
        elif rows.number is None and columns.number is None:
            pair = matrix_product(self.exact(rows, (row, None), sign), self.exact(columns, (None, column)))
            yield self.penalised(step(multiply, pair, self.exact(rest, layout)), -3)
        if (
            rest.number is None
            and rest != self.algebra.delta(row, column)
            and rows.number is None
            and all(exponent > 0 for f, exponent in arrays if f.indexes == {row})
        ):
            diagonal = step(DIAG, self.exact(rows, (row,), sign), shape=(row.length, row.length))
            yield matrix_product(diagonal, self.exact(rest * columns, layout))

    def _joined(self, coefficient: Rational, pieces: list[Piece]) -> Value:
        above: list[Value] = []
        below: list[Value] = []
        for written, exponent in self._with_means(pieces):
            if exponent > 0:
                above.append(_raised(written, exponent))
            else:
                below.append(_raised(written, -exponent))
        top: Value = abs(coefficient.numerator)
        bottom = coefficient.denominator
        if bottom > 1 and bottom not in self.lowering.divisors and 10**30 % bottom == 0:
            top, bottom = top / bottom, 1
        if top != 1 or not above:
            above.insert(0, top)
        if bottom != 1:
            below.insert(0, bottom)
        if coefficient < 0:
            above[0] = _negated(above[0])
        scalars = [x for x in above if not ndim_of(x)]
        has_a_weight = any(names_in(x) and len(self._text(x)) < 12 for x in scalars)  # As in lambd / m * w.
        if has_a_weight and below and not any(map(ndim_of, below)) and len(scalars) < len(above):
            return _times([step(divide, _times(scalars), _times(below)), *[x for x in above if ndim_of(x)]])
        return step(divide, _times(above), _times(below)) if below else _times(above)

    def _with_means(self, pieces: list[Piece]) -> list[Piece]:
        for i, (written, exponent) in enumerate(pieces):
            if is_a(written, summed) and exponent == 1:
                number = self.algebra.counts.get(count(written.args[0].shape, written.args[1]))
                divisor = number and self._text(self.exact(number, ()))
                for j, (other, other_exponent) in enumerate(pieces):
                    if other_exponent < 0 and isinstance(other_exponent, int) and self._text(other) == divisor:
                        pieces = list(pieces)
                        pieces[i], pieces[j] = (
                            (step(averaged, *written.args, shape=written.shape), 1),
                            (other, other_exponent + 1),
                        )
                        return self._with_means([piece for piece in pieces if piece[1]])
        return pieces

    def _rank(self, factor: Factor) -> tuple[int, int, int]:
        """Numbers first. Then gradients and residuals, names and calls, and last the likes of 1 - a and z > 0."""
        entries = list(of_factor(factor).entries())
        age = min((entry.base.serial for entry in entries), default=0)
        names = [getattr(entry.base, "name", None) for entry in entries]
        if isinstance(factor, Polynomial):
            kind = 5 if not factor.terms[0][0] else 1
        elif isinstance(factor.base, Contraction):
            kind = 0 if len(factor.indexes) > 1 else 3
        else:
            kind = 2 if names[0] else 5 if factor.base.is_indicator else 4
        if any(name and name.of for name in names):
            kind = 0
        is_late = kind in (3, 5) and factor.indexes
        return kind if is_late else min(len(factor.indexes), 2), kind, age


def _awkwardness(x: Step) -> float:
    """A lecturer writes `B.T @ A.T` for `(A @ B).T`, and `keepdims` for a new axis after a sum."""
    if x.op is permuted:
        inner = x.args[0]
        is_scaled = is_a(inner, negative) or is_a(inner, multiply, divide) and not all(map(ndim_of, inner.args))
        return 8 if is_scaled else 5 if is_a(inner, matmul, OUTER, summed, averaged) else 1
    if (
        x.op is gather
        and None in x.args[1]
        and any(is_a(part, summed, averaged) for part in (x.args[0], *x.args[0].operands))
    ):
        return 8
    if x.op in (summed, averaged) and x.args[2]:
        return -len("keepdims")
    return 3 if x.op is reshaped else 0


def _natural_layouts(layout: Layout) -> Iterable[Layout]:
    indexes = tuple(index for index in layout if index)
    if len(indexes) == 1:
        return indexes, (*indexes, None), (None, *indexes)
    if not indexes:
        return (), (None, None)
    return permutations(indexes) if len(indexes) <= 3 else ()


def _has_brackets(x: Factor) -> bool:
    if isinstance(x, Entry):
        return isinstance(x.base, Contraction) and _has_brackets(x.base.body)
    return len(x.terms) > 1 or any(_has_brackets(factor) for monomial, _ in x.terms for factor, _ in monomial)


def _negated(x: Value) -> Value:
    if is_a(x, multiply, divide):
        return step(x.op, _negated(x.args[0]), x.args[1])
    return -x if is_number(x) else step(negative, x)


def _raised(x: Value, exponent: Rational) -> Value:
    if exponent == Fraction(1, 2):
        return step(sqrt, x)
    if isinstance(exponent, Fraction):
        is_decimal = exponent.denominator in (2, 4)
        return step(power, x, float(exponent) if is_decimal else step(divide, exponent.numerator, exponent.denominator))
    return x if exponent == 1 else step(power, x, exponent)


def _times(factors: list[Value]) -> Value:
    return reduce(lambda x, y: step(multiply, x, y), factors)
