"""A parameter, and the gradient that it keeps. `ledger.py` has the rules for that."""

import threading
from weakref import ref

import numpy as np

from ..core import node as core
from ..core.node import Node
from ..core.op import Value
from .ledger import Ledger
from .names import Names, caller_variables

lock = threading.RLock()  # Held while gradients are added up.


type Loss = tuple[ref[Node], int, Value]  # One backward pass: its root, the root's serial, and its seed.


class Parameter(core.Parameter):
    """What all the successive values of one parameter share."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.ledger = Ledger()
        self.journal = self.ledger  # Entries go in through this, so that tracing can take note of them.
        self.is_frozen = False
        self.was_frozen = False
        self.history = History()

    def copy(self) -> Parameter:
        """An independent parameter with the same gradient, which no graph has reached yet."""
        twin, grad = Parameter(self.name), self.kept_gradient()
        twin.is_frozen = self.is_frozen
        twin.grad = None if grad is None else grad.copy()
        twin.ledger = twin.journal = self.ledger.alone()
        return twin

    def kept_gradient(self) -> Value:
        return None if self.grad is None or self.ledger.is_dropped() else self.grad

    def refuse_used_gradient(self) -> None:
        """Called before a value is written that may have been made from the gradient."""
        if self.ledger.was_read_too_late():
            raise RuntimeError(
                "this parameter's gradient was used already, and the latest backward pass did not reach it, so a value "
                "made from it would apply it twice. Call zero_grad(), or set .grad = None, before each backward pass"
            )

    def usable_gradient(self) -> Value:
        grad, ledger = self.grad, self.ledger
        if grad is None or ledger.spent_at and ledger.is_dropped():
            return None
        ledger.note_read()
        if ledger.is_mixed:
            name = Names(caller_variables()).of_parameter(self) or "a parameter"
            raise RuntimeError(
                f"the gradient of {name} (shape {grad.shape}) adds up backward passes from before and after other "
                "parameters were updated, as when two networks take turns or a layer was left out of the steps. Call "
                "zero_grad(), or set .grad = None, before the passes that should count, the very first of them too"
            )
        return grad


class History:
    """The backward passes that reached a parameter, which `lifetime.py` looks after."""

    def __init__(self) -> None:
        self.losses: list[Loss] = []
        self.lost_at = 0  # The serial of the newest of them that no longer exists.
        self.differentiated_at = 0
        self.kept: Node | None = None

    def lose(self, position: int) -> None:
        _, serial, _ = self.losses.pop(position)
        if serial > self.lost_at:
            self.lost_at = serial


def parameter_of(node: Node) -> Parameter | None:
    return node.parameter  # type: ignore[return-value]  # All of this layer's parameters are of its own class.


def is_zero(grad: Value) -> bool:
    """Whether a gradient is known to be 0. While tracing, one that is computed is not."""
    return isinstance(grad, np.ndarray | np.generic) and not grad.any()
