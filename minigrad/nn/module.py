"""The base class of layers and models."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ..core.node import clock
from ..core.op import Array, Value
from ..eager.interpreter import base_of
from ..eager.names import LAYERS, Model, latest_node
from ..eager.tensor import Tensor
from ..eager.writes import restore
from ..ops.base import as_array
from ..transforms.trees import branches


def members(root: Any, kind: type) -> dict[str, Any]:
    """Each object of a kind inside a module, list, tuple or dict, under its dotted name. A shared one comes once."""
    found, seen = {}, set()

    def visit(name: str, item: Any) -> None:
        if id(item) in seen:
            return
        seen.add(id(item))
        if isinstance(item, kind):
            found[name] = item
        parts = item._parts() if isinstance(item, Module) else (branches(item) or {}).items()
        for key, part in parts:
            visit(f"{name}.{key}" if name else str(key), part)

    visit("", root)
    return found


def tied_views(root: Any) -> set[str]:
    """The names of a model's tensors that are views of its others. They follow those, and need no saving."""
    tensors = members(root, Tensor)
    bases = set(tensors.values())
    return {name for name, t in tensors.items() if base_of(t) is not t and base_of(t) in bases}


def state_of(root: Any) -> dict[str, Tensor]:
    """The tensors that make up a model: its parameters and constants, without results that it has kept."""
    tied = tied_views(root)
    tensors = {name: t for name, t in members(root, Tensor).items() if name not in tied}
    return {name: t for name, t in tensors.items() if t.is_parameter or not t.requires_grad}


def checked_state(tensors: Mapping[str, Tensor], state: Mapping[str, Value]) -> list[tuple[Tensor, Value]]:
    """Each tensor with its new value, once all of them are known to fit."""
    missing, extra = [name for name in tensors if name not in state], [name for name in state if name not in tensors]
    if missing or extra:
        faults = []
        if missing:
            faults.append(f"has no value for {missing}")
        if extra:
            faults.append(f"has values for {extra}, which do not exist here")
        raise ValueError(f"the saved state {' and '.join(faults)}")
    pairs = [(t, as_array(state[name])) for name, t in tensors.items()]
    for name, (t, value) in zip(tensors, pairs):
        if value.shape != t.shape:
            raise ValueError(f"{name} has shape {t.shape}, but the saved value has shape {value.shape}")
    return [(t, value.detach() if isinstance(value, Tensor) else value) for t, value in pairs]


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

    def _parts(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The parameters with their dotted names. One that is shared comes once, and frozen ones are among them."""
        return [(name, t) for name, t in members(self, Tensor).items() if t.is_parameter]

    def parameters(self) -> list[Tensor]:
        return [t for _, t in self.named_parameters()]

    def modules(self) -> Iterator["Module"]:
        return iter(members(self, Module).values())

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter and constant tensor."""
        return {name: t.numpy() for name, t in state_of(self).items()}

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Take all the values from `state`, or raise and take none."""
        tied = tied_views(self)
        for t, value in checked_state(state_of(self), {name: x for name, x in state.items() if name not in tied}):
            restore(t, value)

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        for t in self.parameters():
            t.grad = None

    def __repr__(self) -> str:
        shown = [
            f"{k}={v.shape if isinstance(v, Tensor) else v!r}"
            for k, v in self._parts()
            if isinstance(v, Tensor | Module | int | float) and k != "training"
        ]
        return f"{type(self).__name__}({', '.join(shown)})"
