"""The small changes that might mend a statement. Each is only a proposal, until a run with it gives right gradients."""

import ast
import os
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from types import FunctionType
from typing import NamedTuple

import numpy as np

from ...core.op import Shape, Value
from ...eager.sites import is_users
from .events import Event, as_numbers, evaluated, is_a_read, reads_in
from .watching import OWN

_SWAPS: dict[type, str] = {
    ast.Add: "- *",
    ast.Sub: "+",
    ast.Mult: "/ @ + **",
    ast.Div: "*",
    ast.MatMult: "*",
    ast.Pow: "*",
}
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_KIN = [
    ("sum", "mean"),
    ("dot", "outer", "multiply"),
    ("sin", "cos", "tanh", "exp", "log", "sqrt", "square", "sign", "abs"),
    ("maximum", "minimum"),
    ("ones_like", "zeros_like"),
    ("ones", "zeros"),
    ("var", "std"),
]
_SLOPES = ("(1 - {0}**2)", "{0} * (1 - {0})", "({0} > 0)", "(1 - {0})")  # Of the usual activations.
_MOST_VARIABLES = 40


class Size(IntEnum):
    REMOVAL = 0
    REPLACEMENT = 1
    INSERTION = 2
    UNKNOWN = 3  # No edit was found, and the value itself was replaced.


class Edit(NamedTuple):
    size: Size
    before: str  # The statement is these three in a row.
    part: str
    after: str
    is_whole: bool = False  # The part is the whole statement.

    def runnable(self) -> str:
        return self.part if self.is_whole else f"{self.before}{OWN}({self.part}){self.after}"

    def text(self) -> str:
        """With brackets round the new part only where they are needed."""
        if self.is_whole:
            return self.before
        bare, bracketed = self.before + self.part + self.after, f"{self.before}({self.part}){self.after}"
        regrouped = (
            self.part.startswith("-")
            or bool(re.search(r"[*/+] *$|= *$|\( *$", self.before))
            and not re.search(r"[/] *$", self.before)
            and not re.search(r" [-+] ", self.part)
            and not self.after.lstrip().startswith(("**", ".", "["))
        )
        is_same = ast.dump(ast.parse(bare)) == ast.dump(ast.parse(bracketed))
        return bare if is_same or regrouped and not self.part.startswith("-") and "@" not in bare else bracketed


