"""One traced case of a compiled function: its checks, its program, and the code that commits its results."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..lifetime import released
from ..node import Node, ancestors, clock, is_recording, leaf, recording
from ..ops.base import Function, Value, holds_tensor
from ..tensor import Tensor, wrap
from ..trees import flatten
from .lifting import Lifter, Lifts, layout
from .pins import Pin, Pins
from .plan import needed
from .program import Program
from .source import Source, indented
from .trace import Trace, Untraceable

MISS, EAGER = object(), object()  # The call does not fit this case; it must be run again without the compiler.


def _random_state(generator: Any) -> Any:
    return (
        generator.bit_generator.state
        if isinstance(generator, np.random.Generator)
        else (getattr(generator, "get_state", None) or generator.getstate)()
    )


def _set_random_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (getattr(generator, "set_state", None) or generator.setstate)(state)


def _is_bookkeeping(pin: Pin) -> bool:
    """Whether a change is a counter or a log, which may stay at what the tracing call made it."""
    now = pin.read()
    if isinstance(now, list):
        added = now[len(pin.before or ()) :]
        return bool(added) and all(isinstance(x, int | str | np.dtype | None) for x in flatten(added)[0])
    return type(now) is type(pin.before) and type(now) in (int, Tally)


class Tally:
    """Stands in for a counter. It can be added to and nothing else, so a function that reads it raises."""

    def __add__(self, other: int) -> "Tally":
        return Tally()

    def __eq__(self, *_: object) -> bool:
        raise TypeError("the counter is read")

    __bool__ = __eq__


class Entry:
    """One trace. `compile` gives `run(args, keywords)`: the result, or MISS or EAGER with nothing changed."""

    def __init__(self, lifts: Lifts, computes_all: bool) -> None:
        self.source, self.trace = Source(), Trace(computes_all)
        self.source.namespace |= {"MISS": MISS, "EAGER": EAGER, "isfinite": math.isfinite}
        self.source.namespace |= {"Node": Node, "wrap": wrap, "released": released, "clock": clock}
        self.pins = Pins(self.source)
        self.lifter = Lifter(self.trace, self.source, self.pins, lifts)
        self.changed: list[Pin] = []

    def record(self, f: Function, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        """Trace the function. If that fails, whatever it changed in Python is put back."""
        lifter = self.lifter
        lifter.require(f"len(args) == {len(args)}" + " and not keywords" * (not keywords))
        f = lifter.function(f)
        args = [lifter.argument(f"args[{i}]", value) for i, value in enumerate(args)]
        keywords = lifter.argument("keywords", keywords) if keywords else {}
        self.pins.finish()
        for t in self.pins.tensors & lifter.tensors.keys():
            lifter.require(f"{lifter.tensors[t]} is {self.source.name(t)}")
        streams = [(g, _random_state(g)) for g in (np.random, random, *self.pins.generators)]
        try:
            try:
                with recording(is_recording(), self.trace), np.errstate(all="ignore"):
                    self.result = f(*args, **keywords)
            finally:
                self.changed = [pin for pin in self.pins.all if not self._holds(pin)]
                drawn = [(g, state) for g, state in streams if _listed(state) != _listed(_random_state(g))]
                for generator, state in drawn:
                    _set_random_state(generator, state)
            if drawn:
                raise Untraceable("it draws random numbers (draw them outside and pass them in, or use nn.Dropout)")
            if lifter.changed_arguments() or not all(map(_is_bookkeeping, self.changed)):
                raise Untraceable(
                    "it changes Python variables (keep state in tensors, and return what you want to log)"
                )
            self._collect()
        except BaseException:
            self.undo()
            raise

    def _holds(self, pin: Pin) -> bool:
        try:
            return bool(eval(pin.check, self.source.namespace))
        except (LookupError, AttributeError, ValueError):
            return False

    def undo(self) -> None:
        for pin in reversed(self.changed):
            pin.write(pin.before)

    def _collect(self) -> None:
        """Find everything that leaves the function: its result, its writes and its gradients."""
        trace = self.trace
        self.leaves = flatten(self.result)[0]
        if any(hasattr(x, "__dict__") and holds_tensor(list(vars(x).values())) for x in self.leaves):
            raise Untraceable("it returns tensors inside an object (return a tuple or a dict)")
        self.returned = {
            i: trace.node_of(x)
            for i, x in enumerate(self.leaves)
            if type(x) is Tensor and not (x._node.serial < trace.start and x.is_parameter)
        }
        has_differentiated = any(ref() for n in trace.held.values() if n.needs for ref, _, _ in n.note.losses)
        for node in self.returned.values() if is_recording() and not has_differentiated else ():
            if node.needs and not (node.note and node.note.spent) and self._is_open(node):
                raise Untraceable(
                    "it returns a tensor that may be differentiated later (compile mg.value_and_grad(f) "
                    "or the whole step, or call it under mg.no_grad())"
                )
        self.written = {t: node for t, node in trace.now.items() if node is not trace.held[t]}
        self.grads = {
            t: g
            for t, before in trace.gradients.items()
            if (g := trace.held[t].note.grad) is not before or g is not None and g._node not in trace.inputs
        }
        self.overwritten = {name: t._node for name, t, first in self.lifter.arrays if t._node is not first}
        self.outputs = [*self.returned.values(), *self.written.values(), *self.overwritten.values()]
        self.outputs += [
            g._node if type(g) is Tensor else Tensor(g)._node for g in self.grads.values() if g is not None
        ]
        with np.errstate(all="ignore"):
            self.steps, self.inputs = trace.plan(self.outputs)

    def _is_open(self, node: Node) -> bool:
        """Whether a result depends on a real parameter."""
        graph = ancestors([node], lambda n: n if n.needs else leaf(None))
        return any(n.needs and n in self.trace.inputs for n in graph)

    def fingerprint(self) -> list[Any]:
        steps = needed(self.steps)
        number = {step: i for i, step in enumerate(steps)}
        return [
            (
                s.op and s.op.name,
                [number.get(a) if type(a) is type(s) else repr(a) for a in s.args],
                s.value is None or s.value.tobytes(),
            )
            for s in steps
        ] + [repr(x) for x in self.leaves if type(x) is not Tensor]

    def _checks(self) -> list[str]:
        """Fetch the state of each tensor that the function used, and miss if its kind has changed."""
        lifter, trace, name, lines = self.lifter, self.trace, self.source.name, []
        pins = [pin.check for pin in self.pins.all if not any(pin is changed for changed in self.changed)]
        lines += [f"if not ({' and '.join(pins[i : i + 4])}): return MISS" for i in range(0, len(pins), 4)]
        for i, (t, node) in enumerate(trace.held.items()):
            local = lifter.tensors.get(t)
            lines += [f"t{i} = {local or name(t)}", f"n{i} = t{i}._node; h{i} = n{i}.value"]
            trace.inputs[node].expression, real = f"h{i}", t._node
            checks = [
                layout(self.source, f"h{i}", real.value),
                f"n{i}.note is {name(real.note)}" if node.needs else f"not n{i}.needs",
            ]
            if local and t in self.written:
                checks.append(f"t{i} is {name(t)}")
            elif local and not node.needs:
                checks += [
                    f"t{i} is not {name(other)}"
                    for other in self.written
                    if not other.is_parameter and other.shape == t.shape
                ]
            if node.needs:
                variable, before = name(real.note), trace.gradients[t]
                checks.append(
                    f"{variable}.grad is {'' if before is None else 'not '}None "
                    f"and {variable}.changed is {real.note.changed} and {variable}.applied is {real.note.applied}"
                )
                if (
                    before is not None
                    and (first := next(n for n in trace.inputs if n.serial > node.serial)) in self.inputs
                ):
                    trace.inputs[first].expression = f"{variable}.grad"
                    checks.append(layout(self.source, f"{variable}.grad", real.note.grad))
            lines.append(f"if not ({' and '.join(checks)}): return MISS")
        for local in self.overwritten:
            lines += [
                f"if np.may_share_memory({local}, {other}): return EAGER"
                for other, _, _ in lifter.arrays
                if other != local
            ]
        return lines

    def _commit(self, values: list[str]) -> list[str]:
        trace, name, lines = self.trace, self.source.name, []
        returned, remaining = values[: len(self.returned)], iter(values[len(self.returned) :])
        for t, node in self.written.items():
            note = name(t._node.note if t._node.op is None else None)
            lines += [f"{note}.updated_at = clock()"] * node.needs + [
                f"{name(t)}._node = Node(None, (), (), {next(remaining)}, {node.needs}, {note})"
            ]
        lines += [f"{local}[...] = {next(remaining)}" for local in self.overwritten]
        for t in trace.gradients:
            shadow, variable = trace.held[t].note, name(t._node.note)
            if t in self.grads:
                lines.append(
                    f"{variable}.grad = "
                    + (
                        "None"
                        if self.grads[t] is None
                        else next(remaining)
                        if t.ndim
                        else f"np.array({next(remaining)})"
                    )
                )
            if (shadow.changed, shadow.applied) != (t._node.note.changed, t._node.note.applied):
                lines.append(f"{variable}.changed, {variable}.applied = {shadow.changed}, {shadow.applied}")
        lines += [f"{name(effect)}()" for effect in trace.effects]
        plain, results = trace.plain_results(list(self.returned.values())), dict(zip(self.returned, returned))
        parts = []
        for i, x in enumerate(self.leaves):
            if i not in self.returned:
                parts.append(f"{name(x)}.copy()" if type(x) is np.ndarray else name(x))
            elif (node := self.returned[i]) in plain:
                parts.append(f"np.array({results[i]})" if node in trace.zero_dimensional else results[i])
            else:
                parts.append(
                    f"wrap(released({results[i]}))" if node.needs else f"wrap(Node(None, (), (), {results[i]}, False))"
                )
        return [*lines, f"return {self._spelled(self.result, iter(parts))}"]

    def _spelled(self, tree: Any, parts: Any) -> str:
        if isinstance(tree, dict):
            return (
                "{"
                + ", ".join(f"{self.source.name(key)}: {self._spelled(item, parts)}" for key, item in tree.items())
                + "}"
            )
        if not isinstance(tree, list | tuple):
            return next(parts)  # type: ignore[no-any-return]
        items = "".join(self._spelled(item, parts) + ", " for item in tree)
        return (
            f"[{items}]"
            if isinstance(tree, list)
            else f"{self.source.name(type(tree)) * hasattr(tree, '_make')}({items})"
        )

    def compile(self, native: bool) -> tuple[Function, str]:
        name, checks = self.source.name, self._checks()
        with np.errstate(all="ignore"):
            program = Program(self.steps, self.source, native)
        fetch: list[str] = []
        rewind: list[str] = []
        for node, given in self.trace.inputs.items():
            if given.generator and not any(line.startswith(f"{name(given.generator)}.") for line in rewind):
                fetch.append(f"state{len(rewind)} = {name(given.generator)}.bit_generator.state")
                rewind.append(f"{name(given.generator)}.bit_generator.state = state{len(rewind)}")
            expression = given.expression or given.produce and f"{name(given.produce)}()"
            if node in self.inputs:
                is_float = not node.value.ndim and (program.uses_numpy or self.inputs[node] in program.results)
                fetch.append(
                    f"{program.name(self.inputs[node])} = {name(node.value.dtype.type) * is_float}({expression})"
                )
            elif given.generator:
                fetch.append(str(expression))
        *values, alarm = map(program.name, program.results)
        body = ["with np.errstate(all='ignore'):", *indented(program.lines)] if program.uses_numpy else program.lines
        lines = [
            "try:",
            *indented(self.lifter.lines + checks),
            "except (LookupError, AttributeError, ValueError):",
            "    return MISS",
            *fetch,
        ]
        lines += [
            "try:",
            *indented(body),
            f"    failed = not isfinite({alarm})",
            "except Exception:",
            "    failed = True",
        ]
        lines += ["if failed:", *indented(rewind), "    return EAGER", *self._commit(values)]
        run, text = self.source.define("run", "args, keywords", lines)
        return run, "\n".join([text, *program.parts])


def _listed(state: Any) -> Any:
    return [x.tolist() if isinstance(x, np.ndarray) else x for x in flatten(state)[0]]
