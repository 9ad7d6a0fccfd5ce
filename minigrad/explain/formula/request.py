"""From a call of `formula` to its answer: which derivation to show, checked against autograd's numbers."""

import ast
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ...core.node import Node, clock, leaf
from ...core.op import Array, Value
from ...eager.ancestry import ancestors
from ...eager.backward import differentiate, seed_for, walk_once
from ...eager.finite import is_finite
from ...eager.interpreter import node_of, recording
from ...eager.names import key_of
from ...eager.routes import as_identified, computed, reaching, skipped_by
from ...eager.rules import Rules
from ...eager.sites import callers_frame
from ...eager.stable.logarithms import form_of
from ...eager.tensor import Tensor, wrap
from ...eager.views import node_for_gradient
from ...ops.activations import logsumexp, sigmoid, softmax, softplus
from ...ops.base import as_real
from ..names.name import Name
from ..names.naming import Naming
from ..names.scope import Scope, callers_scope
from ..names.source import typed_at
from ..notation import symbol
from .arrays import TooTangled
from .code import Code
from .derivation import Derivation
from .equations import Equations, equations_of
from .literal import backward_graph, for_code, for_people, plain_steps
from .program import Program, View
from .result import Formula

MAX_OPS = 300  # Beyond this many ops, counting a loop's once, or so many seconds, the steps are the rules' own.
MAX_SECONDS = 3.0
_SECONDS_A_NODE = 3e-4  # More is allowed for the rounds of a long loop.
# What a gradient may cost before it becomes a named step: at first, if the result is long, and if that took too long.
_LONGEST = (40, 14, 4)
_LARGEST_DENSE = 10**7
_LONG_RESULT = 110  # Characters.


