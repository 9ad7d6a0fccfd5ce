"""What the user calls things."""

import re
from collections.abc import Iterator, Sequence
from typing import cast

from ..core.node import Node, Parameter
from .handle import Handle
from .notes import Note
from .sites import callers_frame

NAME: Note[str] = Note()
# For each layer that returned a node, from the inside out: when its call began, and its name.
LAYERS: Note[tuple[tuple[int, str], ...]] = Note()


class Model:
    """Something whose parameters have names in it."""

    def _parts(self) -> dict[object, object]:
        """All that it holds, by name."""
        return dict(vars(self).items())

    def named_parameters(self) -> Sequence[tuple[str, Handle]]:
        raise NotImplementedError


def name_of(node: Node) -> str | None:
    """The name that was given by `name=` or `.named()`. A parameter keeps it through its updates."""
    parameter = node.parameter
    return NAME.of(node) if parameter is None else parameter.name


def set_name(node: Node, name: str) -> None:
    parameter = node.parameter
    if parameter is None:
        NAME.put(node, name)
    else:
        parameter.name = name


def key_of(node: Node) -> object:
    """What a name belongs to."""
    return node.parameter or node


def caller_variables() -> dict[str, object]:
    """The variables of the nearest code outside this package: its globals first, then its locals."""
    frame = callers_frame()
    scope = {**frame.f_globals, **frame.f_locals}
    return {name: value for name, value in scope.items() if not name.startswith(("_", "@", "."))}


def latest_node(handle: Handle) -> Node:
    """The node that a tensor had when it was last used, which is the one that a graph can hold."""
    view = handle._view
    return handle._node if view is None or view.node is None else view.node


def holders(variables: dict[str, object]) -> Iterator[tuple[str, Handle]]:
    """The tensors in these variables, and then those in their dicts, lists and models. Nothing else is touched."""
    held = list(variables.items())
    for name, value in variables.items():
        if issubclass(type(value), Model):
            # A name that begins with a position, such as 0.weight, reads better as model[0].weight.
            paths = cast(Model, value).named_parameters()
            held += [(re.sub(r"^(\d+)", rf"{name}[\1]", path), p) for path, p in paths]
        elif type(value) is dict and len(value) <= 1000:
            held += [(key, item) for key, item in value.items() if type(key) is str]
        elif (type(value) is list or type(value) is tuple) and len(value) <= 1000:
            held += [(f"{name}[{i}]", item) for i, item in enumerate(value)]
    return ((name, cast(Handle, value)) for name, value in held if issubclass(type(value), Handle))


class Names:
    """The names of nodes: the ones that were given, or else those of the variables that hold them."""

    def __init__(self, variables: dict[str, object]) -> None:
        self._names: dict[object, str] = {}
        for name, handle in holders(variables):
            self._names.setdefault(key_of(latest_node(handle)), name)

    def of_parameter(self, parameter: Parameter) -> str | None:
        return parameter.name or self._names.get(parameter)

    def of(self, node: Node) -> str | None:
        return name_of(node) or self._names.get(key_of(node))
