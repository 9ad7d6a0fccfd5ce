"""Adding to and setting the gradients that parameters keep."""

from weakref import ref

import numpy as np

from ..core.node import Node
from ..core.op import Value
from ..ops.base import as_array
from .backward import as_gradient
from .handle import Handle
from .interpreter import current
from .lifetime import check_not_outdated, remember_loss
from .parameters import Parameter, is_zero, lock
from .settled import SETTLED


def deposit(root: Node, seed: Value, found: dict[Node, Value]) -> None:
    """Add the gradients of one backward pass to their parameters."""
    reached, ledgers = [], []
    for node in found:
        parameter = node.parameter
        if isinstance(parameter, Parameter) and not parameter.is_frozen:
            if node.serial < parameter.ledger.updated_at:
                check_not_outdated(root, node, parameter)
            reached.append((node, parameter))
            ledgers.append(parameter.ledger)
    company, loss, held = frozenset(ledgers), (ref(root), root.serial, seed), {id(seed)}
    with lock:
        for node, parameter in reached:
            ledger, g = parameter.ledger, found[node]
            is_first = parameter.grad is None or ledger.spent_at > 0
            if not is_first and ledger.is_overtaken():
                is_first = is_zero(parameter.grad)  # To clear it in place is as good as `zero_grad`.
            parameter.grad = as_gradient(g if is_first else parameter.grad + g, node, held)
            remember_loss(loss, node, parameter, not is_first and ledger.read_at > 0)
            parameter.journal.note_pass(company, is_first)
    SETTLED.put(root, True)


def set_gradient(parameter: Parameter, like: Handle, value: Value) -> None:
    """`like.grad = value`. All zeros, like None, is `zero_grad`."""
    if value is not parameter.grad:
        value = np.broadcast_to(as_array(value), like.shape).astype(like.dtype)
        if isinstance(value, Handle):
            value = current.get().constant(value)
        if not isinstance(value, Handle):
            value = np.array(value)
    if is_zero(value):
        parameter.journal.begin(True)
    else:
        parameter.refuse_used_gradient()
        parameter.journal.note_assignment()
    parameter.grad = value
