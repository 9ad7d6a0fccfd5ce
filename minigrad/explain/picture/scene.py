"""What all the pictures of one graph share: that of the whole, and those of the boxes that are opened."""

import ast
import math
import time

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...eager.exits import exits
from ...eager.released import RELEASED
from ...ops.selection import maximum, minimum
from ..names.naming import Naming
from ..names.scope import Scope
from ..names.source import text_of, typed_at
from .glossary import Glossary
from .labels import Labels
from .outline import Outline
from .terms import Terms

MOST_DIFFERENTIATED = 4
_MOST_CHOICES = 3
_MOST_SECONDS = 1.0  # For one formula.


class Scene:
    """`results` has the nodes that are drawn, each with the name that the user asked for, if any."""

    def __init__(self, results: dict[Node, str | None], scope: Scope) -> None:
        self.graph = ancestors(results, lambda node: () if node.op is RELEASED else node.parents)
        self.exits = list(exits)
        self.naming = Naming(self.graph, scope)
        self.labels = Labels(self.naming, self.graph, results)
        self.outline = Outline(self.graph, list(results), self.labels)
        self.terms, self.glossary = Terms(self.outline), Glossary(self.naming)
        self.is_released = any(node.op is RELEASED for node in self.graph)
        self.names = {node: self.labels.of(node, "LJfg" if node.value.size == 1 else "yf").text for node in results}
        roots = [node for node in results if node.requires_grad and node.value.size and not self.is_released]
        # What is differentiated, by the name that stands after the ∂.
        self.roots = {
            self.names[node] if node.value.size == 1 else f"Σ{self.names[node]}": node
            for node in roots[:MOST_DIFFERENTIATED]
        }
        self.has_more_roots = len(roots) > MOST_DIFFERENTIATED
        self._deadline = 0.0

    def allow(self, seconds: float) -> None:
        """For the algebra of the next pictures. Once it is spent, they have numbers alone."""
        self._deadline = time.monotonic() + seconds

    @property
    def seconds(self) -> float:
        return min(self._deadline - time.monotonic(), _MOST_SECONDS)

    def notes(self) -> list[str]:
        notes = [
            f"{self.names[node]} is not one number, so the gradients are those of {name}, the sum of its entries"
            for name, node in self.roots.items()
            if node.value.size != 1
        ]
        notes += self._choices()
        if self.has_more_roots:
            notes.append(f"Only the first {MOST_DIFFERENTIATED} results are differentiated")
        if self.is_released:
            notes.append("Part of this graph was released when its parameters changed, so it has no gradients")
        elif not self.roots:
            notes.append("No parameter went into this, so it has no gradients")
        return notes

    def _choices(self) -> list[str]:
        notes = []
        if any(
            node.op in (maximum, minimum) and node.requires_grad and np.any(np.equal(*node.args)) for node in self.graph
        ):
            notes.append("At a tie in a maximum or a minimum, each side gets half of the gradient")
        start = min((node.serial for node in self.graph if node.requires_grad), default=math.inf)
        for serial, site in self.exits:
            typed = typed_at(site) if site and start < serial < self.graph[-1].serial else None
            if typed and isinstance(typed.node, ast.Call) and text_of(typed.node.func) in ("max", "min"):
                gate = f"np.{text_of(typed.node.func)}imum"
                notes.append(f"Python's {text_of(typed.node)} shows only as what it chose; {gate} has a gate")
        return list(dict.fromkeys(notes))[:_MOST_CHOICES]


def seed_of(node: Node) -> Value:
    return np.ones_like(node.value)[()]
