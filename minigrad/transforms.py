"""Derivatives of functions. All of them are the one backward walk, recorded when it must be differentiated again."""

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from math import prod
from typing import Any

import numpy as np

from .backward import ReachesOutside, differentiate
from .batching import for_unit_seeds
from .diagnostics import key_of
from .lifetime import as_gradient, view_reaching
from .node import Node, Variable, ancestors, current_tape, is_finite, is_recording, leaf, mode, own, recording
from .ops.arithmetic import identity
from .ops.base import Function, Shape, Value, as_array
from .tensor import Tensor, node_of, seed_and_view, seed_for, wrap
from .trees import flatten

Argnums = int | Sequence[int]


def _pull(
    root: Node, seed: Value, targets: list[Node], recorded: bool, view: Any = None, **options: bool
) -> list[Value]:
    """The gradient of `root` for each target; zeros for one that it does not depend on."""
    found, held = {}, {id(seed)}
    if root.needs and targets:
        oldest = min([target.serial for target in targets])
        if recorded or mode() is not None:
            with recording(recorded):
                seed, view = seed_and_view(seed, view, recorded)
                found = differentiate(root, seed, set(targets), oldest, view, **options)
        else:
            found = differentiate(root, seed, set(targets), oldest, view, **options)
    return [as_gradient(found[t], t, held) if t in found else np.zeros(t.value.shape, t.value.dtype) for t in targets]


def gradients(y: Tensor, wrt: Any, create_graph: bool = False) -> Any:
    """The gradient of `y` for a tensor, or for a list, tuple or dict of them. It touches no `.grad`.

    With `create_graph` the results are tensors, which can be differentiated in turn.
    """
    handles, rebuild = flatten(list(wrt) if hasattr(wrt, "__next__") else wrt)
    if not all(isinstance(t, Tensor) and t.requires_grad for t in handles):
        raise TypeError("gradients are taken for tensors that require one; create them with mg.parameter(...)")
    root, targets = node_of(y if isinstance(y, Tensor) else Tensor(y)), [node_of(t) for t in handles]
    seed = seed_for(root, None) if root.needs or not (root.note and root.note.spent) else None
    versions: dict[object, list[Node]] = {key_of(target): [target] for target in targets}
    if any(type(t.note) is Variable and t.note.updated_at for t in targets):
        # A parameter that has been updated may appear in the graph under its earlier values.
        for node in ancestors([root]):
            if type(node.note) is Variable and node.note in versions and node not in versions[node.note]:
                versions[node.note].append(node)
    leaves = [node for nodes in versions.values() for node in nodes if type(node.note) is Variable]
    found = dict(zip(leaves, _pull(root, seed, leaves, create_graph)))
    for target in targets:
        if target not in found:
            found[target] = _pull(root, seed, [target], create_graph, view_reaching(target))[0]
    results: list[Any] = []
    for target in targets:
        first, *others = (found[node] for node in versions[key_of(target)])
        total = sum(others, first)
        results.append(total if type(total) is Tensor else _flat_gradient(total) if create_graph else np.asarray(total))
    if create_graph:
        results = [_flat_gradient(g) if not g.requires_grad else g for g in results]
    return rebuild(results)


def _flat_gradient(g: Value) -> Tensor:
    """A gradient that is constant. Differentiating it gives 0, where any other constant would be refused."""
    handle = g.copy() if type(g) is Tensor else Tensor(g)
    handle._node.annotate().spent = True
    return handle


class _Call:
    """One call of a function on fresh input nodes. Being fresh, they cannot be confused with an outer call's."""

    def __init__(self, f: Function, args: Sequence[Value], keywords: dict[str, Value], argnums: Argnums) -> None:
        args, positions = list(args), [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= i < len(args) for i in positions):
            raise TypeError(f"argnums={argnums} names an argument that was not given: the call has {len(args)}")
        self.may_record = is_recording()
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in positions)
        leaves, self.like_inputs = flatten(chosen, lists_of_numbers=True)
        self.inputs = [self._input(x) for x in leaves]
        self.nested = any(node.parents and node.parents[0].needs for node in self.inputs)
        fresh = self.like_inputs(map(wrap, self.inputs))
        for i, value in zip(positions, [fresh] if isinstance(argnums, int) else fresh):
            args[i] = value
        if self.may_record:
            self.result = f(*args, **keywords)
        else:
            with recording(True):
                self.result = f(*args, **keywords)

    def _input(self, x: Value) -> Node:
        x = as_array(x)
        x = x if x.dtype.kind == "f" else x.astype(float)
        if type(x) is not Tensor:
            return leaf(own(x), Variable(is_argument=True))
        source = node_of(x if self.may_record else x.detach())
        return Node(identity, (source.value,), (source,), source.value, True)

    def outputs(self) -> tuple[list[Node], Callable[..., Any]]:
        leaves, rebuild = flatten(self.result)
        if any(x is None for x in leaves):
            raise TypeError("the function returned None; it must return the value to differentiate")
        return [node_of(x if type(x) is Tensor else Tensor(x)) for x in leaves], rebuild

    def pull(self, root: Node, seed: Value, quiet: bool = False) -> list[Value]:
        """Arrays, unless the result also depends on something outside the call that wants a gradient."""
        if not self.nested and not _is_recorded([seed]):
            try:
                if root.needs and self.inputs and root.serial < self.inputs[0].serial:
                    raise ReachesOutside
                plain = seed._operand() if type(seed) is Tensor else seed
                return _pull(root, plain, self.inputs, False, alone=self.may_record, quiet=quiet)
            except ReachesOutside:
                self.nested = self.may_record
        return _pull(root, seed, self.inputs, is_recording(), quiet=quiet)

    def deliver(self, x: Value, recorded: bool = False, is_gradient: bool = True) -> Value:
        """A result as the caller gets it. A tensor that must stay one may still be converted to an array."""
        if type(x) is Node and not x.value.ndim and not self.nested and mode() is None:
            return x.value
        x = wrap(x) if type(x) is Node else x
        if type(x) is not Tensor:
            return x
        if (self.nested or recorded) and x.requires_grad:
            x = x.copy()
            x._node.annotate().spent = True
            return x
        if tape := current_tape():
            return tape.as_array(x.detach(), is_gradient)
        return x.numpy() if x.ndim or is_gradient else x.numpy()[()]


