"""Gradients of functions, and products with their Jacobians and Hessians."""

import numpy as np

from ..core.backward import first_gradient
from ..core.node import Node, leaf
from ..core.op import Function, Value
from ..eager.interpreter import current, node_of, recording
from ..eager.tensor import Tensor, wrap
from ..eager.versions import dtype_of
from ..ops.base import as_array
from .calls import Argnums, Call, Transformed, is_recorded
from .gradients import pull_back
from .trees import DICTS, Tree, flatten, in_order_of


def _gradient_of(call: Call) -> tuple[Node, Tree]:
    if isinstance(call.result, (tuple, *DICTS)):
        raise TypeError(f"the function must return one number, not a {type(call.result).__name__}; or use mg.jacobian")
    root = node_of(call.result) if isinstance(call.result, Tensor) else call.outputs()[0][0]
    return root, call.like_inputs([call.derivative(g) for g in call.pull(root, first_gradient(root))])


def _value_and_grad(call: Call) -> tuple[Value, Tree]:
    root, gradient = _gradient_of(call)
    return call.value(root), gradient


def _grad(call: Call) -> Tree:
    return _gradient_of(call)[1]


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns `f`'s value, and its gradient for the argument or arguments at `argnums`."""
    return Transformed(_value_and_grad, f, argnums)


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the gradient of `f`, in the structure of the argument at `argnums`."""
    return Transformed(_grad, f, argnums)


def _real_dtype(node: Node) -> np.dtype[np.floating]:
    return np.result_type(dtype_of(node), 1.0)


def _matching(vectors: Tree, nodes: list[Node], what: str) -> list[Value]:
    """The user's vector as a seed for each node."""
    is_one_array = len(nodes) == 1 and not isinstance(vectors, DICTS) and _fits(vectors, nodes[0])
    leaves = [as_array(v) for v in ([vectors] if is_one_array else flatten(vectors, lists_of_numbers=True)[0])]
    given, expected = [v.shape for v in leaves], [node.shape for node in nodes]
    if given != expected:
        raise ValueError(f"the vector must match the {what}, of shapes {expected}, but has shapes {given}")
    seeds = [v.astype(_real_dtype(node)) for v, node in zip(leaves, nodes)]
    return [seed if isinstance(seed, Tensor) else seed[()] for seed in seeds]


def _fits(vector: Tree, node: Node) -> bool:
    return not isinstance(vector, list | tuple) or len(vector) > 1 or as_array(vector).shape == node.shape


def _totals(parts: list[list[Value]]) -> list[Value]:
    return [sum(column[1:], column[0]) for column in zip(*parts)]


def _pull_all(call: Call, roots: list[Node], seeds: list[Value], quiet: bool = False) -> list[Value]:
    return _totals([call.pull(root, seed, quiet) for root, seed in zip(roots, seeds)])


def vjp(f: Function, x: Tree) -> tuple[Tree, Function]:
    """`f(x)`, and a function that takes a vector `v` shaped like it to the product of `v` and the Jacobian."""
    call = Call(f, (x,), {}, 0)
    roots, like_outputs = call.outputs()
    call.graph(roots)

    def pullback(v: Tree) -> Tree:
        seeds = _matching(in_order_of(call.result, v), roots, "result")
        return call.like_inputs([call.derivative(g, is_recorded(seeds)) for g in _pull_all(call, roots, seeds)])

    return like_outputs([call.value(root) for root in roots]), pullback


class Pushforward:
    """The map from input tangents to output tangents. The pullback is linear, so its own pullback is that map."""

    def __init__(self, call: Call, roots: list[Node]) -> None:
        self.call = call
        self.probes = [leaf(np.ones(root.shape, _real_dtype(root))[()], requires_grad=True) for root in roots]
        with recording(True):
            self.pulled = _pull_all(call, roots, [wrap(probe) for probe in self.probes], quiet=True)

    def __call__(self, tangents: list[Value]) -> list[Value]:
        recorded = self.call.is_nested or is_recorded(tangents)
        parts = []
        for g, v in zip(self.pulled, tangents):
            if isinstance(g, Tensor) and v is not None:
                seed = current.get().constant(v) if isinstance(v, Tensor) and not recorded else v
                parts.append(pull_back(node_of(g), seed, self.probes, recorded))
        return _totals(parts) or [np.zeros_like(probe.value) for probe in self.probes]

    def along(self, position: int, tangent: Value) -> list[Value]:
        """The output tangents if only one input moves."""
        return self([tangent if i == position else None for i in range(len(self.pulled))])


def jvp(f: Function, x: Tree, v: Tree) -> tuple[Tree, Tree]:
    """`f(x)`, and its derivative in the direction `v`."""
    call = Call(f, (x,), {}, 0)
    roots, like_outputs = call.outputs()
    call.graph(roots)
    values = like_outputs([call.value(root) for root in roots])
    seeds = _matching(in_order_of(x, v), call.inputs, "input")
    return values, like_outputs([call.derivative(t, is_recorded(seeds)) for t in Pushforward(call, roots)(seeds)])


def hvp(f: Function, x: Tree, v: Tree, *args: Value) -> Tree:
    """The Hessian of `f` at `x` times `v`, without forming the Hessian. Further arguments go to `f`."""
    return vjp(lambda x: grad(f)(x, *args), x)[1](v)
