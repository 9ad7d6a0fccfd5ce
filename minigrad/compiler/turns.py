"""Running a long program from Python: one function for each pattern, called turn by turn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.op import Function, Value
from ..graph.expression import COPY, Step, base_of
from .repeats import Pattern, Repeats


class _Call(NamedTuple):
    """The numbers are positions in the list of values."""

    function: Function
    sources: list[int]
    targets: list[int]
    done: list[int]


def _view_function(view: Step) -> Function:
    forward, settings = view.op.forward, view.args[1:]
    return lambda x: (forward(x, *settings),)


def turn_by_turn(repeats: Repeats, function_for: Callable[[Pattern], Function]) -> Function:
    """The function from the program's inputs to its results."""
    functions = {pattern: function_for(pattern) for pattern in repeats.patterns}
    slots = {step: i for i, step in enumerate(repeats.inputs + repeats.constants)}
    views: dict[Step, list[int]] = {}
    calls: list[_Call] = []

    def slot(step: Step) -> int:
        if step not in slots:
            sources = [slot(step.args[0])] if step.is_view else []
            slots[step] = len(slots)
            if sources:
                calls.append(_Call(_view_function(step), sources, [slots[step]], []))
                views.setdefault(base_of(step), []).append(slots[step])
        return slots[step]

    for pattern, inputs, outputs, last_reads in repeats.turns:
        sources, targets = [slot(x) for x in inputs], [slot(x) for x in outputs]
        done = [i for x in last_reads if x.shape for i in (slots[x], *views.get(x, ()))]
        calls.append(_Call(functions[pattern], sources, targets, done))
    results = [slot(step) for step in repeats.results]
    rest = [step.value for step in repeats.constants]
    rest += [None] * (len(slots) - len(repeats.inputs) - len(rest))
    kinds = [step.dtype.type if not step.shape else None for step in repeats.inputs]

    @np.errstate(all="ignore")
    def compute(*inputs: Value) -> list[Value]:
        values = [x if kind is None else kind(x) for x, kind in zip(inputs, kinds)] + rest
        read = values.__getitem__
        for function, sources, targets, done in calls:
            for target, value in zip(targets, function(*map(read, sources))):
                values[target] = value
            for i in done:
                values[i] = None
        return [COPY.forward(values[i])[()] for i in results]

    return compute
