"""Deciding which values get a box, and which are folded into one. It is the most detail that fits a slide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from statistics import mean
from typing import Literal

import numpy as np

from ...core.node import Node
from ...core.op import Array
from ...eager.routes import computed
from ...ops.arithmetic import add
from ...ops.products import matmul, sparse_matmul
from ..formula.forward import ACTIVATIONS
from .outline import Outline
from .spans import Span, spans_in

MOST_GATES = 28  # A graph of numbers shows every op, up to so many...
_MOST_OPS_INSIDE = 10  # ...and so does an opened box of arrays.
MOST_UNFOLDED = 200
_MOST_IN_A_LABEL = 9  # Ops. Arrays get twice as many, since their loss is best read as one line.
_FEWEST_GATHERED = 6
_MOST_USED = 3
_MOST_ROUNDS_SHOWN = 8
_STRETCHES, _LAST_OPS = 3, 2


@dataclass(eq=False)
class Group:
    """Nodes shown as one box. Of a "value", only the last is used elsewhere."""

    kind: Literal["value", "loop", "stretch", "inputs"]
    nodes: list[Node]
    period: int = 0  # Of a loop.
    held: list[Node] = field(default_factory=list)  # The inputs that only it uses, if they have no box.
    span: Span | None = None  # The folded call or round whose result it is.

    @property
    def last(self) -> Node:
        return self.nodes[-1]


def is_layer(node: Node) -> bool:
    """Whether a node is a matrix product, or one plus something."""
    parts = (node, *node.parents) if node.op is add else (node,)
    return any(part and part.op in (matmul, sparse_matmul) for part in parts)


class Folding:
    """The `groups` of some ops and of their inputs. `inside` is the group that those ops are, if they are not all.

    There are at `most` so many boxes, unless every op is shown.
    """

    def __init__(self, outline: Outline, enabled: bool | None, most: int, inside: Group | None = None) -> None:
        self.outline, self.inside = outline, inside
        self.ops = inside.nodes if inside else outline.ops
        self.places = {node: i for i, node in enumerate(self.ops)}
        sources = {source for node in self.ops for source in outline.sources[node]}
        ends = [inside.last] if inside else outline.results
        self.inputs = sorted((sources | set(ends)) - self.places.keys(), key=lambda node: node.serial)
        self.protected = {*ends, *filter(None, [outline.fault])}  # These always have a box of their own.
        self.last_use = np.array([self._last_use(node) for node in self.ops], int)
        self.spans = [span for span in spans_in(self.ops) if len(span) < len(self.ops) or span.rounds]
        self.folded: list[Span] = []
        self.most, self.has_structure = most, True
        if self._shows_every_op(enabled):
            self.groups = [Group("value", [node]) for node in (*self.inputs, *self.ops)]
        else:
            self.notable = self._notable()
            found = self._by_structure()
            self.has_structure = found is not None
            self.groups = found or self._by_stretches()

    def _last_use(self, node: Node) -> int:
        never = len(self.ops)
        users = self.outline.users[node]
        return never if node in self.protected else max((self.places.get(user, never) for user in users), default=never)

    def _shows_every_op(self, enabled: bool | None) -> bool:
        count = len(self.ops) + len(self.inputs)
        if enabled is not None:
            return not enabled and count <= 2 * MOST_UNFOLDED and len(self.ops) <= MOST_UNFOLDED
        if self.outline.are_all_numbers:
            return len(self.ops) <= MOST_GATES
        return self.inside is not None and len(self.ops) <= _MOST_OPS_INSIDE and count <= self.most

    def _notable(self) -> Array:
        """Named values, the results of calls, and a layer's sum and activation, whether or not those have names."""
        notable = {node for node in self.ops if node in self.outline.labels.given} | self.protected
        notable |= {self.ops[span.stop - 1] for span in self.spans if span.kind in ("call", "module")}
        for node in self.ops:
            form = computed(node)
            if form.op in ACTIVATIONS and (total := form.parents[0]) and is_layer(total):
                notable |= {node, total}
        if self.inside:  # It must not be one box again.
            notable.update(self.outline.sources[self.inside.last])
        return np.array([node in notable for node in self.ops], bool)

    def _by_structure(self) -> list[Group] | None:
        """Fold the smallest calls and loops first, until the picture fits. Then open those that need not be folded."""
        kinds: dict[object, list[Span]] = defaultdict(list)
        for span in self.spans:
            kinds[span.key].append(span)
        order = sorted(kinds.values(), key=lambda spans: (not self._is_tangled(spans[0]), mean(map(len, spans))))
        tangled = sum(self._is_tangled(spans[0]) for spans in order)
        for count in range(tangled, len(order) + 1):
            chosen = order[:count]
            if (groups := self._fitting(chosen)) is None:
                continue
            for spans in reversed(chosen[tangled:-1]):
                fewer = [other for other in chosen if other is not spans]
                if found := self._fitting(fewer):
                    chosen, groups = fewer, found
            self.folded = [span for spans in chosen for span in spans]
            return groups
        return None

    def _is_tangled(self, span: Span) -> bool:
        """Many rounds that share their parameters would each have a wire from every one."""
        shares_parameters = self.ops[span.stop - 1] in self.outline.labels.naming.turns
        return len(span.rounds) > _MOST_ROUNDS_SHOWN and shares_parameters and not self.inside

    def _fitting(self, kinds: list[list[Span]]) -> list[Group] | None:
        spans = [span for spans in kinds for span in spans]
        blocks = [block for span in spans if span.rounds for block in self._blocks_of(span)]
        groups = self._grouped([span for span in spans if not span.rounds], blocks)
        if groups is None:
            return None
        for inputs in (self._each_input, self._few_inputs):
            found = [*inputs(groups), *groups]
            if len(found) <= self.most:
                return found
        return None

    def _blocks_of(self, loop: Span) -> Iterator[Group]:
        """All its rounds, but for those that have a value that must be seen."""
        # A block shows its last value. The inside of a box has it apart, or it would be that box again.
        unseen = self.protected - {self.ops[loop.stop - 1]}
        if self.inside or self.outline.fault is self.ops[loop.stop - 1]:
            unseen = self.protected
        for is_free, run in groupby(loop.rounds, lambda each: unseen.isdisjoint(self.ops[each.start : each.stop])):
            rounds = list(run)
            if is_free and len(rounds) > 1:
                yield Group("loop", self.ops[rounds[0].start : rounds[-1].stop], len(rounds[-1]))

    def _grouped(self, spans: list[Span], blocks: list[Group]) -> list[Group] | None:
        """An op joins the box of its users, if they have one box and it is not to be seen. None if there are many."""
        is_within, is_hidden = np.zeros((2, len(self.ops)), bool)
        for span in spans:
            is_within[span.start : span.stop] = True
            is_hidden[span.start : span.stop] |= self.last_use[span.start : span.stop] < span.stop
        is_kept = (self.notable | is_within) & ~is_hidden
        for block in blocks:
            is_kept[self.places[block.nodes[0]] : self.places[block.last] + 1] = False
        if np.count_nonzero(is_kept) > self.most:
            return None

        owner = {node: block for block in blocks for node in block.nodes}
        groups = list(blocks)
        results = {span.stop - 1: span for span in sorted(spans, key=len)}
        for i, node in reversed(list(enumerate(self.ops))):
            if node in owner:
                continue
            users = {owner.get(user) for user in self.outline.users[node]}
            group = users.pop() if len(users) == 1 and not is_kept[i] else None
            if group is None or group.kind != "value" or not (is_hidden[i] or _has_room(group, node)):
                groups.append(group := Group("value", [], span=results.get(i)))
                if len(groups) > self.most:
                    return None
            group.nodes.append(node)
            owner[node] = group
        for group in groups[len(blocks) :]:
            group.nodes.reverse()
        return sorted(groups, key=lambda group: group.last.serial)

    def _each_input(self, groups: list[Group]) -> list[Group]:
        return [Group("value", [node]) for node in self.inputs]

    def _few_inputs(self, groups: list[Group]) -> list[Group]:
        """A box holds the parameters that only it uses. Many inputs that go to the same boxes share one."""
        owner = {node: group for group in groups for node in group.nodes}
        alike: dict[tuple[frozenset[Group], bool], list[Node]] = defaultdict(list)
        found = []
        for node in self.inputs:
            users = frozenset(owner[user] for user in self.outline.users[node] if user in owner)
            if node in self.protected:
                found.append(Group("value", [node]))
            else:
                alike[users, node.requires_grad].append(node)
        for (users, requires_grad), nodes in alike.items():
            user = next(iter(users))
            is_layers_own = len(users) == 1 and len(groups) > 1 and user.kind == "value" and requires_grad
            if is_layers_own and len(self.inputs) > _MOST_USED and not any(node.args for node in nodes):
                user.held = nodes
            else:
                found += _gathered(nodes)
        return found

    def _by_stretches(self) -> list[Group]:
        """With no structure to follow, the last few ops are shown, and the others in a few stretches."""
        shown = self.protected | set(self.ops[-_LAST_OPS:])
        length = -(-len(self.ops) // _STRETCHES)
        groups = []
        for (is_shown, _), run in groupby(self.ops, lambda node: (node in shown, self.places[node] // length)):
            nodes = list(run)
            is_split = is_shown or len(nodes) == 1
            groups += [Group("value", [node]) for node in nodes] if is_split else [Group("stretch", nodes)]
        most_used = sorted(self.inputs, key=lambda node: -len(self.outline.users[node]))[:_MOST_USED]
        single = [node for node in self.inputs if node in most_used or node in self.protected]
        others = [node for node in self.inputs if node not in single]
        inputs = [Group("value", [node]) for node in single]
        for requires_grad in (True, False):
            inputs += _gathered([node for node in others if node.requires_grad == requires_grad])
        return inputs + groups


def _gathered(nodes: list[Node]) -> Iterable[Group]:
    return [Group("inputs", nodes)] if len(nodes) >= _FEWEST_GATHERED else [Group("value", [node]) for node in nodes]


def _has_room(group: Group, node: Node) -> bool:
    if len(group.nodes) >= 2 * _MOST_IN_A_LABEL:
        return False
    return len(group.nodes) < _MOST_IN_A_LABEL or any(other.shape for other in (node, *group.nodes))
