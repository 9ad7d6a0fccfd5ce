"""The user's name for each tensor of a graph: from its source, and from the variables that hold it now."""

import re
from collections import defaultdict
from typing import NamedTuple

from ...core.node import Node
from ...eager.names import holders, key_of, latest_node, name_of
from .loops import Turn
from .name import with_number
from .operands import Instructions, Use
from .scope import Scope
from .source import ARGUMENT, Variable

_GIVEN, _HELD_AND_TYPED, _HELD, _TYPED, _IN_A_LIST, _PASSING = range(6)


class _Candidate(NamedTuple):
    kind: int
    is_shared: bool  # Other nodes have the same name in the source.
    rank: int
    text: str


def typed_variables(instructions: Instructions, uses: list[Use], scope: Scope) -> dict[Node, list[Variable]]:
    """What each node was assigned to, and what it was called where it was used."""
    found: dict[Node, list[Variable]] = defaultdict(list)
    for run in instructions.runs:
        typed = instructions.typed(run[-1])
        if typed and (variable := typed.assigned()):
            found[run[-1]].append(variable)
    for operand, expression, typed, _ in uses:
        parent = operand.parent
        made_by = instructions.typed(parent) if parent else None
        is_computed_here = made_by is not None and made_by.node is expression
        if parent and not is_computed_here and (variable := typed.variable(expression)):
            # What a function calls its argument gives way to the caller's own data of that name.
            is_taken = scope.constant(variable.text) is not None and variable.text not in scope.passing
            if not (variable.rank == ARGUMENT and is_taken and parent.requires_grad and parent.parents):
                found[parent].append(variable)
    return found


def best_names(graph: list[Node], typed: dict[Node, list[Variable]], scope: Scope) -> dict[Node, str]:
    """Several nodes may have the same one."""
    claims: dict[str, set[object]] = defaultdict(set)
    for node, variables in typed.items():
        for variable in variables:
            claims[variable.text].add(key_of(node))
    held: dict[object, list[str]] = defaultdict(list)
    for text, handle in holders(scope.variables):
        held[key_of(latest_node(handle))].append(text)

    names = {}
    for node in graph:
        own = typed.get(node, [])
        texts = [variable.text for variable in own]
        candidates = [_Candidate(_GIVEN, False, 0, text) for text in [name_of(node)] if text]
        for age, text in enumerate(held.get(key_of(node), ())):
            is_shared = len(claims.get(text, ())) > 1
            if text in scope.passing and text not in texts:
                if node.parents:
                    continue
                kind = _PASSING
            elif text.endswith("]") and text.partition("[")[0] in texts:
                kind = _HELD_AND_TYPED
            elif text.endswith("]"):
                kind = _IN_A_LIST if node.parents or not any(len(claims[t]) > 1 for t in texts) else _HELD
            elif is_shared:
                kind = _TYPED
            else:
                kind = _HELD_AND_TYPED if text in texts else _HELD
            candidates.append(_Candidate(kind, is_shared, age, text))
        candidates += [_Candidate(_TYPED, len(claims[text]) > 1 and rank > 0, rank, text) for text, _, rank in own]
        if candidates:
            names[node] = min(candidates).text
    return names


def layer_in(text: str) -> str | None:
    """The number in a parameter's name, as it would follow another name: 2 for W2, and [2] for W[2]."""
    found = re.search(r"(\[\d+\])$|(\d+)", text)
    return found and (found[1] or found[2])


def told_apart(
    graph: list[Node], names: dict[Node, str], turns: dict[Node, Turn], lists: set[str]
) -> tuple[dict[Node, str], dict[Node, str]]:
    """Names that no two nodes share, and the layer of each node: the number of the latest parameter before it."""
    inputs = _numbered_inputs([node for node in graph if node in names and not node.parents], names, graph)
    layers: dict[Node, tuple[int, str]] = {}
    first_use: dict[Node, int] = {}
    for node in graph:
        found = [layers[parent] for parent in node.parents if parent in layers]
        for parent in node.parents:
            if parent in inputs and parent.requires_grad and (number := layer_in(inputs[parent])):
                found.append((first_use.setdefault(parent, node.serial), number))
        if found:
            layers[node] = max(found)
    numbers = {node: number for node, (_, number) in layers.items()}

    namesakes: dict[str, list[Node]] = defaultdict(list)
    for node in graph:
        if node in names and node.parents and node not in turns:
            namesakes[names[node]].append(node)
    unique = dict(inputs)
    for text, nodes in namesakes.items():
        # Of a variable that is built in several steps, the last has the name.
        last = {numbers.get(node): node for node in nodes}
        if len(last) > 1 and not any(map(name_of, nodes)):
            for number, node in last.items():
                # The layer's number need not be this list's own index.
                unique[node] = with_number(text, (number or "0").strip("[]") if text in lists else number or "0")
            continue
        rounds = [node for node in nodes if node.site == nodes[-1].site or name_of(node)]
        unique |= (
            {node: with_number(text, str(i)) for i, node in enumerate(rounds, 1)} if rounds[1:] else {rounds[0]: text}
        )
    return unique, numbers


def _numbered_inputs(leaves: list[Node], names: dict[Node, str], graph: list[Node]) -> dict[Node, str]:
    """Inputs that the source calls alike are numbered in the order of their use."""
    order = {parent: None for node in graph for parent in node.parents}
    position = {node: i for i, node in enumerate(order)}
    namesakes: dict[str, list[Node]] = defaultdict(list)
    for node in sorted(leaves, key=lambda node: position.get(node, 0)):
        namesakes[names[node]].append(node)
    return {
        node: with_number(text, str(i)) if len(nodes) > 1 else text
        for text, nodes in namesakes.items()
        for i, node in enumerate(nodes, 1)
    }
