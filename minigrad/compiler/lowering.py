"""From a trace's nodes to steps, with three more results that say whether a call may be trusted."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..core.op import Op, Value
from ..eager.ancestry import ancestors
from ..eager.finite import is_finite
from ..eager.routes import computed, computed_parents
from ..graph.expression import FINITE_PROBE, RANGE_PROBE, TRUE_PROBE, Step, key_of
from ..ops.arithmetic import add, fmod, remainder
from ..ops.copies import argument, astype, detach, identity, stored, stored_like
from ..ops.indexing import overwrite, scatter
from ..ops.selection import choose, maximum
from .provenance import is_discrete
from .trace import Trace

_FLOAT = np.dtype(float)
_KEEP_THE_VALUE = frozenset({identity, argument, detach, stored, stored_like, astype})


class Verdict(NamedTuple):
    """Each is 0 if all is well."""

    fault: Step  # A result is not finite, or an index or a label is bad.
    strayed: Step  # A value left the range in which its form is right.
    turned: Step  # A branch went another way. This counts the branches from the first such one to the end.


def _jumps(node: Node) -> bool:
    return node.op in (remainder, fmod) or is_discrete(node)


def _input(node: Node) -> Step:
    value = node.value
    is_regular = not any(stride % value.itemsize for stride in value.strides)
    return Step.input(
        value.shape, value.dtype, tuple(s // value.itemsize for s in value.strides) if is_regular else None
    )


class Lowering:
    """`results` and `verdict` are steps on `inputs`. Constants are folded, and no step is there twice."""

    def __init__(self, trace: Trace, results: list[Node]) -> None:
        self.inputs: dict[Node, Step] = {}
        self._steps: dict[Node, Step] = {}
        self._made: dict[object, Step] = {}
        zero = Step.constant(np.float64(0))
        fault = strayed = turned = zero
        branches: dict[Node, list[tuple[int, bool]]] = defaultdict(list)
        for position, (node, outcome) in enumerate(trace.branches):
            branches[node].append((len(trace.branches) - position, outcome))
        must_be_true, may_raise = set(trace.conditions), set(trace.may_raise)

        graph = ancestors([*results, *must_be_true, *may_raise, *branches, *trace.ranges], computed_parents)
        # Rounding that is harmless elsewhere can tip a comparison or a floor, so what feeds one is left as typed.
        exact = set(ancestors(filter(_jumps, graph), computed_parents))
        # Each check follows its node, so that the checks of a loop repeat along with its steps.
        for node in graph:
            if node in trace.inputs:
                self._steps[node] = self.inputs[node] = step = _input(node)
            else:
                self._steps[node] = step = self._step(node, node in exact)
            if node in must_be_true:
                fault = self._total(add, fault, TRUE_PROBE, step)
            if node in may_raise:
                fault = self._total(add, fault, FINITE_PROBE, step)
            if node in trace.ranges:
                strayed = self._total(add, strayed, RANGE_PROBE, step, *trace.ranges[node])
            for remaining, outcome in branches.get(node, ()):
                sides = (0.0, float(remaining)) if outcome else (float(remaining), 0.0)
                turned = self._total(maximum, turned, choose, step, *sides)

        self.results = [self._steps[node] for node in results]
        for step in dict.fromkeys(self.results):
            if step.dtype.kind == "f" and (step.value is None or not is_finite(step.value)):
                fault = self._total(add, fault, FINITE_PROBE, step)
        self.verdict = Verdict(fault, strayed, turned)

    @staticmethod
    def _total(combine: Op, total: Step, op: Op, *args: Value) -> Step:
        if not args[0].size:
            return total
        part = Step(op, args, (), _FLOAT)
        return part if total.is_leaf else Step(combine, (total, part), (), _FLOAT)

    def _step(self, node: Node, exact: bool) -> Step:
        form, value = computed(node), node.value
        op, args, varies = form.op, list(form.args), False
        for i, parent in enumerate(form.parents):
            if parent is not None:
                args[i] = self._steps[parent]
                varies = varies or args[i].value is None
            elif isinstance(args[i], np.ndarray | np.generic):
                args[i] = Step.constant(args[i])
        is_one_row = (op is scatter or op is overwrite) and len(args) == 3  # A long loop keeps those apart.
        if not varies and not is_one_row:
            return Step.constant(value)
        if op in _KEEP_THE_VALUE and args[0].dtype == value.dtype:
            first: Step = args[0]
            return first
        if op.kind == "elementwise" and len(args) > 1:
            args = _with_plain_numbers(args)
        if not op.is_builtin and op.rules:
            return Step(op, tuple(args), value.shape, value.dtype, exact)
        key = op, *[x if type(x) is Step else key_of(x) for x in args]
        step = self._made.get(key)
        if step is None:
            step = self._made[key] = Step(op, tuple(args), value.shape, value.dtype)
        step.exact |= exact
        return step


def _with_plain_numbers(args: list[Value]) -> list[Value]:
    """A constant of one entry as a Python float, where that changes no type."""
    dtypes = [x.dtype for x in args if type(x) is Step and x.value is None]
    return [
        float(x.value)
        if type(x) is Step and x.value is not None and not x.shape and x.dtype.kind == "f" and x.dtype in dtypes
        else x
        for x in args
    ]
