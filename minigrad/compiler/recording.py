"""Running a function once on stand-ins, and finding all that leaves it: its result, its writes and its gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_tb

import numpy as np

from ..core.node import Node
from ..core.op import Function, Value
from ..eager.ancestry import ancestors
from ..eager.interpreter import current
from ..eager.ledger import latest
from ..eager.parameters import lock
from ..eager.settled import SETTLED
from ..eager.sites import is_ours, location
from ..eager.tensor import Tensor
from ..transforms.trees import flatten
from . import effects
from .errors import NeedsRealScopes, NeedsRealValue, NeedsValues, Untraceable
from .gradients import Reliance, Shadow
from .guards import Guard, Guards
from .lifting import Lifter, Limits
from .reach import Reach, is_atom
from .source import Source
from .trace import Trace


class Recording:
    def __init__(self, limits: Limits, computes_all: bool) -> None:
        self.source, self.trace = Source(), Trace(current.get().records, computes_all)
        self.guards = Guards(self.source)
        self.reach = Reach(self.guards)
        self.lifter = Lifter(self.trace, self.reach, limits)
        self.broken: list[Guard] = []  # The guards of the counters and logs that the function added to.

    def record(self, f: Function, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        """Trace the function. If that fails, whatever it changed in Python is put back."""
        lifter = self.lifter
        lifter.require(f"len(args) == {len(args)}" if keywords else f"len(args) == {len(args)} and not keywords")
        args = [lifter.argument(f"args[{i}]", value) for i, value in enumerate(args)]
        keywords = lifter.argument("keywords", keywords) if keywords else {}
        f = lifter.function(f)
        self.reach.attributes.finish()
        lifter.check_copies()
        for t in self.reach.tensors & lifter.tensors.keys():
            lifter.require(f"{lifter.tensors[t]} is {self.source.name(t)}")
        with self._changing_only_counters(), effects.drawing_nothing(self.reach.generators):
            self._call(f, args, keywords)
            self._collect()

    @contextmanager
    def _changing_only_counters(self) -> Iterator[None]:
        try:
            yield
            self.broken = self.guards.broken()
            if self.lifter.changed_arguments() or not all(map(effects.is_bookkeeping, self.broken)):
                raise Untraceable(effects.CHANGES_STATE)
        except BaseException:
            effects.undo(self.guards.broken())
            raise

    def _call(self, f: Function, args: Sequence[Value], keywords: dict[str, Value]) -> None:
        with lock, current.using(self.trace), self.lifter.hiding_stand_ins(), np.errstate(all="ignore"):
            self.trace.expect([*self.reach.tensors, *self.lifter.tensors])
            reached_at = latest.reached_at
            try:
                self.result = f(*args, **keywords)
            finally:
                latest.reached_at = reached_at
                for shadow in self.trace.shadows.values():
                    shadow.restore()
        if self.trace.errors:
            raise Untraceable(f"it caught an error that depends on the data: {self.trace.errors[0]}")

    def _collect(self) -> None:
        trace = self.trace
        self.leaves = flatten(self.result)[0]
        for x in self.leaves:
            if not (
                is_atom(x)
                or type(x) in (Tensor, np.ndarray)
                or isinstance(x, np.dtype | type)
                or id(x) in self.reach.seen
            ):
                raise Untraceable(
                    f"it returns a new {type(x).__name__} (return arrays and tensors, in tuples or dicts)"
                )
        with current.using(trace), np.errstate(all="ignore"):
            self.returned = {
                i: trace.node_of(x)
                for i, x in enumerate(self.leaves)
                if type(x) is Tensor and not (x._node.serial < trace.start and x.is_parameter)
            }
            changed = [shadow for shadow in trace.shadows.values() if _has_new_gradient(shadow)]
            self.grads = {shadow: trace.node_of(Tensor(shadow.grad)) for shadow in changed if shadow.grad is not None}
            self.cleared = [shadow for shadow in changed if shadow.grad is None]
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

    @property
    def outputs(self) -> list[Node]:
        return [*self.returned.values(), *self.written.values(), *self.grads.values(), *self.overwritten.values()]

    def _is_open(self, node: Node) -> bool:
        """Whether a result may be differentiated later, for a real parameter."""
        if not node.requires_grad or SETTLED.of(node):
            return False
        graph = ancestors([node], lambda n: n.parents if n.requires_grad else ())
        return any(n.requires_grad and n in self.trace.inputs for n in graph)


def _has_new_gradient(shadow: Shadow) -> bool:
    if shadow.reliance is Reliance.NONE or shadow.grad is not shadow.first_grad:
        return True
    return shadow.grad is not None and shadow.grad._node is not shadow.first_node


def _where(error: Exception) -> str:
    sites = [(frame.f_code, frame.f_lasti) for frame, _ in walk_tb(error.__traceback__) if not is_ours(frame.f_code)]
    return f" at {location(sites[-1])}" if sites else ""


def _attempt(f: Function, args: Sequence[Value], keywords: dict[str, Value], computes_all: bool) -> Recording:
    """Trace with stand-ins for all that can have one. Code that cannot bear them gets more of the real things."""
    limits = Limits()
    while True:
        recording = Recording(limits, computes_all)
        try:
            recording.record(f, args, keywords)
            return recording
        except NeedsValues:
            computes_all = True
        except NeedsRealScopes:
            limits = Limits(copies_scopes=False)
        except NeedsRealValue as error:
            if (narrower := recording.lifter.without_sources_of(error.node)) is None:
                raise
            limits = narrower
        except Exception as error:
            if recording.trace.has_skipped:
                computes_all = True
            elif (narrower := recording.lifter.with_fewer_stand_ins()) is not None:
                limits = narrower
            else:
                raise Untraceable(f"tracing it failed{_where(error)}: {type(error).__name__}: {error}") from None


def record(
    f: Function, args: Sequence[Value], keywords: dict[str, Value], computes_all: bool, may_count: bool
) -> Recording:
    recording = _attempt(f, args, keywords, computes_all)
    if recording.broken and not may_count:
        effects.undo(recording.broken)
        raise Untraceable(effects.CHANGES_STATE)
    if recording.broken:
        try:
            with effects.write_only(recording.guards, recording.broken):
                again = Recording(recording.lifter.limits, recording.trace.computes_all)
                again.record(f, args, keywords)
        except Exception, Untraceable, NeedsValues, NeedsRealScopes:
            effects.undo(recording.broken)
            raise Untraceable(effects.READS_A_COUNTER) from None
    return recording
