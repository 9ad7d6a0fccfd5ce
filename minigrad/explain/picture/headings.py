"""What a box says that it is: its equation, or what is folded into it."""

import linecache
import math
import re

from ...core.node import Node
from ...eager.sites import line_of, location
from .diagram import Typing
from .folding import Group
from .scene import Scene
from .terms import TooLong

WIDTH = 46  # Characters in one line of a label.
_MOST_EQUATIONS = 8  # Of a loop.
_LONGEST_SOURCE = 400


def wrapped(text: str) -> list[str]:
    """Long text in lines of even length, each break before the least deeply bracketed +, − or /."""

    def depth(at: int) -> int:
        return text.count("(", 0, at) - text.count(")", 0, at) + 9 * (text.count("[", 0, at) - text.count("]", 0, at))

    deepest = 1 if len(text) <= WIDTH else 8
    breaks = [match.start() for match in re.finditer(" [+−/] ", text) if 8 < match.start() < len(text) - 8]
    breaks = [at for at in breaks if depth(at) <= deepest and "(" not in text[at - 3 : at]]
    if len(text) <= WIDTH * 3 // 4 or not breaks:
        return [text]
    at = min(breaks, key=lambda at: (depth(at), abs(at - len(text) / 2)))
    return wrapped(text[:at]) + wrapped(text[at + 1 :])


def statement(heading: list[str]) -> str:
    """A heading on one line."""
    return "".join((" " if line[:1] in "+−/" else "; ") + line for line in heading).removeprefix("; ")


def listed(scene: Scene, nodes: list[Node]) -> str:
    """A few names, or the first and the last of many."""
    shown = nodes if len(nodes) <= 3 else [nodes[0], nodes[-1]]
    names = [scene.labels.of(node).text for node in shown]
    return ", ".join(names) if shown is nodes else f"{names[0]}, …, {names[1]}"


def _counted(nodes: list[Node]) -> str:
    return f"{len(nodes):,} {'parameters' if nodes[0].requires_grad else 'constants'}"


def heading_of(scene: Scene, group: Group) -> tuple[list[str], str]:
    """The lines of the heading, and the remark above it."""
    if group.kind == "inputs":
        return [listed(scene, group.nodes)], _counted(group.nodes) if not group.last.args else ""
    name = scene.labels.of(group.last).text
    if group.kind == "stretch":
        return [name], f"after {len(group.nodes):,} steps"
    if group.kind == "loop":
        return _last_round(scene, group)
    if not group.last.args:
        return [name], "a row for each round" if group.last in scene.labels.stacked else ""

    label = group.span.label if group.span else ""
    equation = _equation(scene, group.last, set(group.nodes), (WIDTH if label else 3 * WIDTH) - len(name))
    remarks = [label] if equation else [f"{len(group.nodes):,} steps"]
    if group.held and not (equation and len(group.held) <= 3):  # Otherwise the equation names them.
        remarks.append(f"with {listed(scene, group.held) if len(group.held) <= 2 else _counted(group.held)}")
    return equation or [f"{name} = {label}(…)" if label else name], ", ".join(filter(None, remarks))


def _equation(scene: Scene, node: Node, inside: set[Node], most: int, now: int | None = None) -> list[str]:
    try:
        text = scene.glossary.write(scene.terms.of(node, inside, now), max(most, WIDTH // 2))
    except TooLong:
        return []
    return wrapped(f"{scene.terms.name(node, now).text} = {text}") if text else []


def _last_round(scene: Scene, loop: Group) -> tuple[list[str], str]:
    """Its equations are those of the last round alone, so they are true whatever the others did."""
    body, users = loop.nodes[-loop.period :], scene.outline.users
    within = set(body)
    shown = [node for node in body if len(users[node]) != 1 or users[node][0] not in within]
    named = [node for node in body if node in scene.labels.given or node in shown]
    shown = named if len(named) <= _MOST_EQUATIONS else shown
    turn = scene.naming.turns.get(loop.last)
    now = turn.round if turn and any(node in scene.naming.members for node in shown) else None
    remark = f"{math.ceil(len(loop.nodes) / loop.period):,} rounds"
    if len(shown) <= _MOST_EQUATIONS:
        equations = [_equation(scene, node, within - set(shown), 2 * WIDTH, now) for node in shown]
        if all(equations):
            last = "the last:" if now is None else f"in the last, {scene.labels.counter} = {now}:"
            return [line for lines in equations for line in lines], f"{remark}; {last}"
    return [scene.labels.of(loop.last).text], f"after {remark} of {loop.period:,} steps"


def typing_of(node: Node) -> Typing | None:
    if node.site is None:
        return None
    text = linecache.getline(node.site[0].co_filename, line_of(node.site) or 0).strip()
    return Typing(location(node.site), text[:_LONGEST_SOURCE])
