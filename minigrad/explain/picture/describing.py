"""From a graph to its diagram."""

from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

from ...core.node import Node
from ...core.op import Array
from ..formula.arrays import TooTangled
from ..formula.local import gives, gradient_formulas, local_rule
from ..formula.request import MAX_OPS
from ..notation import names_in
from .diagram import Box, Diagram, Frame, Gradient, Kind, Wire
from .figures import DIGITS, MOST_DIGITS, Figure, Quantity, Slope, as_printed
from .folding import Folding, Group, is_layer
from .headings import WIDTH, heading_of, listed, typing_of
from .scene import Scene, seed_of
from .slopes import gradients, local_derivative
from .terms import TooLong

_MOST_BOXES_INSIDE = 44  # The page zooms in on them.
_LONGEST_FORMULA = 28  # Characters.
_FEW_LETTERS = 6  # More values without a name than this are numbered.
_MOST_FRAMES = 60
_MOST_LABELS_INTO_A_BOX = 6


class _Describer:
    """The picture of the whole graph, or of the inside of one box. `around` has the boxes of the outer pictures."""

    def __init__(self, scene: Scene, folding: Folding, around: list[Node]) -> None:
        self.scene, self.labels, self.outline = scene, scene.labels, scene.outline
        self.folding, self.inside = folding, folding.inside
        self.groups = self.folding.groups
        self.owner = {node: group for group in self.groups for node in group.nodes}
        self.outside = {node for node in self.folding.inputs if self.inside and node not in self.inside.held}
        sums = [group.last for group in self.groups if group.kind == "value" and is_layer(group.last)]
        for node in sums:
            self.labels.of(node, "z", numbered=len(sums) > 1)
        self.named = [group.last for group in self.groups if group.kind != "inputs"]
        self.around = around + self.named
        unnamed = [node for node in self.named if node.args and node not in self.labels.given]
        for node in self.named:
            self.labels.of(node, numbered=len(unnamed) > _FEW_LETTERS and node in unnamed)
        wanted = {node for group in self.groups for node in _shown_in(group)} - self.outside
        self.gradients = {
            result: gradients(root, wanted, scene.graph, seed_of(root)) for result, root in scene.roots.items()
        }
        self.boxes = {group: self._box(group) for group in self.groups}
        self.facts: list[str] = []

    def diagram(self) -> Diagram:
        diagram = Diagram(self._title(), list(self.scene.roots), list(self.boxes.values()))
        diagram.wires = [wire for group in self.groups for wire in self._wires_into(group)]
        _limit_labels(diagram)
        for group in self.groups:
            self._add_terms(group, [wire for wire in diagram.wires if wire.source is self.boxes[group]])
        for result in self.scene.roots:
            self._add_formulas(result, diagram.wires)
        self._add_frames()
        notes = self.scene.glossary.notes({box.name for box in diagram.boxes}, diagram.results)
        diagram.facts = self.facts
        diagram.notes = self.scene.notes() + notes + [f"The formulas use that {fact}" for fact in self.facts]
        return diagram

    def _title(self) -> str:
        names = ", ".join(self.scene.names.values())
        if len(self.scene.names) == 1 and self.outline.results[0].args and not self.inside:
            with suppress(TooLong):
                whole = self.scene.terms.of(self.outline.results[0], set(self.outline.ops))
                if text := self.scene.glossary.write(whole, WIDTH - len(names)):
                    return f"{names} = {text}"
        return f"Computation graph of {names}"

    # Boxes

    def _box(self, group: Group) -> Box:
        node, shown = group.last, _shown_in(group)
        heading, remark = heading_of(self.scene, group)
        if node in self.outside and group.kind == "value":
            heading, remark = [self.labels.of(node).text], ""
        elif node is self.outline.fault:
            remark = "first value that is not finite"
        name = heading[0] if group.kind == "inputs" else self.labels.of(node).text
        value = Figure(Quantity(_joined([node.value for node in shown]), shown))
        box = Box(name, heading, self._kind(group), value, remark, typing=typing_of(node))
        box.is_spelled_out = group.kind == "value" and heading[0] != name and not heading[0].endswith("(…)")
        for result, found in self.gradients.items():
            if reached := [node for node in shown if node in found]:
                slopes = [Slope(self.scene.roots[result], node) for node in reached]
                left = f"∂{result}/∂{name}" if group.kind != "inputs" else f"∂{result}/∂(each)"
                box.gradients[result] = Gradient(left, Quantity(_joined([found[node] for node in reached]), slopes))
        box.held = listed(self.scene, group.held)
        if group.kind != "inputs" and (len(group.nodes) > 1 or group.held):
            box.inside = partial(_inside_of, self.scene, group, self.around)
        return box

    def _kind(self, group: Group) -> Kind:
        node = group.last
        if node in self.outside:
            return "outside"
        if group.kind != "value":
            return "block"
        if node is self.outline.fault:
            return "fault"
        if node in self.outline.results:
            return "result"
        return "value" if node.requires_grad else "constant"

    def _add_frames(self) -> None:
        """Around each innermost call that is neither folded nor the whole picture."""
        places, folded = self.folding.places, set(self.folding.folded)
        computed = [group for group in self.groups if group.last in places]
        calls = [span for span in self.folding.spans if span.label and span not in folded]
        calls = [span for span in calls if span.kind == "module" or span.stop < len(places)]
        for number, span in enumerate(sorted(calls, key=len)[:_MOST_FRAMES]):
            inner = [g for g in computed if span.start <= places[g.nodes[0]] and places[g.last] < span.stop]
            members = inner + [group for group in self.groups if span.kind == "module" and self._is_own(group, inner)]
            is_free = not any(self.boxes[group].frame for group in members)
            if is_free and len(members) > 1 and len(inner) < len(computed):
                for group in members:
                    self.boxes[group].frame = Frame(number, span.label)

    def _is_own(self, group: Group, users: list[Group]) -> bool:
        """Whether it is a parameter that only these boxes use."""
        node = group.last
        found = self.outline.users[node]
        return node.requires_grad and not node.args and bool(found) and all(self.owner.get(x) in users for x in found)

    # Wires

    def _sources(self, group: Group) -> list[Node]:
        found = (source for node in group.nodes for source in self.outline.sources.get(node, ()))
        return [source for source in dict.fromkeys(found) if self.owner.get(source) is not group]

    def _wires_into(self, group: Group) -> list[Wire]:
        if group.last not in self.folding.places:
            return []
        carried: dict[Group, list[Node]] = {}
        for source in self._sources(group):
            if source not in group.held:
                carried.setdefault(self.owner[source], []).append(source)
        parents = {parent for node in group.nodes if node.requires_grad for parent in node.parents}
        wires = []
        for origin, sources in carried.items():
            wire = Wire(self.boxes[origin], self.boxes[group], self.boxes[origin].name)
            wire.carries_gradient = any(node.requires_grad and node in parents for node in sources)
            if wire.carries_gradient and group.kind == "value" and len(sources) == 1 and self.scene.roots:
                self._add_rule(wire, group, sources[0])
            wires.append(wire)
        return wires

    def _add_rule(self, wire: Wire, group: Group, source: Node) -> None:
        """The local derivative or, where entries mix, the rule that carries the gradient across."""
        node = group.last
        wire.name = self.labels.of(source).text
        wire.is_local = not node.shape or source.shape == node.shape and _is_entrywise(group, source)
        if not node.shape and not source.shape:
            through = frozenset(group.nodes)
            local = local_derivative(node, source, through, seed_of(node))
            wire.local = Quantity(local, [Slope(node, source, through)])
            _add_digits(wire)
        if self.scene.seconds > 0 and wire.target.is_spelled_out:
            inputs = [other for other in self._sources(group) if other in self.outline.sources]
            names = {other: self.labels.of(other) for other in (*inputs, node)}
            seed = None if wire.is_local else names[node].gradient()
            with suppress(TypeError, TooTangled):  # A user's rule that is not plain NumPy has numbers, but no formula.
                rule = local_rule(self.scene.naming, node, source, names, seed, self.scene.seconds)
                if wire.local is not None and not gives(rule, wire.local.table[0, 0]):
                    return  # As at a tie in a maximum.
                wire.rule = self.scene.glossary.write(rule, WIDTH * 3 // 4 if wire.local else WIDTH, is_derived=True)

    # Gradients

    def _add_terms(self, group: Group, wires: list[Wire]) -> None:
        box = self.boxes[group]
        users = [user for node in group.nodes for user in self.outline.users[node]]
        for result, gradient in box.gradients.items():
            arriving = [wire for wire in wires if wire.carries_gradient and result in wire.target.gradients]
            gradient.wires = len(arriving)
            for wire in arriving:
                wire.is_one_of_several |= wire.target.name == result and len(arriving) > 1
            gradient.is_whole = all(user in self.owner for user in users)
            if gradient.is_whole and all(wire.name == box.name for wire in arriving):
                terms = [(w.target.gradients[result].quantity, w.local) for w in reversed(arriving) if w.local]
                gradient.terms = terms if len(terms) == len(arriving) else []

    def _after_the_blocks(self) -> dict[Node, None]:
        """The ops whose gradients do not come through a loop, or through too many ops for a formula."""
        recent, ops = set(self.outline.ops[-MAX_OPS:]), dict[Node, None]()
        for group in reversed(self.groups):
            users = [user for user in self.outline.users[group.last] if user in self.owner]
            if group.kind == "value" and group.nodes[0] in recent and all(user in ops for user in users):
                ops |= dict.fromkeys(group.nodes if group.last in self.folding.places else ())
        return ops

    def _add_formulas(self, result: str, wires: list[Wire]) -> None:
        scene, root, values = self.scene, self.scene.roots[result], self.gradients[result]
        ops = self._after_the_blocks()
        sources = dict.fromkeys(source for node in ops for source in self.outline.sources[node])
        inputs = [node for node in sources if node not in ops and node in self.outline.sources]
        if scene.seconds <= 0 or not any(node.requires_grad for node in inputs):
            return
        values = {node: g for node, g in values.items() if node in ops or ops.keys() >= set(self.outline.users[node])}
        names = {node: self.labels.of(node) for node in (*self.around, *inputs) if node in self.outline.sources}
        with suppress(TypeError, TooTangled):
            formulas, facts = gradient_formulas(scene.naming, root, inputs, names, values, scene.seconds)
            for group in self.groups:
                box, formula = self.boxes[group], formulas.get(group.last)
                if not names_in(formula) or group.kind == "inputs":
                    continue
                if box.gradients[result].terms and any(name.of for name in names_in(formula)):
                    continue  # It would only repeat the arithmetic.
                text = scene.glossary.write(formula, _LONGEST_FORMULA, is_derived=True)
                own = [wire for wire in wires if wire.source is box and wire.is_labelled]
                is_on_its_wire = any(w.rule == text and (not w.is_local or w.target.name == result) for w in own)
                if text and not is_on_its_wire:
                    box.gradients[result].formula = text
                    self.facts = list(dict.fromkeys(self.facts + facts))


def _shown_in(group: Group) -> list[Node]:
    return group.nodes if group.kind == "inputs" else group.nodes[-1:]


def _joined(values: list[Array]) -> Array:
    return values[0] if len(values) == 1 else np.concatenate([np.ravel(value) for value in values])


def _is_entrywise(group: Group, source: Node) -> bool:
    path = {source}
    for node in group.nodes:
        if not path.isdisjoint(node.parents):
            path.add(node)
    return all(node.op.kind == "elementwise" for node in path - {source})


def _add_digits(wire: Wire) -> None:
    """A value gets digits enough that its rounding does not show in what is computed from it, as in 1000.01 − 1000."""
    figure, result = wire.source.value, float(wire.target.value.quantity)
    if wire.local is None or figure.quantity.size != 1 or not result:
        return
    x, digits = float(figure.quantity), figure.digits
    while digits < MOST_DIGITS and abs(float(wire.local) * (as_printed(x, digits) - x)) > 20 * abs(result) / 10**DIGITS:
        digits += 1
    wire.source.value = figure._replace(digits=digits)


def _limit_labels(diagram: Diagram) -> None:
    """Too many would hide the picture. The page and the tables still have them."""
    counts = Counter(wire.target for wire in diagram.wires if wire.label)
    most = 2 if counts.total() > 1.5 * len(diagram.boxes) else _MOST_LABELS_INTO_A_BOX
    for wire in diagram.wires:
        wire.is_labelled = bool(wire.label) and counts[wire.target] <= most


def _inside_of(scene: Scene, group: Group, around: list[Node]) -> Diagram:
    return _Describer(scene, Folding(scene.outline, None, _MOST_BOXES_INSIDE, group), around).diagram()


def describe(scene: Scene, folding: Folding) -> Diagram:
    return _Describer(scene, folding, []).diagram()
