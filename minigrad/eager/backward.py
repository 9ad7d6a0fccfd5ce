"""The core's walk with the layers around it: routes, checks, and a second pass if anything is not finite."""

import numpy as np

from ..core.backward import ApplyRule, first_gradient, walk
from ..core.node import Node
from ..core.op import Value
from ..ops.base import as_array
from ..ops.copies import astype
from ..ops.shapes import stretched
from .deferred import Deferred
from .finite import is_finite
from .handle import Handle
from .interpreter import current
from .masks import Masked
from .non_finite import warn_non_finite
from .private import Private
from .rules import Rules, on_arrays


def seed_for(root: Node, grad: Value = None) -> Value:
    """The gradient that a backward pass starts from."""
    if not root.requires_grad:
        raise RuntimeError(
            "this tensor is a constant: no parameter went into it, or it was computed under no_grad(). Create inputs "
            "with mg.parameter(...), and under no_grad() update them in place, with `w -= ...`"
        )
    if grad is not None:
        grad = as_array(grad)
        grad = current.get().constant(grad) if isinstance(grad, Handle) else grad
    return first_gradient(root, grad)


def walk_once(rules: Rules, seed: Value) -> dict[Node, Value]:
    apply_rule: ApplyRule = rules.on_arrays if rules.wanted else on_arrays
    if isinstance(seed, Handle):
        apply_rule = rules.on_tensors
    found = walk(rules.root, seed, apply_rule, rules.wanted, rules.via)
    if rules.wanted:
        found = {node: g for node, g in found.items() if node in rules.wanted}
    for node, g in found.items():
        if type(g) is Private or type(g) is Deferred:
            found[node] = g.array()
        elif g.shape != node.shape:
            found[node] = stretched(g, node.shape)
    return found


@np.errstate(all="ignore")
def differentiate(rules: Rules, seed: Value, quiet: bool = False) -> dict[Node, Value]:
    """The gradients of the wanted nodes, or else of the leaves. From a seed that is a tensor, they are tensors."""
    root = rules.root
    found = walk_once(rules, seed)
    if isinstance(seed, Handle):
        is_fine = current.get().is_pass_finite(seed._of(root), found.values())
    else:
        is_fine = is_finite(root.value) and all(map(is_finite, found.values()))
    if is_fine:
        return found

    masked = Masked(rules, seed)
    again = walk(root, seed, masked.apply_rule, rules.wanted, rules.via)
    found = {node: again[node] for node in found}
    if not quiet:
        if not masked.loss_is_finite and masked.value_fault:
            warn_non_finite(masked.value_fault, in_gradient=False)
        elif masked.gradient_fault and not current.get().all_finite(found.values()):
            warn_non_finite(masked.gradient_fault, in_gradient=True)
    return found


def as_gradient(g: Value, node: Node, held: set[int]) -> Value:
    """`g` in the node's dtype, as an array that shares its memory with no other. `held` has the ids of those."""
    dtype = node.value.dtype
    if type(g) is np.ndarray and g.base is None and g.dtype is dtype and id(g) not in held:
        held.add(id(g))
        return g
    if isinstance(g, Handle):
        return g if g.dtype == dtype else astype(g, dtype)
    return np.array(g, dtype)
