"""One traced case of a compiled function: generated code that checks a call, computes it, and commits it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.node import Node, leaf
from ..core.op import Function, Value
from ..eager.interpreter import RECORDING
from ..eager.parameters import lock
from ..eager.released import released
from ..eager.tensor import wrap
from ..transforms.trees import DICTS, branches
from .backends import Plan
from .commit import Commit
from .gradients import Reliance, Shadow, state_of
from .lifting import layout
from .lowering import Lowering
from .program import Program
from .recording import Recording
from .source import indented


@dataclass
class Refusal:
    """What a case returns in place of a result. It has changed nothing."""

    was_computed: bool = True
    is_fault: bool = False
    branch: int | None = None  # The first one that went the other way.


MISS = Refusal(was_computed=False)  # The call is of another kind.
ALIASED = Refusal(was_computed=False, is_fault=True)


class _Writer:
    """Writes `run(args, keywords)`, which calls `compute`."""

    def __init__(self, recording: Recording, lowering: Lowering) -> None:
        self.recording, self.lowering = recording, lowering
        self.trace, self.lifter, self.source = recording.trace, recording.lifter, recording.source
        self.name = self.source.name

    def _guards(self) -> list[str]:
        guards = [guard for guard in self.recording.guards.all if guard.is_checked]
        checks = list(dict.fromkeys(guard.check for guard in guards if guard not in self.recording.broken))
        return [f"if not ({' and '.join(checks[i : i + 4])}): return MISS" for i in range(0, len(checks), 4)]

    def _tensors(self) -> list[str]:
        """Fetch the state of each tensor that the function used, and miss if its kind has changed."""
        trace, name, written, lines = self.trace, self.name, self.recording.written, []
        positions = {t: position for position, t in enumerate(written)}
        for i, (t, node) in enumerate(trace.held.items()):
            local = self.lifter.tensors.get(t)
            tensor = local or name(t)
            if t in trace.shadows or t in written:
                lines.append(f"n{i} = {tensor}._node; h{i} = n{i}.value")
            else:
                lines.append(
                    f"n{i} = {tensor}._node if {tensor}._view is None else node_of({tensor}); h{i} = n{i}.value"
                )
                if written:
                    lines.append(
                        f"if {tensor}._view is not None and {tensor}._view.base in {name(written)}: return ALIASED"
                    )
            trace.inputs[node].expression = f"h{i}"
            same_layout = layout(self.source, f"h{i}", RECORDING.node_of(t).value)
            checks = [f"{same_layout} and n{i}.requires_grad is {node.requires_grad}"]
            if t in written:  # What the last call left there is known to fit.
                checks = [f"(n{i} is committed[{positions[t]}] or {checks[0]})"]
            if t in trace.shadows:
                checks += [f"n{i}.parameter is {name(trace.shadows[t].real)}", *self._gradient(trace.shadows[t])]
            elif t in written:
                checks.append(f"n{i}.parameter is None")
            if local and t in written:
                checks.append(f"{local} is {name(t)}")
            elif local and not node.requires_grad:
                checks += [f"{local} is not {name(other)}" for other in written if other.shape == t.shape]
            lines.append(f"if not ({' and '.join(checks)}): return MISS")
        return lines

    def _gradient(self, shadow: Shadow) -> list[str]:
        parameter, ledger = self.name(shadow.real), self.name(shadow.ledger)
        if shadow.reliance is Reliance.FRESH_START:
            return [
                f"({ledger}.spent_at or {parameter}.grad is None)",
                f"({ledger}.is_zeroed and not {ledger}.spent_at) is {shadow.starts_zeroed}",
            ]
        if shadow.reliance is not Reliance.ALL:
            return []
        checks = [f"state_of({parameter}) == {self.name(shadow.first_state)}"]
        if shadow.first_node in self.lowering.inputs:
            self.trace.inputs[shadow.first_node].expression = f"{parameter}.grad"
            checks.append(layout(self.source, f"{parameter}.grad", shadow.real_grad))
        return checks

    def _aliases(self) -> list[str]:
        """An array that is written to may not share its memory with one that is read."""
        others = [local for local, _, _ in self.lifter.arrays] + [self.name(x) for x in self.recording.guards.arrays]
        return [
            f"if np.may_share_memory({local}, {other}): return ALIASED"
            for local in self.recording.overwritten
            for other in others
            if other != local
        ]

    def _computation(self, values: list[str]) -> list[str]:
        """If the call is refused, the random generators are put back."""
        name, fetch, rewind, arguments = self.name, [], [], []
        generators = dict.fromkeys(given.generator for given in self.trace.inputs.values() if given.generator)
        for i, generator in enumerate(generators):
            fetch.append(f"state{i} = {name(generator)}.bit_generator.state")
            rewind.append(f"{name(generator)}.bit_generator.state = state{i}")
        for i, (node, given) in enumerate(self.trace.inputs.items()):
            if given.produce:
                fetch.append(f"d{i} = {name(given.produce)}()")
                given.expression = f"d{i}"
            if node in self.lowering.inputs:
                arguments.append(given.expression)
        return [
            *fetch,
            "try:",
            f"    {', '.join([*values, 'fault', 'strayed', 'turned'])} = compute({', '.join(arguments)})",
            "except Exception:",
            "    fault, strayed, turned = 1, 0, 0",
            "if fault or strayed or turned:",
            *indented(rewind),
            "    return refusal(strayed, turned)",
        ]

    def _result(self, node: Node, value: str) -> str:
        if not self.trace.is_plain[node]:
            return f"wrap(released({value}))" if node.requires_grad else f"wrap(leaf({value}))"
        if node in self.trace.zero_dimensional:
            return f"np.array({value})"
        return f"float({value})" if self.trace.is_python_float[node] else value

    def _spelled(self, tree: Value, leaves: Iterator[str]) -> str:
        parts = branches(tree)
        if parts is None:
            return next(leaves)
        items = {self.name(key): self._spelled(part, leaves) for key, part in parts.items()}
        if isinstance(tree, DICTS):
            spelled = "{" + ", ".join(f"{key}: {item}" for key, item in items.items()) + "}"
        else:
            listed = "".join(item + ", " for item in items.values())
            spelled = f"[{listed}]" if isinstance(tree, list) else f"({listed})"
        kind = type(tree)
        return spelled if kind in (dict, list, tuple) else f"{self.name(getattr(kind, '_make', kind))}({spelled})"

    def _commit(self, values: list[str]) -> list[str]:
        recording, name, remaining = self.recording, self.name, iter(values)
        returned = {i: self._result(node, next(remaining)) for i, node in recording.returned.items()}
        written = "".join(next(remaining) + ", " for _ in recording.written)
        grads = "".join(next(remaining) + ", " for _ in recording.grads)
        lines = [f"{local}[...] = {next(remaining)}" for local in recording.overwritten]
        differentiated, cleared = [s.real for s in recording.grads], [s.real for s in recording.cleared]
        commit = Commit(self.trace.entries, list(recording.written), differentiated, cleared, self.trace.effects)
        self.source.namespace["committed"] = commit.nodes
        if not commit.is_empty():
            lines.append(f"{name(commit, 'commit')}(({written}), ({grads}))")
        leaves = [
            returned.get(i) or (f"{name(x)}.copy()" if type(x) is np.ndarray else name(x))
            for i, x in enumerate(recording.leaves)
        ]
        return [*lines, f"return {self._spelled(recording.result, iter(leaves))}"]

    def lines(self) -> list[str]:
        values = [f"r{i}" for i in range(len(self.lowering.results))]
        checks = self.lifter.lines + self._guards() + self._tensors() + self._aliases()
        lines = ["try:", *indented(checks), "except (LookupError, AttributeError, ValueError):", "    return MISS"]
        lines += self._computation(values) + self._commit(values)
        shadows = self.trace.shadows.items()
        kept = [shadow for t, shadow in shadows if shadow in self.recording.grads and t not in self.recording.written]
        if any(shadow.reliance is not Reliance.NONE for shadow in kept):
            lines = ["with lock:", *indented(lines)]  # It adds to gradients, as other threads may.
        return lines


class Case:
    """`run(args, keywords)` gives the call's result or a `Refusal`."""

    def __init__(self, recording: Recording, backend: str) -> None:
        trace, lowering = recording.trace, Lowering(recording.trace, recording.outputs)
        self.outcomes = [outcome for _, outcome in trace.branches]
        self.has_skipped = trace.has_skipped
        self.faults_are_final = False  # Tracing where it faults has been tried, and gave nothing better.
        inputs = [lowering.inputs[node] for node in trace.inputs if node in lowering.inputs]
        self._plan: Plan | None = Plan(inputs, [*lowering.results, *lowering.verdict])
        self._scope = recording.source.namespace
        self._scope |= {"MISS": MISS, "ALIASED": ALIASED, "refusal": self._refusal, "lock": lock}
        self._scope |= {"leaf": leaf, "wrap": wrap, "released": released}
        self._scope |= {"node_of": RECORDING.node_of, "state_of": state_of}
        self.run, self._text = recording.source.define("run", "args, keywords", _Writer(recording, lowering).lines())

        self._calls_left = self._plan.calls_before_native() if backend == "auto" else 0
        self._use(self._plan.program(native=backend != "numpy" and not self._calls_left))
        if self._calls_left:
            self._scope["compute"] = self._counting
        else:
            self._plan = None

    def _use(self, program: Program) -> None:
        self._program, self._scope["compute"] = program, program.compute

    def _counting(self, *inputs: Value) -> Value:
        """NumPy answers until the calls have earned native code."""
        self._calls_left -= 1
        if self._calls_left < 0 and self._plan is not None:
            plan, self._plan = self._plan, None
            self._use(plan.program(native=True))
        compute: Function = self._program.compute
        return compute(*inputs)

    def _refusal(self, strayed: float, turned: float) -> Refusal:
        if turned:
            return Refusal(branch=len(self.outcomes) - int(turned))
        return Refusal(is_fault=not strayed)

    def turns_off(self, other: Case, branch: int) -> bool:
        """Whether this case takes the other's way up to a branch, and then goes the opposite way."""
        expected = [*other.outcomes[:branch], not other.outcomes[branch]]
        return self.outcomes[: branch + 1] == expected

    @property
    def source(self) -> str:
        return f"{self._text}\n{self._program.text}"
