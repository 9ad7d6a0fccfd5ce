"""Running the user's functions from a changed copy of their source, for as long as a check lasts."""

import ast
import copy
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType

import numpy as np

from ...core.op import Value
from ...eager.sites import is_users
from ...eager.tensor import Tensor
from ..names.source import Source, source_of


class Rewriter(ast.NodeTransformer):
    """It changes a copy of a source's tree."""

    def __init__(self, source: Source, filename: str) -> None:
        self.source, self.filename, self.tree = source, filename, copy.deepcopy(source.tree)
        self._objects: dict[object, object] = {}

    def call(self, owner: object, method: str, *args: ast.expr) -> ast.expr:
        """A tree cannot hold an object, so a string keeps its place until the code is compiled."""
        label = f"minigrad's object {id(owner)}"
        self._objects[label] = owner
        return ast.Call(ast.Attribute(ast.Constant(label), method, ast.Load()), list(args), [])

    def codes(self) -> list[CodeType]:
        """Those of all the functions in the source."""
        tree = ast.fix_missing_locations(self.visit(self.tree))
        found = []

        def filled(code: CodeType) -> CodeType:
            constants = [filled(x) if isinstance(x, CodeType) else self._objects.get(x, x) for x in code.co_consts]
            found.append(code.replace(co_consts=tuple(constants)))
            return found[-1]

        filled(compile(tree, self.filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))
        return found


def _functions_in(run: Callable[[], Value]) -> list[FunctionType]:
    codes: set[CodeType] = set()
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, arg: codes.add(frame.f_code))
    try:
        run()
    finally:
        sys.setprofile(earlier)
    codes = {code for code in codes if is_users(code)}
    return [f for f in gc.get_referrers(*codes) if type(f) is FunctionType and f.__code__ in codes] if codes else []


def _is_copy_of(new: CodeType, old: CodeType) -> bool:
    def place(code: CodeType) -> object:
        return code.co_qualname, code.co_firstlineno, code.co_freevars, code.co_varnames

    # Two lambdas may share a line.
    spans = {span for span in old.co_positions() if span[2] != span[3]}
    return place(new) == place(old) and (old.co_name != "<lambda>" or spans <= set(new.co_positions()))


@contextmanager
def rewritten(run: Callable[[], Value], rewriter: Callable[[Source, str], Rewriter]) -> Iterator[None]:
    """Each function of the user's that `run` goes through has its changed code, if its source can be read."""
    copies: dict[Source | None, list[CodeType]] = {None: []}
    originals = {}
    try:
        for function in _functions_in(run):
            code, source = function.__code__, source_of(function.__code__)
            if source is not None and source not in copies:
                copies[source] = rewriter(source, code.co_filename).codes()
            if new := next((new for new in copies[source] if _is_copy_of(new, code)), None):
                originals[function], function.__code__ = code, new
        yield
    finally:
        for function, code in originals.items():
            function.__code__ = code


class Traceable(Rewriter):
    """A plain array takes no tensor in `X.dot(W)` or `total += x`, so there it becomes a tensor first.

    Another name for that array would miss the write. Finite differences show if that matters.
    """

    _assigned: set[object] = set()  # The variables of the function at hand.

    @staticmethod
    def as_tensor(x: Value) -> Value:
        return Tensor(x) if type(x) is np.ndarray and x.dtype.kind in "fiub" else x

    def _converted(self, node: ast.expr) -> ast.expr:
        return ast.copy_location(self.call(Traceable, "as_tensor", node), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr == "dot":
            node.value = self._converted(node.value)
        return node

    def visit_Assign(self, node: ast.Assign | ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        is_written_to = isinstance(node, ast.AugAssign) or isinstance(target, ast.Subscript)
        owner = target.value if isinstance(target, ast.Subscript) else target
        if not is_written_to or not isinstance(owner, ast.Name) or owner.id not in self._assigned:
            return [node]
        converted = ast.Assign([ast.Name(owner.id, ast.Store())], self._converted(ast.Name(owner.id, ast.Load())))
        return [ast.copy_location(converted, node), node]

    visit_AugAssign = visit_Assign

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        outer, self._assigned = self._assigned, {name.id for name in names if isinstance(name.ctx, ast.Store)}
        self._assigned -= {name for part in ast.walk(node) for name in getattr(part, "names", ())}  # A `global`.
        self.generic_visit(node)
        self._assigned = outer
        return node
