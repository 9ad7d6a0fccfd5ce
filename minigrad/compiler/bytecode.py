"""What a function's code names, the functions that it defines included."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


@dataclass
class Mentions:
    words: set[str] = field(default_factory=set)  # Its names and strings, any of which may be an attribute's.
    # Each global, with each chain of attributes that it takes from that: np.linalg.inv gives ("linalg", "inv").
    globals: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)
    stored_globals: set[str] = field(default_factory=set)
    stored_cells: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    matches_classes: bool = False


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _strings(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield from constant.split(".")
    elif isinstance(constant, tuple | frozenset):
        for part in constant:
            yield from _strings(part)


@lru_cache(4096)
def mentions_of(outermost: CodeType) -> Mentions:
    found = Mentions()
    for code in _code_objects(outermost):
        found.words.update(code.co_names, _strings(code.co_consts))
        instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions):
            opname, name = instruction.opname, instruction.argval
            if opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
                end = position + 1
                while opname.startswith("LOAD") and instructions[end].opname in _LOADS_ATTRIBUTE:
                    end += 1
                found.globals.setdefault(name, set()).add(tuple(i.argval for i in instructions[position + 1 : end]))
            if opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                found.stored_globals.add(name)
            elif opname in ("STORE_DEREF", "DELETE_DEREF") and name in outermost.co_freevars:
                found.stored_cells.add(name)
            elif opname == "IMPORT_NAME":
                found.imports.add(name)
            elif opname == "MATCH_CLASS":
                found.matches_classes = True
    return found
