"""Why tracing stops. None is an `Exception`, so a `try` in the traced function does not catch them."""

from ..core.node import Node


class Untraceable(BaseException):
    """The call can only run eagerly. The message says why."""


class NeedsRealValue(Untraceable):
    """Python needs the real value of something that is computed from stand-ins."""

    def __init__(self, reason: str, node: Node) -> None:
        super().__init__(reason)
        self.node = node


class NeedsRealScopes(BaseException):
    """A function assigns to a variable of which another has been given a copy."""


class NeedsValues(BaseException):
    """Something depends on a large value, or on its layout in memory, which tracing did not compute."""
