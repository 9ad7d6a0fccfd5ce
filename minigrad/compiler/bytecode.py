"""What a function's code names, the functions that it defines included."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_LOADS_ONE_NAME = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL")
_COMPARES = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")


@dataclass
class Mentions:
    words: set[str] = field(default_factory=set)  # Its names and strings, any of which may be an attribute's.
    # Each global, with each chain of attributes that it takes from that: np.linalg.inv gives ("linalg", "inv").
    globals: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)
    stored_globals: set[str] = field(default_factory=set)
    stored_cells: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    matches_classes: bool = False
    takes_classes: bool = False  # It gets the class of an object, and may call it.
    by_computed_name: set[str] = field(default_factory=set)  # Those of getattr and its kin that get no literal name.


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


def _after_attributes(instructions: list[dis.Instruction], load: int) -> int:
    end = load + 1
    while instructions[end].opname == "LOAD_ATTR":
        end += 1
    return end


def _is_given_a_literal(instructions: list[dis.Instruction], load: int) -> bool:
    """Whether a call looks like `getattr(self.layer, "bias")` or `getattr(layer, "bias", None)`."""
    if instructions[load + 1].opname not in _LOADS_ONE_NAME:
        return False
    name, *following = instructions[_after_attributes(instructions, load + 1) :][:2]
    is_literal = name.opname == "LOAD_CONST" and isinstance(name.argval, str)
    return is_literal and following[0].opname in ("CALL", "LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT")


def _is_only_looked_at(instructions: list[dis.Instruction], start: int) -> bool:
    """Whether what is on the stack before this instruction is at once compared, formatted or asked its name."""
    following = instructions[start]
    if following.opname in _LOADS_ONE_NAME:
        return instructions[_after_attributes(instructions, start)].opname in _COMPARES
    is_named = following.opname == "LOAD_ATTR" and following.argval in ("__name__", "__qualname__")
    return is_named or following.opname in _COMPARES or following.opname.startswith("FORMAT")


def _may_call_its_result(instructions: list[dis.Instruction], load: int) -> bool:
    """For a load of `type`."""
    if instructions[load + 1].opname not in _LOADS_ONE_NAME:
        return True
    call = _after_attributes(instructions, load + 1)
    return instructions[call].opname != "CALL" or not _is_only_looked_at(instructions, call + 1)


@lru_cache(4096)
def mentions_of(outermost: CodeType) -> Mentions:
    found = Mentions()
    for code in _code_objects(outermost):
        found.words.update(code.co_names, _strings(code.co_consts))
        instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions):
            opname, name = instruction.opname, instruction.argval
            is_global = opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
            if is_global and name.isidentifier():  # The others are pytest's, for the message of a failed `assert`.
                end = _after_attributes(instructions, position) if opname.startswith("LOAD") else position + 1
                found.globals.setdefault(name, set()).add(tuple(i.argval for i in instructions[position + 1 : end]))
                if name in BY_NAME and not _is_given_a_literal(instructions, position):
                    found.by_computed_name.add(name)
                if name == "type":
                    found.takes_classes |= not opname.startswith("LOAD") or _may_call_its_result(instructions, position)
            if opname == "LOAD_ATTR" and name == "__class__":
                found.takes_classes |= not _is_only_looked_at(instructions, position + 1)
            elif opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                found.stored_globals.add(name)
            elif opname in ("STORE_DEREF", "DELETE_DEREF") and name in outermost.co_freevars:
                found.stored_cells.add(name)
            elif opname == "IMPORT_NAME":
                found.imports.add(name)
            elif opname == "MATCH_CLASS":
                found.matches_classes = True
    return found
