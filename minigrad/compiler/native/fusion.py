"""Which steps share one loop, which are computed again wherever they are used, and how the others lie in memory."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ...core.op import Shape
from ...graph.expression import LONGEST_TURNED, Step, base_of
from ...ops.arithmetic import add, multiply, subtract
from ...ops.discrete import less
from ...ops.products import matmul
from ...ops.selection import choose
from ..rows import ROWS
from .loops import REDUCTIONS

_CHEAP = (add, subtract, multiply, less, choose)
_MAX_FUSED = 64  # Steps in one loop.
_MAX_REPEATED = 3  # Steps that are computed again for one operand.
_WORTH_REPEATING = 2048  # Entries.
_SHORT, _SHORT_TO_REDUCE = 12, LONGEST_TURNED  # Lengths up to which a last axis makes poor use of the lanes.


@dataclass(eq=False)
class Group:
    """Steps that share one loop over `shape`. If that is None, it is one step that has loops of its own."""

    shape: Shape | None
    steps: list[Step] = field(default_factory=list)


def is_entrywise(step: Step) -> bool:
    return step.op.kind == "elementwise"


def loop_shape(step: Step) -> Shape | None:
    if is_entrywise(step):
        return step.shape
    return step.args[0].shape if step.op in REDUCTIONS else None


def holder_of(step: Step) -> Step:
    """The step whose memory has this one's entries."""
    step = base_of(step)
    return base_of(step.args[0]) if step.op is ROWS else step


def _repeated(steps: list[Step], kept: Container[Step]) -> set[Step]:
    """Cheap results of much smaller operands, such as x[:, None] - y, or of one input. To store them costs more."""
    in_memory = {x for step in steps for x in step.operands if loop_shape(step) != x.shape}
    computed = {step for step in steps if not step.is_view and step.op is not ROWS}
    costs: dict[Step, int] = {}
    for step in steps:
        if step.op in _CHEAP and step.size >= _WORTH_REPEATING and step not in kept and step not in in_memory:
            operands = set(step.operands)
            cost = 1 + sum(costs.get(x, 0) for x in operands)
            large = [x for x in operands if x not in costs and 3 * x.size > step.size]
            is_of_one_input = len(large) == 1 and holder_of(large[0]) not in computed and large[0].shape == step.shape
            if cost <= _MAX_REPEATED and (not large or is_of_one_input):
                costs[step] = cost
    return set(costs)


class Fusion:
    """`groups`, in the order in which they run. The steps that are `kept` must end up in memory."""

    def __init__(self, steps: list[Step], kept: Container[Step]) -> None:
        self.repeated = _repeated(steps, kept)
        self.groups: list[Group] = []
        self._position: dict[Step, int] = {}
        self._latest: dict[object, int] = {}
        for step in steps:
            if not step.is_view and step.op is not ROWS and step not in self.repeated:
                self._add(step)
        self.last_use = {holder_of(x): group for group in self.groups for x in self.read_by(group.steps)}
        self.shared = {
            holder_of(x)
            for position, group in enumerate(self.groups)
            for x in self.read_by(group.steps)
            if self._position.get(holder_of(x)) != position
        }

    def read_by(self, steps: Iterable[Step]) -> list[Step]:
        """The operands of these steps, or of the repeated steps that they use."""
        found = []
        for step in steps:
            for x in step.operands:
                found += self.read_by([x]) if x in self.repeated else [x]
        return found

    def _earliest(self, x: Step) -> int:
        """The first group that can use a value. Its own can only if that computes it entry by entry."""
        holder = holder_of(x)
        if holder not in self._position:
            return 0
        return self._position[holder] + (0 if holder is x and is_entrywise(x) else 1)

    def _add(self, step: Step) -> None:
        shape = loop_shape(step)
        key = shape and (shape, tuple(map(type, shape)))
        position = self._latest.get(key, -1)
        is_ready = position >= max(map(self._earliest, self.read_by([step])), default=0)
        if shape is None or not is_ready or len(self.groups[position].steps) >= _MAX_FUSED:
            position = self._latest[key] = len(self.groups)
            self.groups.append(Group(shape))
        self.groups[position].steps.append(step)
        self._position[step] = position


def innermost_axes(steps: list[Step]) -> dict[Shape, int]:
    """The shapes that are best stored with their longest axis last, because their own last one is short."""
    found = {}
    for step in steps:
        shape = step.shape if step.op is matmul else loop_shape(step)
        long = [axis for axis, length in enumerate(shape or ()) if length > 1]
        if shape is None or len(long) < 2:
            continue
        last, longest = long[-1], max(reversed(long), key=shape.__getitem__)
        is_reduced = step.op in REDUCTIONS and last in step.args[1] and longest not in step.args[1]
        is_mixed = step.op is matmul or any(x.shape != shape and x.size > 1 for x in step.operands)
        limit = _SHORT_TO_REDUCE if is_reduced else _SHORT if is_mixed else 0
        if shape[last] <= limit and shape[longest] >= max(2 * shape[last], 8):
            found[shape] = longest
    return found