class Editor:
    """The edits of one statement, given one of its runs and the lengths of the problem's axes."""

    def __init__(self, event: Event, lengths: set[int]) -> None:
        self.scope, self.lengths = event.scope, sorted(lengths)
        self.shape = None if event.value is None else event.value.shape
        self.is_a_header = event.statement.is_a_header
        self.text = event.statement.text.encode()
        parsed = ast.parse(self.text).body[0]
        assert isinstance(parsed, ast.Assign | ast.AugAssign | ast.Expr)
        self.statement, self.value = parsed, parsed.value
        self.reads = list(reads_in(self.value, self.scope))
        self.variables = self._variables(event)
        self.scalars = [text for text, shape in self.variables.items() if not shape]

    def _variables(self, event: Event) -> dict[str, Shape]:
        """The numbers and arrays at hand: the nearest variables, and the other entries of the dicts that are read."""
        found: dict[str, Value] = dict(reversed(self.scope.items()))
        found = {name: x for name, x in found.items() if not name.startswith(("_", "@", "."))}
        around = event.statement.source.around(event.statement.node)
        function = next((node for node in around if isinstance(node, ast.FunctionDef)), self.value)
        subscripts = [node for node in ast.walk(function) if isinstance(node, ast.Subscript) and is_a_read(node)]
        siblings = [text for read in ast.walk(self.value) for text in self._siblings(read)]
        siblings += [ast.unparse(node) for node in subscripts if isinstance(node.ctx, ast.Load)]
        for name, x in list(found.items())[:_MOST_VARIABLES]:
            if type(x) is dict:
                siblings += [f"{name}[{key!r}]" for key in list(x)[:_MOST_VARIABLES] if type(key) is str]
            elif name == "self":
                siblings += [f"self.{key}" for key in getattr(x, "__dict__", ())]
        shapes = {name: shape for name, x in found.items() if (shape := _shape_of(x)) is not None}
        shapes = dict(list(shapes.items())[:_MOST_VARIABLES])
        for text in siblings:
            if (shape := _shape_of(evaluated(ast.parse(text, mode="eval").body, self.scope))) is not None:
                shapes.setdefault(text, shape)
        return shapes

    def _siblings(self, read: ast.AST) -> Iterator[str]:
        """Given `cache["Z" + str(l)]`, such as `cache["A" + str(l)]`. Given `h[t]`, such as `z[t]`."""
        if not isinstance(read, ast.Subscript) or not is_a_read(read):
            return
        key = ast.unparse(read.slice)
        for name, x in self.scope.items():
            if type(x) is dict and len(x) <= 1000 and not name.startswith("_"):
                for word in dict.fromkeys(re.sub(r"\d+$", "", k) for k in x if type(k) is str and k.isidentifier()):
                    yield f"{name}[{re.sub(r'''(?<=')[A-Za-z_]+''', word, key, count=1)}]"
            if type(x) in (dict, list, np.ndarray) and not name.startswith("_"):
                yield f"{name}[{key}]"

    def _source(self, node: ast.expr) -> str:
        return self.text[node.col_offset : node.end_col_offset].decode()

    def _operand(self, node: ast.expr, tightly: bool = False) -> str:
        """Its source, in brackets if it is a sum, or if it is to bind tightly and is no atom."""
        is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        is_loose = (
            is_sum or isinstance(node, ast.Compare | ast.IfExp) or tightly and isinstance(node, ast.BinOp | ast.UnaryOp)
        )
        return f"({self._source(node)})" if is_loose else self._source(node)

    def _at(self, node: ast.expr, size: Size, part: str) -> Edit:
        return Edit(size, self.text[: node.col_offset].decode(), part, self.text[node.end_col_offset :].decode())

    def edits(self) -> list[Edit]:
        """The smallest first."""
        target = getattr(self.statement, "target", None) or getattr(self.statement, "targets", [None])[0]
        parts = list(_parts_of(self.value))
        if isinstance(target, ast.Subscript) and type(evaluated(target.value, self.scope)) is np.ndarray:
            parts += _parts_of(target.slice)
        if self.is_a_header:
            found = [self._at(self.value, Size.REPLACEMENT, f"reversed({self._source(self.value)})")]
        elif isinstance(target, ast.Tuple):
            found = list(self._unpackings(target))
        else:
            found = [*self._assignments(target), *self._insertions()]
        found = [*self._transposes(), *found]
        for node in parts:
            found += [self._at(node, Size.REMOVAL, part) for part in self._removals(node)]
            found += [self._at(node, Size.REPLACEMENT, part) for part in self._replacements(node)]
        return sorted(dict.fromkeys(found), key=lambda edit: edit.size)

    def _transposes(self) -> Iterator[Edit]:
        for read in self.reads:
            if len(_shape_of(evaluated(read, self.scope)) or ()) > 1:
                yield self._at(read, Size.REPLACEMENT, f"{self._source(read)}.T")

    def _unpackings(self, target: ast.Tuple) -> Iterator[Edit]:
        """Two of its names change places."""
        for i, j in combinations(range(len(target.elts)), 2):
            names = list(map(self._source, target.elts))
            names[i], names[j] = names[j], names[i]
            text = f"{', '.join(names)} = {self._source(self.value)}"
            yield Edit(Size.REPLACEMENT, text, text, "", is_whole=True)

    def _assignments(self, target: ast.expr | None) -> Iterator[Edit]:
        if target is None:
            return
        left, right = self._source(target), self._source(self.value)
        yield Edit(Size.REPLACEMENT, f"{left} = {right}", f"{left} = {OWN}({right})", "", is_whole=True)
        for sign in "+-*/":
            yield Edit(
                Size.REPLACEMENT, f"{left} {sign}= {right}", f"{left} = {left} {sign} ({right})", "", is_whole=True
            )

    def _removals(self, node: ast.expr) -> Iterator[str]:
        if isinstance(node, ast.BinOp):
            yield from (self._source(node.left), self._source(node.right))
        elif isinstance(node, ast.UnaryOp):
            yield self._source(node.operand)
        elif isinstance(node, ast.Attribute) and node.attr == "T":
            yield self._source(node.value)
        elif isinstance(node, ast.Call):
            yield from [self._source(arg) for arg in node.args[:1] if not isinstance(arg, ast.Starred)]
            for keyword in node.keywords:
                yield self._call(node, keywords=[other for other in node.keywords if other is not keyword])

    def _call(
        self,
        node: ast.Call,
        function: str = "",
        args: list[ast.expr] | None = None,
        keywords: list[ast.keyword] | None = None,
        more: str = "",
    ) -> str:
        parts = [
            *map(self._source, node.args if args is None else args),
            *map(ast.unparse, node.keywords if keywords is None else keywords),
        ]
        return f"{function or self._source(node.func)}({', '.join(filter(None, [*parts, more]))})"

    def _replacements(self, node: ast.expr) -> Iterator[str]:
        if isinstance(node, ast.BinOp) and type(node.op) in _SWAPS:
            is_sum = isinstance(node.op, ast.Add | ast.Sub)
            left = self._source(node.left) if is_sum else self._operand(node.left)
            right = self._operand(
                node.right, tightly=not is_sum and not isinstance(getattr(node.right, "op", None), ast.Pow)
            )
            yield from (f"{left} {sign} {right}" for sign in _SWAPS[type(node.op)].split())
            if not isinstance(node.op, ast.Add | ast.Mult):
                yield f"{right} {_SIGNS[type(node.op)]} {self._operand(node.left, tightly=not is_sum)}"
        elif isinstance(node, ast.Compare):
            left, right = self._source(node.left), self._source(node.comparators[0])
            yield from (f"{left} {sign} {right}" for sign in (">", "<", "<=", ">=", "==", "!="))
        elif isinstance(node, ast.Call):
            yield from self._other_calls(node)
        elif isinstance(node, ast.Constant) and type(node.value) in (int, float):
            c: Value = node.value
            yield from map(str, dict.fromkeys((1, 0, 2, c + 1, c - 1, -c, 0.5, 2 * c, c / 2)))
            yield from self.scalars
        elif isinstance(node, ast.Constant) and type(node.value) is bool:
            yield str(not node.value)
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            yield f"{self._source(node.value.value)}.size"
        elif isinstance(node, ast.Name) and type(self.scope.get(node.id)) is int:
            yield from (f"{node.id} - 1", f"{node.id} + 1")
        if node in self.reads and (shape := _shape_of(evaluated(node, self.scope))) is not None:
            own = self._source(node)
            others = [text for text, other in self.variables.items() if self.shape is None or _are_alike(other, shape)]
            yield from sorted(others, key=lambda text: (self.variables[text] != shape, -_likeness(text, own)))

    def _other_calls(self, node: ast.Call) -> Iterator[str]:
        owner, dot, name = self._source(node.func).rpartition(".")
        others = [other for kin in _KIN if name in kin for other in kin]
        if type(self.scope.get(name)) is FunctionType and not owner:
            others += [text for text, f in self.scope.items() if _is_helper(f, self.scope[name])]
        yield from (self._call(node, owner + dot + other) for other in others if other != name)
        for i in range(len(node.args) - 1):
            yield self._call(node, args=[*node.args[:i], node.args[i + 1], node.args[i], *node.args[i + 2 :]])
        if name == "len":
            yield from (f"{self._source(node)} - 1", f"{self._source(node)} + 1", f"{self._source(node.args[0])}.size")
        if name in ("sum", "mean"):
            yield from (
                self._call(node, more=more)
                for more in ("axis=0", "axis=1", "keepdims=True")
                if more.partition("=")[0] not in self._source(node)
            )

    def _insertions(self) -> Iterator[Edit]:
        whole, terms = self.value, _terms_of(self.value)
        arrays = [text for text, shape in self.variables.items() if shape and _fits(shape, self.shape)]
        numbers = [*self.scalars, "2", *map(str, self.lengths)]
        for read in self.reads:
            if (shape := _shape_of(evaluated(read, self.scope))) is not None:
                own = self._source(read)
                forms = [f"{own}**2", f"1 - {own}", f"np.sqrt({own})"]
                forms += [] if shape else map(str, self.lengths)
                forms += (
                    [f"{own} {sign} {other}" for other in self.scalars for sign in "/*"]
                    if not shape and len(terms) > 1
                    else []
                )
                yield from (self._at(read, Size.INSERTION, form) for form in forms)
        for term in dict.fromkeys([whole, *terms]):
            own = self._operand(term)
            forms = [f"-{own}", *[f"{own} {sign} {other}" for other in numbers + arrays for sign in "*/"]]
            forms += [f"{own} * {slope.format(other)}" for slope in _SLOPES for other in arrays]
            forms += (
                [f"{own} * {other} / {number}" for other in arrays for number in self.scalars] if term is whole else []
            )
            yield from (self._at(term, Size.INSERTION, form) for form in forms)
        own = self._source(whole)
        forms = [f"{self._operand(whole, tightly=True)}.T"]
        forms += [f"np.sum({own}{how})" for how in ("", ", axis=0", ", axis=1", ", axis=1, keepdims=True")]
        weights = ["", *[f"{a} * " for a in self.scalars], *[f"2 * {a} * " for a in self.scalars]]
        weights += [f"{a} / {b} * " for a in self.scalars for b in self.scalars if a != b]
        alike = [text for text in arrays if self.variables[text] == self.shape]
        forms += [f"{own} {sign} {other}" for other in arrays + self.scalars + ["1"] for sign in "+-"]
        forms += [f"{own} + {weight}{other}" for weight in weights[1:] for other in alike]
        forms += [f"{own} + {other} / {a}" for other in arrays for a in self.scalars]
        yield from (self._at(whole, Size.INSERTION, form) for form in forms)
        for factor in _factors_of(whole):
            slopes = [
                slope.format(other).removeprefix("(").removesuffix(")") if slope[0] == "(" else slope.format(other)
                for slope in _SLOPES
                for other in alike or self.variables
            ]
            yield from (self._at(factor, Size.INSERTION, slope) for slope in slopes)
        yield from self._products()

    def _products(self) -> Iterator[Edit]:
        """An array inside the statement may have lost a factor."""
        for read in dict.fromkeys([*self.reads, *[self.value] * is_a_read(self.value)]):
            own, shape = self._source(read), _shape_of(evaluated(read, self.scope))
            for other, wide in self.variables.items() if shape else ():
                assert shape is not None
                forms = [f"{other} * {own}", f"{own} - {other}"] if wide and _fits(wide, shape) else []
                for matrix, (rows, columns) in [(other, wide), (f"{other}.T", wide[::-1])] if len(wide) == 2 else []:
                    forms += [f"{matrix} @ {own}"] if columns == shape[-2:][0] else []
                    forms += [f"{own} @ {matrix}"] if rows == shape[-1] else []
                yield from (self._at(read, Size.INSERTION, form) for form in forms)


