"""Simplifying array expressions with SymPy.

SymPy sees only sums, products and whole powers, entry by entry, with NumPy's broadcasting. Every other op becomes
a symbol, and what it stands for is kept here. Linear ops let scalar factors out and like terms in.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..core.op import OPS, Op, Shape, Value
from ..ops.activations import log1m_sigmoid, log_sigmoid, log_softmax, sigmoid, softmax, softplus
from ..ops.arithmetic import add, divide, multiply, negative, power, subtract
from ..ops.elementary import exp, log, tanh
from ..ops.indexing import gather, scatter
from ..ops.linalg import det, inv
from ..ops.products import matmul
from ..ops.reductions import averaged, count, summed
from ..ops.shapes import permuted, reshaped
from ..ops.short_axes import kept_shape
from .naming import Naming
from .notation import COMPARISONS, Name, Term, names_in, ndim_of, size

Expr = Any
MAX_TERMS = 150  # An expression that would multiply out to more terms than this is left as it is.
ONES = Op("ones", np.ones)
OUTER = Op("outer", np.outer)


class Atom(NamedTuple):
    op: Op | None  # None for a name or an awkward number, which is then the one argument.
    args: tuple[Any, ...]
    shape: Shape


def is_expr(x: Value) -> bool:
    return isinstance(x, sympy.Expr)


def _terms(e: Expr) -> float:
    """A bound on the number of terms that `e` multiplies out to."""
    if e.is_Pow:
        return min(_terms(e.base), 1e3) ** min(abs(int(e.exp)), 20)
    parts = [_terms(arg) for arg in e.args]
    return (
        sum(parts)
        * 2 ** sum(any(f.is_Pow and f.base.is_Add and f.exp < 0 for f in sympy.Mul.make_args(t)) for t in e.args[:20])
        if e.is_Add
        else math.prod(parts)
    )


def _has_both_signs(e: Expr) -> bool:
    return bool(e.is_Add) and len({t.could_extract_minus_sign() for t in e.args}) == 2


class Algebra:
    def __init__(self, naming: Naming) -> None:
        self.naming = naming
        self.atoms: dict[Expr, Atom] = {}
        self.meaning: dict[Expr, Expr] = {}  # What a named symbol was computed as...
        self.named: dict[Expr, Expr] = {}  # ...and the reverse.
        self.constants: dict[Expr, Value] = {}
        self.counts: dict[int, Expr] = {}
        self.facts: dict[str, None] = {}
        self._symbols: dict[object, Expr] = {}
        self._divisors: set[int] = set()
        self._tidied: dict[Expr, Expr] = {}

    # Building

    def atom(self, op: Op | None, args: tuple[Any, ...], shape: Shape) -> Expr:
        key = op, tuple(arg if is_expr(arg) else repr(arg) for arg in args)
        if key not in self._symbols:
            self._symbols[key] = symbol = sympy.Symbol(f"s{len(self._symbols):04}")
            self.atoms[symbol] = Atom(op, args, shape)
        return self.named.get(self._symbols[key], self._symbols[key])

    def symbol(self, name: Name, shape: Shape) -> Expr:
        return self.atom(None, (name,), shape)

    def define(self, symbol: Expr, meaning: Expr) -> None:
        self.meaning[symbol] = meaning
        if meaning.is_Symbol and self.atoms[meaning].op:
            self.named[meaning] = symbol

    def number(self, x: float) -> Expr:
        if math.isfinite(x):
            exact = Fraction(f"{x:.6g}") if x % 1 else Fraction(int(x))
            if float(exact) == x and abs(x) < 1e15 and exact.denominator < 1e7:
                return sympy.Rational(exact.numerator, exact.denominator)
        return -self.number(-x) if x < 0 else self.atom(None, (x,), ())

    def count(self, n: int) -> Expr:
        if n not in self.counts and n != 1:
            name = Name(self.naming.fresh("m", "n"))
            self.naming.values[name], self.naming.notes[name] = n, f"{n}, the count in the mean"
            self.counts[n] = self.symbol(name, ())
        return self.counts.get(n, sympy.S.One)

    def shape(self, e: Expr) -> Shape:
        return np.broadcast_shapes(*[self.atoms[symbol].shape for symbol in e.free_symbols])

    def full(self, e: Expr, shape: Shape) -> Expr:
        """`e` in this shape, which cancelling may have left it short of."""
        if self.shape(e) == shape:
            return e
        return (e if e != 0 else self.atom(None, (0,), ())) * self.atom(ONES, (shape,), shape)

    def made_by(self, e: Expr, op: Op) -> tuple[Any, ...] | None:
        e = self.meaning.get(e, e) if is_expr(e) else None
        return self.atoms[e].args if e in self.atoms and self.atoms[e].op is op else None

    def apply(self, op: Op, args: list[Any], shapes: list[Shape], shape: Shape) -> Expr:
        """`op(*args)`, where the arguments have `shapes` in the graph and the result has `shape`."""
        name = op.name if op.is_builtin else ""
        if name in _ARITHMETIC:
            if name == "divide" and args[1] == 0:
                return self.atom(op, tuple(args), self.shape(args[0]))
            if name == "divide":
                self._divisors.add(abs(args[1].as_coeff_Mul()[0].p))
            return _ARITHMETIC[name](*args)
        found = getattr(self, f"_{name}")(*args, shapes=shapes, shape=shape) if hasattr(self, f"_{name}") else None
        if found is not None:
            return found
        if op.kind == "elementwise":
            return self.entrywise(op, *args)
        return self.atom(
            op, tuple(self.full(self.tidy(a), s) if is_expr(a) else a for a, s in zip(args, shapes)), shape
        )

    def entrywise(self, op: Op, *args: Any) -> Expr:
        shape = np.broadcast_shapes(*[self.shape(arg) for arg in args if is_expr(arg)])
        return self.atom(op, args, shape)

    def _power(self, x: Expr, y: Expr, **_: Any) -> Expr:
        return x**y if y.is_Integer and abs(y) <= 12 and not x.is_Number else None

    def _sigmoid(self, x: Expr, **_: Any) -> Expr:
        return 1 - self.entrywise(sigmoid, -x) if self._leans_negative(x) else self.entrywise(sigmoid, x)

    def _leans_negative(self, x: Expr) -> bool:
        """Of x and -x exactly one does, and it is not one whose sigmoid has been seen."""
        seen = [(sigmoid, (e,)) in self._symbols for e in (x, -x)]
        return not seen[0] and (seen[1] or all(t.could_extract_minus_sign() for t in sympy.Add.make_args(x)))

    def _sech2(self, x: Expr, **_: Any) -> Expr:
        return 1 - self.entrywise(tanh, x) ** 2

    def _exp(self, x: Expr, **_: Any) -> Expr:
        for term in sympy.Add.make_args(x):
            if args := self.made_by(-term, log):
                return self._exp(x - term) / args[0]
        if x == 0:
            return sympy.S.One
        if args := self.made_by(x, log_sigmoid):
            return self._sigmoid(*args)
        if args := self.made_by(x, log1m_sigmoid) or self.made_by(-x, softplus):
            return 1 - self._sigmoid(*args)
        if args := self.made_by(x, log_softmax):
            return self.atom(softmax, args, self.shape(x))
        return self.entrywise(exp, x)

    def _centred(self, x: Expr, axis: Shape, shapes: list[Shape], shape: Shape) -> Expr:
        return x - self._sum(x, axis, True, shapes, shape) / self.count(count(shape, axis))

    def _cofactors(self, a: Expr, shapes: list[Shape], shape: Shape) -> Expr:
        if len(shape) != 2:
            return None
        return self.atom(det, (a,), ()) * self.atom(permuted, (self.atom(inv, (a,), shape), (1, 0)), shape)

    def _difference(self, x: Expr, y: Expr, **_: Any) -> Expr:
        return x - y

    def _expm1(self, x: Expr, **_: Any) -> Expr:
        return self._exp(x) - 1

    def _where(self, condition: Expr, x: Expr, y: Expr, **_: Any) -> Expr:
        return y if condition == 0 else x if condition == 1 else None

    def _logical_not(self, x: Expr, **_: Any) -> Expr:
        opposite = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}
        for name, other in (*opposite.items(), *zip(opposite.values(), opposite)):
            if args := self.made_by(x, OPS[name]):
                return self.entrywise(OPS[other], *args)
        return 1 - x

    def split(self, e: Expr, inside: Callable[[Shape], bool] = bool) -> tuple[Expr, Expr]:
        """`e` as the factors that a linear op lets out, and those whose shape keeps them `inside`."""
        outer, inner = sympy.S.One, sympy.S.One
        for factor in sympy.Mul.make_args(sympy.factor_terms(self.tidy(e))):
            if inside(self.shape(factor)):
                inner *= factor
            else:
                outer *= factor
        mixed = any(map(_has_both_signs, sympy.Mul.make_args(inner)))
        return (-outer, -inner) if mixed and outer.as_coeff_Mul()[0] < 0 else (outer, inner)

    def _matmul(self, x: Expr, y: Expr, shapes: list[Shape], shape: Shape) -> Expr:
        (a, x), (b, y) = self.split(x), self.split(y)
        return a * b * self.atom(matmul, (self.full(x, shapes[0]), self.full(y, shapes[1])), shape)

    def _transpose(self, x: Expr, order: Shape, shapes: list[Shape], shape: Shape) -> Expr:
        scale, x = self.split(x)
        if x == 1 or order == tuple(range(len(order))):
            return scale * x
        atom = self.atoms.get(x)
        if order == (1, 0) and atom and atom.shape == shapes[0]:
            if atom.op is permuted:
                return scale * atom.args[0]
            if atom.op is matmul and all(len(self.shape(arg)) == 2 for arg in atom.args):
                flipped = [self._transpose(a, order, [self.shape(a)], self.shape(a)[::-1]) for a in atom.args[::-1]]
                return scale * self._matmul(
                    flipped[0], flipped[1], shapes=[self.shape(a)[::-1] for a in atom.args[::-1]], shape=shape
                )
        return scale * self.atom(permuted, (self.full(x, shapes[0]), order), shape)

    def _moved(self, op: Op, x: Expr, settings: tuple[Any, ...], before: Shape, shape: Shape) -> Expr:
        scale, x = self.split(x)
        return scale if x == 1 else scale * self.atom(op, (self.full(x, before), *settings), shape)

    def _reshape(self, x: Expr, _: Shape, shapes: list[Shape], shape: Shape) -> Expr:
        return x if shape == shapes[0] else self._moved(reshaped, x, (shape,), shapes[0], shape)

    def _index(self, x: Expr, *where: Any, shapes: list[Shape], shape: Shape) -> Expr:
        return self._moved(gather, x, where, shapes[0], shape)

    def outer(self, x: Expr, y: Expr, shape: Shape) -> Expr:
        (a, x), (b, y) = self.split(x), self.split(y)
        return a * b * self.atom(OUTER, (self.full(x, shape[:1]), self.full(y, shape[1:])), shape)

    def _sum(self, x: Expr, axis: Shape, keepdims: bool, shapes: list[Shape], shape: Shape) -> Expr:
        whole = shapes[0]

        def varies(s: Shape) -> bool:
            return bool(s) and (not keepdims or any(((1,) * (len(whole) - len(s)) + s)[i] > 1 for i in axis))

        scale, x = self.split(x, varies)
        if x == 1:
            return scale * self.counts.get(count(whole, axis), count(whole, axis))
        if (args := self.made_by(x, softmax)) and args[1] == axis:
            return scale
        if x in self.constants and self.shape(x) == whole and np.allclose(self.constants[x].sum(axis), 1, 0, 1e-12):
            parts = "entries" if len(axis) == len(whole) else "columns" if axis == (0,) else "rows"
            self.facts[f"the {parts} of {self.atoms[x].args[0].text} sum to 1"] = None
            return scale
        return scale * self.atom(
            summed, (self.full(x, whole), axis, keepdims), kept_shape(whole, axis) if keepdims else shape
        )

    def _scatter(self, g: Expr, _: Shape, key: Any, *arrays: Expr, shapes: list[Shape], shape: Shape) -> Expr:
        """Putting f(x[key]) back at key is f(x) times an indicator of key."""
        picked = {s: self.made_by(s, gather) for s in g.free_symbols if self.atoms[s].shape}
        known = arrays and all(a in self.constants for a in arrays)
        if not known or not all(
            args and args[1:] == (key, *arrays) and self.shape(args[0]) == shape for args in picked.values()
        ):
            scale, g = self.split(g)
            return scale * self.atom(scatter, (self.full(g, shapes[0]), shape, key, *arrays), shape)
        if (scatter, repr(key), arrays) not in self._symbols:
            marks = scatter.forward(np.ones(shapes[0]), shape, key, *[self.constants[a] for a in arrays])
            name = self.naming.data(marks)
            if name in self.naming.notes:
                self.naming.notes[name] = (
                    f"1 at [{', '.join(self.atoms[a].args[0].text for a in arrays)}] and 0 elsewhere"
                )
            self._symbols[scatter, repr(key), arrays] = self.from_data(name, shape)
        return self._symbols[scatter, repr(key), arrays] * g.xreplace(
            {s: args[0] for s, args in picked.items() if args}
        )

    def from_data(self, term: Value, shape: Shape) -> Any:
        """The expression for a term of `Naming.data`."""
        if type(term) is Name:
            value = self.naming.values[term]
            symbol = self.symbol(term, value.shape)
            if type(value) is np.ndarray:
                self.constants[symbol] = value
            return symbol
        if type(term) is not Term:
            return self.number(term) if isinstance(term, int | float) else term
        args = [self.from_data(arg, shape) for arg in term.args]
        return self.apply(term.op, args, [self.shape(a) if is_expr(a) else () for a in args], shape)

    # Simplifying

    def tidy(self, e: Expr) -> Expr:
        """The shortest of a few equal forms."""
        if e.is_Atom or _terms(e) > MAX_TERMS:
            return e
        if e not in self._tidied:
            forms = [e, self._collected(e)] if e.is_Add else [e]
            if e.has(sympy.Add):
                opened = {s: m for s in e.free_symbols if not (m := self.meaning.get(s, s)).is_Symbol}
                whole = [forms[-1], e.xreplace(opened)] if opened else forms[-1:]
                for form in whole:
                    if _terms(form) <= MAX_TERMS and len(form.free_symbols) <= 10:
                        flat = sympy.expand(form)
                        forms += [sympy.factor_terms(flat), self._factored(form, flat)]
                forms += [sympy.Add(*map(self.tidy, forms[1].args))] if e.is_Add and forms[1].is_Add else []
            self._tidied[e] = min(forms, key=self.cost)
        return self._tidied[e]

    def lightly_tidy(self, e: Expr) -> Expr:
        """`e` with its terms kept apart, as the rules gave them."""
        factored = sympy.factor_terms(e)
        return e if factored.as_coeff_Mul()[1].is_Add else factored

    def _factored(self, e: Expr, flat: Expr) -> Expr:
        if not flat.is_Add:
            return flat
        # SymPy would factor 1 - h**2 too, which no lecturer does.
        factors = sympy.factor(e).as_powers_dict()
        for f, g in [(f, g) for f in factors for g in factors if f.is_Add and f - g == 2]:
            if factors[f] == factors[g] != 0:
                factors[sympy.expand(f * g)], factors[f], factors[g] = factors[f], 0, 0
        return sympy.Mul(*[base**exponent for base, exponent in factors.items()])

    def _collected(self, e: Expr) -> Expr:
        """X @ u + X @ v as X @ (u + v), and likewise for the other linear ops."""
        for i in (1, 0):
            groups: dict[object, list[tuple[Expr, Expr]]] = {}
            for term in sympy.Add.make_args(e):
                scale, rest = self.split(term) if not term.has(sympy.Add) else (1, term)
                atom = self.atoms.get(rest)
                linear = atom and (atom.op is matmul or i == 0 and atom.op in (summed, permuted, reshaped))
                key = (
                    (atom.op, repr(atom.args[:i] + atom.args[i + 1 :]), self.shape(atom.args[i]))
                    if atom and linear
                    else term
                )
                groups.setdefault(key, []).append((scale, rest))
            e = sympy.Add(*[self._merged(group, i) for group in groups.values()])
        return e

    def _merged(self, group: list[tuple[Expr, Expr]], i: int) -> Expr:
        if len(group) == 1:
            return group[0][0] * group[0][1]
        op, args, shape = self.atoms[group[0][1]]
        total = sympy.Add(*[scale * self.atoms[symbol].args[i] for scale, symbol in group])
        shapes = [self.shape(arg) if is_expr(arg) else () for arg in args]
        return self.apply(op, [*args[:i], total, *args[i + 1 :]], shapes, shape)  # type: ignore[arg-type]

    def cost(self, e: Expr) -> float:
        if e.is_Number:
            return 0.1 if e == -1 else 0.9
        if e.is_Symbol:
            atom = self.atoms[e]
            return 1 + (sum(self.cost(arg) for arg in atom.args if is_expr(arg)) if atom.op else 0)
        return self.cost(e.base) + 0.5 * (e.exp != -1) if e.is_Pow else sum(map(self.cost, e.args))

    # Writing

    def term(self, e: Any, numeric: bool = False) -> Value:
        """`e` as a lecturer would order it. With `numeric`, a comparison is made a number before it is used as one."""
        if not is_expr(e):
            return e
        if e.is_Symbol:
            op, args, shape = self.atoms[e]
            return Term(op, tuple(self.term(arg, numeric) for arg in args), len(shape)) if op else args[0]
        if e.is_Add:
            content, rest = e.primitive()
            if content != 1 and all(t.as_coeff_Mul()[0] in (1, -1) for t in rest.args):
                return self._product(content, [rest], numeric)
            terms = sorted(e.args, key=lambda t: (t.could_extract_minus_sign(), -self.cost(t), self._age(t)))
            total = self._factor(terms[0], numeric)
            for t in terms[1:]:
                minus = t.could_extract_minus_sign()
                total = _joined(subtract if minus else add, total, self._factor(-t if minus else t, numeric))
            return total
        coefficient, factors = e.as_coeff_mul()
        return self._product(coefficient, list(factors), numeric)

    def _age(self, e: Expr) -> str:
        return min((symbol.name for symbol in e.free_symbols), default="")

    def _factor(self, e: Expr, numeric: bool) -> Value:
        term = self.term(e, numeric)
        if numeric and e.is_Symbol:
            whole = (
                type(term) is Name
                and np.result_type(getattr(self.naming.values.get(term), "dtype", float)).kind in "bu"
            )
            if whole or type(term) is Term and term.op.name in COMPARISONS:
                return _joined(multiply, 1.0, term)
        return term

    def _product(self, coefficient: Expr, factors: list[Expr], numeric: bool) -> Value:
        pairs = [list(f.as_base_exp()) for f in factors]
        mixed = [p for p in pairs if _has_both_signs(p[0])]
        for pair in sorted(mixed, key=lambda p: bool(p[0].as_coeff_Add()[0] >= 0)):
            # Turn a - 1 round if the sign can go somewhere, and take up a minus sign wherever it fits.
            wants = pair[0].as_coeff_Add()[0] == -1 and (
                pair[1] % 2 == 0 and len(factors) > 1 or sum(p[1] % 2 for p in mixed) > 1
            )
            if wants or coefficient < 0 and pair[1] % 2:
                pair[0], coefficient = -pair[0], coefficient * (-1) ** pair[1]
        pairs.sort(key=lambda p: (bool(self.shape(p[0])), self._rank(p[0])))
        above: list[Value] = []
        below: list[Value] = []
        for base, exponent in self._with_means(pairs):
            term = self._factor(base, numeric)
            (above if exponent > 0 else below).append(
                term if abs(exponent) == 1 else _joined(power, term, abs(int(exponent)))
            )
        top, bottom = abs(coefficient.p), coefficient.q
        if bottom not in self._divisors and 10**12 % bottom == 0 and bottom > 1:
            top, bottom = top / bottom, 1
        if top != 1 or not above:
            above.insert(0, top)
        if bottom != 1:
            below.insert(0, bottom)
        if coefficient < 0:
            above[0] = (
                -above[0] if isinstance(above[0], int | float) else Term(negative, (above[0],), ndim_of(above[0]))
            )
        product = reduce(lambda x, y: _joined(multiply, x, y), above)
        return _joined(divide, product, reduce(lambda x, y: _joined(multiply, x, y), below)) if below else product

    def _rank(self, e: Expr) -> tuple[int, str]:
        """Gradients first, then residuals, names and calls, and last the likes of 1 - a and z > 0."""
        term = self.term(e)
        if isinstance(term, int | float):
            return -1, ""
        if any(name.of for name in names_in(term)) or self.made_by(e, matmul) and size(term) > 1:
            return 0, ""
        late = e.is_Add and e.as_coeff_Add()[0] != 0 or type(term) is Term and term.op.name in COMPARISONS
        return (4 if late else 1 if e.is_Add else 2 if size(term) == 1 else 3), self._age(e)

    def _with_means(self, pairs: list[list[Expr]]) -> list[list[Expr]]:
        for pair in pairs:
            atom = self.atoms.get(pair[0])
            if atom and atom.op is summed and pair[1] == 1:
                over = [self.counts.get(count(self.shape(atom.args[0]), atom.args[1])), -1]
                if over in pairs:
                    pair[0] = self.atom(averaged, atom.args, atom.shape)
                    return [p for p in pairs if p != over]
        return pairs


def _joined(op: Op, x: Value, y: Value) -> Term:
    return Term(op, (x, y), max(ndim_of(x), ndim_of(y)))


_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "gate": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "negative": lambda x: -x,
    "square": lambda x: x**2,
    **dict.fromkeys(
        ("positive", "argument", "stored", "stored_like", "detach", "astype", "broadcast_to"), lambda x, *_: x
    ),
}
