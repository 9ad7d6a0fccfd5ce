"""The warning for a loop such as `w = w - lr * w.grad`, in which each backward pass walks through all the earlier."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ..core.node import Node
from .ancestry import ancestors
from .parameters import Parameter, parameter_of
from .sites import location, warn

SLOW = 2000  # Nodes from which a graph that keeps growing is worth a warning.


@dataclass
class _Growth:
    latest_loss: int = 0
    rounds: int = 0  # The passes after which the gradient of an intermediate was read.
    size: int = 0
    has_warned: bool = False


_growths: WeakKeyDictionary[Parameter, _Growth] = WeakKeyDictionary()


def warn_of_growth(node: Node, parameter: Parameter, loss: Node) -> None:
    """`node.grad` was read. The graph behind it is measured each time that the number of rounds has doubled."""
    growth = _growths.setdefault(parameter, _Growth())
    if growth.has_warned or loss.serial == growth.latest_loss:
        return
    growth.latest_loss = loss.serial
    growth.rounds += 1
    if growth.rounds < 16 or growth.rounds.bit_count() > 1:
        return
    earlier, growth.size = growth.size, len(ancestors([node]))
    if growth.size < SLOW or not 0 < earlier < 0.75 * growth.size:
        return
    for other in filter(None, map(parameter_of, ancestors([loss]))):
        _growths.setdefault(other, _Growth()).has_warned = True
    where = "" if node.site is None else f" ({location(node.site)})"
    warn(
        f"this tensor{where} has {growth.size:,} ops behind it, and more at each backward pass, which gets slower "
        "and slower. Update a parameter in place, as in `w -= lr * w.grad`, or start anew from mg.parameter(w)",
        RuntimeWarning,
    )
