"""From a graph to its diagram."""

import time
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ...core.node import Node, leaf
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...eager.backward import differentiate
from ...eager.names import LAYER
from ...eager.parameters import parameter_of
from ...eager.released import RELEASED
from ...eager.routes import reaching, skipped_by
from ...eager.rules import Rules
from ..formula.arrays import TooTangled
from ..formula.local import local_rule
from ..names.name import Name
from ..names.naming import Naming
from ..names.scope import Scope
from ..notation import names_in, size, step, symbol
from .board import Board
from .diagram import Box, Diagram, Wire
from .folding import Group, first_fault, fold, is_layer, is_op
from .labels import Labels
from .wording import WIDTH, as_factor, joint_summary, number, pattern, shape_text, summary, wrapped

_SECONDS = 2.0  # For the algebra on the wires.


def _gradients(steps: dict[Node, Node], root: Node, wanted: set[Node]) -> dict[Node, Value]:
    """The gradient of each wanted node. Those that a stable form goes around take it from the typed graph."""
    if not root.requires_grad or root.value.size != 1 or any(node.op is RELEASED for node in steps):
        return {}
    seed = np.ones_like(root.value)[()]
    found = differentiate(Rules(root, wanted), seed, quiet=True)
    for node in wanted.intersection(skipped for form in steps for skipped in skipped_by(form)):
        found |= differentiate(Rules(root, {node}, oldest=node.serial, form=partial(reaching, node)), seed, quiet=True)
    return found