class Request:
    def __init__(self, root: Node, wrt: Node, scope: Scope, grad: Value = None, order: int = 1) -> None:
        graph = ancestors([root])
        self.root, self.order = root, order
        self.target = next((node for node in graph if key_of(node) is key_of(wrt)), wrt)
        self.naming = Naming(graph if self.target in graph else [self.target, *graph], scope)
        self.is_rescued = any(map(form_of, graph))
        self.is_jacobian = grad is None and (order == 2 or root.value.size != 1)
        rows = self.target.shape if order == 2 else root.shape
        self.shape = rows + self.target.shape if self.is_jacobian else self.target.shape
        # A Jacobian is checked by its product with a random vector.
        self.probe = np.random.default_rng(0).uniform(0.5, 1.5, rows)[()] if self.is_jacobian else grad
        letters, own = self.naming.letters, self.naming.given.get(root)
        if self.target in self.naming.members:
            text = f"{self.naming.members[self.target].family.text}[{self.naming.members[self.target].round}]"
            self.naming.given[self.target] = Name(text, wrt.shape, self.target.value)
        self.seed = None
        if grad is None:
            own = own or (self.naming.members[root].family if root in self.naming.members else None)
            self.loss = self.naming.texts.get(root) or (
                own.text if own else letters.fresh(*("LJ" if root.value.size == 1 else "yf"))
            )
        else:
            texts = [text for text, x in scope.variables.items() if x is grad and text not in scope.passing]
            expression = _typed_as_grad()
            self.probe = np.array(node_of(grad).value if isinstance(grad, Tensor) else as_real(grad))[()]
            text = letters.fresh(*texts[:1], "d" + (own.text if own else "out"))
            self.seed = Name(text, np.shape(self.probe), self.probe, of=own.text if own else "out")
            if expression is not None and not texts and not isinstance(expression, ast.Name):
                self.seed.text, self.seed.note = letters.fresh("g", "G"), ast.unparse(expression)
            self.loss = letters.fresh("L", "J")
        self.expected, self.is_masked = self._by_autograd()
        self.deadline = time.monotonic() + MAX_SECONDS + len(graph) * _SECONDS_A_NODE

    def _by_autograd(self) -> tuple[Array, bool]:
        """The derivative times the probe, and whether that needed the second pass that leaves out dead entries."""
        root, target = self.root, self.target
        seed = seed_for(root, None if self.order == 2 else self.probe)
        rules = Rules(root, {target}, oldest=target.serial, form=partial(reaching, target))
        is_masked = not is_finite(walk_once(rules, seed).get(target, seed))
        if self.order == 2:
            with recording(True):
                slope = differentiate(rules, wrap(leaf(seed)), quiet=True).get(target)
            if not isinstance(slope, Tensor) or not slope.requires_grad:
                return np.zeros_like(target.value), is_masked
            rules = Rules(node_of(slope), {target}, oldest=target.serial, form=partial(reaching, target))
            seed = seed_for(node_of(slope), self.probe)
        found = differentiate(rules, seed, quiet=True).get(target, np.zeros_like(target.value))
        return np.asarray(found, target.value.dtype), is_masked

    def _program(self, view: View, has_loops: bool, is_masked: bool = False) -> Program:
        def form(node: Node) -> Node:
            return node if self.target in skipped_by(node) else view(node)

        program = Program(self.naming, self.root, self.target, form)
        if not has_loops or self.order == 2:
            program.without_loops()
        if self.order == 2:
            program.last_typed = clock()
            found = backward_graph(program.root, leaf(seed_for(self.root)), is_masked)
            program.root = found.get(program.target) or leaf(np.zeros_like(self.target.value))
        return program

    def _textbook(self, node: Node) -> Node:
        """A sigmoid or a softmax that was typed out is shown as one. So are their kin, unless they hide a name."""
        form = as_identified(node)
        hides = form.op in (softplus, logsumexp) and any(n in self.naming.texts for n in skipped_by(node))
        return form if form.op in (sigmoid, softmax, softplus, logsumexp) and not hides else node

    def _derived(self, program: Program, denied: frozenset[str], longest: float, share: float = 1) -> Formula:
        """It may take this `share` of the time that is left."""
        derivation = Derivation(program, denied, share * (self.deadline - time.monotonic()), longest)
        derivation.run(self.seed, self.is_jacobian)
        equations = equations_of(derivation)
        return self._with_code(Formula(equations, self.loss, self.order, True), equations)

    def _shortest(self) -> Formula:
        """A fact about the data is used, and stated, only if the formula is shorter for it."""
        program = self._program(self._textbook, has_loops=True)
        once = {
            (program.turns[node].loop, program.turns[node].place) if node in program.turns else node
            for node in ancestors([program.root])
            if node.args
        }
        if len(once) > MAX_OPS:
            raise TooTangled
        denied: frozenset[str] = frozenset()
        try:
            longest, best = _LONGEST[0], self._derived(program, denied, _LONGEST[0], share=0.6)
        except TooTangled:
            return self._derived(program, denied, _LONGEST[2])
        if max(map(len, str(best).splitlines())) > _LONG_RESULT:
            with suppress(TooTangled):
                stepwise = self._derived(program, denied, _LONGEST[1])
                if _length(stepwise) < 1.2 * _length(best):
                    longest, best = _LONGEST[1], stepwise
        for fact in list(best._equations.facts)[:4]:
            with suppress(TooTangled):
                without = self._derived(program, denied | {fact}, longest)
                if _length(without) <= _length(best):
                    denied, best = denied | {fact}, without
        return best

    def _with_code(self, found: Formula, equations: Equations, by_rows: Name | None = None) -> Formula:
        code = Code()
        found.code, found.namespace = equations.as_code(code), code.namespace
        for text, x in found.namespace.items() if self.is_jacobian and found.simplified else ():
            if hasattr(x, "toarray") and math.prod(x.shape) <= _LARGEST_DENSE:  # For a sparse matrix, * is a product.
                found.namespace[text] = x.toarray()
        shape = np.shape(equations.lines[-1].forms[-1])
        if by_rows is not None:
            units = f"np.eye({np.size(self.probe)}).reshape({(-1, *np.shape(self.probe))})"
            found.code, shape = f"[{found.code} for {code(symbol(by_rows))} in {units}]", (-1,)
        if shape != self.shape:
            found.code = f"np.reshape({found.code}, {self.shape})"
        return found

    def _plain(self) -> Formula:
        """A Jacobian's plain steps are those of one row."""
        seed = self.seed
        if self.is_jacobian:
            seed = Name(
                self.naming.letters.fresh("e"), np.shape(self.probe), note="the one-hot array of each row in turn"
            )
        shown = plain_steps(self._program(as_identified, False), seed, False, for_people)
        program = self._program(computed, False, self.is_masked)
        found = Formula(shown, self.loss, self.order, False)
        return self._with_code(
            found, plain_steps(program, seed, self.is_masked, for_code), seed if self.is_jacobian else None
        )

    def _agreement(self, found: Formula) -> Iterator[Array]:
        """Where a formula's value is autograd's, and then where it is finite."""
        try:
            value = np.asarray(eval(found.code, dict(found.namespace)), float).reshape(self.shape)
        except ArithmeticError, LookupError, TypeError, ValueError, AttributeError:
            value = np.full(self.shape, np.pi)
        if self.is_jacobian:
            value = np.tensordot(self.probe, value, np.ndim(self.probe))
        expected = self.expected
        scale = np.max(np.abs(expected), initial=1e-3, where=np.isfinite(expected))
        yield (abs(value - expected) <= np.finfo(expected.dtype).eps ** 0.5 * scale) | ~np.isfinite(expected)
        yield np.isfinite(value)

    def answer(self) -> Formula:
        try:
            found = self._shortest()
        except TooTangled:
            return self._plain()
        agrees, is_number = self._agreement(found)
        if agrees.all() and not self.is_rescued:
            return found
        plain = self._plain()
        if not self.is_rescued and np.any(is_number & ~agrees):
            return plain
        # The formula is the one to read, but at these values it is 0 / 0, or only signed logarithms can compute it.
        found.code, found.namespace = plain.code, plain.namespace
        return found


