"""The first wrong step, in words."""

import ast
import os
from collections.abc import Callable
from typing import NamedTuple

from ...core.node import Node
from .blame import Blame
from .events import Event, Statement

_MOST_SUSPECTS = 5


class Finding(NamedTuple):
    text: str
    name: str | None = None
    line: int | None = None


def listed(words: list[str], verb: str) -> str:
    """ "a is" or "a, b and c are", and then the rest."""
    if len(words) == 1:
        return f"{words[0]} is {verb}"
    return f"{', '.join(words[:-1])} and {words[-1]} are {verb}"


def _place(statement: Statement) -> str:
    """The file and the line. A notebook's cell has no name, so there it is the function."""
    where = os.path.basename(statement.filename)
    if statement.filename.startswith("<") or "ipykernel" in statement.filename:
        functions = [node.name for node in statement.source.around(statement.node) if isinstance(node, ast.FunctionDef)]
        where = functions[0] if functions else "analytic"
    return f"{where}, line {statement.node.lineno}:   "


def _shown(statement: Statement, text: str) -> str:
    parent = statement.source.parents[statement.node]
    if isinstance(parent, ast.For) and statement.is_a_header:
        return f"for {ast.get_source_segment(statement.source.text, parent.target)} in {text}:"
    return f"return {text}" if isinstance(parent, ast.Return) else text


def _name(event: Event | None) -> str | None:
    """A value that a helper returns has the name that its caller gives it."""
    while event is not None and event.name is None:
        event = event.caller
    return None if event is None else event.name


def finding_for(blame: Blame, wrong: list[str], error: Exception | None, chain_rule: Callable[[Node], str]) -> Finding:
    event, repair = blame.event, blame.repair
    if event is None:
        statements = list(dict.fromkeys(suspect.statement for suspect in blame.suspects))
        lines = [_place(statement) + _shown(statement, statement.text) for statement in statements[:_MOST_SUSPECTS]]
        lines += ["..."] if len(statements) > _MOST_SUSPECTS else []
        head = "No one line can be blamed. These compute the values that are not known to be right:"
        return Finding("\n".join([head, *lines]) if lines else "")

    wrong = [text for text in wrong if text in repair.mended] if repair else wrong
    statement, name = event.statement, _name(event) or (wrong[0] if len(wrong) == 1 else None)
    place, subject = _place(statement), name or "this line"
    if error is not None:
        verdict = f"analytic raises {type(error).__name__} because of {subject}."
    elif statement.is_a_header:
        name, verdict = None, "This loop has the wrong rounds, or has them in the wrong order."
    elif name is None or isinstance(statement.target, ast.Tuple):
        verdict = "This is the first line that is not right."
    elif blame.is_a_gradient:
        verdict = f"{subject} is a gradient, but not the one that the lines after it need."
    elif blame.right:
        verdict = f"{listed(blame.right, 'right')}, and {subject} is the first value that is not."
    else:
        verdict = f"{subject} is the first value that is not right."
    lines = [place + _shown(statement, statement.text), verdict]
    if repair and repair.edit:
        lines[-1] += " It should be"
        lines.append(" " * len(place) + _shown(statement, repair.edit.text()))
    elif repair and repair.meant and (rule := chain_rule(repair.meant)):
        lines[-1] += " In the names of the forward pass, it should be"
        lines.append(" " * len(place) + (f"{name} = {rule}" if name else rule))
    if (others := [text for text in wrong if text != name]) and error is None:
        lines.append(f"{listed(others, 'wrong')} because of it.")
    return Finding("\n".join(lines), name, statement.node.lineno)
