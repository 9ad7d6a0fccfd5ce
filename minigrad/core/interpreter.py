"""An interpreter decides what it means to run an op. Every op on a tensor goes to the current one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import get_ident

from .node import Node, leaf, record
from .op import Op, Value


class Interpreter(ABC):
    @abstractmethod
    def run(self, op: Op, operands: Sequence[Value]) -> Node:
        """The node for `op(*operands)`, where the operands are nodes and plain data."""


class Recorder(Interpreter):
    """Computes each result, and remembers how."""

    def run(self, op: Op, operands: Sequence[Value]) -> Node:
        return record(op, operands)


class NoGrad(Interpreter):
    """Computes each result, and forgets how."""

    def run(self, op: Op, operands: Sequence[Value]) -> Node:
        return leaf(record(op, operands).value)


class Current[AnyInterpreter: Interpreter]:
    """Which interpreter is in charge. Each thread and each asyncio task has its own."""

    def __init__(self, default: AnyInterpreter) -> None:
        self.default = default
        # A new thread may inherit its parent's context variables, so the interpreter is kept under its thread's id.
        self._variable: ContextVar[dict[int, AnyInterpreter] | None] = ContextVar("interpreter", default=None)
        self.entered = self._variable.get

    def get(self) -> AnyInterpreter:
        entered = self.entered()
        return entered.get(get_ident(), self.default) if entered else self.default

    @contextmanager
    def using(self, interpreter: AnyInterpreter) -> Iterator[None]:
        entered = {} if interpreter is self.default else {get_ident(): interpreter}
        token = self._variable.set(entered)
        try:
            yield
        finally:
            entered.clear()
            self._variable.reset(token)


current: Current[Interpreter] = Current(Recorder())
