"""The base class of layers and models."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from ..core.node import clock
from ..core.op import Array, Value
from ..eager.names import LAYERS, Model, latest_node
from ..eager.tensor import Tensor
from .state import Restoration, members, state_of


class Module(Model):
    """A function with parameters. Keep tensors and other modules in attributes, and define `forward`."""

    training = True

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        start = clock()
        out = self.forward(*args, **keywords)
        if type(out) is Tensor:
            node = latest_node(out)
            if node.requires_grad and node.serial > start:
                LAYERS.put(node, (*(LAYERS.of(node) or ()), (start, type(self).__name__)))
        return out

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The parameters with their dotted names. One that is shared comes once, and frozen ones are among them."""
        return [(name, t) for name, t in members(self, Tensor).items() if t.is_parameter]

    def parameters(self) -> list[Tensor]:
        """The parameters of this module and of all inside it."""
        return [t for _, t in self.named_parameters()]

    def modules(self) -> Iterator[Module]:
        """This module and all inside it."""
        return iter(members(self, Module).values())

    def state_dict(self) -> dict[str, Array]:
        """A plain copy of each tensor and each array of numbers, by name."""
        return state_of(self)

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Take all the values from `state`, or raise and take none."""
        Restoration(self, state).carry_out()

    def train(self, mode: bool = True) -> Self:
        """Set the mode that dropout and batch normalisation go by, here and in all modules inside."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Forget the gradients. The ordinary loop does not need this."""
        for t in self.parameters():
            t.grad = None

    def __repr__(self) -> str:
        shown = [
            f"{k}={v.shape if isinstance(v, Tensor) else v!r}"
            for k, v in self._parts().items()
            if isinstance(v, Tensor | Module | int | float) and k != "training"
        ]
        return f"{type(self).__name__}({', '.join(shown)})"