class Transformed:
    """A derivative of a function. It pickles whenever the function does."""

    def __init__(self, transform: Function, f: Function, argnums: Argnums) -> None:
        if not callable(f):
            raise TypeError(f"expected a function, not {type(f).__name__}; for a tensor use mg.gradients(y, wrt)")
        update_wrapper(self, f, updated=())
        self.transform, self.function, self.argnums = transform, f, argnums

    def __call__(self, *args: Value, **keywords: Value) -> Value:
        return self.transform(_Call(self.function, args, keywords, self.argnums))


def _value_and_grad(call: _Call) -> tuple[Value, Value]:
    if isinstance(call.result, tuple | dict):
        raise TypeError(f"the function must return one number, not a {type(call.result).__name__}; or use mg.jacobian")
    root = node_of(call.result) if type(call.result) is Tensor else call.outputs()[0][0]
    seed = seed_for(root if root.needs else leaf(root.value, Variable()), None)
    grads = [call.deliver(g) for g in call.pull(root, seed)]
    return call.deliver(root, is_gradient=False), call.like_inputs(grads)


def _grad(call: _Call) -> Value:
    return _value_and_grad(call)[1]


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns `f`'s value, and its gradient for the argument or arguments at `argnums`."""
    return Transformed(_value_and_grad, f, argnums)


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the gradient of `f`, in the structure of the argument at `argnums`."""
    return Transformed(_grad, f, argnums)


def _matching(vectors: Value, nodes: list[Node], what: str) -> list[Value]:
    leaves = (
        [vectors]
        if len(nodes) == 1 and not isinstance(vectors, dict) and _fits(vectors, nodes[0])
        else flatten(vectors, True)[0]
    )
    leaves = [as_array(v) for v in leaves]
    given, expected = [v.shape for v in leaves], [node.value.shape for node in nodes]
    if given != expected:
        raise ValueError(f"the vector must match the {what}, of shapes {expected}, but has shapes {given}")
    return [
        v.astype(np.result_type(node.value.dtype, 1.0))
        if v.ndim or type(v) is Tensor
        else np.result_type(node.value.dtype, 1.0).type(v)
        for v, node in zip(leaves, nodes)
    ]


def _fits(vector: Value, node: Node) -> bool:
    return not isinstance(vector, list | tuple) or len(vector) > 1 or as_array(vector).shape == node.value.shape


def _in_order_of(template: Value, tree: Value) -> Value:
    """`tree` with the keys of its dicts in the order of the template's."""
    if isinstance(template, dict) and isinstance(tree, dict):
        if template.keys() != tree.keys():
            raise ValueError(f"the vector has keys {list(tree)}, but needs {list(template)}")
        return {key: _in_order_of(value, tree[key]) for key, value in template.items()}
    if isinstance(template, list | tuple) and isinstance(tree, list | tuple) and len(template) == len(tree):
        return (
            [_in_order_of(a, b) for a, b in zip(template, tree)]
            if isinstance(tree, list)
            else tuple(map(_in_order_of, template, tree))
        )
    return tree


def _pull_all(call: _Call, roots: list[Node], seeds: list[Value], quiet: bool = False) -> list[Value]:
    parts = [call.pull(root, seed, quiet) for root, seed in zip(roots, seeds)]
    return [sum(column[1:], column[0]) for column in zip(*parts)]


def _find_nesting(call: _Call, roots: list[Node]) -> list[Node]:
    graph = ancestors(roots)
    if call.may_record and call.inputs:
        call.nested |= any(node.needs and node.serial < call.inputs[0].serial for node in graph)
    return graph


