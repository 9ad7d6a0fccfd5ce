"""One traced case of a compiled function: its checks, its program, and the code that commits its results."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.node import Node, leaf
from ..core.op import Function, Value
from ..eager.ancestry import ancestors
from ..eager.handle import Handle
from ..eager.interpreter import RECORDING, current
from ..eager.ledger import latest
from ..eager.names import name_of, set_name
from ..eager.parameters import lock
from ..eager.released import released
from ..eager.settled import SETTLED
from ..eager.tensor import Tensor, wrap
from ..graph.expression import needed
from ..ops.base import holds_tensor
from ..ops.copies import storage_order, stored
from ..transforms.trees import branches, flatten
from .gradients import Reliance, Shadow, state_of
from .lifting import Lifter, Lifts, layout
from .pins import Pin, Pins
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
        self.source, self.trace = Source(), Trace(current.get().records, computes_all)
        self.source.namespace |= {"MISS": MISS, "EAGER": EAGER, "isfinite": math.isfinite}
        self.source.namespace |= {"leaf": leaf, "wrap": wrap, "released": released}
        self.source.namespace |= {"node_of": RECORDING.node_of, "state_of": state_of, "lock": lock}
        self.pins = Pins(self.source)
        self.lifter = Lifter(self.trace, self.source, self.pins, lifts)
        self.changed: list[Pin] = []

    def record(self, f: Function, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        """Trace the function. If that fails, whatever it changed in Python is put back."""
        lifter = self.lifter
        lifter.require(f"len(args) == {len(args)}" if keywords else f"len(args) == {len(args)} and not keywords")
        f = lifter.function(f)
        args = [lifter.argument(f"args[{i}]", value) for i, value in enumerate(args)]
        keywords = lifter.argument("keywords", keywords) if keywords else {}
        self.pins.finish()
        for t in self.pins.tensors & lifter.tensors.keys():
            lifter.require(f"{lifter.tensors[t]} is {self.source.name(t)}")
        streams = [(g, _random_state(g)) for g in (np.random, random, *self.pins.generators)]
        try:
            try:
                self._call(f, args, keywords)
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

    def _call(self, f: Function, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        with lock, current.using(self.trace), np.errstate(all="ignore"):
            reached_at = latest.reached_at
            try:
                self.result = f(*args, **keywords)
            finally:
                latest.reached_at = reached_at
                for shadow in self.trace.shadows.values():
                    shadow.restore()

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
        with current.using(trace), np.errstate(all="ignore"):
            self.returned = {
                i: trace.node_of(x)
                for i, x in enumerate(self.leaves)
                if type(x) is Tensor and not (x._node.serial < trace.start and x.is_parameter)
            }
            self.grads = {t: self._new_gradient(s) for t, s in trace.shadows.items() if self._has_new_gradient(s)}
        has_differentiated = any(root() for s in trace.shadows.values() for root, _, _ in s.history.losses)
        if trace.records and not has_differentiated and any(map(self._is_open, self.returned.values())):
            raise Untraceable(
                "it returns a tensor that may be differentiated later (compile mg.value_and_grad(f) "
                "or the whole step, or call it under mg.no_grad())"
            )
        self.written = {t: node for t, node in trace.now.items() if node is not trace.held[t]}
        if any(t._view is not None and t._view.base in self.written for t in trace.held):
            raise Untraceable("it writes to a tensor, and uses a view of it that was taken outside")
        self.overwritten = {name: t._node for name, t, first in self.lifter.arrays if t._node is not first}
        self.outputs = [*self.returned.values(), *self.written.values(), *self.overwritten.values()]
        self.outputs += [node for node in self.grads.values() if node is not None]
        with np.errstate(all="ignore"):
            self.steps, self.inputs = trace.plan(self.outputs)

    @staticmethod
    def _has_new_gradient(shadow: Shadow) -> bool:
        if shadow.reliance is Reliance.NONE or shadow.grad is not shadow.first_grad:
            return True
        return shadow.grad is not None and shadow.grad._node is not shadow.first_node

    def _new_gradient(self, shadow: Shadow) -> Node | None:
        return None if shadow.grad is None else self.trace.node_of(Tensor(shadow.grad))

    def _is_open(self, node: Node) -> bool:
        """Whether a result may be differentiated later, for a real parameter."""
        if not node.requires_grad or SETTLED.of(node):
            return False
        graph = ancestors([node], lambda n: n.parents if n.requires_grad else ())
        return any(n.requires_grad and n in self.trace.inputs for n in graph)

    def fingerprint(self) -> list[Any]:
        steps = needed(self.steps)
        number = {step: i for i, step in enumerate(steps)}
        return [
            (
                s.op.name,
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
            lines.append(f"t{i} = {local or name(t)}")
            if t in trace.shadows or t in self.written:
                lines.append(f"n{i} = t{i}._node; h{i} = n{i}.value")
            else:
                lines.append(f"n{i} = t{i}._node if t{i}._view is None else node_of(t{i}); h{i} = n{i}.value")
                if self.written:
                    lines.append(f"if t{i}._view is not None and t{i}._view.base in {name(self.written)}: return EAGER")
            trace.inputs[node].expression = f"h{i}"
            checks = [
                layout(self.source, f"h{i}", RECORDING.node_of(t).value),
                f"n{i}.requires_grad is {node.requires_grad}",
            ]
            if t in trace.shadows:
                checks += [f"n{i}.parameter is {name(trace.shadows[t].real)}", *self._gradient_checks(trace.shadows[t])]
            elif t in self.written:
                checks.append(f"n{i}.parameter is None")
            if local and t in self.written:
                checks.append(f"t{i} is {name(t)}")
            elif local and not node.requires_grad:
                checks += [f"t{i} is not {name(other)}" for other in self.written if other.shape == t.shape]
            lines.append(f"if not ({' and '.join(checks)}): return MISS")
        for local in self.overwritten:
            lines += [
                f"if np.may_share_memory({local}, {other}): return EAGER"
                for other, _, _ in lifter.arrays
                if other != local
            ]
        return lines

    def _gradient_checks(self, shadow: Shadow) -> list[str]:
        parameter, ledger = self.source.name(shadow.real), self.source.name(shadow.ledger)
        if shadow.reliance is Reliance.FRESH_START:
            return [
                f"({ledger}.spent_at or {parameter}.grad is None)",
                f"({ledger}.is_zeroed and not {ledger}.spent_at) is {shadow.starts_zeroed}",
            ]
        if shadow.reliance is not Reliance.ALL:
            return []
        checks = [f"state_of({parameter}) == {self.source.name(shadow.first_state)}"]
        if shadow.first_node in self.inputs:
            self.trace.inputs[shadow.first_node].expression = f"{parameter}.grad"
            checks.append(layout(self.source, f"{parameter}.grad", shadow.real.grad))
        return checks

    def _write(self, t: Handle, value: str) -> list[str]:
        name, old = self.source.name, t._node
        order = storage_order(old.value)
        if order != tuple(range(t.ndim)):
            value = f"{name(stored.forward)}({value}, {order})"
        elif t.ndim > 1:
            value = f"{name(np.ascontiguousarray)}({value})"
        if t in self.trace.shadows:
            return [f"{name(t)}._node = leaf({value}, {old.requires_grad}, {name(self.trace.shadows[t].real)})"]
        lines = [f"{name(t)}._node = leaf({value})"]
        if name_of(old) is not None:
            lines.append(f"{name(set_name)}({name(t)}._node, {name(name_of(old))})")
        return lines

    def _commit(self, values: list[str]) -> list[str]:
        trace, name = self.trace, self.source.name
        returned, remaining = values[: len(self.returned)], iter(values[len(self.returned) :])
        lines = [f"{name(entry)}({', '.join(map(name, args))})" for entry, args in trace.entries]
        for t in self.written:
            lines += self._write(t, next(remaining))
        lines += [f"{local}[...] = {next(remaining)}" for local in self.overwritten]
        for t, node in self.grads.items():
            value = "None" if node is None else next(remaining)
            if node is not None and not t.ndim:
                value = f"np.array({value})"
            lines.append(f"{name(trace.shadows[t].real)}.grad = {value}")
        lines += [f"{name(effect)}()" for effect in trace.effects]
        plain, results = trace.plain_results(list(self.returned.values())), dict(zip(self.returned, returned))
        parts = []
        for i, x in enumerate(self.leaves):
            if i not in self.returned:
                parts.append(f"{name(x)}.copy()" if type(x) is np.ndarray else name(x))
            elif (node := self.returned[i]) in plain:
                parts.append(f"np.array({results[i]})" if node in trace.zero_dimensional else results[i])
            else:
                parts.append(f"wrap(released({results[i]}))" if node.requires_grad else f"wrap(leaf({results[i]}))")
        return [*lines, f"return {self._spelled(self.result, iter(parts))}"]

    def _spelled(self, tree: Any, leaves: Iterator[str]) -> str:
        parts = branches(tree)
        if parts is None:
            return next(leaves)
        items = {self.source.name(key): self._spelled(part, leaves) for key, part in parts.items()}
        if isinstance(tree, dict):
            return "{" + ", ".join(f"{key}: {item}" for key, item in items.items()) + "}"
        listed = "".join(item + ", " for item in items.values())
        if isinstance(tree, list):
            return f"[{listed}]"
        return f"{self.source.name(type(tree))}({listed})" if hasattr(tree, "_make") else f"({listed})"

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
                if is_float:
                    expression = f"{name(node.value.dtype.type)}({expression})"
                fetch.append(f"{program.name(self.inputs[node])} = {expression}")
            elif given.generator:
                fetch.append(str(expression))
        *values, guard = map(program.name, program.results)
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
            f"    failed = not isfinite({guard})",
            "except Exception:",
            "    failed = True",
        ]
        lines += ["if failed:", *indented(rewind), "    return EAGER", *self._commit(values)]
        if any(self.trace.shadows[t].reliance is not Reliance.NONE and t not in self.written for t in self.grads):
            lines = ["with lock:", *indented(lines)]  # It adds to gradients, as other threads may.
        run, text = self.source.define("run", "args, keywords", lines)
        return run, "\n".join([text, *program.parts])


def _listed(state: Any) -> Any:
    return [x.tolist() if isinstance(x, np.ndarray) else x for x in flatten(state)[0]]