def _shape_of(x: Value) -> Shape | None:
    return x.shape if type(x) is np.ndarray else getattr(as_numbers(x), "shape", None)


def _fits(shape: Shape, result: Shape | None) -> bool:
    return result is None or len(shape) <= len(result) and all(n in (1, m) for n, m in zip(shape[::-1], result[::-1]))


def _are_alike(a: Shape, b: Shape) -> bool:
    return a == b or len(a) == len(b) and not set(a).isdisjoint(b)


def _likeness(text: str, other: str) -> int:
    return len(os.path.commonprefix([text, other])) + len(os.path.commonprefix([text[::-1], other[::-1]]))


def _is_helper(f: object, like: FunctionType) -> bool:
    return type(f) is FunctionType and is_users(f.__code__) and f.__code__.co_argcount == like.__code__.co_argcount


def _parts_of(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions inside one, but for the functions that are called."""
    if isinstance(node, ast.JoinedStr):  # What is only printed is no part of a derivation.
        return
    if isinstance(node, ast.expr) and not isinstance(node, ast.Slice | ast.Tuple | ast.Starred):
        yield node
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.Call) and child is node.func:
            yield from _parts_of(child.value) if isinstance(child, ast.Attribute) else ()
        else:
            yield from _parts_of(child)


def _factors_of(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return [node, *_factors_of(node.left), *_factors_of(node.right)]
    return [node]


def _terms_of(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _terms_of(node.left) + _terms_of(node.right)
    return [node]
