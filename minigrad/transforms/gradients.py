"""The gradients of a tensor that has been computed already."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.node import Node, leaf
from ..core.op import Value
from ..eager.ancestry import ancestors
from ..eager.backward import as_gradient, differentiate, seed_for
from ..eager.interpreter import current, node_of, recording
from ..eager.parameters import parameter_of
from ..eager.routes import computed, reaching
from ..eager.rules import Rules
from ..eager.running import is_needed_by_a_transform
from ..eager.settled import SETTLED
from ..eager.tensor import Tensor, wrap
from ..eager.versions import dtype_of
from ..eager.views import node_for_gradient
from .trees import Tree, flatten


def pull_back(
    root: Node,
    seed: Value,
    targets: list[Node],
    recorded: bool,
    form: Callable[[Node], Node] = computed,
    alone: bool = False,
    quiet: bool = False,
) -> list[Value]:
    """The gradient of `root` for each target; zeros for one that it does not depend on."""
    found, held = {}, {id(seed)}
    if root.requires_grad and targets:
        rules = Rules(root, set(targets), oldest=min([target.serial for target in targets]), form=form, alone=alone)
        seed = current.get().seed(seed)
        if recorded or isinstance(seed, Tensor):
            with recording(True) if recorded else current.using(current.get().on_arrays()):
                found = differentiate(rules, seed if isinstance(seed, Tensor) else wrap(leaf(seed)), quiet)
        else:
            found = differentiate(rules, seed, quiet)
    return [as_gradient(found[t], t, held) if t in found else np.zeros(t.shape, dtype_of(t)) for t in targets]


def gradients(y: Tensor, wrt: Tree, create_graph: bool = False) -> Tree:
    """The gradient of `y` for a tensor, or for a list, tuple or dict of them. It touches no `.grad`.

    With `create_graph` the results are tensors, which can be differentiated in turn. So they are inside `grad` and
    its kin, if `y` depends on their argument.
    """
    handles, rebuild = flatten(list(wrt) if hasattr(wrt, "__next__") else wrt)
    if not all(isinstance(t, Tensor) and (t.requires_grad or t.is_parameter) for t in handles):
        raise TypeError("gradients are taken for tensors that require one; create them with mg.parameter(...)")
    root = node_of(y if isinstance(y, Tensor) else Tensor(y))
    seed = None if SETTLED.of(root) and not root.requires_grad else seed_for(root)
    recorded = create_graph or current.get().records and is_needed_by_a_transform(root)

    targets = [node_for_gradient(t, root) for t in handles]
    versions = _versions(root, targets)
    leaves = [node for target in versions for node in versions[target] if parameter_of(node)]
    found = dict(zip(leaves, pull_back(root, seed, leaves, recorded)))
    for target in versions:
        if target not in found:
            (found[target],) = pull_back(root, seed, [target], recorded, partial(reaching, target))

    results = []
    for target in targets:
        first, *others = (found[node] for node in versions[target])
        results.append(_as_result(sum(others, first), recorded))
    return rebuild(results)


def _versions(root: Node, targets: list[Node]) -> dict[Node, list[Node]]:
    """Each target's nodes. A parameter that has been updated may appear in the graph under its earlier values."""
    versions = {target: [target] for target in targets}
    latest = {parameter_of(target): target for target in targets if parameter_of(target) and target.requires_grad}
    if any(parameter and (parameter.ledger.updated_at or parameter.was_frozen) for parameter in latest):
        for node in ancestors([root]):
            target = latest.get(parameter_of(node))
            if target is not None and target is not node:
                versions[target].append(node)
    return versions


def _as_result(g: Value, recorded: bool) -> Value:
    if not recorded:
        return g if isinstance(g, Tensor) else np.asarray(g)
    if isinstance(g, Tensor) and g.requires_grad:
        return g.copy("K")
    # A gradient that is constant. Differentiating it gives 0, where any other constant would be refused.
    flat = Tensor(g)
    SETTLED.put(node_of(flat), True)
    return flat
