"""Calling a function on fresh inputs, so that its derivatives can be taken."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import update_wrapper
from itertools import takewhile

from ..core.node import Node, leaf
from ..core.op import Function, Value
from ..eager.ancestry import ancestors
from ..eager.interpreter import current, node_of, recording
from ..eager.rules import ReachesOutside
from ..eager.running import taking_gradients
from ..eager.settled import SETTLED
from ..eager.snapshots import own
from ..eager.tensor import Tensor, wrap
from ..ops.base import as_array
from ..ops.copies import argument, identity
from .gradients import pull_back
from .trees import Tree, flatten

type Argnums = int | Sequence[int]


class Call:
    """One call of a function on fresh input nodes. Being fresh, they cannot be confused with an outer call's."""

    def __init__(self, f: Function, args: Sequence[Value], keywords: dict[str, Value], argnums: Argnums) -> None:
        args = list(args)
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= i < len(args) for i in positions):
            raise TypeError(f"argnums={argnums} names an argument that was not given: the call has {len(args)}")
        self.may_record = current.get().records
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in positions)
        leaves, self.like_inputs = flatten(chosen, lists_of_numbers=True)
        self.inputs = [self._input(x) for x in leaves]
        # Whether something outside the call wants a gradient of its derivatives.
        self.is_nested = any(parent and parent.requires_grad for node in self.inputs for parent in node.parents)
        fresh = self.like_inputs(map(wrap, self.inputs))
        for i, value in zip(positions, [fresh] if isinstance(argnums, int) else fresh):
            args[i] = value
        with taking_gradients(self.inputs) as context:
            if self.may_record:
                self.result = f(*args, **keywords)
            else:
                with recording(True):
                    self.result = f(*args, **keywords)
        if context.written:
            results, rebuild = flatten(self.result)
            self.result = rebuild(copy.copy(x) if isinstance(x, Tensor) and not x.is_parameter else x for x in results)
            context.let_go()

    def _input(self, x: Value) -> Node:
        x = as_array(x)
        if x.dtype.kind != "f":
            x = x.astype(float)
        if not isinstance(x, Tensor):
            return leaf(own(x), requires_grad=True)
        source = node_of(x if self.may_record else x.detach())
        return Node(argument, (source.value,), (source,), source.value, True)

    def outputs(self) -> tuple[list[Node], Callable[[Iterable[Value]], Tree]]:
        leaves, rebuild = flatten(self.result)
        if any(x is None for x in leaves):
            raise TypeError("the function returned None; it must return the value to differentiate")
        return [node_of(x if isinstance(x, Tensor) else Tensor(x)) for x in leaves], rebuild

    def graph(self, roots: list[Node]) -> list[Node]:
        """The nodes behind the results. Looking at all of them settles whether the call is nested."""
        graph = ancestors(roots)
        if self.may_record and self.inputs:
            older = takewhile(lambda node: node.serial < self.inputs[0].serial, graph)
            self.is_nested |= any(node.requires_grad for node in older)
        return graph

    def pull(self, root: Node, seed: Value, quiet: bool = False) -> list[Value]:
        """Arrays, unless the result also depends on something outside the call that wants a gradient."""
        if not self.is_nested and not is_recorded([seed]):
            try:
                if root.requires_grad and self.inputs and root.serial < self.inputs[0].serial:
                    raise ReachesOutside
                plain = current.get().constant(seed) if isinstance(seed, Tensor) else seed
                return pull_back(root, plain, self.inputs, False, alone=self.may_record, quiet=quiet)
            except ReachesOutside:
                self.is_nested = self.may_record
        return pull_back(root, seed, self.inputs, current.get().records, quiet=quiet)

    def value(self, root: Node) -> Value:
        """A result of the function, as the caller gets it."""
        return self._delivered(wrap(root), self.is_nested, keeps_array=False)

    def derivative(self, g: Value, recorded: bool = False) -> Value:
        """A derivative, as the caller gets it."""
        return self._delivered(g, self.is_nested or recorded, keeps_array=True) if isinstance(g, Tensor) else g

    @staticmethod
    def _delivered(x: Tensor, stays_connected: bool, keeps_array: bool) -> Value:
        """Plain data if possible. A tensor that must stay one may still be converted, once no transform needs it."""
        if not (stays_connected and x.requires_grad):
            return current.get().exported(x, keeps_array)
        result = identity(x)
        SETTLED.put(node_of(result), True)
        return result


def is_recorded(seeds: list[Value]) -> bool:
    return current.get().records and any(isinstance(seed, Tensor) and seed.requires_grad for seed in seeds)


class Transformed:
    """A derivative of a function. It pickles whenever the function does."""

    def __init__(self, transform: Callable[[Call], Tree], f: Function, argnums: Argnums) -> None:
        if not callable(f):
            raise TypeError(f"expected a function, not {type(f).__name__}; for a tensor use mg.gradients(y, wrt)")
        update_wrapper(self, f, updated=())
        self.transform, self.function, self.argnums = transform, f, argnums

    def __call__(self, *args: Value, **keywords: Value) -> Tree:
        return self.transform(Call(self.function, args, keywords, self.argnums))