class _Describer:
    def __init__(self, root: Node, scope: Scope, folding: bool | None) -> None:
        self.root = root
        self.steps = {node: self._typed(node) for node in ancestors([root], lambda node: self._typed(node).parents)}
        self.labels = Labels(Naming(list(self.steps), scope), list(self.steps))
        self.owner = fold(self.steps, set(self.labels.given), folding)
        self.loss = self.labels.of(root, "LJ" if root.value.size == 1 else "yf").text
        self.write = Board()
        self.uses_shorthand = False
        self.groups = sorted(set(self.owner.values()), key=lambda group: group.nodes[-1].serial)
        shown = {n for group in self.groups for n in (group.nodes if group.kind == "inputs" else group.nodes[-1:])}
        self.grads = _gradients(self.steps, root, shown)
        self.fault = first_fault(list(self.steps))
        self.places = {node: i for g in self.groups if g.kind == "repeat" for i, node in enumerate(g.nodes)}
        self.deadline = time.monotonic() + _SECONDS

    @staticmethod
    def _typed(node: Node) -> Node:
        return leaf(node.value, requires_grad=True) if node.op is RELEASED else node

    def name(self, node: Node) -> Name:
        group = self.owner.get(node)
        if group and group.kind == "inputs":
            return Name(pattern([self.labels.of(n).text for n in group.nodes[:2]]), node.shape)
        if group and group.kind == "repeat" and node is not group.nodes[-1] and not self.labels.known(node):
            place = self.places[node]
            twin = group.nodes[place % group.period - group.period]
            rounds_back = (len(group.nodes) - 1 - place) // group.period
            text = self.labels.of(twin).text
            return Name(
                text + ("" if not rounds_back else "ₜ₋₁" if rounds_back == 1 else f"[{place // group.period}]"),
                node.shape,
            )
        return self.labels.of(node)

    def term(self, node: Node, inside: Iterable[Node], depth: int = 0) -> Value:
        """The expression for a node, opening up the nodes `inside` and unnamed constants."""

        def operand(parent: Node) -> Value:
            if parent in self.owner and (parent not in inside or depth > 12):
                return symbol(self.name(parent))
            if is_op(parent, self.steps) and depth <= 12:
                return self.term(parent, inside, depth + 1)
            return self.labels.plain(parent.value)

        typed = self.steps[node]
        if len(typed.args) > 7:
            first, last = (self.labels.argument(typed, i, operand) for i in (1, len(typed.args) - 1))
            return step(typed.op, typed.args[0], first, symbol(Name("…")), last, shape=node.shape)
        return self.labels.expression(typed, operand)

    def box(self, group: Group) -> Box:
        node = group.nodes[-1]
        name = self.name(node).text
        box = Box(name, [name], summary(node.value), shape_text(node.value))
        if group.kind == "rest":
            return Box("…", [f"{len(group.nodes):,} more nodes"], "", kind="block")
        if group.kind == "inputs":
            box = Box(
                name,
                [name],
                joint_summary([n.value for n in group.nodes]),
                f"{len(group.nodes):,} of these",
                kind="block",
            )
            if grads := [self.grads[n] for n in group.nodes if n in self.grads]:
                box.slope, box.gradient = f"∂{self.loss}/∂{name} =", joint_summary(grads)
            return box
        if group.kind == "repeat":
            body = group.nodes[-group.period :]
            shown = [
                n
                for n in body
                if n is node or n in self.labels.given or sum(n in self.steps[m].parents for m in body) != 1
            ]
            inside = set(body) - set(shown)
            box.heading = [
                line
                for n in shown[-4:]
                for line in wrapped(f"{self.name(n).text} = {self.write(self.term(n, inside))}")
            ]
            box.kind, box.remark = "block", f"repeated {len(group.nodes) // group.period:,} times; the last round:"
        elif is_op(node, self.steps):
            box.heading = wrapped(f"{name} = {self.write(self.term(node, group.nodes))}")
        if node in self.grads:
            box.slope, box.gradient = f"∂{self.loss}/∂{name} =", summary(self.grads[node])
        if node is self.root:
            box.kind = "result"
        elif not node.requires_grad:
            box.kind = "constant"
        if node is self.fault:
            box.kind, box.remark = "fault", "first value that is not finite"
        return box

    def local(self, group: Group, source: Node) -> Value:
        """The derivative of a scalar box for one of its scalar inputs."""
        node = group.nodes[-1]
        rules = Rules(node, {source}, oldest=source.serial, within=set(group.nodes), form=lambda n: n)
        return differentiate(rules, np.ones_like(node.value)[()], quiet=True).get(source, np.float64(0))

    def rule(self, group: Group, source: Node) -> str:
        """The local derivative in symbols or, where entries mix, the rule that carries the gradient across."""
        node = group.nodes[-1]
        target, origin = self.name(node), self.name(source)
        parents = {p for inner in group.nodes for p in self.steps[inner].parents if p in self.owner}
        names = {p: self.name(p) for p in parents if p and self.owner[p] is not group} | {node: target}
        entrywise = source.value.shape == node.value.shape and all(
            self.steps[n].op.kind == "elementwise" for n in self._downstream(group, source)
        )
        is_local = entrywise or node.value.ndim == 0
        text = self.write(local_rule(self.labels.naming, node, source, names, None if is_local else target.gradient()))
        if len(text) > (3 * WIDTH // 2 if source.value.ndim or node.value.ndim else WIDTH):
            return ""
        self.uses_shorthand |= not is_local
        return f"∂{target.text}/∂{origin.text} = {text}" if is_local else text

    def _downstream(self, group: Group, source: Node) -> list[Node]:
        path: list[Node] = []
        for node in group.nodes:
            if any(parent is source or parent in path for parent in self.steps[node].parents):
                path.append(node)
        return path

    def wire(self, group: Group, source: Node) -> tuple[str, str]:
        """The label of a wire, and its share of the source's gradient."""
        node = group.nodes[-1]
        if (
            group.kind == "repeat"
            and source.requires_grad
            and any(source in self.steps[n].parents for n in group.nodes[-group.period :])
        ):
            return "summed over the rounds" * (self.owner[source].kind == "value"), ""
        if (
            group.kind != "value"
            or not source.requires_grad
            or not node.requires_grad
            or source is not self.owner[source].nodes[-1]
        ):
            return "", ""
        try:
            label = self.rule(group, source) if time.monotonic() < self.deadline else ""
        except (TypeError, TooTangled):  # A user's rule that is not plain NumPy has numbers, but no formula.
            label = ""
        if node.value.ndim or source.value.ndim:
            return label, ""
        local = self.local(group, source)
        label = label or f"∂{self.name(node).text}/∂{self.name(source).text}"
        label += "" if label.endswith(f"= {number(local)}") else f" = {number(local)}"
        return label, f"{number(self.grads[node])}×{as_factor(local)}" if node in self.grads else ""

    def title(self) -> str:
        if is_op(self.root, self.steps) and len(self.steps) <= 40:
            term = self.term(self.root, {node for node in self.steps if is_op(node, self.steps)})
            if size(term) < 40 and len(text := f"{self.loss} = {self.write(term)}") <= WIDTH:
                return text
        return f"Computation graph of {self.loss}"

    def diagram(self) -> Diagram:
        sums = [g.nodes[-1] for g in self.groups if g.kind == "value" and is_layer(g.nodes[-1])]
        for node in sums:
            self.labels.of(node, "z", numbered=len(sums) > 1)
        diagram = Diagram("", [self.box(group) for group in self.groups])
        diagram.title = self.title()
        self._add_wires(diagram)
        self._add_data(diagram)
        self._mark_modules(diagram)
        diagram.notes = list(self._notes())
        return diagram

    def _add_wires(self, diagram: Diagram) -> None:
        place = {group: i for i, group in enumerate(self.groups)}
        shares: dict[int, list[str]] = {}
        for group in self.groups:
            parents = (p for node in group.nodes for p in self.steps[node].parents if p in self.owner)
            for owner, source in {self.owner[p]: p for p in parents}.items():
                if owner is not group:
                    label, share = self.wire(group, source)
                    diagram.wires.append(Wire(place[owner], place[group], label))
                    shares.setdefault(place[owner], []).append(share)
        for i, terms in shares.items():
            box = diagram.boxes[i]
            if box.gradient and all(terms) and len(terms) <= 3:
                box.slope += f" {' + '.join(terms)} ="
            elif box.gradient and len(terms) > 1:
                box.slope += f" sum of {len(terms)} wires ="
        for wire in diagram.wires:
            if wire.label.startswith(f"∂{self.loss}/") and len(shares[wire.source]) > 1:
                wire.label = "direct " + wire.label

    def _add_data(self, diagram: Diagram) -> None:
        """A box for each plain array that a label mentions."""
        place: dict[Name, int] = {}
        for i, group in enumerate(self.groups):
            body = group.nodes[-group.period :] if group.kind in ("value", "repeat") else []
            terms = [self.term(node, body) for node in body if is_op(node, self.steps)]
            names = [name for term in terms for name in names_in(term)]
            # What the first round starts from belongs in the picture too, if the user has a name for it.
            first = [self.term(node, ()) for node in group.nodes[: min(group.period, 1)]]
            names += [name for term in first for name in names_in(term) if not name.note]
            for name in dict.fromkeys(names):
                value = self.labels.data.get(name)
                if value is not None and (name in place or len(place) < 12):
                    if name not in place:
                        place[name] = len(diagram.boxes)
                        diagram.boxes.append(
                            Box(name.text, [name.text], summary(value), shape_text(value), kind="constant")
                        )
                    diagram.wires.append(Wire(place[name], i))

    def _notes(self) -> Iterator[str]:
        if self.uses_shorthand:
            yield f"Where entries mix, a wire shows the gradient that it carries back; dz is ∂{self.loss}/∂z."
        for group in self.groups:
            if group.kind == "repeat":
                yield f"{len(group.nodes) // group.period:,} rounds of {group.period} ops are folded into one block."
            if group.kind == "rest":
                yield f"{len(group.nodes):,} of {len(self.steps):,} nodes are folded into one block."
        if any(node.op is RELEASED for node in self.steps):
            yield "Part of this graph was released when its parameters changed, so it has no gradients."

    def _mark_modules(self, diagram: Diagram) -> None:
        for i, group in enumerate(self.groups):
            node = group.nodes[-1]
            if group.kind == "value" and (layer := LAYER.of(node)):
                start, label = layer
                inner = [
                    j for j, g in enumerate(self.groups[: i + 1]) if g.nodes[-1].serial > start and g.kind == "value"
                ]
                inner += [
                    w.source
                    for w in diagram.wires
                    if w.target in inner
                    and w.source < len(self.groups)
                    and parameter_of(self.groups[w.source].nodes[-1])
                ]
                if len(inner) > 1:
                    for j in inner:
                        diagram.boxes[j].module = diagram.boxes[j].module or (i, label)


def describe(root: Node, scope: Scope, folding: bool | None) -> Diagram:
    with np.errstate(all="ignore"):
        return _Describer(root, scope, folding).diagram()
