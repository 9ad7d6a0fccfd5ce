"""How long a differentiated graph stays alive, and the gradients of the intermediates in it."""

from functools import partial

from ..core.node import Node, clock
from ..core.op import Value
from .backward import as_gradient, differentiate
from .growth import warn_of_growth
from .handle import Handle
from .interpreter import Eager
from .parameters import Loss, Parameter, parameter_of
from .released import RELEASED, refuse_released, release
from .routes import reaching
from .rules import Rules
from .settled import SETTLED
from .views import node_for_gradient


def check_not_outdated(root: Node, node: Node, parameter: Parameter) -> None:
    """Refuse a pass into a value that the parameter no longer has, if that value's gradient was taken before."""
    is_new_or_repeated = root.serial > parameter.ledger.updated_at or SETTLED.of(root)
    if node.serial < parameter.history.differentiated_at and is_new_or_repeated:
        refuse_released()


def remember_loss(loss: Loss, node: Node, parameter: Parameter, keeps: bool) -> None:
    """Note a pass that reached a parameter at `node`, and let go of the graphs from before its last update.

    After `w = w - lr * w.grad` the next `w.grad` needs the loss, which may be in no variable. So a parameter `keeps`
    its latest loss alive once its gradient has been read and goes on adding up.
    """
    history, updated_at = parameter.history, parameter.ledger.updated_at
    history.kept = loss[0]() if keeps else None
    losses = history.losses
    if losses and losses[0][1] < updated_at and history.differentiated_at < updated_at:
        for root, _, _ in losses:
            if (outdated := root()) is not None:
                release(outdated)
        losses.clear()
    if losses and losses[-1][0]() is None:
        history.lose(-1)
    if len(losses) > 1 and losses[-2][0]() is None:  # The latest loss is often still in its variable.
        history.lose(-2)
    losses.append(loss)
    if node.serial >= updated_at:
        history.differentiated_at = clock()


def intermediate_gradient(interpreter: Eager, handle: Handle) -> Value:
    """The gradient of a tensor that is not a parameter, found by walking again from the losses that used it."""
    node = interpreter.node_of(handle)
    parameter = _some_parameter(node)
    if parameter is not None and parameter.history.losses:
        latest, _, _ = parameter.history.losses[-1]
        node = node_for_gradient(handle, latest())
    if node.op is RELEASED:
        refuse_released()
    total = None
    losses = _losses_after(node, parameter) if parameter else []
    for root, seed in losses:
        rules = Rules(root, {node}, oldest=node.serial, form=partial(reaching, node))
        g = differentiate(rules, interpreter.seed(seed), quiet=True).get(node)
        if g is not None:
            total = g if total is None else total + g
    if parameter is None or total is None:
        raise RuntimeError("this tensor has no gradient yet: call backward() on a loss that was computed from it")
    warn_of_growth(node, parameter, losses[-1][0])
    return as_gradient(total, node, {id(total)})


def _losses_after(node: Node, parameter: Parameter) -> list[tuple[Node, Value]]:
    history = parameter.history
    later = [(root(), seed) for root, serial, seed in history.losses if serial >= node.serial]
    alive = [(root, seed) for root, seed in later if root is not None]
    if history.lost_at >= node.serial or len(alive) < len(later):
        raise RuntimeError(
            "the gradient of an intermediate is worked out from its loss, which no longer exists; keep the loss in a "
            "variable, or use mg.gradients(loss, tensor). If this is a weight, update it in place: `w -= lr * w.grad`"
        )
    return alive


def _some_parameter(node: Node) -> Parameter | None:
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        parameter = parameter_of(node)
        if parameter is not None and not parameter.is_frozen:
            return parameter
        if node not in seen:
            seen.add(node)
            pending += [parent for parent in node.parents if parent and parent.requires_grad]
    return None
