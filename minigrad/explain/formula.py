"""`formula`: a gradient as a textbook would print it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.backward import walk
from ..core.node import Node, leaf
from ..core.op import Value
from ..eager.ancestry import ancestors
from ..eager.backward import differentiate, seed_for, walk_once
from ..eager.finite import is_finite
from ..eager.interpreter import current, node_of
from ..eager.masks import Masked
from ..eager.names import caller_variables, key_of
from ..eager.routes import as_identified, computed, reaching, skipped_by
from ..eager.rules import Rules
from ..eager.stable.logarithms import form_of
from ..eager.tensor import Tensor, wrap
from ..eager.views import node_for_gradient
from ..graph.tracing import LiteralTracer
from ..ops.arithmetic import add
from .naming import ACTIVATIONS, Naming
from .notation import Code, Latex, Name, Term, Text, latex_text, names_in, size

MAX_OPS = 300  # Beyond this many ops or seconds, the steps are given as the rules wrote them.
MAX_SECONDS = 3.0
_LONG = 14  # A gradient whose expression costs more than this becomes a named step.


class Line(NamedTuple):
    name: Name
    forms: list[Value]  # Equal terms, the last one the simplest.
    runnable: Value = None  # The last form again, with comparisons made numbers.


class Steps(list[str]):
    """The chain rule, a line for each named value. It prints one line below the other."""

    def __str__(self) -> str:
        return "\n".join(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Formula:
    """A gradient in symbols.

    `str()` gives the formula with its definitions, `latex` the same for a notebook, and `steps` the chain rule
    line by line. `eval(f.code, f.namespace)` is the gradient. `simplified` is False for plain steps.
    """

    def __init__(
        self,
        loss: str,
        lines: list[Line],
        steps: list[Line],
        definitions: dict[Name, Value],
        naming: Naming,
        facts: list[str],
        simplified: bool = True,
    ) -> None:
        self.simplified, self._loss, self._facts = simplified, loss, facts
        self._result, self._lines = lines[-1], _needed(lines)[:-1]
        self._definitions = _needed([*(Line(name, [term]) for name, term in definitions.items()), *lines])
        self._definitions = [line for line in self._definitions if line.name in definitions]
        used = dict.fromkeys(
            n for line in [self._result, *self._lines, *self._definitions] for n in names_in(line.forms[-1])
        )
        self._notes = {name: naming.notes[name] for name in used if name in naming.notes}
        text, code = Text(), Code()
        self.expression = text(self._result.forms[-1])
        self.steps = Steps(" = ".join(dict.fromkeys([line.name.text, *map(text, line.forms)])) for line in steps)
        code.namespace |= {code(n): _readable(naming.values[n]) for n in used if n in naming.values}
        parts = [f"{code(line.name)} := {code(line.runnable)}" for line in self._lines]
        self.code = f"({', '.join(parts)}, {code(self._result.runnable)})[-1]" if parts else code(self._result.runnable)
        self.namespace = code.namespace

    def __str__(self) -> str:
        text = Text()
        below = [f"{line.name.text} = {text(line.forms[-1])}" for line in self._lines[::-1] + self._definitions[::-1]]
        below += [f"{name.text} is {note}" for name, note in self._notes.items()]
        rows = [f"d{self._loss}/d{self._result.name.of} = {self.expression}"]
        rows += [("        " if i else "  where ") + row for i, row in enumerate(below)]
        return "\n".join(rows + [f"  using that {fact}" for fact in self._facts])

    __repr__ = __str__

    @property
    def latex(self) -> str:
        write = Latex(self._loss)
        lines = [self._result, *self._lines[::-1], *self._definitions[::-1]]
        rows = [f"{write(line.name)} &= {write(line.forms[-1])}" for line in lines]
        rows += [f"{write(name)} &\\;{latex_text('is ' + note)}" for name, note in self._notes.items()]
        rows += [f"&{latex_text('using that ' + fact)}" for fact in self._facts]
        return (
            rows[0].replace(" &=", " =", 1)
            if len(rows) == 1
            else "\\begin{aligned}" + " \\\\ ".join(rows) + "\\end{aligned}"
        )

    def _repr_latex_(self) -> str | None:
        return f"$\\displaystyle {self.latex}$" if len(self._lines) <= 60 else None


def _readable(value: Value) -> Value:
    return np.broadcast_to(value, value.shape) if type(value) is np.ndarray else value


def _needed(lines: list[Line]) -> list[Line]:
    """The last line, and the earlier ones that it depends on."""
    wanted, kept = {lines[-1].name}, []
    for line in reversed(lines):
        if line.name in wanted:
            wanted.update(names_in(line.forms[-1]))
            kept.append(line)
    return kept[::-1]


class _TooTangled(Exception):
    pass


def _between(root: Node, target: Node, view: Callable[[Node], Node]) -> list[Node]:
    """The nodes on the paths from `target` to `root`, oldest first."""
    path = {target: None}
    for node in ancestors([root], lambda node: view(node).parents):
        if node.requires_grad and any(parent in path for parent in view(node).parents):
            path[node] = None
    return list(path)


def _layers(path: list[Node], view: Callable[[Node], Node]) -> list[Node]:
    """The sums that matrix products feed, if a gradient passes through several of them in a row."""
    depth: dict[Node | None, int] = {path[0]: 0}
    last: dict[Node, None] = {}
    for node in path[1:]:
        step = view(node)
        is_product = step.op.name.endswith("matmul") and node.value.ndim > 0
        depth[node] = is_product + max(depth.get(parent, 0) for parent in step.parents)
        if is_product or step.op is add and [last.pop(p) for p in step.parents if p in last]:
            last[node] = None
    return list(last) if depth[path[-1]] > 1 else []


def _simplified(root: Node, target: Node, naming: Naming, loss: str) -> Formula:
    from .derivation import Derivation

    def view(node: Node) -> Node:
        # A stable form is shorter, unless it would hide one of the user's names.
        form = as_identified(node)
        skipped = () if form is node else skipped_by(node)
        hides = form.op.name not in ACTIVATIONS and any(n in naming.given for n in skipped)
        return node if hides or target in skipped else form

    deadline, path = time.monotonic() + MAX_SECONDS, _between(root, target, view)
    layers = _layers(path, view)
    for node in layers:
        naming.of(node, "z", numbered=True)
    derivation = Derivation(naming, view)
    algebra = derivation.algebra
    derivation.value(root)
    # Each gradient is carried in two forms: in terms of the last named step, and with the steps multiplied out.
    grads = {node: [algebra.number(0)] * 2 for node in path} | {root: [algebra.number(1)] * 2}
    lines, steps = [], []
    for node in reversed(path):
        if time.monotonic() > deadline:
            raise _TooTangled
        chained, closed = grads[node]
        is_first = chained == closed
        if node is target or naming.known(node) or algebra.cost(closed) > _LONG:
            closed = algebra.tidy(closed)
        is_cut = node is target or node in layers or algebra.cost(closed) > _LONG
        if is_cut or node in naming.given and node is not root:
            name, shape = naming.gradient(naming.of(node)), node.value.shape
            if node not in naming.given and view(node).args and naming.of(node) not in derivation.definitions:
                derivation.definitions[naming.of(node)] = derivation.values[node]
            closed = algebra.full(closed, shape) if is_cut else closed
            chained = algebra.tidy(chained) if is_cut or not is_first else algebra.lightly_tidy(chained)
            forms = [chained] + [closed] * (
                is_cut or algebra.cost(closed) <= algebra.cost(chained) + (-3 if is_first else 4)
            )
            steps.append(Line(name, [algebra.term(form) for form in forms]))
            chained = algebra.symbol(name, shape)
            if is_cut:
                lines.append(Line(name, [algebra.term(closed)], algebra.term(closed, numeric=True)))
                closed = chained
        for i, parent in enumerate(view(node).parents if node is not target else ()):
            if parent in grads and view(node).op.rules[i]:
                grads[parent] = [
                    total + derivation.pull(node, i, g) for total, g in zip(grads[parent], (chained, closed))
                ]
    age = {name: node.serial for node, name in naming.chosen.items()}
    definitions = {
        name: algebra.term(derivation.definitions[name])
        for name in sorted(derivation.definitions, key=lambda name: age.get(name, root.serial))
    }
    return Formula(loss, lines, steps, definitions, naming, list(algebra.facts))


def _plain(root: Node, target: Node, naming: Naming, loss: str, masked: bool, shown: Callable[[Node], Node]) -> Formula:
    """One line for each gradient, just as the rules compute it. The time is linear in the size of the graph."""

    def form(node: Node) -> Node:
        return node if target in skipped_by(node) else shown(node)

    rules = Rules(root, set(ancestors([root], lambda node: form(node).parents)), oldest=target.serial, form=form)
    with current.using(LiteralTracer(records=True)), np.errstate(all="ignore"):
        seed = wrap(leaf(seed_for(root)))
        apply_rule = Masked(rules, seed).apply_rule if masked else rules.on_tensors
        found = {node: node_of(g) for node, g in walk(root, seed, apply_rule, rules.wanted, rules.via).items()}
    result = found.get(target) or leaf(np.zeros_like(target.value))
    owners = {g: node for node, g in found.items()} | {result: target}
    terms: dict[Node, Value] = {}
    lines, definitions = [], {}
    for node in ancestors([result], lambda node: shown(node).parents):
        is_forward = node.serial <= root.serial
        if not node.args and not node.requires_grad:
            term = naming.known(node) or naming.data(node.value)
        elif naming.known(node) or not node.args:
            term = naming.of(node)
        else:
            term = naming.term(shown(node), terms.__getitem__)
            if is_forward:
                definitions[naming.of(node, "t", numbered=True)], term = term, naming.of(node)
        if node is result or type(term) is Term and (node in owners or size(term) > 12):
            stands_for = naming.of(owners[node], "t", numbered=True) if node in owners else None
            name = (
                naming.gradient(stands_for) if stands_for else Name(naming.fresh("g", numbered=True), node.value.ndim)
            )
            lines.append(Line(name, [term], term))
            term = name
        terms[node] = term
    return Formula(loss, lines, lines, definitions, naming, [], simplified=False)


def _evaluates_to(found: Formula, expected: Value) -> bool:
    try:
        with np.errstate(all="ignore"):
            value = np.asarray(eval(found.code, dict(found.namespace)), float)
    except (TypeError, ValueError, ZeroDivisionError, AttributeError, IndexError):
        return False
    slack = np.finfo(expected.dtype).eps ** 0.5
    scale = np.max(np.abs(expected), initial=1e-3, where=np.isfinite(expected))
    return value.shape == expected.shape and bool(
        np.all((abs(value - expected) <= slack * scale) | ~np.isfinite(expected))
    )


def derive(root: Node, wrt: Node, variables: dict[str, Any]) -> Formula:
    seed, graph = seed_for(root), ancestors([root])
    target = next((node for node in graph if key_of(node) is key_of(wrt)), wrt)

    def named() -> tuple[Naming, str]:
        naming = Naming(variables, [target, *graph] if target not in graph else graph)
        naming.of(target)
        return naming, (naming.known(root) or Name(naming.fresh("L", "J"))).text

    rules = Rules(root, {target}, oldest=target.serial, form=partial(reaching, target))
    found = differentiate(rules, seed, quiet=True)
    expected = np.asarray(found.get(target, np.zeros_like(target.value)), target.value.dtype)
    is_rescued = any(map(form_of, graph))
    simplified = None
    if len(graph) <= MAX_OPS:
        with suppress(_TooTangled):
            simplified = _simplified(root, target, *named())
    # Algebra assumes that nothing is 0 / 0, so the result is checked against the numbers.
    if simplified is not None and not is_rescued and _evaluates_to(simplified, expected):
        return simplified
    with np.errstate(all="ignore"):
        unmasked = walk_once(rules, seed).get(target, seed)
    plain = _plain(root, target, *named(), masked=not is_finite(unmasked), shown=computed)
    if not is_rescued:
        return plain
    # What was typed is the formula to read, but at these values only signed logarithms can compute it.
    typed = simplified or _plain(root, target, *named(), masked=False, shown=as_identified)
    typed.code, typed.namespace = plain.code, plain.namespace
    return typed


def formula(y: Tensor, wrt: Tensor) -> Formula:
    """The gradient of `y` for `wrt` as a formula, in the names of the caller's variables."""
    if not isinstance(y, Tensor) or not isinstance(wrt, Tensor) or not wrt.requires_grad:
        raise TypeError("formula takes a loss and one tensor that requires a gradient: mg.formula(L, w)")
    if y.size != 1:
        raise ValueError(f"formula needs one number to differentiate, not shape {y.shape}; use y.sum() or y[i]")
    return derive(node_of(y), node_for_gradient(wrt, node_of(y)), caller_variables())