def _typed_as_grad() -> ast.expr | None:
    """The `grad` in the caller's source, if it calls `formula` there itself."""
    frame = callers_frame()
    typed = typed_at((frame.f_code, frame.f_lasti))
    if typed is None or not isinstance(typed.node, ast.Call):
        return None
    given = [keyword.value for keyword in typed.node.keywords if keyword.arg == "grad"] + typed.node.args[2:]
    return given[0] if given else None


def _length(found: Formula) -> int:
    return len(str(found).partition("\n  using that")[0])


@np.errstate(all="ignore")
def derive(root: Node, wrt: Node, scope: Scope, grad: Value = None, order: int = 1) -> Formula:
    return Request(root, wrt, scope, grad, order).answer()


def formula(y: Tensor, wrt: Tensor, grad: Value = None, order: int = 1) -> Formula:
    """The derivative of `y` for `wrt` as a formula, in the names of your code.

    For one number that is the gradient, or with `order=2` the Hessian. For an array it is the Jacobian. Given `grad`,
    the gradient of some loss for `y`, it is that loss's gradient for `wrt`: a layer's backward pass.
    """
    if not isinstance(y, Tensor) or not isinstance(wrt, Tensor) or not wrt.requires_grad:
        raise TypeError("formula takes a result and one tensor that requires a gradient: mg.formula(L, w)")
    if order not in (1, 2):
        raise ValueError(f"order is 1, or 2 for the Hessian, not {order!r}")
    if order == 2 and (y.size != 1 or grad is not None):
        raise ValueError(f"a Hessian is of one number, with no grad=, and this result has shape {y.shape}; use y.sum()")
    return derive(node_of(y), node_for_gradient(wrt, node_of(y)), callers_scope(), grad, order)
