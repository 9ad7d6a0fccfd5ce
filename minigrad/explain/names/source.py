"""The user's source: the expression that made a node, and the variables that stand around it."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

import numpy as np

from ...eager.sites import Site, positions_in

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp)
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Attribute, ast.AugAssign)
_OF_AN_ARRAY = ("T", "mT", "real", "shape", "size", "data", "values")


class Source:
    """One parsed file, notebook cell or doctest."""

    def __init__(self, text: str) -> None:
        self.text, self.tree = text, ast.parse(text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.by_end: dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]] = {}
        self.modules = {"np", "numpy", "mg", "minigrad"}  # A notebook imports these in another cell.
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                self.modules |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
            self.parents |= dict.fromkeys(ast.iter_child_nodes(node), node)
            if isinstance(node, _OPERATIONS):
                self.by_end.setdefault((node.end_lineno, node.end_col_offset), []).append(node)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """All that a node stands in, from the inside out."""
        while node in self.parents:
            node = self.parents[node]
            yield node


@lru_cache(64)
def _parsed(text: str) -> Source | None:
    try:
        return Source(text) if text else None
    except SyntaxError, ValueError, RecursionError:
        return None


def source_of(code: CodeType) -> Source | None:
    """None for code that was typed at a bare prompt, or given to `exec`."""
    return _parsed("".join(linecache.getlines(code.co_filename)))


ASSIGNED, READ, RETURNED, ARGUMENT = range(4)


class Variable(NamedTuple):
    text: str
    is_in_a_list: bool
    rank: int  # The lower, the more it is the value's own name, and not that of a helper's argument or result.


class Typed(NamedTuple):
    """An expression, or a statement such as `a += b`, in its source. A loop asks the same in each round."""

    source: Source
    node: ast.expr | ast.stmt

    def arguments(self) -> list[ast.expr]:
        """The operands in order. For a method, the first is its owner."""
        node = self.node
        if isinstance(node, ast.BinOp):
            return [node.left, node.right]
        if isinstance(node, ast.AugAssign):
            return [node.target, node.value]
        if isinstance(node, ast.UnaryOp):
            return [node.operand]
        if isinstance(node, ast.Compare):
            return [node.left, *node.comparators]
        if isinstance(node, ast.Call):
            return [*self._owner(node), *node.args]
        return [node.value] if isinstance(node, ast.Subscript | ast.Attribute) else []

    def _owner(self, call: ast.Call) -> list[ast.expr]:
        if not isinstance(call.func, ast.Attribute):
            return []
        is_module = ast.unparse(call.func.value).partition(".")[0] in self.source.modules
        is_method = not is_module and (hasattr(np.ndarray, call.func.attr) or not call.args)
        return [call.func.value] if is_method else []

    @lru_cache(4096)  # noqa: B019
    def assigned(self) -> Variable | None:
        """The variable that the result goes into."""
        if isinstance(self.node, ast.AugAssign):
            target: ast.expr | None = self.node.target
        elif isinstance(self.node, ast.Subscript) and isinstance(self.node.ctx, ast.Store):
            target = self.node.value
        else:
            target = target_of(self.source, self.node)
        text = target and stem_of(target)
        if not text:
            return None
        return Variable(text, _is_in_a_list(target), RETURNED if self._is_returned_at_once(text) else ASSIGNED)

    @lru_cache(4096)  # noqa: B019
    def variable(self, operand: ast.expr) -> Variable | None:
        text = stem_of(operand)
        if not text:
            return None
        function = self.function()
        is_argument = function is not None and any(argument.arg == text for argument in function.args.args)
        return Variable(text, _is_in_a_list(operand), ARGUMENT if is_argument else READ)

    def _is_returned_at_once(self, text: str) -> bool:
        statement = next(node for node in (self.node, *self.source.around(self.node)) if isinstance(node, ast.stmt))
        body = getattr(self.source.parents[statement], "body", [])
        following = body[body.index(statement) + 1 :] if statement in body else []
        if not following or not isinstance(following[0], ast.Return):
            return False
        result = following[0].value
        first = result.elts[0] if isinstance(result, ast.Tuple) and result.elts else result
        return isinstance(first, ast.Name) and first.id == text

    def copied_from(self, text: str) -> str | None:
        """X, if the first value that its function gives this variable is by `text = X`."""
        outer = self.function() or self.source.tree
        assignments = [node for node in ast.walk(outer) if isinstance(node, ast.Assign)]
        for _ in range(2):  # As in `A = X`, and then in a loop `A_prev = A`.
            own = [node for node in assignments if ast.unparse(node.targets[0]) == text]
            first = min(own, key=lambda node: node.lineno, default=None)
            if first is None or not isinstance(first.value, ast.Name):
                break
            text = first.value.id
            if not any(
                ast.unparse(node.targets[0]) == text and self.source.parents[node] is not outer for node in assignments
            ):
                return text
        return None

    @lru_cache(4096)  # noqa: B019
    def function(self) -> ast.FunctionDef | ast.Lambda | None:
        return next((node for node in self.source.around(self.node) if isinstance(node, _FUNCTIONS)), None)

    def loops(self) -> list[ast.AST]:
        """The loops that it stands in, from the inside out."""
        return [node for node in self.source.around(self.node) if isinstance(node, _LOOPS)]


@lru_cache(4096)
def text_of(node: ast.AST) -> str:
    """A loop asks for the same text in each round."""
    return ast.unparse(node)


def typed_at(site: Site) -> Typed | None:
    code, offset = site
    source = source_of(code)
    if source is None:
        return None
    line, end_line, column, end_column = positions_in(code)[offset // 2]
    candidates = source.by_end.get((end_line, end_column), [])
    found = [node for node in candidates if (node.lineno, node.col_offset) == (line, column)]
    # Python starts a method or an attribute that is on a later line than its owner at that line.
    found += [node for node in candidates if isinstance(node, ast.Call | ast.Attribute) and node.lineno < (line or 0)]
    return Typed(source, found[0]) if found else None


def target_of(source: Source, value: ast.AST) -> ast.expr | None:
    """What an expression is assigned to, if it is the whole right-hand side, or one part of it."""
    parent = source.parents[value]
    if isinstance(parent, ast.Assign) and parent.value is value:
        return parent.targets[0]
    if isinstance(parent, ast.AnnAssign | ast.NamedExpr) and parent.value is value:
        return parent.target
    if isinstance(parent, ast.Tuple):
        targets = target_of(source, parent)
        if isinstance(targets, ast.Tuple) and len(targets.elts) == len(parent.elts):
            return next(target for target, part in zip(targets.elts, parent.elts) if part is value)
    return None


def stem_of(expression: ast.expr) -> str | None:
    """The name in `W`, `self.W`, `parameters["W"]`, `parameters["W" + str(l)]` or `W[l]`."""
    if isinstance(expression, ast.Name):
        return expression.id
    if isinstance(expression, ast.Attribute) and expression.attr not in _OF_AN_ARRAY:
        owner = stem_of(expression.value)
        return expression.attr if owner == "self" else owner and f"{owner}.{expression.attr}"
    if not isinstance(expression, ast.Subscript):
        return None
    if word := word_in(expression.slice):
        return word
    owner = stem_of(expression.value)
    if owner and isinstance(expression.slice, ast.Constant):
        return f"{owner}[{expression.slice.value!r}]"
    return None if isinstance(expression.slice, ast.Slice | ast.Tuple) else owner


def _is_in_a_list(expression: ast.expr | None) -> bool:
    return isinstance(expression, ast.Subscript) and not word_in(expression.slice)


def word_in(key: ast.expr) -> str | None:
    """The text that a key begins with, if it is a string."""
    if isinstance(key, ast.BinOp):
        return word_in(key.left)
    if isinstance(key, ast.JoinedStr) and key.values:
        return word_in(key.values[0])
    return key.value.partition("%")[0] if isinstance(key, ast.Constant) and isinstance(key.value, str) else None


def may_skip(loop: ast.AST, typed: Typed) -> bool:
    """Whether some rounds of a loop may not come to an expression in it."""
    around = list(typed.source.around(typed.node))
    is_conditional = any(isinstance(node, ast.If | ast.IfExp | ast.Try) for node in around[: around.index(loop)])
    return is_conditional or any(isinstance(part, ast.Continue) or getattr(part, "ifs", ()) for part in ast.walk(loop))


def counter_of(loop: ast.AST) -> tuple[str, int] | None:
    """The variable that counts a loop's rounds, and where it starts."""
    header = loop.generators[0] if isinstance(loop, ast.ListComp | ast.GeneratorExp | ast.DictComp) else loop
    if not isinstance(header, ast.For | ast.comprehension) or not isinstance(header.iter, ast.Call):
        return None
    function, bounds, target = ast.unparse(header.iter.func), header.iter.args, header.target
    if function == "enumerate" and len(bounds) == 1 and not header.iter.keywords and isinstance(target, ast.Tuple):
        target, bounds = target.elts[0], []
    elif function != "range":
        return None
    start = bounds[0] if len(bounds) > 1 else ast.Constant(0)
    if len(bounds) < 3 and isinstance(target, ast.Name) and isinstance(start, ast.Constant):
        return (target.id, start.value) if type(start.value) is int else None
    return None
