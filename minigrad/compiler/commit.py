"""What a compiled call changes, once its results are known to be good. It goes through the engine's own functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.node import Node
from ..core.op import Value
from ..eager.handle import Handle
from ..eager.parameters import Parameter
from ..eager.writes import give_value
from .gradients import Entry


@dataclass
class Commit:
    """It is called on the new value of each `written` tensor, and then on each of the `differentiated` gradients."""

    entries: list[Entry]
    written: list[Handle]
    differentiated: list[Parameter]
    cleared: list[Parameter]
    effects: list[Callable[[], object]]

    def __post_init__(self) -> None:
        self.nodes: list[Node | None] = [None] * len(self.written)  # Those that the latest call gave the tensors.

    def __call__(self, values: Sequence[Value], grads: Sequence[Value]) -> None:
        for enter, args in self.entries:
            enter(*args)
        if values:
            self.nodes[:] = map(give_value, self.written, values)
        for parameter, grad in zip(self.differentiated, grads):
            parameter.grad = np.asarray(grad)
        for parameter in self.cleared:
            parameter.grad = None
        for effect in self.effects:
            effect()

    def is_empty(self) -> bool:
        return not (self.entries or self.written or self.differentiated or self.cleared or self.effects)