def _is_recorded(seeds: list[Value]) -> bool:
    return is_recording() and any(type(seed) is Tensor and seed.requires_grad for seed in seeds)


def vjp(f: Function, x: Value) -> tuple[Value, Function]:
    """`f(x)`, and a function that takes a vector `v` shaped like it to the product of `v` and the Jacobian."""
    call = _Call(f, (x,), {}, 0)
    roots, like_outputs = call.outputs()
    _find_nesting(call, roots)

    def pullback(v: Value) -> Value:
        seeds = _matching(_in_order_of(call.result, v), roots, "result")
        return call.like_inputs([call.deliver(g, _is_recorded(seeds)) for g in _pull_all(call, roots, seeds)])

    return like_outputs([call.deliver(root, is_gradient=False) for root in roots]), pullback


def _pushforward(call: _Call, roots: list[Node]) -> Function:
    """The map from input tangents to output tangents. The pullback is linear, so its own pullback is that map."""
    with recording(True):
        probes = [_probe(root) for root in roots]
        pulled = _pull_all(call, roots, [wrap(probe) for probe in probes], quiet=True)

    def push(tangents: list[Value], quiet: bool = False) -> list[Value]:
        recorded = call.nested or _is_recorded(tangents)
        parts = [
            _pull(node_of(g), v if recorded or type(v) is not Tensor else v._operand(), probes, recorded, quiet=quiet)
            for g, v in zip(pulled, tangents)
            if type(g) is Tensor and v is not None
        ]
        return [sum(column[1:], column[0]) for column in zip(*parts)] or [np.zeros_like(p.value) for p in probes]

    return push


def jvp(f: Function, x: Value, v: Value) -> tuple[Value, Value]:
    """`f(x)`, and its derivative in the direction `v`."""
    call = _Call(f, (x,), {}, 0)
    roots, like_outputs = call.outputs()
    _find_nesting(call, roots)
    values = like_outputs([call.deliver(root, is_gradient=False) for root in roots])
    seeds = _matching(_in_order_of(x, v), call.inputs, "input")
    return values, like_outputs([call.deliver(t, _is_recorded(seeds)) for t in _pushforward(call, roots)(seeds)])


def hvp(f: Function, x: Value, v: Value, *args: Value) -> Value:
    """The Hessian of `f` at `x` times `v`, without forming the Hessian. Further arguments go to `f`."""
    return vjp(lambda x: grad(f)(x, *args), x)[1](v)


def _probe(like: Node) -> Node:
    return leaf(np.ones(like.value.shape, np.result_type(like.value.dtype, 1.0))[()], Variable())


def _unit_responses(respond: Function, like: Node, shapes: list[Shape], together: bool) -> list[Value]:
    """The results of a linear map for each unit vector, stacked along a new first axis."""
    size, probe = like.value.size, _probe(like)
    if together and size > 8:
        with recording(True):
            results = [node_of(g if type(g) is Tensor else Tensor(g)) for g in respond(wrap(probe), True)]
        if all(is_finite(result.value) for result in results):
            stacks = for_unit_seeds(probe, results)
            if all(map(is_finite, stacks)):
                return stacks
    rows = [respond(np.eye(1, size, i, probe.value.dtype).reshape(like.value.shape)[()]) for i in range(size)]
    return [np.stack(column) for column in zip(*rows)] or [np.zeros((0, *shape)) for shape in shapes]


def _jacobian(call: _Call) -> Value:
    roots, like_outputs = call.outputs()
    graph, inputs = _find_nesting(call, roots), call.inputs
    # A user's rule need not be traceable, and a recorded sweep costs several plain ones.
    builtin = all(node.op is None or node.op.is_builtin for node in graph)
    together = builtin and not call.nested and not current_tape()
    ins, outs = ([node.value.shape for node in nodes] for nodes in (inputs, roots))
    if sum(map(prod, outs)) <= sum(map(prod, ins)) or not builtin and sum(map(prod, outs)) <= 64:
        blocks = [_unit_responses(partial(call.pull, root), root, ins, together) for root in roots]
    else:
        push = _pushforward(call, roots)
        columns = [
            _unit_responses(
                lambda v, quiet=False, node=node: push([v if x is node else None for x in inputs], quiet),
                node,
                outs,
                together,
            )
            for node in inputs
        ]
        blocks = [[np.moveaxis(column[i], 0, -1) for column in columns] for i in range(len(roots))]
    return like_outputs(
        call.like_inputs(call.deliver(block.reshape(out + shape)) for block, shape in zip(row, ins))
        for row, out in zip(blocks, outs)
    )


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the Jacobian of `f`, of shape `output.shape + input.shape`.

    It takes one sweep for each entry of the output or of the input, whichever has fewer.
    """
    return Transformed(_jacobian, f, argnums)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the second derivatives of `f`, of shape `input.shape + input.shape`."""
    return jacobian(grad(f, argnums), argnums)
